//! What is said of autoscaling.

use super::remedy::{Advice, advice};
use super::words::{counted, duration};
use crate::analysis::{ScalingWarning, Standing, Trial};
use crate::base::units::grouped;

pub fn too_late(trial: &Trial) -> Advice {
    match trial.evidence.scaling.and_then(|scaling| scaling.first_rise) {
        Some(rise) => advice(
            format!(
                "its backlog grew until new instances were at work, and the first were asked for after {}",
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
        ScalingWarning::OnCommitLag { to, rise, threshold } => format!(
            "it was scaled to {} on work that was finished but not yet committed: the lag was {} with {} unfinished. \
             Raise `autoscale.lag`{}, or commit more often.",
            counted(to, "instance"),
            grouped(rise.lag),
            grouped(rise.backlog),
 threshold.map(|lowest| format!(" to {} or more", grouped(lowest))).unwrap_or_default()
        ),
        ScalingWarning::InVain { to } => {
            format!("it was scaled to {} in vain, as more instances do not lift its limit.", counted(to, "instance"))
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

/// A line of a consumer's details.
pub fn threshold(standing: &Standing<'_>) -> Option<String> {
    let highest = standing.lag_threshold()?;
    let instances = counted(highest.instances, "instance");
    Some(if standing.peak(|summary| summary.partitions) <= Some(highest.instances) {
        format!("no lag threshold would have added to its {instances}, as there are no more partitions")
    } else {
        format!(
            "a lag threshold of {} or more would not have added to its {instances}",
            grouped(highest.lowest)
        )
    })
}
