//! The things that can hold a consumer back.

use serde::{Deserialize, Serialize};

use crate::analysis::evidence::{Activity, Disruption};
use crate::analysis::share::ShareLimit;
use crate::analysis::summary::Limit;
use crate::journal::event::MessageId;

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
    /// The scenario's own `[dependency]`.
    OwnDependency(DependencyLimit),
    Share(ShareLimit),
    /// The backlog built up before the autoscaler's instances were there.
    ScaledLate,
    /// In a prediction: its computation fills the one core of each process.
    OneCore,
    /// Its workers waited for Redis between jobs.
    FarRedis,
    /// It skipped or dead-lettered messages that a later attempt could have done.
    GaveUp,
    /// Most of what it left unfinished waits in retry topics.
    RetryTopics,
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
        /// The load needs more calls at once than it has, even if all of them could run.
        #[serde(default)]
        needs_more_calls: bool,
    },
    FewPartitions {
        usable: f64,
        configured: u64,
        #[serde(default)]
        needs_more_calls: bool,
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

/// In each, `needs_per_s` is set if the load needs more calls than the dependency can serve.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DependencyLimit {
    /// Calls wait so long that their callers give up, and it serves them all the same.
    Collapse {
        wasted: f64,
        outlasted_a_fault: bool,
    },
    /// Callers give up on calls that nothing has delayed.
    ShortTimeout {
        wasted: f64,
    },
    RateLimit {
        refused: f64,
        needs_per_s: Option<f64>,
    },
    /// It serves as much as it can, and `refused` found its queue full.
    Saturated {
        refused: f64,
        needs_per_s: Option<f64>,
    },
}

impl DependencyLimit {
    /// Of the calls, those that were wasted or refused.
    pub fn failed_share(self) -> f64 {
        match self {
            DependencyLimit::Collapse { wasted, .. } | DependencyLimit::ShortTimeout { wasted } => wasted,
            DependencyLimit::RateLimit { refused, .. } | DependencyLimit::Saturated { refused, .. } => {
                refused
            }
        }
    }

    pub fn outlasted_a_fault(self) -> bool {
        matches!(self, DependencyLimit::Collapse { outlasted_a_fault: true, .. })
    }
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
    /// Whether it makes the consumer do finished work again.
    pub fn repeats_work(self) -> bool {
        match self {
            Bottleneck::Evictions(_) => true,
            Bottleneck::Share(limit) => limit.repeats_work(),
            _ => false,
        }
    }

    pub fn limit(self) -> Limit {
        match self {
            Bottleneck::Fault(Disruption::Broker) => Limit::Broker,
            Bottleneck::Fault(Disruption::Redis) | Bottleneck::LostInRedis | Bottleneck::FarRedis => {
                Limit::Queue
            }
            Bottleneck::Fault(Disruption::InstanceLost | Disruption::Rebalance) => Limit::Rebalance,
            Bottleneck::Fault(Disruption::Worker) => Limit::Worker,
            Bottleneck::Fault(Disruption::Outage | Disruption::FrozenDependency)
            | Bottleneck::Dependency { .. }
            | Bottleneck::OwnDependency(_) => Limit::Dependency,
            Bottleneck::Share(limit) => limit.limit(),
            Bottleneck::ScaledLate => Limit::Autoscale,
            Bottleneck::Fault(Disruption::Producer) | Bottleneck::Host { .. } => Limit::Host,
            Bottleneck::Evictions(_) => Limit::Evictions,
            Bottleneck::Poison { .. } | Bottleneck::GaveUp | Bottleneck::RetryTopics => Limit::Retries,
            Bottleneck::CommittedUnfinished => Limit::Commit,
            Bottleneck::Buffer { .. } => Limit::Buffer,
            Bottleneck::HotKey { .. } => Limit::Key,
            Bottleneck::HotPartition { .. } | Bottleneck::FewPartitions { .. } => Limit::Partition,
            Bottleneck::SlowCall { .. } | Bottleneck::OneCore => Limit::Work,
            Bottleneck::Calls { activity, .. } | Bottleneck::Overhead { activity, .. } => match activity {
                Activity::Fetch => Limit::Fetch,
                Activity::Parse => Limit::Parse,
                Activity::Log => Limit::Log,
                Activity::Work => Limit::Work,
                Activity::Pool => Limit::Pool,
                Activity::Backoff => Limit::Retries,
                Activity::Commit => Limit::Commit,
                Activity::Queue => Limit::Queue,
                Activity::Guard => Limit::Guard,
            },
        }
    }
}
