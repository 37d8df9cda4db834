//! Reads a user's topic without joining or creating a consumer group.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, DefaultConsumerContext};

use super::non_member::{all_partitions, raw_offsets};
use crate::base::sync::locked;
use crate::kafka::sys::{PartitionReader, SimpleConsumer};
use crate::kafka::timeouts::timeout_for_partitions;
use crate::kafka::{Connection, Properties, properties};

const FETCH_WAIT: &str = "fetch.wait.max.ms";
/// Short, because a fetch that waits at the end of one partition holds up the broker's other partitions.
const SHORT_FETCH_WAIT_MS: u64 = 10;
/// On Kafka 3.6 and 3.7, the fetch's wait is also the deadline for reading tiered storage. A user's longer one wins.
const LONG_FETCH_WAIT_MS: u64 = 5000;
/// The short wait is then tried again, so that one pause of a broker does not slow down all later reads.
const SLOW_MARK_LIFETIME: Duration = Duration::from_secs(60);

/// One offset for each partition, indexed by the partition's number.
pub type PartitionOffsets = Vec<i64>;

/// A read-only client that looks up a topic's offsets and reads its partitions, leaving no trace on the cluster.
pub struct TopicReader {
    consumer: SimpleConsumer,
    client: Arc<BaseConsumer>,
    topic: String,
    partitions: usize,
    /// When each slow partition was marked.
    slow_partitions: Mutex<HashMap<usize, Instant>>,
    /// Has the long wait, and is made on first use.
    slow_consumer: OnceLock<SimpleConsumer>,
    connection: Connection,
    settings: Properties,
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
            (FETCH_WAIT, &SHORT_FETCH_WAIT_MS.to_string()),
            ("fetch.min.bytes", "1"),
            ("fetch.queue.backoff.ms", "5"),
        ]);
        settings.extend(own.clone());
        let client: Arc<BaseConsumer> = connection.client(&settings, DefaultConsumerContext)?;
        let consumer = SimpleConsumer::new(Arc::clone(&client), topic)?;
        Ok(TopicReader {
            consumer,
            client,
            topic: topic.to_owned(),
            partitions,
            slow_partitions: Mutex::default(),
            slow_consumer: OnceLock::new(),
            connection: connection.clone(),
            settings,
        })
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
        offsets.with_context(|| format!("the cluster does not report the offsets of `{}`", self.topic))
    }

    /// Starts to fetch. A partition may have one reader at a time.
    pub fn read(&self, partition: usize, offset: i64) -> Result<PartitionReader<'_>> {
        let consumer = if self.is_slow(partition) { self.slow_consumer()? } else { &self.consumer };
        consumer.read(partition, offset)
    }

    pub fn is_slow(&self, partition: usize) -> bool {
        locked(&self.slow_partitions)
            .get(&partition)
            .is_some_and(|marked| marked.elapsed() < SLOW_MARK_LIFETIME)
    }

    /// Later reads of this partition give the broker longer to answer a fetch, as tiered storage may need.
    pub fn mark_slow(&self, partition: usize) {
        locked(&self.slow_partitions).insert(partition, Instant::now());
    }

    fn slow_consumer(&self) -> Result<&SimpleConsumer> {
        if let Some(consumer) = self.slow_consumer.get() {
            return Ok(consumer);
        }
        let users_wait = self.connection.properties.get(FETCH_WAIT).and_then(|millis| millis.parse().ok());
        let mut settings = self.settings.clone();
        settings.insert(FETCH_WAIT.to_owned(), LONG_FETCH_WAIT_MS.max(users_wait.unwrap_or(0)).to_string());
        let consumer =
            SimpleConsumer::new(self.connection.client(&settings, DefaultConsumerContext)?, &self.topic)?;
        Ok(self.slow_consumer.get_or_init(|| consumer))
    }
}
