//! Remedies for a consumer whose instances add jobs to Redis.

use super::{KindAdvice, concurrency_in_partition_order};
use crate::analysis::{Activity, Bottleneck, Trial};
use crate::base::scheduling::{Concurrency, Order};
use crate::report::prose::remedy::{Advice, advice, time_spent};

/// The report's sentences for a job queue.
pub struct OffloadAdvice;

impl KindAdvice for OffloadAdvice {
    fn adapt(&self, general: Advice, bottleneck: Bottleneck, trial: &Trial) -> Advice {
        match bottleneck {
            Bottleneck::Overhead { activity: Activity::Queue, share } => {
                advice(time_spent(share, "adding jobs to Redis"), enqueue_faster(trial))
            }
            _ => general,
        }
    }

    fn more_calls(&self, _: bool, trial: &Trial) -> String {
        let finer = self.or_finer_order(trial);
        match trial.evidence.consumer.scheduling.map(|scheduling| scheduling.concurrency) {
            Some(Concurrency::PerPartitionQueue(1)) => format!("Add partitions{finer}."),
            Some(Concurrency::SharedQueue(1)) => format!("Use a queue for each partition{finer}."),
            _ => "Raise `concurrency`.".to_owned(),
        }
    }

    fn or_finer_order(&self, trial: &Trial) -> &'static str {
        match concurrency_in_partition_order(trial) {
            Some(_) => ", or raise `concurrency` and give up order",
            None => "",
        }
    }
}

fn enqueue_faster(trial: &Trial) -> String {
    let has_spare_partitions = trial.summary.instances < trial.summary.partitions;
    let what = if has_spare_partitions { "instances" } else { "partitions and instances" };
    let unordered = match trial.evidence.consumer.scheduling.map(|scheduling| scheduling.order) {
        Some(Order::Partition) => {
            ", or raise `concurrency` above 1, which adds many jobs at a time and gives up order"
        }
        _ => "",
    };
    format!("Add {what}{unordered}.")
}
