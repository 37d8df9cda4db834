//! Stores and commits offsets as the consumer's `commit` key says, from any thread.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::delivery::Delivery;
use super::events::GroupEvents;
use crate::base::clock;
use crate::base::sync::locked;
use crate::consumer::{Commit, Context};
use crate::journal::event::{Counter, EventKind, MessageId};

pub struct Commits {
    mode: Commit,
    consumer: Arc<BaseConsumer<GroupEvents>>,
    context: &'static Context,
    topic: String,
    /// Whether an offset was stored since the last flush.
    stored: AtomicBool,
    /// Committed before the work, and not yet finished.
    holding: Mutex<HashSet<MessageId>>,
}

impl Commits {
    pub(super) fn new(
        mode: Commit,
        consumer: &Arc<BaseConsumer<GroupEvents>>,
        context: &'static Context,
    ) -> Commits {
        Commits {
            mode,
            consumer: Arc::clone(consumer),
            context,
            topic: context.setup.topic(context.role),
            stored: AtomicBool::new(false),
            holding: Mutex::default(),
        }
    }

    pub(super) fn come_before_work(&self) -> bool {
        self.mode == Commit::BeforeWork
    }

    /// These messages are settled, and so is all before them in their partitions.
    pub fn finished(&self, deliveries: &[Delivery]) {
        if self.come_before_work() {
            return self.let_go(deliveries);
        }
        for last in last_of_each_run(deliveries) {
            last.message.store_offset();
        }
        self.after_storing(last_of_each_run(deliveries).map(Delivery::place));
    }

    /// These messages are settled, though earlier ones may not be.
    pub fn let_go(&self, deliveries: &[Delivery]) {
        if self.come_before_work() {
            self.hold(|held| deliveries.iter().for_each(|delivery| _ = held.remove(&delivery.id)));
        }
    }

    /// All is settled up to and with these offsets, by partition.
    pub fn reached(&self, places: impl Iterator<Item = (i32, i64)> + Clone) {
        if self.come_before_work() {
            return;
        }
        for (partition, offset) in places.clone() {
            // It fails only once the process is leaving the group.
            self.consumer.store_offset(&self.topic, partition, offset).ok();
        }
        self.after_storing(places);
    }

    fn after_storing(&self, places: impl Iterator<Item = (i32, i64)>) {
        self.stored.store(true, Relaxed);
        if self.mode == Commit::Each {
            self.commit_now(places);
        }
    }

    /// Tries once to commit past messages whose work has not begun.
    pub(super) fn try_ahead(&self, taken: &[Delivery]) -> bool {
        self.hold(|held| held.extend(taken.iter().map(|delivery| delivery.id)));
        self.commit_now(last_of_each_run(taken).map(Delivery::place))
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

    pub(super) fn flush_if_told(&self) {
        if self.context.control.flushing() && self.stored.swap(false, Relaxed) {
            self.consumer.commit_consumer_state(CommitMode::Async).ok();
        }
    }

    /// Records what is committed and unfinished at the end of the trial, and lets that change no more.
    pub(super) fn record_holding(&self) {
        let held = locked(&self.holding);
        self.context.journal.record_all(clock::now(), held.iter().map(|id| EventKind::Holding { id: *id }));
        std::mem::forget(held);
    }
}

fn last_of_each_run(deliveries: &[Delivery]) -> impl Iterator<Item = &Delivery> {
    let runs = deliveries.chunk_by(|a, b| a.message.partition() == b.message.partition());
    runs.filter_map(<[Delivery]>::last)
}
