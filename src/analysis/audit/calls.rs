//! Counts the calls in the dependency's journal.

use std::io;
use std::ops::Range;

use super::history::Events;
use crate::analysis::dependency::{CallCounts, DependencyFacts};
use crate::analysis::record::Trial;
use crate::base::clock::{Nanos, SECOND, TrialTime, seconds};
use crate::journal::event::{Event, EventKind, Refusal, ServedCall};

/// After a freeze, the dependency accepts all the calls that have queued up, and may be late for this long.
const CATCH_UP_AFTER_FREEZE: Nanos = SECOND;

/// The dependency's journal, with the times and faults that are needed to count its calls.
pub struct CallHistory<'a> {
    pub events: Events<'a>,
    /// What is known before its journal is read.
    pub settings: DependencyFacts,
    pub start: TrialTime,
    pub load_end: TrialTime,
    pub end: TrialTime,
    /// The scenario's faults that made calls hang or fail.
    pub freezes: Vec<Range<TrialTime>>,
    pub outages: Vec<Range<TrialTime>>,
}

impl CallHistory<'_> {
    /// From the start of the first fault to the end of the last.
    fn disturbed(&self) -> Option<Range<TrialTime>> {
        let faults = || self.freezes.iter().chain(&self.outages);
        Some(faults().map(|fault| fault.start).min()?..faults().map(|fault| fault.end).max()?)
    }

    /// The period in which the dependency should have recovered. After a 2 s fault, the next 2 s are left out.
    fn long_after(&self, faults: &Range<TrialTime>) -> Range<TrialTime> {
        let until = if self.load_end > faults.end { self.load_end } else { self.end.max(faults.end) };
        faults.end + (faults.end - faults.start).min((until - faults.end) / 2)..until
    }
}

/// Adds the dependency's figures to a trial that has been measured.
pub fn add_calls(trial: &mut Trial, mut history: CallHistory<'_>) -> io::Result<()> {
    let disturbed = history.disturbed();
    let long_after = disturbed.as_ref().map(|faults| history.long_after(faults));
    let mut all = CallCounts { seconds: trial.evidence.load.active_s, ..CallCounts::default() };
    let mut before_faults = CallCounts::default();
    let mut after_faults = CallCounts::default();
    let mut by_interval = vec![CallCounts::default(); trial.timeline.len()];
    // The calls that no freeze affected, and how much longer than asked they took in all.
    let mut unfrozen = CallCounts::default();
    let mut late_s = 0.0;
    let mut peak = 0;
    for event in &mut history.events {
        let Event { at, kind } = event?;
        if at > history.end {
            break;
        }
        count(&mut all, kind);
        peak = peak.max(all.accepted - all.served);
        if disturbed.as_ref().is_some_and(|faults| at < faults.start) {
            count(&mut before_faults, kind);
        }
        if long_after.as_ref().is_some_and(|stretch| stretch.contains(&at)) {
            count(&mut after_faults, kind);
        }
        let interval = trial.timeline.partition_point(|it| it.time_s < seconds(at - history.start));
        count(&mut by_interval[interval.min(trial.timeline.len() - 1)], kind);
        if let EventKind::CallServed(call) = kind
            && !was_frozen(call, at, &history.freezes)
        {
            count(&mut unfrozen, kind);
            late_s += seconds(call.late);
        }
    }

    for (interval, counts) in trial.timeline.iter_mut().zip(by_interval) {
        interval.calls = Some(counts.made());
        interval.calls_served = Some(counts.served);
        interval.calls_refused = Some(counts.refused());
        interval.calls_wasted = Some(counts.wasted);
        interval.call_wait_mean_ms = counts.mean_wait_ms();
    }
    let summary = &mut trial.summary;
    summary.calls = Some(all.made());
    summary.calls_refused = Some(all.refused());
    summary.calls_wasted = Some(all.wasted);
    summary.peak_calls = Some(peak);
    summary.call_wait_mean_ms = all.mean_wait_ms();
    summary.call_late_mean_ms = (unfrozen.served > 0).then(|| 1e3 * late_s / unfrozen.served as f64);
    trial.evidence.dependency = Some(DependencyFacts {
        all,
        steady: long_after
            .map_or(all, |it| CallCounts { seconds: seconds(it.end - it.start), ..after_faults }),
        wasted_before_fault: disturbed.map(|_| before_faults.share_of_served(before_faults.wasted)),
        asked_s: unfrozen.serving_s / unfrozen.served.max(1) as f64,
        late_s: late_s / unfrozen.served.max(1) as f64,
        ..history.settings
    });
    Ok(())
}

fn count(counts: &mut CallCounts, kind: EventKind) {
    match kind {
        EventKind::CallAccepted => counts.accepted += 1,
        EventKind::CallRefused(Refusal::RateLimit) => counts.rate_limited += 1,
        EventKind::CallRefused(Refusal::QueueFull) => counts.queue_full += 1,
        EventKind::CallRefused(Refusal::Outage) => counts.in_outage += 1,
        EventKind::CallServed(call) => {
            counts.served += 1;
            counts.queued += u64::from(call.waited > 0);
            counts.wasted += u64::from(call.wasted);
            counts.waited_s += seconds(call.waited);
            counts.serving_s += seconds(call.asked);
        }
        _ => {}
    }
}

fn was_frozen(call: ServedCall, ended: TrialTime, freezes: &[Range<TrialTime>]) -> bool {
    let began = ended - call.late - call.asked;
    freezes.iter().any(|freeze| began < freeze.end + CATCH_UP_AFTER_FREEZE && ended > freeze.start)
}
