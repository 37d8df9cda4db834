//! This process as a member of its group: liveness, rebalances and commits, from any thread.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::Delivery;
use super::properties::{client_properties, relay_properties};
use crate::clock::{self, MILLISECOND, Nanos};
use crate::consumer::{Commit, Context, Role};
use crate::event::{Counter, Eviction, MessageId, What};
use crate::journal::Journal;
use crate::kafka::{self, Inbox, Message};
use crate::sync::locked;

static MEMBER: OnceLock<Member> = OnceLock::new();

enum Change {
    Assign(Vec<i32>),
    Revoke(Vec<i32>),
}

/// Takes the group's events on whichever thread polls, and keeps rebalances for the feed.
pub struct Events {
    context: &'static Context,
    changes: Mutex<VecDeque<Change>>,
    must_release: AtomicBool,
    revoked: Vec<AtomicBool>,
    /// Whether the next lost assignment is from an eviction that is already recorded.
    left: AtomicBool,
    /// Whether the last poll took an event. It returns nothing then too, though more may wait.
    served: AtomicBool,
    /// Set before the journal is sealed.
    silenced: AtomicBool,
}

impl Events {
    /// Only instances speak for the consumer under test.
    fn record(&self, at: Nanos, what: What) {
        if self.context.role == Role::Instance && !self.silenced.load(Relaxed) {
            self.context.journal.record(at, what);
        }
    }
}

impl ClientContext for Events {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {
        self.served.store(true, Relaxed);
    }
}

impl ConsumerContext for Events {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Events>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        self.served.store(true, Relaxed);
        let partitions: Vec<i32> = list.elements().iter().map(|element| element.partition()).collect();
        let mut changes = locked(&self.changes);
        if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.record(clock::now(), What::Assigned { generation: kafka::generation(consumer) });
            self.left.store(false, Relaxed);
            return changes.push_back(Change::Assign(partitions));
        }
        if consumer.assignment_lost() && !self.left.swap(true, Relaxed) {
            self.record(clock::now(), What::Evicted(Eviction::Session));
        }
        partitions.iter().for_each(|partition| self.revoked[*partition as usize].store(true, Relaxed));
        self.must_release.store(true, Relaxed);
        changes.push_back(Change::Revoke(partitions));
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.served.store(true, Relaxed);
        if result.is_err_and(|error| error.rdkafka_error_code() != Some(Code::NoOffset)) {
            self.context.journal.add(Counter::FailedCommits, 1);
        }
    }
}

pub struct Member {
    pub(super) commit: Commit,
    consumer: Arc<BaseConsumer<Events>>,
    context: &'static Context,
    topic: String,
    poll_interval: Nanos,
    signalled: AtomicI64,
    /// Whether an offset was stored since the last flush.
    stored: AtomicBool,
    /// Committed before the work, and not yet finished.
    holding: Mutex<HashSet<MessageId>>,
    fatal: OnceLock<String>,
}

impl Member {
    pub(super) fn join(context: &'static Context) -> Result<&'static Member> {
        let setup = &context.setup;
        let (mut own, commit) = match context.role {
            Role::Instance => (client_properties(&setup.design, context.index), setup.design.commit),
            _ => (relay_properties(), Commit::AfterWork),
        };
        let topic = setup.topic(context.role);
        own.insert("group.id".to_owned(), topic.clone());
        let events = Events {
            context,
            changes: Mutex::default(),
            must_release: AtomicBool::new(false),
            revoked: (0..setup.partitions).map(|_| AtomicBool::new(false)).collect(),
            left: AtomicBool::new(false),
            served: AtomicBool::new(false),
            silenced: AtomicBool::new(false),
        };
        let consumer: BaseConsumer<Events> = context.kafka.client(&own).create_with_context(events)?;
        consumer.subscribe(&[&topic])?;
        let poll_interval = own.get("max.poll.interval.ms").and_then(|millis| millis.parse().ok());
        Ok(MEMBER.get_or_init(|| Member {
            commit,
            consumer: Arc::new(consumer),
            context,
            topic,
            poll_interval: poll_interval.unwrap_or(300_000) * MILLISECOND,
            signalled: AtomicI64::new(clock::now()),
            stored: AtomicBool::new(false),
            holding: Mutex::default(),
            fatal: OnceLock::new(),
        }))
    }

    pub(super) fn inbox(&self) -> Inbox<Events> {
        Inbox::new(&self.consumer, &self.topic)
    }

    fn events(&self) -> &Events {
        self.consumer.context()
    }

    /// Tells the group that this instance is alive, and hears from it, without taking work.
    pub fn signal(&self) {
        let now = clock::now();
        let previous = self.signalled.swap(now, Relaxed);
        loop {
            match self.consumer.poll(Duration::ZERO) {
                None if !self.events().served.swap(false, Relaxed) => return,
                None => {}
                Some(Ok(_)) => unreachable!("every partition is routed to the inbox before it is assigned"),
                Some(Err(error)) => match error.rdkafka_error_code() {
                    Some(Code::PollExceeded) => {
                        self.events().left.store(true, Relaxed);
                        let at = now.min(previous + self.poll_interval);
                        self.events().record(at, What::Evicted(Eviction::PollInterval));
                    }
                    Some(Code::InvalidSessionTimeout) => self.fail(
                        "the broker rejects the session timeout. Choose a `timeout` within its \
                         group.min.session.timeout.ms and group.max.session.timeout.ms (stock: 6s to 30m)",
                    ),
                    Some(Code::Fatal | Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed) => {
                        let fatal = self.consumer.client().fatal_error();
                        self.fail(&fatal.map_or(error.to_string(), |(_, reason)| reason));
                    }
                    _ => {}
                },
            }
        }
    }

    fn fail(&self, reason: &str) {
        self.fatal.get_or_init(|| reason.to_owned());
    }

    pub(super) fn is_record(&self, message: &Message) -> bool {
        message
            .error()
            .inspect(|code| self.context.journal.note(&format!("a fetch failed: {code}")))
            .is_none()
    }

    /// Takes up the partitions that the group has offered, paused if `hold` is set.
    pub(super) fn accept(&self, inbox: &Inbox<Events>, hold: bool) -> Result<()> {
        if let Some(reason) = self.fatal.get() {
            bail!("{reason}");
        }
        let mut changes = locked(&self.events().changes);
        while let Some(Change::Assign(partitions)) = changes.front() {
            partitions.iter().for_each(|partition| inbox.attach(*partition));
            let list = self.list(partitions);
            self.assign(&list).context("cannot take up the assigned partitions")?;
            if hold {
                self.consumer.pause(&list)?;
            }
            self.context.journal.add(Counter::Held, partitions.len() as i64);
            self.context.journal.add(Counter::Assignments, 1);
            changes.pop_front();
        }
        Ok(())
    }

    /// A pause outlives its assignment, so every partition is resumed.
    pub(super) fn resume(&self) -> Result<()> {
        let mut all = self.list(&Vec::from_iter(0..self.context.setup.partitions as i32));
        self.consumer.resume(&all)?;
        // An idle fetcher would notice only after up to a second. Any request to its broker wakes it.
        all.set_all_offsets(Offset::End)?;
        self.consumer.offsets_for_times(all, Duration::from_secs(1)).ok();
        Ok(())
    }

    pub fn must_release(&self) -> bool {
        self.events().must_release.load(Relaxed)
    }

    pub fn is_revoked(&self, partition: i32) -> bool {
        self.events().revoked[partition as usize].load(Relaxed)
    }

    /// Whether to go on with a message. One that is already committed must be finished here.
    pub fn wants(&self, partition: i32) -> bool {
        self.commit == Commit::BeforeWork || !(self.is_revoked(partition) || self.context.control.stopping())
    }

    /// librdkafka commits what is stored as it lets go, unless the instance was evicted.
    pub(super) fn release(&self) -> Result<()> {
        let events = self.events();
        let mut changes = locked(&events.changes);
        if let Some(Change::Revoke(partitions)) = changes.front() {
            self.unassign(&self.list(partitions)).context("cannot give up the revoked partitions")?;
            partitions.iter().for_each(|partition| events.revoked[*partition as usize].store(false, Relaxed));
            self.context.journal.add(Counter::Held, -(partitions.len() as i64));
            changes.pop_front();
        }
        events.must_release.store(changes.iter().any(|change| matches!(change, Change::Revoke(_))), Relaxed);
        Ok(())
    }

    fn assign(&self, list: &TopicPartitionList) -> KafkaResult<()> {
        match self.consumer.rebalance_protocol() {
            RebalanceProtocol::Cooperative => self.consumer.incremental_assign(list),
            _ => self.consumer.assign(list),
        }
    }

    fn unassign(&self, list: &TopicPartitionList) -> KafkaResult<()> {
        match self.consumer.rebalance_protocol() {
            RebalanceProtocol::Cooperative => self.consumer.incremental_unassign(list),
            _ => self.consumer.unassign(),
        }
    }

    fn list(&self, partitions: &[i32]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(&self.topic, *partition);
        }
        list
    }

    /// These messages are settled, and so is all before them in their partitions.
    pub fn finished(&self, deliveries: &[Delivery]) {
        self.let_go(deliveries);
        self.reached(last_of_each_run(deliveries));
    }

    /// These messages are settled, though earlier ones may not be.
    pub fn let_go(&self, deliveries: &[Delivery]) {
        if self.commit == Commit::BeforeWork {
            self.hold(|held| deliveries.iter().for_each(|delivery| _ = held.remove(&delivery.id)));
        }
    }

    /// All is settled up to and with these offsets, by partition.
    pub fn reached(&self, places: impl Iterator<Item = (i32, i64)> + Clone) {
        if self.commit == Commit::BeforeWork {
            return;
        }
        for (partition, offset) in places.clone() {
            // It fails only once the process is leaving the group.
            self.consumer.store_offset(&self.topic, partition, offset).ok();
            self.stored.store(true, Relaxed);
        }
        if self.commit == Commit::Each {
            self.commit_now(places);
        }
    }

    /// Commits past these messages. Drops those whose partition goes before that succeeds.
    pub(super) fn commit_ahead(&self, taken: &mut Vec<Delivery>) {
        let ids: Vec<MessageId> = taken.iter().map(|delivery| delivery.id).collect();
        self.hold(|held| held.extend(&ids));
        while !self.commit_now(last_of_each_run(taken)) {
            std::thread::sleep(Duration::from_millis(50));
            self.signal();
            let gone = |delivery: &mut Delivery| self.is_revoked(delivery.message.partition());
            self.let_go(&taken.extract_if(.., gone).collect::<Vec<_>>());
        }
    }

    fn hold(&self, change: impl FnOnce(&mut HashSet<MessageId>)) {
        let mut held = locked(&self.holding);
        change(&mut held);
        self.context.journal.set(Counter::Holding, held.len() as i64);
    }

    fn commit_now(&self, places: impl Iterator<Item = (i32, i64)>) -> bool {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in places.collect::<BTreeMap<_, _>>() {
            list.add_partition_offset(&self.topic, partition, Offset::Offset(offset + 1))
                .expect("a real offset");
        }
        let start = clock::now();
        let committed = list.count() == 0 || self.consumer.commit(&list, CommitMode::Sync).is_ok();
        self.context.journal.add(Counter::Commit, clock::now() - start);
        self.context.journal.add(Counter::FailedCommits, i64::from(!committed));
        committed
    }

    pub(super) fn idle(&self) {
        if self.context.control.flushing() && self.stored.swap(false, Relaxed) {
            self.consumer.commit_consumer_state(CommitMode::Async).ok();
        }
    }

    /// Commits what is stored and leaves the group. Nothing may be in progress that still counts.
    pub fn leave(&self, limit: Duration) {
        self.consumer.close_queue().ok();
        clock::poll(limit, Duration::from_millis(2), || {
            self.consumer.poll(Duration::ZERO);
            for change in locked(&self.events().changes).drain(..) {
                match change {
                    Change::Assign(_) => self.assign(&self.list(&[])).ok(),
                    Change::Revoke(partitions) => self.unassign(&self.list(&partitions)).ok(),
                };
            }
            self.consumer.closed().then_some(())
        });
    }
}

fn last_of_each_run(deliveries: &[Delivery]) -> impl Iterator<Item = (i32, i64)> + Clone {
    let runs = deliveries.chunk_by(|a, b| a.message.partition() == b.message.partition());
    runs.filter_map(<[Delivery]>::last).map(|last| (last.message.partition(), last.message.offset()))
}

/// Ends this process's part in the trial, whatever its other threads are doing.
pub fn halt(journal: &Journal, leave: bool) {
    let Some(member) = MEMBER.get() else { return journal.seal() };
    // A handler that never returns has not heard of its eviction.
    member.signal();
    let held = locked(&member.holding);
    journal.record_all(clock::now(), held.iter().map(|id| What::Holding { id: *id }));
    std::mem::forget(held);
    // Taken before the seal, so that no thread is blocked on the journal while it has this lock.
    let changes = locked(&member.events().changes);
    member.events().silenced.store(true, Relaxed);
    drop(changes);
    journal.seal();
    if leave {
        member.leave(Duration::from_secs(2));
    }
}
