//! `tune`: the cheapest setting that meets `[expect]` and keeps up with headroom.

mod evaluator;
mod search;
mod tuner;

use std::time::Duration;

use super::{Error, Options, RunObserver, provenance};
use crate::analysis::{Candidate, LoadVariant, Run, Standing, Trial, Tuning, TuningEnd, VariantResult};
use crate::base::units::{Count, Rate, Span};
use crate::load::{Load, LoadRate};
use crate::scenario::{Case, Scenario, SearchPoint, SearchSpace};
use evaluator::{Evaluator, SearchStop, longer, with_more_load};
use tuner::Tuner;

/// The search for the highest load that the choice holds stops at this multiple of the given load.
const MAX_LOAD: f64 = 8.0;
const LOAD_PRECISION: f64 = 1.02;
/// The predicted backlog is this many seconds of the load, or of an autoscaler's steps, up to so many messages.
const BACKLOG_S: f64 = 60.0;
const BACKLOG_SCALING_STEPS: f64 = 40.0;
const MAX_BACKLOG: f64 = 150_000.0;
/// The load that follows the backlog, as multiples of the backlog. The second is tried if the first is too short,
/// and is enough for a consumer with 5% spare capacity.
const LOADS_AFTER_BACKLOG: [f64; 2] = [3.0, 20.0];

/// Whether the model's choice is confirmed by real trials.
#[derive(Clone, Copy, PartialEq)]
pub enum TuneMode {
    PredictOnly,
    Confirm,
}

/// The run and the tuned scenario that `tune` produces.
pub struct TuneOutput {
    /// Of the real trials or, without any, of the predictions that are shown. It may have none if it was interrupted.
    pub run: Run,
    /// The text of `tuned.toml`.
    pub scenario: Option<String>,
}

pub fn tune(
    scenario: &Scenario,
    space: SearchSpace<'_>,
    options: &Options,
    mode: TuneMode,
    observer: &dyn RunObserver,
) -> Result<TuneOutput, Error> {
    let mut tuner = Tuner::new(Evaluator::new(space, scenario, options, observer)?);
    let refusal = (0..tuner.evaluator.space.families.len()).find_map(|family| tuner.refusal(family, true));
    if let Some(what) = &refusal {
        if mode == TuneMode::PredictOnly {
            return Err(Error::BadInput(format!(
                "the model does not cover {what}: leave out --predict-only"
            )));
        }
        let budget = tuner.evaluator.space.max_trials;
        observer.say(&format!(
            "The model does not cover {what}, so real trials search: {budget} at most (`tune.max_trials`)"
        ));
    }
    let searched = search(&mut tuner, mode);
    let real = tuner.evaluator.close();
    let ending = match searched {
        Ok(ending) | Err(SearchStop::Early(ending)) => ending,
        Err(SearchStop::Failed(error)) => return Err(error),
    };
    // The answer takes a few more predictions, which a first Ctrl-C must not keep from being made.
    struct Uninterruptible;
    impl RunObserver for Uninterruptible {}
    tuner.evaluator.observer = &Uninterruptible;
    let choice = choice(&tuner);
    let tuning = match describe(&mut tuner, choice.as_ref(), ending, refusal) {
        Ok(tuning) => tuning,
        Err(SearchStop::Failed(error)) => return Err(error),
        Err(SearchStop::Early(_)) => unreachable!("only a real trial or an interrupt stops it early"),
    };
    let mut run = match real {
        Some(run) => run,
        None => predicted_run(scenario, &tuning, observer)?,
    };
    run.interrupted = tuning.ending == TuningEnd::Interrupted;
    run.tuning = Some(Box::new(tuning));
    Ok(TuneOutput { run, scenario: choice.map(|point| tuner.evaluator.space.scenario_text(&point)) })
}

fn search(tuner: &mut Tuner<'_>, mode: TuneMode) -> Result<TuningEnd, SearchStop> {
    tuner.proposals = tuner.propose()?;
    if mode == TuneMode::PredictOnly {
        return Ok(TuningEnd::PredictedOnly);
    }
    tuner.search_real_trials()?;
    if let Some((choice, _)) = tuner.confirmed().filter(|(choice, _)| !agrees_with_model(tuner, choice)) {
        // This trial is optional: without it, the report only lacks the time to clear a backlog.
        match tuner.evaluator.measure(&choice, LoadVariant::Backlog) {
            Ok(_) | Err(SearchStop::Early(TuningEnd::OutOfTrials | TuningEnd::InvalidTrial)) => {}
            Err(stop) => return Err(stop),
        }
    }
    Ok(TuningEnd::Complete)
}

/// Whether the model also found `choice` the cheapest of its family, so that its predictions for it are credible.
fn agrees_with_model(tuner: &Tuner<'_>, choice: &SearchPoint) -> bool {
    tuner.proposals.iter().any(|(proposal, _)| proposal == choice)
}

/// The cheapest confirmed setting, or else the model's proposal if no real trial has tested that.
fn choice(tuner: &Tuner<'_>) -> Option<SearchPoint> {
    let is_untried = |point: &&SearchPoint| tuner.evaluator.measured.keys().all(|(tried, _)| tried != *point);
    let proposal = tuner.proposals.first().map(|(point, _)| point).filter(is_untried);
    tuner.confirmed().map(|(point, _)| point).or(proposal.cloned())
}

fn describe(
    tuner: &mut Tuner<'_>,
    choice: Option<&SearchPoint>,
    ending: TuningEnd,
    refusal: Option<String>,
) -> Result<Tuning<Trial>, SearchStop> {
    let failing: Vec<SearchPoint> = match choice {
        Some(choice) => tuner.next_cheaper(choice).into_iter().collect(),
        None => tuner.closest().into_iter().map(|(point, _)| point).collect(),
    };
    let space = &tuner.evaluator.space;
    let chosen = choice.map(|point| space.setting(point));
    let mut proposed: Vec<_> = tuner.proposals.iter().map(|(point, _)| space.setting(point)).collect();
    let overruled =
        proposed.first().filter(|first| Some(*first) != chosen.as_ref() && refusal.is_none()).cloned();
    let mut named: Vec<String> =
        chosen.iter().chain(&overruled).map(|setting| setting.consumer.clone()).collect();
    proposed.retain(|setting| {
        let is_new = !named.contains(&setting.consumer);
        named.push(setting.consumer.clone());
        is_new && refusal.is_none()
    });
    let predicted_settings =
        tuner.evaluator.predicted.keys().filter(|(_, stress)| *stress == LoadVariant::Headroom).count();
    let believed = choice.filter(|point| agrees_with_model(tuner, point));
    let mut most_load = None;
    if let Some(point) = believed.filter(|point| tuner.refusal(point.family, true).is_none()) {
        most_load = max_load_factor(&mut tuner.evaluator, point)?;
    }
    let mut failures = Vec::new();
    for point in &failing {
        let is_modelled = tuner.refusal(point.family, true).is_none();
        let failure = if is_modelled { tuner.predicted_failure(point)? } else { None };
        failures.push(candidate(
            tuner,
            point,
            &[failure.map_or(LoadVariant::Headroom, |(stress, _)| stress)],
        )?);
    }
    let shown = [LoadVariant::AsGiven, LoadVariant::Headroom, LoadVariant::Backlog];
    Ok(Tuning {
        headroom: tuner.evaluator.space.headroom,
        ending,
        choice: choice.map(|point| candidate(tuner, point, &shown)).transpose()?,
        failures,
        alternatives: proposed,
        overruled,
        ranges: tuner.evaluator.space.ranges(),
        predicted_settings,
        max_trials: tuner.evaluator.space.max_trials,
        refusal,
        may_hold_more: most_load >= Some(MAX_LOAD),
        most_load,
    })
}

/// A setting's real trials, each with its prediction, and its predictions under the `wanted` loads.
fn candidate(
    tuner: &mut Tuner<'_>,
    point: &SearchPoint,
    wanted: &[LoadVariant],
) -> Result<Candidate<Trial>, SearchStop> {
    let mut results = Vec::new();
    for stress in [LoadVariant::AsGiven, LoadVariant::Headroom, LoadVariant::Longer, LoadVariant::Backlog] {
        let measured =
            tuner.evaluator.measured.get(&(point.clone(), stress)).map(|(_, trials)| trials.clone());
        let is_shown = wanted.contains(&stress) || measured.is_some();
        let Some(case) = tuner.evaluator.case(point, stress).filter(|_| is_shown) else { continue };
        let is_modelled = super::model_refusal(&case, &case.consumers[0].design).is_none();
        let predicted = match stress {
            _ if !is_modelled => Vec::new(),
            LoadVariant::Backlog => predict_clearing(&tuner.evaluator, case)?,
            _ => tuner.evaluator.predict_case(case)?,
        };
        let result = VariantResult { stress, predicted, measured: measured.unwrap_or_default() };
        results.extend((!result.best_known().is_empty()).then_some(result));
    }
    Ok(Candidate { setting: tuner.evaluator.space.setting(point), results })
}

/// Predicts how a backlog is cleared. A steady load can be extended, so it gets a backlog large enough to outlast
/// start-up and autoscaling.
fn predict_clearing(evaluator: &Evaluator<'_>, case: Case) -> Result<Vec<Trial>, SearchStop> {
    let Some(LoadRate::Rate(Rate(rate))) = case.load.rate else { return evaluator.predict_case(case) };
    let scaling =
        case.consumers[0].design.autoscale.map(|scaled| (scaled.every.0 + scaled.start_up.0).as_secs_f64());
    let backlog = (rate * BACKLOG_S.max(BACKLOG_SCALING_STEPS * scaling.unwrap_or(0.0))).min(MAX_BACKLOG);
    let mut trials = Vec::new();
    for times in LOADS_AFTER_BACKLOG {
        let duration = Span(Duration::from_secs_f64(times * backlog / rate)).min(Span::MAX);
        let load = Load {
            backlog: Count(backlog.ceil() as u64),
            duration: Some(duration),
            messages: None,
            ..case.load.clone()
        };
        trials = evaluator.predict_case(Case { load, ..case.clone() })?;
        if Standing::all(&trials)[0].backlog_gone_s().is_some() {
            break;
        }
    }
    Ok(trials)
}

/// The highest multiple of the given load that the setting holds in the model.
fn max_load_factor(evaluator: &mut Evaluator<'_>, point: &SearchPoint) -> Result<Option<f64>, SearchStop> {
    let Some(given) = evaluator.space.case(point).filter(|case| case.load.is_paced()) else {
        return Ok(None);
    };
    let holds_at = |factor| {
        let Some(case) = with_more_load(&given, factor) else { return Ok::<_, SearchStop>(false) };
        let hardest = longer(&case).unwrap_or(case);
        Ok(Standing::all(&evaluator.predict_case(hardest)?)[0].holds())
    };
    let mut holds = 1.0 + evaluator.space.headroom;
    let mut fails = 1.5 * holds;
    while holds_at(fails)? {
        if fails >= MAX_LOAD {
            return Ok(Some(fails));
        }
        holds = fails;
        fails = (1.5 * fails).min(MAX_LOAD);
    }
    while fails > LOAD_PRECISION * holds {
        let middle = (holds * fails).sqrt();
        if holds_at(middle)? { holds = middle } else { fails = middle }
    }
    Ok(Some(holds))
}

fn predicted_run(
    scenario: &Scenario,
    tuning: &Tuning<Trial>,
    observer: &dyn RunObserver,
) -> Result<Run, Error> {
    let mut run = provenance::describe_prediction(scenario);
    // The trials are not those of the scenario's own consumers, of which the verdict would miss some.
    run.resolved = serde_json::json!([]);
    let results = tuning.choice.iter().chain(&tuning.failures).flat_map(|candidate| &candidate.results);
    for trial in
        results.filter(|result| result.stress != LoadVariant::Backlog).flat_map(|result| &result.predicted)
    {
        run.trials.push(trial.clone());
        observer.record(&mut run)?;
    }
    Ok(run)
}
