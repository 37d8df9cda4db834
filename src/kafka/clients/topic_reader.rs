//! Reads a user's topic without joining or creating a consumer group.

use std::sync::Arc;

use anyhow::{Context, Result};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, DefaultConsumerContext};

use super::non_member::{all_partitions, raw_offsets};
use crate::kafka::sys::{PartitionReader, SimpleConsumer};
use crate::kafka::timeouts::timeout_for_partitions;
use crate::kafka::{Connection, Properties, properties};

/// One offset for each partition, indexed by the partition's number.
pub type PartitionOffsets = Vec<i64>;

/// A read-only client that looks up a topic's offsets and reads its partitions, leaving no trace on the cluster.
pub struct TopicReader {
    consumer: SimpleConsumer,
    client: Arc<BaseConsumer>,
    topic: String,
    partitions: usize,
}

impl TopicReader {
    /// It reads committed records only, unless `own` says otherwise.
    pub fn open(connection: &Connection, topic: &str, partitions: usize, own: &Properties) -> Result<Self> {
        let mut settings = properties([
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            // A fetch that waits at the end of one partition holds up the broker's other partitions.
            ("fetch.wait.max.ms", "10"),
            ("fetch.min.bytes", "1"),
            ("fetch.queue.backoff.ms", "5"),
        ]);
        settings.extend(own.clone());
        let client: Arc<BaseConsumer> = connection.client(&settings, DefaultConsumerContext)?;
        let consumer = SimpleConsumer::new(Arc::clone(&client), topic)?;
        Ok(TopicReader { consumer, client, topic: topic.to_owned(), partitions })
    }

    /// The first offsets that the broker still has.
    pub fn starts(&self) -> Result<PartitionOffsets> {
        self.look_up(Offset::Beginning)
    }

    /// The offsets after the last that can be read.
    pub fn ends(&self) -> Result<PartitionOffsets> {
        self.look_up(Offset::End)
    }

    /// The first offsets with a timestamp of `millis` or later, but no further than `ends`.
    pub fn offsets_at(&self, millis: i64, ends: &[i64]) -> Result<PartitionOffsets> {
        let found = self.look_up(Offset::Offset(millis))?;
        Ok(found.iter().zip(ends).map(|(&at, &end)| if at < 0 { end } else { at.min(end) }).collect())
    }

    fn look_up(&self, which: Offset) -> Result<PartitionOffsets> {
        let asked = all_partitions(&self.topic, self.partitions, which)?;
        let found = self.client.offsets_for_times(asked, timeout_for_partitions(self.partitions));
        let offsets = found.and_then(|list| raw_offsets(&list));
        offsets.with_context(|| format!("the cluster does not tell the offsets of `{}`", self.topic))
    }

    /// Starts to fetch. A partition may have one reader at a time.
    pub fn read(&self, partition: usize, offset: i64) -> Result<PartitionReader<'_>> {
        self.consumer.read(partition, offset)
    }
}
