//! Takes the group's events on whichever thread polls, and keeps rebalances for the feed.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use crate::base::clock::{self, TrialTime};
use crate::base::sync::locked;
use crate::consumer::{RealDriver, Role};
use crate::journal::event::{Counter, EventKind, Eviction};
use crate::kafka;

/// Partitions that the group has given to this member, or wants back.
pub enum AssignmentChange {
    Assign(Vec<i32>),
    Revoke(Vec<i32>),
}

/// Receives librdkafka's callbacks for one group member.
pub struct GroupEvents {
    driver: &'static RealDriver,
    /// Rebalances that the feed has not carried out yet, oldest first.
    pub changes: Mutex<VecDeque<AssignmentChange>>,
    pub must_release: AtomicBool,
    /// By partition.
    pub revoked: Vec<AtomicBool>,
    /// From an eviction until the member's next assignment.
    is_evicted: AtomicBool,
    /// Whether the last poll took an event. It returns nothing then too, though more may wait.
    served: AtomicBool,
    /// Set before the journal is sealed.
    silenced: AtomicBool,
}

impl GroupEvents {
    pub fn new(driver: &'static RealDriver) -> GroupEvents {
        GroupEvents {
            driver,
            changes: Mutex::default(),
            must_release: AtomicBool::new(false),
            revoked: (0..driver.setup.partitions).map(|_| AtomicBool::new(false)).collect(),
            is_evicted: AtomicBool::new(false),
            served: AtomicBool::new(false),
            silenced: AtomicBool::new(false),
        }
    }

    /// Whether a poll has taken an event since this was last asked.
    pub fn take_served(&self) -> bool {
        self.served.swap(false, Relaxed)
    }

    pub fn missed_poll(&self, at: TrialTime) {
        self.evicted(at, Eviction::PollInterval);
    }

    /// A frozen member misses both its heartbeats and its poll, but is evicted only once.
    fn evicted(&self, at: TrialTime, cause: Eviction) {
        if !self.is_evicted.swap(true, Relaxed) {
            self.record(at, EventKind::Evicted(cause));
        }
    }

    /// Records nothing more. The lock is taken first, so that no thread that holds it is left
    /// waiting for a sealed journal.
    pub fn silence(&self) {
        let _changes = locked(&self.changes);
        self.silenced.store(true, Relaxed);
    }

    /// Only instances speak for the consumer under test.
    pub(super) fn record(&self, at: TrialTime, kind: EventKind) {
        if self.driver.role == Role::Instance && !self.silenced.load(Relaxed) {
            self.driver.journal.record(at, kind);
        }
    }

    pub(super) fn mark_revoked(&self, partitions: &[i32]) {
        partitions.iter().for_each(|partition| self.revoked[*partition as usize].store(true, Relaxed));
        self.must_release.store(true, Relaxed);
    }
}

impl ClientContext for GroupEvents {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {
        self.served.store(true, Relaxed);
    }
}

impl ConsumerContext for GroupEvents {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<GroupEvents>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        self.served.store(true, Relaxed);
        let partitions: Vec<i32> = list.elements().iter().map(|element| element.partition()).collect();
        let mut changes = locked(&self.changes);
        if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.record(clock::now(), EventKind::Assigned { generation: kafka::generation(consumer) });
            self.is_evicted.store(false, Relaxed);
            return changes.push_back(AssignmentChange::Assign(partitions));
        }
        if consumer.assignment_lost() {
            self.evicted(clock::now(), Eviction::Session);
        }
        self.mark_revoked(&partitions);
        changes.push_back(AssignmentChange::Revoke(partitions));
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.served.store(true, Relaxed);
        if result.is_err_and(|error| error.rdkafka_error_code() != Some(Code::NoOffset)) {
            self.driver.journal.add(Counter::FailedCommits, 1);
        }
    }
}
