//! Remedies for a consumer group whose instances do the work themselves.

use super::{KindAdvice, concurrency_in_partition_order};
use crate::analysis::{BlockedRebalance, Bottleneck, Trial};
use crate::base::scheduling::Concurrency;
use crate::report::prose::remedy::Advice;
use crate::report::prose::words::duration;

/// The report's sentences for a consumer group.
pub struct GroupAdvice;

impl KindAdvice for GroupAdvice {
    /// The general advice is written for a consumer group.
    fn adapt(&self, general: Advice, _: Bottleneck, _: &Trial) -> Advice {
        general
    }

    fn more_calls(&self, partition_bound: bool, trial: &Trial) -> String {
        let Trial { summary, evidence, .. } = trial;
        let Some(scheduling) = evidence.consumer.scheduling else { return String::new() };
        let finer = self.or_finer_order(trial);
        let at_max = evidence.scaling.is_some_and(|scaling| scaling.max_desired >= scaling.settings.max.0);
        match scheduling.concurrency {
            Concurrency::PollLoop if at_max && summary.peak_instances < summary.partitions => {
                format!("Raise `autoscale.max`{finer}.")
            }
            Concurrency::PollLoop if evidence.consumer.each_outweighs_call => {
                "Add instances and partitions. Most of a call is the cost of each message, so a larger batch would not help.".to_owned()
            }
            Concurrency::PollLoop if scheduling.batch.is_some() => {
                "Raise `batch_size`, or add instances and partitions.".to_owned()
            }
            Concurrency::PollLoop if partition_bound => {
                format!("Spread the load over more partitions and instances{finer}.")
            }
            Concurrency::PollLoop => format!("Add instances{finer}."),
            _ if partition_bound => format!("Add partitions and threads{finer}."),
            _ => "Raise `concurrency`.".to_owned(),
        }
    }

    fn divides_unevenly(&self, trial: &Trial) -> bool {
        let counts = trial.evidence.instances(&trial.summary).zip(trial.summary.partitions);
        counts.is_some_and(|(instances, partitions)| instances < partitions && partitions % instances != 0)
    }

    fn or_finer_order(&self, trial: &Trial) -> &'static str {
        let keyed = trial.evidence.load.hottest_key_share.is_some();
        match (concurrency_in_partition_order(trial), keyed) {
            (None, _) => "",
            (Some(Concurrency::PollLoop), true) => {
                ", or use the parallel strategy, which keeps each key's order"
            }
            (Some(Concurrency::PollLoop), false) => ", or use the parallel strategy and give up order",
            (Some(_), true) => ", or set `order = \"key\"`",
            (Some(_), false) => ", or, as the load has no keys, set `load.keys` or `order = \"none\"`",
        }
    }
}

pub fn blocked_rebalance(BlockedRebalance { seconds, id }: BlockedRebalance) -> String {
    format!(
        "the group stopped on all partitions for {}: a rebalance waited for one member that was still busy with a \
         message (id {id}), and so did not rejoin. Limit the time that one message can take, with its retries.",
        duration(seconds)
    )
}
