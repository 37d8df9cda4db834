//! How many calls a consumer can make at once, and how many its load needs.

use crate::analysis::evidence::{Activity, Evidence};
use crate::analysis::summary::Summary;
use crate::base::scheduling::{Concurrency, Order, Scheduling};

/// A partition is hot with this many times its even share.
pub const HOT_PARTITION: f64 = 1.5;

/// The maximum number of concurrent calls, as limited by the settings, by the partitions and by the keys.
#[derive(Clone, Copy)]
pub struct ConcurrencyLimits {
    pub scheduling: Scheduling,
    pub configured: f64,
    pub by_partitions: f64,
    pub by_keys: f64,
    /// The poll loops that can get messages.
    pub instances: f64,
}

impl ConcurrencyLimits {
    /// `None` for the user's own program, or where the spread of the load is not known and would matter.
    pub fn of(summary: &Summary, evidence: &Evidence) -> Option<ConcurrencyLimits> {
        let scheduling = evidence.consumer.scheduling?;
        let instances = evidence.instances(summary)?;
        let partitions = summary.partitions?;
        let configured = match scheduling.concurrency {
            Concurrency::PollLoop => instances,
            Concurrency::Threads(each) | Concurrency::Members(each) => each * instances,
            Concurrency::PerPartitionQueue(_) | Concurrency::SharedQueue(_) => {
                scheduling.slots(instances, partitions)
            }
        };
        let load = &evidence.load;
        let hottest_partition = match load.pressing_partition_share() {
            Some(share) => share,
            // With one call at a time, the spread makes no difference.
            None if configured == 1 => 1.0 / partitions as f64,
            None => return None,
        };
        let hottest_instance =
            hottest_partition.max(partitions.div_ceil(instances) as f64 / partitions as f64);
        let by_assignment = match scheduling.concurrency {
            Concurrency::PollLoop => 1.0 / hottest_instance,
            Concurrency::Threads(each) => each as f64 / hottest_instance,
            Concurrency::PerPartitionQueue(each) => each as f64 / hottest_partition,
            Concurrency::SharedQueue(_) | Concurrency::Members(_) => f64::INFINITY,
        };
        let order = scheduling.effective_order(load.hottest_key_share.is_some());
        let by_order = if order == Order::Partition { 1.0 / hottest_partition } else { f64::INFINITY };
        let hottest_key = load.pressing_key_share().filter(|_| order != Order::None);
        Some(ConcurrencyLimits {
            scheduling,
            configured: configured as f64,
            by_partitions: by_assignment.min(by_order),
            by_keys: hottest_key.map_or(f64::INFINITY, f64::recip),
            instances: instances.min(partitions) as f64,
        })
    }

    pub fn usable(self) -> f64 {
        self.configured.min(self.by_partitions).min(self.by_keys)
    }
}

pub fn handler_seconds(evidence: &Evidence) -> f64 {
    Activity::IN_HANDLER.into_iter().map(|activity| evidence.seconds(activity)).sum()
}

/// The handler's mean time for each message that it finished or gave up on.
pub fn seconds_each(summary: &Summary, evidence: &Evidence) -> Option<f64> {
    let handled = summary.done + summary.duplicates.unwrap_or(0) + summary.skipped + summary.dead_lettered;
    (handled > 0).then(|| handler_seconds(evidence) / handled as f64)
}

/// The mean number of concurrent calls that a paced load needs.
pub fn needed(summary: &Summary, evidence: &Evidence) -> Option<f64> {
    Some(summary.offered_per_s.filter(|_| evidence.load.paced)? * seconds_each(summary, evidence)?)
}

/// The share of all its calls at once that a paced load keeps busy. It is unknown for a program, for batches,
/// which grow with a backlog, under a fault, which adds to the time of a call, and where a dead-letter worker helped.
pub fn busy_share(summary: &Summary, evidence: &Evidence) -> Option<f64> {
    let is_steady = evidence.consumer.scheduling?.batch.is_none() && evidence.incidents.faults.is_empty();
    let had_help = summary.recovered + summary.corrupted > 0;
    if !is_steady || had_help {
        return None;
    }
    Some(needed(summary, evidence)? / summary.total_concurrency? as f64)
}
