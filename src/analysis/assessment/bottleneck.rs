//! The things that can hold a consumer back.

use serde::{Deserialize, Serialize};

use crate::analysis::evidence::{Activity, Disruption};
use crate::analysis::summary::Limit;
use crate::event::MessageId;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bottleneck {
    /// A fault of the scenario stopped a consumer that is otherwise fast enough.
    Fault(Disruption),
    Evictions(EvictionCause),
    Poison {
        id: MessageId,
        retries: u64,
    },
    Dependency {
        throttled: bool,
        share: f64,
    },
    /// It skipped or dead-lettered messages that a later attempt could have done.
    GaveUp,
    /// It committed messages that it then did not finish.
    CommittedUnfinished,
    LostInRedis,
    Buffer {
        busy: f64,
        usable: f64,
    },
    HotKey {
        share: f64,
    },
    HotPartition {
        share: f64,
    },
    FewPartitions {
        usable: f64,
        configured: u64,
    },
    /// All its calls at once are busy. The load `needs` more than this many, if that is known.
    Calls {
        activity: Activity,
        each_ms: f64,
        needs: Option<f64>,
        partition_bound: bool,
        /// With more calls at once, one key would be the limit.
        #[serde(default)]
        key_outgrows_a_thread: bool,
    },
    /// Nothing waits, and the call itself is too slow for the expected latency.
    SlowCall {
        mean_ms: f64,
    },
    /// It spent this share of its time on something other than the work.
    Overhead {
        activity: Activity,
        share: f64,
    },
    Host {
        load: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EvictionCause {
    /// The messages of one poll together outlast the timeout.
    LongPoll,
    /// One call does.
    LongCall,
    MissedHeartbeats,
    /// A program reported it without a cause.
    Unknown,
}

impl Bottleneck {
    pub fn limit(self) -> Limit {
        match self {
            Bottleneck::Fault(Disruption::Broker) => Limit::Broker,
            Bottleneck::Fault(Disruption::Redis) | Bottleneck::LostInRedis => Limit::Queue,
            Bottleneck::Fault(Disruption::InstanceLost | Disruption::Rebalance) => Limit::Rebalance,
            Bottleneck::Fault(Disruption::Worker) => Limit::Worker,
            Bottleneck::Fault(Disruption::Outage) | Bottleneck::Dependency { .. } => Limit::Dependency,
            Bottleneck::Fault(Disruption::Producer) | Bottleneck::Host { .. } => Limit::Host,
            Bottleneck::Evictions(_) => Limit::Evictions,
            Bottleneck::Poison { .. } | Bottleneck::GaveUp => Limit::Retries,
            Bottleneck::CommittedUnfinished => Limit::Commit,
            Bottleneck::Buffer { .. } => Limit::Buffer,
            Bottleneck::HotKey { .. } => Limit::Key,
            Bottleneck::HotPartition { .. } | Bottleneck::FewPartitions { .. } => Limit::Partition,
            Bottleneck::SlowCall { .. } => Limit::Work,
            Bottleneck::Calls { activity, .. } | Bottleneck::Overhead { activity, .. } => match activity {
                Activity::Fetch => Limit::Fetch,
                Activity::Parse => Limit::Parse,
                Activity::Log => Limit::Log,
                Activity::Work => Limit::Work,
                Activity::Pool => Limit::Pool,
                Activity::Backoff => Limit::Retries,
                Activity::Commit => Limit::Commit,
                Activity::Queue => Limit::Queue,
            },
        }
    }
}
