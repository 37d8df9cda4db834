//! How long the chosen setting takes to clear a backlog while its load continues.

use std::time::Duration;

use super::evaluator::{Evaluator, SearchStop};
use crate::analysis::{
    BacklogClearing, ClearingOutcome, LoadVariant, Pace, Standing, Status, Summary, Trial, Tuning, TuningEnd,
};
use crate::base::units::{Count, Span, grouped};
use crate::load::{Load, Schedule};
use crate::scenario::{Case, SearchPoint};

/// The first backlog is at least this many messages, and this many seconds of the load.
const MIN_BACKLOG: u64 = 1000;
const MIN_BACKLOG_S: f64 = 60.0;
/// A backlog counts as cleared at 2% of its size. So it must be this many times the messages that are in progress
/// anyway, or its end cannot be seen.
const MIN_BACKLOG_PER_IN_PROGRESS: f64 = 50.0;
/// The load that follows a backlog is at most this many times the backlog, and this many messages.
const MAX_LOAD_PER_BACKLOG: f64 = 100.0;
const MAX_LOAD_MESSAGES: f64 = 20e6;
/// A load lasts this many times as long as the backlog is expected to.
const DURATION_MARGIN: f64 = 1.15;
/// If the backlog outlasts the load, it is played again with a load this many times as long.
const RETRY_FACTOR: f64 = 3.0;

/// The smallest backlog that can be timed, for a setting that had these trials without one.
fn min_size(usual: &[Trial]) -> u64 {
    let in_progress = |summary: &Summary| Some(summary.offered_per_s? * summary.mean_ms? / 1e3);
    let in_progress = Standing::all(usual)[0].mean(in_progress).unwrap_or_default();
    (MIN_BACKLOG_PER_IN_PROGRESS * in_progress.max(1.0)) as u64
}

/// Plays backlogs that grow tenfold, up to the budget's. Each tells how long the load must last for the next, and
/// whether that can be played at all.
pub fn predicted(
    evaluator: &Evaluator<'_>,
    given: &Case,
    tuning: &Tuning<Trial>,
) -> Result<BacklogClearing, SearchStop> {
    let per_s = Schedule::of(&given.load).map_or(0.0, |it| it.mean_rate());
    let max_s = |backlog: u64| {
        let max_messages = (MAX_LOAD_PER_BACKLOG * backlog as f64).min(MAX_LOAD_MESSAGES);
        (max_messages / per_s).min(Span::MAX.0.as_secs_f64())
    };
    let usual = tuning.choice.as_ref().and_then(|choice| choice.results.first()).filter(|_| per_s > 0.0);
    let visible = usual.map_or(0, |result| 2 * min_size(result.best_known()));
    let smallest = MIN_BACKLOG.max((per_s * MIN_BACKLOG_S) as u64).max(visible);
    let largest = evaluator.budget.backlog;
    let mut backlog = largest;
    while backlog / 10 >= smallest {
        backlog /= 10;
    }
    let spare = tuning.held_headroom().unwrap_or_default();
    // Without a paced load this is infinite, and the trial ends as soon as the backlog is gone.
    let mut load_s = DURATION_MARGIN * backlog as f64 / (per_s * spare);
    loop {
        evaluator.observer.status(&|| format!("Predicting a backlog of {} messages", grouped(backlog)));
        let length = Span(Duration::from_secs_f64(load_s.min(max_s(backlog))));
        let trials = evaluator.predict_case(with_backlog(given, backlog, length))?;
        let clearing = clearing(&trials, given, backlog, Projection::Linear);
        match clearing.outcome {
            ClearingOutcome::Cleared { seconds }
                if backlog < largest && 10.0 * seconds < max_s(10 * backlog) =>
            {
                backlog *= 10;
                load_s = DURATION_MARGIN * 10.0 * seconds;
            }
            ClearingOutcome::Remained { .. } if load_s < max_s(backlog) => load_s *= RETRY_FACTOR,
            _ => return Ok(clearing),
        }
    }
}

fn with_backlog(given: &Case, backlog: u64, length: Span) -> Case {
    let drain = if given.load.is_paced() { given.load.drain } else { length };
    let load =
        Load { backlog: Count(backlog), drain, warmup: Span::default(), ..given.load.continued_for(length) };
    Case { load, ..given.clone() }
}

/// Makes a real trial with a backlog, if the load is long enough for one that can be timed. The trial is optional:
/// without it, the report only lacks that time.
pub fn measure(evaluator: &mut Evaluator<'_>, choice: &SearchPoint) -> Result<(), SearchStop> {
    let (_, usual) = &evaluator.measured[&(choice.clone(), LoadVariant::Headroom)];
    let needed = min_size(usual);
    if evaluator.case(choice, LoadVariant::Backlog).is_none_or(|case| case.load.backlog.0 < needed) {
        return Ok(());
    }
    match evaluator.measure(choice, LoadVariant::Backlog) {
        Ok(_) | Err(SearchStop::Early(TuningEnd::OutOfTrials | TuningEnd::InvalidTrial)) => Ok(()),
        Err(stop) => Err(stop),
    }
}

/// From the real trial that began with a backlog, if one was made. Without a paced load, every trial does.
pub fn measured(evaluator: &Evaluator<'_>, choice: &SearchPoint, given: &Case) -> Option<BacklogClearing> {
    let is_paced = given.load.is_paced();
    let variant = if is_paced { LoadVariant::Backlog } else { LoadVariant::Headroom };
    let (_, trials) = evaluator.measured.get(&(choice.clone(), variant))?;
    let is_steady = if is_paced { given.load.rate.is_some() } else { given.faults.is_empty() };
    let is_typical = is_steady && given.consumers[0].design.autoscale.is_none();
    let projection = if is_typical { Projection::Linear } else { Projection::None };
    let messages = if is_paced { trials[0].evidence.load.backlog } else { trials[0].summary.sent };
    Some(clearing(trials, given, messages, projection))
}

/// Whether the time for a trial's backlog tells the time for a million messages.
#[derive(Clone, Copy)]
enum Projection {
    Linear,
    /// The trial saw only a burst or a lull of its load, a fault, or an autoscaler's first steps.
    None,
}

fn clearing(trials: &[Trial], given: &Case, messages: u64, projection: Projection) -> BacklogClearing {
    let outcome = outcome(&Standing::all(trials)[0]);
    let million_s = match (outcome, projection) {
        (ClearingOutcome::Cleared { seconds }, Projection::Linear) => {
            Some(seconds * BacklogClearing::MILLION as f64 / messages as f64)
        }
        _ => None,
    };
    let is_measured = trials[0].evidence.prediction.is_none();
    BacklogClearing { messages, outcome, under_load: given.load.is_paced(), is_measured, million_s }
}

fn outcome(standing: &Standing<'_>) -> ClearingOutcome {
    if standing.status() == Status::Evicted {
        return ClearingOutcome::Evicted;
    }
    let window_s = standing.mean(|summary| summary.window_s);
    let (gone_s, has_shed) = if standing.is_paced() {
        (standing.backlog_gone_s(), standing.pace() == Some(Pace::Shed))
    } else {
        (window_s.filter(|_| standing.status() == Status::Ok), !standing.keeps_up())
    };
    match gone_s {
        Some(seconds) if has_shed => {
            ClearingOutcome::Shed { seconds, given_up: standing.worst().summary.given_up() }
        }
        Some(seconds) => ClearingOutcome::Cleared { seconds },
        None => ClearingOutcome::Remained { after_s: window_s.unwrap_or_default() },
    }
}
