//! Reads all partitions of a topic as it is written, from outside any group.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::non_member::NonMember;
use crate::base::clock;
use crate::kafka::Connection;
use crate::kafka::timeouts::{REQUEST_TIMEOUT, timeout_for_partitions};

const POLL_TIMEOUT: Duration = Duration::from_millis(20);

/// Kafka's `isolation.level`: whether records of unfinished and aborted transactions are read.
#[derive(Clone, Copy)]
pub enum IsolationLevel {
    /// Nothing of an aborted transaction, and nothing behind an open one.
    Committed,
    Uncommitted,
}

/// A consumer outside any group that reads all partitions of a topic as they are written.
pub struct TopicTailer {
    client: NonMember,
    topic: String,
    /// By partition, the offset after the last record that was visited.
    pub next: Vec<i64>,
}

impl TopicTailer {
    /// `from` has an offset for each partition.
    pub fn new(
        connection: &Connection,
        topic: &str,
        from: &[i64],
        isolation: IsolationLevel,
    ) -> Result<TopicTailer> {
        let level = match isolation {
            IsolationLevel::Committed => "read_committed",
            IsolationLevel::Uncommitted => "read_uncommitted",
        };
        let own = [
            ("auto.offset.reset", "earliest"),
            ("enable.partition.eof", "true"),
            ("isolation.level", level),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "50"),
            ("reconnect.backoff.max.ms", "100"),
        ];
        let client = NonMember::new(connection, topic, &own)?;
        let mut list = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(from) {
            list.add_partition_offset(topic, partition, Offset::Offset(*offset))?;
        }
        client.assign(&list)?;
        Ok(TopicTailer { client, topic: topic.to_owned(), next: from.to_vec() })
    }

    /// Waits a moment for one record, and visits it. The error says that a partition has no more, or why none came.
    pub fn poll(&mut self, visit: impl FnOnce(&BorrowedMessage<'_>)) -> Option<Result<(), KafkaError>> {
        Some(self.client.poll(POLL_TIMEOUT)?.map(|message| {
            visit(&message);
            if let Some(next) = self.next.get_mut(message.partition() as usize) {
                *next = message.offset() + 1;
            }
        }))
    }

    /// Visits all records that can be read now. librdkafka reports a partition's end only once, so call this before `poll`.
    pub fn read_records(&mut self, mut visit: impl FnMut(&BorrowedMessage<'_>)) -> Result<()> {
        let mut ended = vec![false; self.next.len()];
        let mut heard = clock::machine();
        let mut reason = String::new();
        while ended.contains(&false) {
            match self.poll(&mut visit) {
                Some(Ok(())) => heard = clock::machine(),
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    ended.get_mut(partition as usize).into_iter().for_each(|ended| *ended = true);
                }
                Some(Err(error)) => reason = format!(": {error}"),
                None => {}
            }
            let timeout = clock::nanos(timeout_for_partitions(ended.len()));
            ensure!(clock::machine() - heard < timeout, "the broker does not serve {}{reason}", self.topic);
        }
        Ok(())
    }

    /// By partition, the offset at which a reader with this isolation must stop.
    pub fn ends(&self) -> Result<Vec<i64>> {
        let end = |partition| Ok(self.client.fetch_watermarks(&self.topic, partition, REQUEST_TIMEOUT)?.1);
        let ends: Result<Vec<i64>> = (0..self.next.len() as i32).map(end).collect();
        ends.with_context(|| format!("the broker does not report where {} ends", self.topic))
    }
}
