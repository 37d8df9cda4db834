//! Counts a trial's instances over time, and what made the autoscaler add them.

use std::ops::Range;

use crate::analysis::evidence::{ScaleUp, ScalingFacts};
use crate::analysis::record::{TimelineInterval, Trial};
use crate::base::autoscale::Autoscale;
use crate::base::clock::{TrialTime, seconds};

/// The load's peak is taken over about this many seconds, which evens out chance arrivals.
const PEAK_WINDOW_S: f64 = 2.0;

/// When each instance ran, and what the autoscaler decided.
pub struct InstanceHistory<'a> {
    /// Of each instance's process.
    pub lifetimes: Vec<Range<TrialTime>>,
    pub autoscale: Option<Autoscale>,
    pub steps: &'a [ScalingStep],
    pub start: TrialTime,
    pub end: TrialTime,
}

/// A decision of the autoscaler that changed the number of instances.
#[derive(Clone, Copy)]
pub struct ScalingStep {
    pub at: TrialTime,
    pub lag: u64,
    pub from: u64,
    pub to: u64,
}

/// Adds these figures to a trial that has been measured.
pub fn add_instances(trial: &mut Trial, history: &InstanceHistory<'_>) {
    let since_start = |at: TrialTime| seconds(at.clamp(history.start, history.end) - history.start);
    let lifetimes: Vec<Range<f64>> =
        history.lifetimes.iter().map(|life| since_start(life.start)..since_start(life.end)).collect();
    for interval in &mut trial.timeline {
        let running =
            lifetimes.iter().filter(|life| life.start < interval.time_s && interval.time_s <= life.end);
        interval.instances = Some(running.count() as u64);
    }
    let running_at = |time: f64| lifetimes.iter().filter(|life| life.contains(&time)).count() as u64;
    trial.summary.peak_instances = lifetimes.iter().map(|life| running_at(life.start)).max();
    trial.summary.instance_s = Some(lifetimes.iter().map(|life| life.end - life.start).sum());

    let first_rise = history.steps.iter().find(|step| step.to > step.from).map(|step| {
        let time_s = since_start(step.at);
        let interval = trial.timeline.iter().rfind(|interval| interval.time_s <= time_s);
        ScaleUp { time_s, lag: step.lag, backlog: interval.map_or(step.lag, |interval| interval.backlog) }
    });
    trial.evidence.scaling = history.autoscale.map(|settings| ScalingFacts {
        settings,
        first_rise,
        max_desired: history.steps.iter().map(|step| step.to).max().unwrap_or(0),
        peak_offered_per_s: peak_offered_per_s(&trial.timeline),
    });
}

fn peak_offered_per_s(timeline: &[TimelineInterval]) -> f64 {
    let width_s = timeline.first().map_or(PEAK_WINDOW_S, |first| first.interval_s);
    let count = (PEAK_WINDOW_S / width_s).ceil().min(timeline.len() as f64).max(1.0);
    let offered =
        timeline.windows(count as usize).map(|window| window.iter().map(|it| it.offered).sum::<u64>());
    offered.max().unwrap_or(0) as f64 / (count * width_s)
}
