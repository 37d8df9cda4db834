//! This process as a member of its group: joining, showing that it is alive, and leaving.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::assignment::Assignment;
use super::commits::Commits;
use super::events::GroupEvents;
use crate::base::clock::{self, MILLISECOND, Nanos, TrialTime};
use crate::base::sync::locked;
use crate::consumer::kinds::group::relay_properties;
use crate::consumer::{Commit, Context, Role};
use crate::journal::Journal;
use crate::kafka::FetchQueue;

static MEMBER: OnceLock<Member> = OnceLock::new();

/// librdkafka's `max.poll.interval.ms`.
const DEFAULT_POLL_INTERVAL_MS: i64 = 300_000;

pub struct Member {
    pub assignment: Assignment,
    pub commits: Commits,
    consumer: Arc<BaseConsumer<GroupEvents>>,
    context: &'static Context,
    poll_interval: Nanos,
    signalled: Mutex<TrialTime>,
    fatal: OnceLock<String>,
}

impl Member {
    pub(super) fn join(context: &'static Context) -> Result<&'static Member> {
        let setup = &context.setup;
        let (mut own, commit) = match context.role {
            Role::Instance => (setup.design.client_properties(context.index), setup.design.commit),
            Role::Worker | Role::Retry(_) | Role::DeadLetters => (relay_properties(), Commit::AfterWork),
        };
        let topic = setup.topic(context.role);
        own.insert("group.id".to_owned(), topic.clone());
        // Assignors sort members by an id that starts with this, so each instance gets the same
        // partitions in every trial. An id that the user gave may carry a quota, and stays.
        if !context.kafka.properties.contains_key("client.id") {
            own.entry("client.id".to_owned()).or_insert(format!("lagbench-{:03}", context.index + 1));
        }
        let consumer: Arc<BaseConsumer<_>> = context.kafka.client(&own, GroupEvents::new(context))?;
        consumer.subscribe(&[&topic])?;
        let poll_interval = own.get("max.poll.interval.ms").and_then(|millis| millis.parse().ok());
        Ok(MEMBER.get_or_init(|| Member {
            assignment: Assignment::new(&consumer, context),
            commits: Commits::new(commit, &consumer, context),
            consumer,
            context,
            poll_interval: poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL_MS) * MILLISECOND,
            signalled: Mutex::new(clock::now()),
            fatal: OnceLock::new(),
        }))
    }

    pub(super) fn inbox(&self) -> FetchQueue<GroupEvents> {
        FetchQueue::new(&self.consumer, &self.context.setup.topic(self.context.role))
    }

    /// Tells the group that this instance is alive, and hears from it, without taking work.
    pub fn signal(&self) {
        let now = clock::now();
        let previous = std::mem::replace(&mut *locked(&self.signalled), now);
        loop {
            match self.consumer.poll(Duration::ZERO) {
                None if !self.consumer.context().take_served() => return,
                None => {}
                Some(Ok(_)) => unreachable!("every partition is routed to the inbox before it is assigned"),
                Some(Err(error)) => self.on_error(&error, now.min(previous + self.poll_interval)),
            }
        }
    }

    fn on_error(&self, error: &KafkaError, poll_was_due: TrialTime) {
        let reason = match error.rdkafka_error_code() {
            Some(Code::PollExceeded) => return self.consumer.context().missed_poll(poll_was_due),
            Some(Code::InvalidSessionTimeout) => {
                "the broker rejects the session timeout. Choose a `timeout` within its \
                 group.min.session.timeout.ms and group.max.session.timeout.ms (stock: 6s to 30m)"
                    .to_owned()
            }
            Some(Code::Fatal | Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed) => {
                self.consumer.client().fatal_error().map_or(error.to_string(), |(_, reason)| reason)
            }
            _ => return,
        };
        self.fatal.get_or_init(|| reason);
    }

    /// Fails once the group has refused this member for good.
    pub(super) fn check(&self) -> Result<()> {
        match self.fatal.get() {
            Some(reason) => bail!("{reason}"),
            None => Ok(()),
        }
    }

    /// Whether to go on with a message. One that is already committed must be finished here.
    pub fn wants(&self, partition: i32) -> bool {
        let leaving = self.assignment.is_revoked(partition) || self.context.control.stopping();
        self.commits.come_before_work() || !leaving
    }

    /// Commits what is stored and leaves the group. Nothing may be in progress that still counts.
    pub fn leave(&self, limit: Duration) {
        self.consumer.close_queue().ok();
        clock::poll(limit, Duration::from_millis(2), || {
            self.consumer.poll(Duration::ZERO);
            self.assignment.decline_all();
            self.consumer.closed().then_some(())
        });
    }
}

/// Ends this process's part in the trial, whatever its other threads are doing.
pub fn halt(journal: &Journal, leave: bool) {
    let Some(member) = MEMBER.get() else { return journal.seal() };
    // A handler that never returns has not heard of its eviction.
    member.signal();
    member.commits.record_holding();
    member.consumer.context().silence();
    journal.seal();
    if leave {
        member.leave(Duration::from_secs(2));
    }
}
