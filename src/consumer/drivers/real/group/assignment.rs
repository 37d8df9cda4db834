//! The partitions that this member holds: taking them up, and giving them back.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rdkafka::consumer::{BaseConsumer, Consumer, RebalanceProtocol};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::events::{AssignmentChange, GroupEvents};
use crate::base::clock;
use crate::base::sync::locked;
use crate::consumer::{Commit, RealDriver};
use crate::journal::event::{Counter, EventKind};
use crate::kafka::FetchQueue;

const REWIND_TIMEOUT: Duration = Duration::from_secs(5);

/// Carries out the assignments and revocations that `GroupEvents` has received.
pub struct Assignment {
    consumer: Arc<BaseConsumer<GroupEvents>>,
    driver: &'static RealDriver,
    topic: String,
}

impl Assignment {
    pub(super) fn new(consumer: &Arc<BaseConsumer<GroupEvents>>, driver: &'static RealDriver) -> Assignment {
        Assignment { consumer: Arc::clone(consumer), driver, topic: driver.setup.topic(driver.role) }
    }

    fn events(&self) -> &GroupEvents {
        self.consumer.context()
    }

    /// Takes up the partitions that the group has offered, paused if `hold` is set.
    pub(super) fn accept(&self, fetch_queue: &FetchQueue<GroupEvents>, hold: bool) -> Result<()> {
        let mut changes = locked(&self.events().changes);
        while let Some(AssignmentChange::Assign(partitions)) = changes.front() {
            partitions.iter().for_each(|partition| fetch_queue.attach(*partition));
            let mut list = self.list(partitions);
            let mut stored = self.offsets_in_database()?;
            stored.retain(|partition, _| partitions.contains(partition));
            for (partition, next) in &stored {
                list.set_partition_offset(&self.topic, *partition, Offset::Offset(*next))?;
            }
            self.assign(&list).context("cannot assign the new partitions")?;
            // Kafka's copy must catch up even if no further message comes. This fails only if the partition has gone.
            for (partition, next) in stored {
                self.consumer.store_offset(&self.topic, partition, next - 1).ok();
            }
            if hold {
                self.consumer.pause(&list)?;
            }
            self.driver.journal.add(Counter::Held, partitions.len() as i64);
            self.driver.journal.add(Counter::Assignments, 1);
            changes.pop_front();
        }
        Ok(())
    }

    /// Empty unless the consumer has `commit = "database"`.
    fn offsets_in_database(&self) -> Result<HashMap<i32, i64>> {
        let setup = &self.driver.setup;
        match (setup.commit_mode(self.driver.role), &setup.design.work.sql, setup.tables()) {
            (Commit::Database, Some(sql), Some(tables)) => sql.stored_offsets(&tables),
            _ => Ok(HashMap::new()),
        }
    }

    /// A pause outlives its assignment, so every partition is resumed.
    pub(super) fn resume(&self) -> Result<()> {
        let mut all = self.list(&Vec::from_iter(0..self.driver.setup.partitions as i32));
        self.consumer.resume(&all)?;
        // An idle fetcher would notice only after up to a second. Any request to its broker wakes it.
        all.set_all_offsets(Offset::End)?;
        self.consumer.offsets_for_times(all, Duration::from_secs(1)).ok();
        Ok(())
    }

    /// librdkafka commits what is stored as it lets go, unless the instance was evicted.
    pub(super) fn release(&self) -> Result<()> {
        let events = self.events();
        let mut changes = locked(&events.changes);
        if let Some(AssignmentChange::Revoke(partitions)) = changes.front() {
            self.unassign(&self.list(partitions)).context("cannot unassign the revoked partitions")?;
            partitions.iter().for_each(|partition| events.revoked[*partition as usize].store(false, Relaxed));
            for partition in partitions {
                events.record(clock::now(), EventKind::Revoked { partition: *partition as u16 });
            }
            self.driver.journal.add(Counter::Held, -(partitions.len() as i64));
            changes.pop_front();
        }
        events
            .must_release
            .store(changes.iter().any(|change| matches!(change, AssignmentChange::Revoke(_))), Relaxed);
        Ok(())
    }

    /// Makes every partition look revoked until `rewind`.
    pub(super) fn interrupt(&self) {
        let events = self.events();
        events.revoked.iter().for_each(|revoked| revoked.store(true, Relaxed));
        events.must_release.store(true, Relaxed);
    }

    /// Goes back to the committed offsets. Only the partitions that the group has revoked stay so.
    pub(super) fn rewind(&self) -> KafkaResult<()> {
        let held = self.consumer.assignment()?;
        if held.count() > 0 {
            let mut starts = TopicPartitionList::new();
            for committed in self.consumer.committed_offsets(held, REWIND_TIMEOUT)?.elements() {
                committed.error()?;
                let next = committed.offset().to_raw().filter(|next| *next >= 0);
                starts.add_partition_offset(
                    &self.topic,
                    committed.partition(),
                    next.map_or(Offset::Beginning, Offset::Offset),
                )?;
            }
            for sought in self.consumer.seek_partitions(starts, REWIND_TIMEOUT)?.elements() {
                match sought.error() {
                    // A partition that has not begun to fetch will begin at its committed offset.
                    Err(error) if error.rdkafka_error_code() == Some(Code::State) => {}
                    outcome => outcome?,
                }
            }
        }
        let events = self.events();
        let changes = locked(&events.changes);
        events.revoked.iter().for_each(|revoked| revoked.store(false, Relaxed));
        events.must_release.store(false, Relaxed);
        for change in changes.iter() {
            if let AssignmentChange::Revoke(partitions) = change {
                events.mark_revoked(partitions);
            }
        }
        Ok(())
    }

    /// Answers the rebalances that come while the member leaves, and takes nothing up.
    pub(super) fn decline_all(&self) {
        for change in locked(&self.events().changes).drain(..) {
            match change {
                AssignmentChange::Assign(_) => self.assign(&self.list(&[])).ok(),
                AssignmentChange::Revoke(partitions) => self.unassign(&self.list(&partitions)).ok(),
            };
        }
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
}
