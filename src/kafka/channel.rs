//! Carries values of any size between machines over one partition of a topic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::consumer::{BaseConsumer, Consumer, DefaultConsumerContext};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Connection, PATIENCE, properties};

/// Under the size that any broker accepts. A shorter record ends a value.
const PIECE: usize = 512 * 1024;

pub struct ChannelWriter {
    producer: Arc<ThreadedProducer<DefaultProducerContext>>,
    topic: String,
    partition: i32,
}

impl ChannelWriter {
    pub fn new(connection: &Connection, topic: &str, partition: i32) -> Result<ChannelWriter> {
        let own = [("linger.ms", "0"), ("max.in.flight", "1"), ("socket.nagle.disable", "true")];
        let producer = connection.client(&properties(own), DefaultProducerContext)?;
        Ok(ChannelWriter { producer, topic: topic.to_owned(), partition })
    }

    /// `party` names the agent that the value is from or for.
    pub fn send(&self, party: &str, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value)?;
        for start in (0..=bytes.len()).step_by(PIECE) {
            let piece = &bytes[start..bytes.len().min(start + PIECE)];
            let record = BaseRecord::to(&self.topic).partition(self.partition).key(party).payload(piece);
            self.producer.send(record).map_err(|(error, _)| anyhow!("cannot write to the pool: {error}"))?;
            if piece.len() > PIECE / 8 {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn flush(&self) -> Result<()> {
        let sent = || (self.producer.in_flight_count() == 0).then_some(());
        crate::clock::poll(PATIENCE, Duration::from_millis(1), sent)
            .ok_or_else(|| anyhow!("the broker does not take the pool's messages"))
    }
}

pub struct ChannelReader {
    consumer: Arc<BaseConsumer>,
    unfinished: HashMap<String, Vec<u8>>,
}

impl ChannelReader {
    pub fn new(connection: &Connection, topic: &str, partition: i32) -> Result<ChannelReader> {
        let own = [
            ("group.id", topic),
            ("enable.auto.commit", "false"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "50"),
            ("socket.nagle.disable", "true"),
        ];
        let consumer: Arc<BaseConsumer> = connection.client(&properties(own), DefaultConsumerContext)?;
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Beginning)?;
        consumer.assign(&list)?;
        Ok(ChannelReader { consumer, unfinished: HashMap::new() })
    }

    /// The next value and its party. What cannot be understood is passed over.
    pub fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> Option<(String, T)> {
        loop {
            let message = self.consumer.poll(patience)?.ok()?;
            let party = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
            let piece = message.payload().unwrap_or_default();
            self.unfinished.entry(party.clone()).or_default().extend(piece);
            if piece.len() < PIECE
                && let Ok(value) = serde_json::from_slice(&self.unfinished.remove(&party)?)
            {
                return Some((party, value));
            }
        }
    }
}
