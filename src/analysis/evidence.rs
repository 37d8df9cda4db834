//! What is known of a trial beside its summary. It only states facts: `assessment` judges them.
//!
//! It is saved in `run.json`, so a field that is added later must have a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::broker_pause::{BrokerPause, BrokerPauses, PauseEnd};
use super::demand::{Demand, LatentStall};
use super::dependency::DependencyFacts;
use super::effects::EffectFacts;
use super::expect::Expect;
use super::share::ShareFacts;
use super::summary::{Status, Summary};
use super::waits::{WaitCause, WaitTimes};
use crate::base::autoscale::Autoscale;
use crate::base::scheduling::{Batching, Concurrency, Guard, Scheduling};
use crate::journal::event::MessageId;

/// Everything besides the summary that the assessment of a trial is based on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub expect: Expect,
    /// Whether the trial only tests what becomes of each message, so that a slow host cannot spoil it.
    pub tests_only_counts: bool,
    pub consumer: ConsumerFacts,
    pub load: LoadFacts,
    /// Seconds that the consumer's threads spent on each activity.
    pub time: BTreeMap<Activity, f64>,
    pub calls: HandlerCalls,
    /// `None` where messages cannot be seen to wait, as in the user's own program.
    pub waits: Option<WaitTimes>,
    /// Set for a built-in consumer under a paced load without awkward input.
    pub demand: Option<Demand>,
    pub incidents: Incidents,
    pub environment: EnvironmentFacts,
    /// Set for a service that was observed by its effects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effects: Option<EffectFacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependency: Option<DependencyFacts>,
    /// Set for a consumer with `autoscale`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaling: Option<ScalingFacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_group: Option<ShareFacts>,
    /// Set for a trial that the model played.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prediction: Option<Prediction>,
    /// Set for a trial that was saved with its conclusions but without all their evidence.
    pub recorded: Option<SavedConclusions>,
}

impl Evidence {
    pub fn seconds(&self, activity: Activity) -> f64 {
        self.time.get(&activity).copied().unwrap_or(0.0)
    }

    /// The first fault on a broker after which the consumer left a partition unread for good.
    pub fn never_resumed(&self) -> Option<&BrokerPause> {
        self.load.broker_pauses.as_ref()?.faults.iter().find(|pause| pause.end == PauseEnd::NeverResumed)
    }

    /// Whether a fault of the scenario hit this.
    pub fn was_hit(&self, disruption: Disruption) -> bool {
        self.incidents.faults.contains(&disruption)
    }

    pub fn latent_stall(&self) -> Option<LatentStall> {
        self.demand?.latent_stall
    }

    /// Whether a call was refused, timed out or failed for a reason that the scenario did not plant.
    pub fn had_unplanned_failures(&self) -> bool {
        let failed_calls = self.dependency.map_or(0, |it| it.all.refused() + it.all.wasted);
        failed_calls + self.incidents.failed_calls > 0
    }

    /// The instances that the design stands for: those that it starts with, or the most that it was scaled to.
    pub fn instances(&self, summary: &Summary) -> Option<u64> {
        self.scaling.and(summary.peak_instances).or(summary.instances)
    }

    /// Whether a classic group may have lost all its members and then got one again: by the scenario's faults, if they
    /// took place, or because all its instances were evicted together.
    pub fn group_may_have_been_empty(&self, summary: &Summary) -> bool {
        let Some(group) = self.consumer.classic_group.filter(|_| self.is_measured()) else { return false };
        let lost_a_member = self.was_hit(Disruption::InstanceLost) || self.was_hit(Disruption::Rebalance);
        group.rejoined_after_fault && lost_a_member || summary.evictions >= Some(group.min_instances)
    }

    pub fn predicted_eviction(&self) -> Option<PredictedEviction> {
        self.prediction?.eviction
    }

    /// False if not even the counts are known: the journals could not be gathered, or a prediction broke off.
    pub fn is_measured(&self) -> bool {
        self.predicted_eviction().is_none()
            && self.environment.lost_agent.is_none()
            && !self.recorded.as_ref().is_some_and(|saved| saved.unmeasured)
    }
}

/// Something that a consumer's threads spend time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// Waiting for a message.
    Fetch,
    Parse,
    Log,
    Work,
    /// Waiting for a database connection.
    Pool,
    Backoff,
    Commit,
    /// Handing a message to Redis or to a retry topic.
    Queue,
    /// Waiting until a guard lets a call begin.
    Guard,
}

impl Activity {
    /// The activities that occupy one unit of the consumer's concurrency.
    pub const IN_HANDLER: [Activity; 5] =
        [Activity::Parse, Activity::Log, Activity::Work, Activity::Pool, Activity::Backoff];

    /// What a message waits for, if it waits for a thread that is doing this.
    pub fn wait_cause(self) -> WaitCause {
        match self {
            Activity::Fetch => WaitCause::Fetch,
            Activity::Parse => WaitCause::Parse,
            Activity::Log => WaitCause::Log,
            Activity::Work => WaitCause::Thread,
            Activity::Pool => WaitCause::Pool,
            Activity::Backoff => WaitCause::Retry,
            Activity::Commit => WaitCause::Commit,
            Activity::Queue => WaitCause::Queue,
            Activity::Guard => WaitCause::Guard,
        }
    }
}

/// The calls of the handler, each for one message or one batch.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HandlerCalls {
    pub count: u64,
    /// The simulated waits that were drawn for them, together.
    pub planned_wait_s: f64,
    /// The 10th percentile of their times, which is about what a call takes when nothing delays it.
    pub fast_call_s: Option<f64>,
}

/// The consumer's settings, as far as advice depends on them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumerFacts {
    /// `None` for the user's own program.
    pub scheduling: Option<Scheduling>,
    pub workers: u64,
    pub seen_by_commits: bool,
    pub commits_before_work: bool,
    pub commits_each: bool,
    /// The longest allowed between two polls.
    pub poll_interval_s: Option<f64>,
    /// A time that one call rarely passes.
    pub longest_call_s: f64,
    /// The mean time that the scenario gives a call for one message, and the computation in that.
    pub mean_call_s: f64,
    pub cpu_each_s: f64,
    /// The time that the scenario gives each message of a full batch.
    pub least_each_s: Option<f64>,
    pub max_rate_per_s: Option<f64>,
    /// The retries that each first attempt earns.
    pub retry_budget: Option<f64>,
    /// The scenario's client properties that govern fetching, each as `KEY=VALUE`.
    pub fetch_properties: Vec<String>,
    /// Set if it commits periodically.
    pub commit_interval_s: Option<f64>,
    pub attempts: u32,
    pub has_retry_topics: bool,
    /// Whether its work is computation more than waiting.
    pub computes: bool,
    pub log: Option<LogFacts>,
    pub classic_group: Option<ClassicGroupFacts>,
}

/// What decides whether a group under the classic protocol became empty and then got a member again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClassicGroupFacts {
    pub min_instances: u64,
    pub rejoined_after_fault: bool,
}

impl ConsumerFacts {
    pub fn batch(&self) -> Option<Batching> {
        self.scheduling?.batch
    }

    pub fn retries_for_ever(&self) -> bool {
        self.attempts == i32::MAX as u32
    }

    /// Whether the thread that polls also runs the handler.
    pub fn works_in_poll_loop(&self) -> bool {
        self.scheduling
            .is_some_and(|it| matches!(it.concurrency, Concurrency::PollLoop | Concurrency::Members(_)))
    }

    /// The calls that the settings make for each message, when batches are full. `None` if they do not say.
    pub fn planned_calls_per_message(&self) -> Option<f64> {
        Some(self.scheduling?.batch.map_or(1.0, |batch| 1.0 / batch.size as f64))
    }
}

/// The consumer's logging settings, as far as advice depends on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogFacts {
    /// The messages whose lines a reader of limited speed takes.
    pub reader_messages_per_s: Option<f64>,
    pub fsync: bool,
    pub buffered: bool,
}

/// The autoscaler's settings, and what it did in a trial.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ScalingFacts {
    pub settings: Autoscale,
    pub first_rise: Option<ScaleUp>,
    /// The highest desired replica count, even if some of those instances never started.
    #[serde(rename = "most_wished")]
    pub max_desired: u64,
    pub peak_offered_per_s: f64,
}

/// Marks a trial as simulated, and holds what only a simulation knows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Prediction {
    pub eviction: Option<PredictedEviction>,
}

/// The first eviction in a simulated trial, at which the simulation stopped.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PredictedEviction {
    pub time_s: f64,
    /// Otherwise it takes several messages of one poll to outlast the timeout.
    pub by_one_call: bool,
    /// The member kept polling, but did not rejoin in time.
    #[serde(default)]
    pub in_rebalance: bool,
}

/// A decision of the autoscaler to add instances: its time, the lag that it saw, and the true backlog.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleUp {
    pub time_s: f64,
    pub lag: u64,
    pub backlog: u64,
}

/// What the audit measured about the load and its backlog, beyond the columns of the summary.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadFacts {
    pub paced: bool,
    /// Whether the rate is the same throughout, as it is not in steps or in a replay.
    pub has_one_rate: bool,
    /// Seconds since 1970 at the start of the clock.
    pub started_unix_s: f64,
    pub load_end_s: f64,
    /// From the start until the last message settled, or until the end if some never did.
    pub active_s: f64,
    /// The messages that were there at the start, and when a paced load had none of that backlog left.
    pub backlog: u64,
    pub backlog_gone_s: Option<f64>,
    /// `None` without keys.
    pub hottest_key_share: Option<f64>,
    pub hottest_partition_share: Option<f64>,
    /// Each partition's share of the messages.
    pub partition_shares: Vec<f64>,
    /// Messages that the scenario makes fail whatever is tried, and those of them that are pending.
    pub poisoned: Option<u64>,
    pub poisoned_pending: u64,
    /// Pending messages that had left the topic, for Redis or a retry topic.
    pub pending_elsewhere: u64,
    /// `None` without a pace, or if too little was seen to tell.
    pub end_backlog: Option<EndBacklog>,
    /// Whether a message settled for the first time in the second half of the drain.
    pub settled_late_in_drain: bool,
    /// The longest time from a fault until the backlog was as before it, if it always came back.
    pub backlog_back_after_s: Option<f64>,
    /// The unfinished message with the most retries, and their number.
    pub most_retried: Option<(MessageId, u64)>,
    /// Evictions for a missed poll. The others were for missed heartbeats, or were reported.
    pub poll_evictions: u64,
    /// Unsettled messages that the broker no longer has, although the scenario's retention would keep them.
    pub dropped: u64,
    /// The lost messages that the scenario's retention removed before the consumer had read them.
    pub lost_to_retention: u64,
    /// Messages that were done, and that their share group then gave up on, as no acknowledgement came in time.
    pub archived_after_work: u64,
    /// Completions of ids that were never acknowledged.
    pub strays: u64,
    /// Completions dated before their message was sent.
    pub premature: u64,
    /// From the hand-off until the broker's acknowledgement, under a paced load.
    pub ack_p99_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_rebalance: Option<BlockedRebalance>,
    /// Set if a fault hit a broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_pauses: Option<BrokerPauses>,
    #[serde(skip_serializing_if = "AwkwardFacts::is_empty")]
    pub awkward: AwkwardFacts,
}

impl LoadFacts {
    /// Of the messages that were given up, the number that could have been done.
    pub fn without_poisoned(&self, given_up: u64) -> u64 {
        given_up.saturating_sub(self.poisoned.map_or(0, |poisoned| poisoned - self.poisoned_pending))
    }
}

/// The repeated, aborted and malformed messages that the broker took, and what came of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AwkwardFacts {
    pub repeated: u64,
    pub aborted: u64,
    pub malformed: u64,
    /// The duplicates that a second copy explains, which is at most one for each repeated message.
    pub explained_duplicates: u64,
    /// A malformed message that is the first pending one of its partition.
    pub stopped_at_malformed: Option<MessageId>,
}

impl AwkwardFacts {
    pub fn is_empty(&self) -> bool {
        *self == AwkwardFacts::default()
    }
}

/// A time in which no partition finished a message, while a rebalance waited for a member that was still busy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedRebalance {
    pub seconds: f64,
    /// The message that the member was busy with.
    pub id: MessageId,
}

/// The messages that waited for the consumer as a paced load ended. It leaves out those that were
/// being worked on, and those that had been in Kafka no longer than is usual for this consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EndBacklog {
    pub waiting: u64,
    /// The fewest at any time in the last quarter of the load.
    pub least_lately: u64,
    /// How long it took until nine tenths of them were gone, if they went.
    pub clear_s: Option<f64>,
}

/// What happened to the consumer's processes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Incidents {
    /// The scenario's faults that took place.
    pub faults: Vec<Disruption>,
    /// How many of them froze an instance, which the group then evicts whatever its design.
    pub frozen_instances: u64,
    /// How long the faults lasted that made calls fail or hang.
    pub calls_hit_s: f64,
    /// The faults that did not take place, as written in the scenario.
    pub spared: Vec<String>,
    /// The faults whose event never came.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub never_fired: Vec<String>,
    pub crashes: Vec<ProcessExit>,
    /// A program's last output, if it never joined its group.
    pub never_joined: Option<String>,
    /// Some of a program's instances joined after others had begun on the backlog.
    pub joined_late: bool,
    pub idle_instances: u64,
    pub first_error: Option<String>,
    /// Real calls, those that failed, and those of them that were told to slow down.
    pub calls: u64,
    pub failed_calls: u64,
    pub throttled_calls: u64,
    /// Jobs that Redis refused at its memory limit.
    pub refused_when_full: u64,
    pub garbled_report_lines: u64,
    pub ignored_sigterm: bool,
    /// Seconds in which an instance took no messages, because its buffer or its job queues were full.
    pub backpressure_s: f64,
    /// Those of them in which a pool's threads had nothing to start.
    pub buffer_full_s: f64,
    /// The guard that held calls back for longest.
    pub strictest_guard: Option<Guard>,
    /// What the servers would not set up as the scenario asked.
    pub setup_notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_transaction: Option<OpenTransaction>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub service_topics: Vec<ServiceTopic>,
}

/// One of a service's topics other than its input and output, and what it held after the trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceTopic {
    /// With `{LAGBENCH_TOPIC}` in place of the trial's name.
    pub name: String,
    pub kind: ServiceTopicKind,
    /// Of a retry topic, only those that were not committed.
    pub records: u64,
    /// Those of the records in which no message's id was found. An unread topic is not searched.
    pub without_id: u64,
}

/// What a service uses one of its own topics for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceTopicKind {
    /// The service reads it again later.
    Retry,
    DeadLetter,
    /// Any other, such as a changelog or a second output.
    Unread,
}

/// The longest time for which one transaction held back a topic that a service writes to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub open_s: f64,
    /// How much of that time had passed when every partition of the input had a running owner again.
    pub group_down_s: f64,
}

/// What a fault of the scenario does to a consumer. Earlier ones explain more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Disruption {
    Broker,
    Redis,
    /// An instance is killed or frozen, so the group waits for its timeout.
    InstanceLost,
    /// An instance leaves or joins in good order.
    Rebalance,
    Worker,
    Outage,
    FrozenDependency,
    /// One request to Kafka, or its answer, is held back.
    StalledRequest,
    Producer,
}

/// A process that ended by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessExit {
    pub process: String,
    pub status: String,
    pub last_output: String,
}

/// How the producers, the servers, the host and lagbench itself behaved during a trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvironmentFacts {
    pub lost_agent: Option<String>,
    /// An instance whose service went on working after it was killed, stopped or frozen.
    pub missed_by_signal: Option<String>,
    pub producer_crash: Option<ProcessExit>,
    pub producer_error: Option<String>,
    /// Records in the topic beyond those that were sent once.
    pub records_written_twice: u64,
    /// The producers' linger and the way to the broker and back, which every acknowledgement takes.
    pub usual_ack_ms: f64,
    /// The round trips of `[network]`.
    pub added_to_kafka_ms: f64,
    pub added_to_redis_ms: f64,
    /// A server of lagbench's own that ended while no fault had hit it.
    pub dead_server: Option<ServerKind>,
    /// The longest that each went without answering, beyond its usual time.
    pub broker_silence_s: f64,
    pub redis_silence_s: f64,
    pub redis_failed_a_request: bool,
    /// The longest that lagbench's own main process did not run.
    pub own_pause_s: f64,
    /// Simulated waits as taken, over what was asked.
    pub wait_ratio: Option<f64>,
    /// The busy share of the CPU, and the cores, of a host that ran the whole trial.
    pub host_load: Option<f64>,
    pub cores: usize,
}

/// A server that a trial depends on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServerKind {
    Broker,
    Redis,
    Dependency,
}

/// The conclusions that an earlier format saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedConclusions {
    pub status: Status,
    pub unmeasured: bool,
    pub why_invalid: Vec<String>,
    pub warnings: Vec<String>,
}
