//! What is said of autoscaling.

use super::remedy::{Advice, advice};
use super::words::{counted, duration};
use crate::analysis::{LagThreshold, ScalingWarning, Standing, ThresholdConflict, Trial};
use crate::base::autoscale::can_scale_up;
use crate::base::units::grouped;

pub fn too_late(trial: &Trial) -> Advice {
    match trial.evidence.scaling.and_then(|scaling| scaling.first_rise) {
        Some(rise) => advice(
            format!(
                "its backlog grew until new instances were working, and the autoscaler first scaled up after {}",
                duration(rise.time_s)
            ),
            "Raise `autoscale.min`, or shorten `every` and `start_up`.",
        ),
        None => advice(
            "it had too few instances, and the autoscaler added none",
            "Raise `autoscale.min`, or lower `autoscale.lag` and `every`.",
        ),
    }
}

pub fn warning(warning: ScalingWarning) -> String {
    match warning {
        ScalingWarning::OnCommitLag { to, rise, fitting } => format!(
            "it was scaled to {} on work that was finished but not yet committed: the lag was {} with {} unfinished. {}",
            counted(to, "instance"),
            grouped(rise.lag),
            grouped(rise.backlog),
            fitting.map_or("Raise `autoscale.lag`, or commit more often.".to_owned(), |fitting| {
                change_threshold(fitting, ", or commit more often")
            })
        ),
        ScalingWarning::ActsTooLate { threshold, fitting } => format!(
            "with `autoscale.lag = {threshold}`, it could miss `max_p99` before the autoscaler adds an instance. {}",
            change_threshold(fitting, "")
        ),
        ScalingWarning::InVain { to } => {
            format!("it was scaled to {} to no effect, because the number of instances is not its limit.", counted(to, "instance"))
        }
        ScalingWarning::BlindToRedis => {
            "it was never scaled, because Kafka's lag does not show jobs in Redis. Scale its workers on the queue's \
             length."
                .to_owned()
        }
        ScalingWarning::NeverDecided => {
            "the trial ended before the autoscaler's first decision. Make the load longer, or shorten \
             `autoscale.every`."
                .to_owned()
        }
    }
}

/// `alternative` ends the sentence if a threshold fits.
fn change_threshold(fitting: LagThreshold, alternative: &str) -> String {
    let lowest = grouped(fitting.lowest);
    match (why_none_fits(fitting), fitting.highest()) {
        (Some(why), _) => format!("No threshold fits: {why}."),
        (None, Some(highest)) => {
            format!("Set `autoscale.lag` between {lowest} and {}{alternative}.", grouped(highest))
        }
        (None, None) => format!("Raise `autoscale.lag` to {lowest} or more{alternative}."),
    }
}

/// A line of a consumer's details.
pub fn threshold(standing: &Standing<'_>) -> Option<String> {
    let fitting = standing.lag_threshold()?;
    let instances = counted(fitting.instances, "instance");
    let lowest = grouped(fitting.lowest);
    let has_room = can_scale_up(fitting.instances, standing.peak(|summary| summary.partitions)?);
    Some(match (why_none_fits(fitting), fitting.highest()) {
        (Some(why), _) => format!("no threshold fits: {why}"),
        (None, Some(highest)) => format!(
            "a lag threshold from {lowest} to {} keeps it at {instances} under this load, and scales up before \
             `max_p99` is missed",
            grouped(highest)
        ),
        (None, None) if has_room => format!(
            "a lag threshold of {lowest} or more keeps it at {instances} under this load. That is only a lower bound: \
             set `expect.max_p99` to get the upper one"
        ),
        (None, None) => {
            format!("no lag threshold scales it beyond {instances}, as it has no partitions for more")
        }
    })
}

fn why_none_fits(fitting: LagThreshold) -> Option<String> {
    let instances = counted(fitting.instances, "instance");
    let bounds = format!(
        "a lag threshold below {} scales it beyond {instances} under this load, and one above {} scales up only after `max_p99` is missed",
        grouped(fitting.lowest),
        grouped(fitting.highest()?)
    );
    Some(match fitting.conflict()? {
        ThresholdConflict::NoMorePartitions => {
            format!("it has no partitions for more than its {instances}")
        }
        ThresholdConflict::HiddenBacklog => {
            "it commits messages before their work, so Kafka's lag does not show those that are about to miss `max_p99`"
                .to_owned()
        }
        ThresholdConflict::NoTimeToWait => {
            "the time that `max_p99` allows beyond the work is too short for an autoscaler to react".to_owned()
        }
        ThresholdConflict::UnevenLoad => {
            format!(
                "{bounds}. Its busiest part falls behind before the total lag shows it, so spread the load more evenly"
            )
        }
        ThresholdConflict::CommitLag => {
            format!("{bounds}. Finished work counts as lag until it is committed, so commit more often")
        }
        ThresholdConflict::PeakBacklog => {
            format!(
                "{bounds}. Its peak backlog is too near that limit, so give it more capacity from the start"
            )
        }
    })
}
