//! One `[[consumer]]` table: the keys that combine with every strategy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guards::{Breaker, CallGuards, RetryBudget};
use super::handler::{DeadLetter, Expiry, Log, Retry, Then, Via, Work};
use super::kinds::external::{External, Observe};
use super::strategy::{HandlerHost, Intake, RedisUse};
use super::{Role, Strategy};
use crate::base::autoscale::{Autoscale, MAX_INSTANCES};
use crate::base::clock::{MILLISECOND, Nanos};
use crate::base::scheduling::{Batching, Scheduling, ShareGroup};
use crate::base::units::{Count, Problems, Rate, Span};
use crate::kafka::{self, Properties};

/// Further attempts share the last retry topic.
const RETRY_TOPICS: u32 = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Design {
    pub name: String,
    #[schemars(skip)]
    pub strategy: Strategy,
    /// Processes in the group. With `autoscale`, those that it starts with.
    pub instances: Count<1, MAX_INSTANCES>,
    pub autoscale: Option<Autoscale>,
    /// The silence allowed before the group evicts an instance.
    pub timeout: Option<Span>,
    pub commit: Commit,
    /// How often finished work is committed under "after-work". Unset, 5s, and 100ms for offload.
    pub commit_interval: Option<Span>,
    pub work: Work,
    pub log: Option<Log>,
    pub retry: Option<Retry>,
    /// The most calls that each instance or worker makes.
    pub max_rate: Option<Rate>,
    pub breaker: Option<Breaker>,
    pub dead_letter: Option<DeadLetter>,
    pub expiry: Option<Expiry>,
    /// Consumer properties for librdkafka. They win over `timeout`.
    pub kafka: Properties,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Commit {
    /// Periodically, what is finished.
    #[default]
    AfterWork,
    /// Waits for a commit after each message.
    Each,
    /// Waits for the commit, then works. Can lose messages.
    BeforeWork,
}

#[derive(Clone, Copy)]
pub struct GroupTimeouts {
    pub session: Nanos,
    pub heartbeat: Nanos,
    pub poll_interval: Nanos,
}

impl Design {
    pub fn dead_letters(&self) -> bool {
        match self.retry.as_ref().and_then(|retry| retry.then) {
            Some(then) => then == Then::DeadLetter,
            None => self.dead_letter.is_some(),
        }
    }

    pub fn retry_topics(&self) -> u32 {
        let retry = self.retry.as_ref().filter(|retry| retry.via == Via::Topic);
        retry.map_or(0, |retry| (retry.attempts.most() - 1).min(RETRY_TOPICS))
    }

    /// The user's own program, if the instances are that.
    pub fn program(&self) -> Option<&External> {
        match self.strategy.declare().handler {
            HandlerHost::Program(program) => Some(program),
            HandlerHost::Instances | HandlerHost::Workers(_) => None,
        }
    }

    /// Whether lagbench's own handler does the work, and so can be made to fail.
    pub fn is_built_in(&self) -> bool {
        self.program().is_none()
    }

    /// Whether committed offsets are all that is seen of its progress.
    pub fn is_seen_by_commits(&self) -> bool {
        self.program().is_some_and(|program| program.observe == Observe::Commits)
    }

    /// Whether what it writes to a topic or a table is all that is seen of its progress.
    pub fn is_seen_by_effects(&self) -> bool {
        self.program().is_some_and(|program| program.observe.is_by_effects())
    }

    /// Whether it is given the scenario's `[dependency]`.
    pub fn may_call_dependency(&self) -> bool {
        self.work.call.is_some() || self.program().is_some()
    }

    pub fn max_instances(&self) -> u64 {
        self.autoscale.map_or(self.instances.0, |autoscale| autoscale.max.0)
    }

    /// As it may be printed and saved.
    pub fn without_secrets(&self) -> Design {
        Design { strategy: self.strategy.without_secrets(), ..self.clone() }
    }

    pub fn workers(&self) -> u64 {
        match self.strategy.declare().handler {
            HandlerHost::Workers(count) => count,
            HandlerHost::Instances | HandlerHost::Program(_) => 0,
        }
    }

    pub fn scheduling(&self) -> Option<Scheduling> {
        self.strategy.declare().scheduling
    }

    pub fn share_group(&self) -> Option<ShareGroup> {
        self.strategy.declare().share_group
    }

    /// Whether `commit_interval` is in force.
    pub fn commits_periodically(&self) -> bool {
        self.is_built_in() && self.commit == Commit::AfterWork && self.share_group().is_none()
    }

    /// How often a message that fails is tried.
    pub fn attempts(&self) -> u32 {
        let asked = self.retry.as_ref().map(|retry| retry.attempts.most());
        let deliveries = self.share_group().map(|group| group.max_deliveries as u32);
        asked.into_iter().chain(deliveries).min().unwrap_or(1)
    }

    pub fn intake(&self) -> Intake {
        self.strategy.declare().intake
    }

    /// For one process with so many threads.
    pub fn call_guards(&self, threads: u64) -> Option<CallGuards> {
        let is_adaptive = self.scheduling().is_some_and(|scheduling| scheduling.adaptive);
        CallGuards::new(self.max_rate, self.breaker, is_adaptive.then_some(threads))
    }

    /// The dead-letter worker has none, as it makes no first attempt that could earn it any.
    pub fn retry_budget(&self, role: Role) -> Option<RetryBudget> {
        self.retry.as_ref()?.budget.filter(|_| role != Role::DeadLetters).map(RetryBudget::new)
    }

    /// As its client has them, with librdkafka's defaults.
    pub fn group_timeouts(&self) -> GroupTimeouts {
        let set = super::client_properties(self, 0);
        let of = |key, unset: Nanos| {
            set.get(key).and_then(|millis| millis.parse().ok()).unwrap_or(unset).saturating_mul(MILLISECOND)
        };
        GroupTimeouts {
            session: of("session.timeout.ms", 45_000),
            heartbeat: of("heartbeat.interval.ms", 3000),
            poll_interval: of("max.poll.interval.ms", 300_000),
        }
    }

    pub fn queue_names(&self, partitions: usize) -> Vec<String> {
        self.strategy.declare().queues.names(partitions)
    }

    pub fn redis(&self) -> RedisUse {
        self.strategy.declare().redis
    }

    pub fn needs_redis(&self) -> bool {
        matches!(self.redis(), RedisUse::Always(_))
    }

    pub fn commit_interval(&self) -> Span {
        self.commit_interval.unwrap_or(self.strategy.declare().commit_interval)
    }

    /// The roles that read a topic of their own, in the order that a message passes them.
    pub fn relays(&self) -> Vec<Role> {
        let dead = self.dead_letters() && self.workers() == 0;
        (1..=self.retry_topics()).map(Role::Retry).chain(dead.then_some(Role::DeadLetters)).collect()
    }

    /// Every process to start, with its number within its role.
    pub fn processes(&self) -> Vec<(Role, usize)> {
        let counts = [(Role::Instance, self.instances.get()), (Role::Worker, self.workers() as usize)];
        let helpers = (1..=self.retry_topics())
            .map(Role::Retry)
            .chain(self.dead_letters().then_some(Role::DeadLetters));
        let many = counts.into_iter().flat_map(|(role, count)| (0..count).map(move |index| (role, index)));
        many.chain(helpers.map(|role| (role, 0))).collect()
    }

    /// Whether a process in this role runs the handler, and so writes the log.
    pub fn works_in(&self, role: Role) -> bool {
        role != Role::Instance || self.workers() == 0
    }

    /// How many calls can have a thread or a slot of their own. Unknown for the user's own program.
    pub fn slots(&self, partitions: usize) -> Option<u64> {
        Some(
            self.scheduling()?.slots(self.max_instances(), partitions as u64)
                + u64::from(self.retry_topics()),
        )
    }

    /// How many calls can really be in progress at once, under a load with or without keys.
    pub fn total_concurrency(&self, instances: u64, partitions: usize, keyed: bool) -> Option<u64> {
        let own = self.scheduling()?.usable_slots(instances, partitions as u64, keyed);
        Some(own + u64::from(self.retry_topics()))
    }

    pub fn batching(&self) -> Option<Batching> {
        self.scheduling()?.batch
    }

    /// A time that a message's own call rarely passes, with the wait for its batch to fill.
    pub fn longest_call(&self, samples: &[Nanos]) -> Nanos {
        let (size, linger) = self.batching().map_or((1, 0), |batch| (batch.size, batch.linger.nanos()));
        linger + self.work.longest(samples) + self.work.time_each() * size as Nanos
    }

    /// Whether the broker owns the session, as under `group.protocol=consumer`.
    pub fn has_broker_session(&self) -> bool {
        self.kafka.get("group.protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
    }

    pub fn check(&self, problems: &mut Problems) {
        let named = !self.name.trim().is_empty() && self.name.chars().count() <= 60;
        problems.add_if(
            !named || self.name.contains(char::is_control),
            "name",
            "must be 1 to 60 printable characters",
        );
        let sensible = self.timeout.is_none_or(|span| (Span::millis(500)..=Span::secs(3600)).contains(&span));
        problems.add_if(!sensible, "timeout", "must be from 500ms to 1h");
        let sensible = self.commit_interval.is_none_or(|span| span >= Span::millis(1));
        problems.add_if(!sensible, "commit_interval", "must be at least 1ms");
        self.work.check(problems);
        self.log.iter().for_each(|log| log.check(problems));
        self.retry.iter().for_each(|retry| retry.check(problems));
        self.breaker.iter().for_each(|breaker| breaker.check(problems));
        self.autoscale.iter().for_each(|autoscale| autoscale.check(self.instances.0, problems));
        problems.add_if(self.max_rate.is_some_and(|rate| rate.0 == 0.0), "max_rate", "must be above 0/s");
        self.expiry.iter().for_each(|expiry| expiry.check(problems));
        let unused = self.dead_letter.is_some() && !self.dead_letters();
        problems.add_if(
            unused,
            "dead_letter",
            "is not used while `retry.then` is \"skip\": remove one of them",
        );
        self.strategy.check(self, problems);
        kafka::check_properties(&self.kafka, problems);
        if self.share_group().is_none() {
            self.check_session(problems);
        }
    }

    fn check_session(&self, problems: &mut Problems) {
        if self.has_broker_session() {
            for key in ["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy"] {
                let text =
                    "belongs to the broker under group.protocol=consumer: remove it, and use `timeout`";
                problems.add_if(self.kafka.contains_key(key), &format!("kafka.{key}"), text);
            }
            return;
        }
        let GroupTimeouts { session, poll_interval, .. } = self.group_timeouts();
        problems.add_if(
            poll_interval < session,
            "kafka",
            format!(
                "leaves max.poll.interval.ms under session.timeout.ms ({}): raise it",
                session / MILLISECOND
            ),
        );
    }
}
