//! Topics with a known past, and the captures of them.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

use crate::support::TestDir;

pub const PATIENCE: Duration = Duration::from_secs(30);

/// A second's messages are in its first part, so that a busy machine does not replay any in the next.
pub const BUSY_MS: i64 = 400;

/// Messages by partition and second.
pub type Counts = BTreeMap<(i64, i64), u64>;

pub fn client(kafka: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka);
    config
}

pub struct Past {
    pub topic: &'static str,
    pub producer: BaseProducer,
    /// A whole second, ten minutes ago.
    pub start: i64,
    /// Of what `send` was given.
    pub counts: Counts,
}

impl Past {
    pub fn new(kafka: &str, topic: &'static str, partitions: i32) -> Past {
        Past::with(client(kafka), topic, partitions)
    }

    pub fn with(mut config: ClientConfig, topic: &'static str, partitions: i32) -> Past {
        let admin: AdminClient<_> = config.create().unwrap();
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        futures_executor::block_on(admin.create_topics([&new], &options)).unwrap().remove(0).unwrap();
        let start = (UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - 600) * 1000;
        let producer = config.set("enable.idempotence", "true").create().unwrap();
        Past { topic, producer, start, counts: Counts::new() }
    }

    /// A record that is stamped so many milliseconds after the start.
    pub fn record<'a>(&self, partition: i32, millis: i64) -> BaseRecord<'a, [u8], [u8]> {
        BaseRecord::to(self.topic).partition(partition).timestamp(self.start + millis)
    }

    pub fn send(&mut self, partition: i32, millis: i64, key: &str) {
        let value = format!(r#"{{"card":"secret-value-{millis:06}"}}"#);
        let record = self.record(partition, millis).key(key.as_bytes()).payload(value.as_bytes());
        self.producer.send(record).unwrap();
        *self.counts.entry((partition.into(), millis.div_euclid(1000))).or_default() += 1;
    }

    /// So many messages in each second. One key has half of them, on partition 0. Nine share the rest,
    /// on partitions 1 and 2.
    pub fn send_skewed(&mut self, seconds: &[i64]) {
        for (second, &count) in (0..).zip(seconds) {
            for index in 0..count {
                let key = if index % 2 == 0 { 0 } else { 1 + index / 2 % 9 };
                let partition = [0, 1, 1, 1, 1, 1, 1, 2, 2, 2][key as usize];
                self.send(partition, second * 1000 + index * BUSY_MS / count, &format!("secret-key-{key}"));
            }
        }
        self.flush();
    }

    pub fn flush(&self) {
        self.producer.flush(PATIENCE).unwrap();
    }
}

/// A `traffic.jsonl`, read as docs/capture.md describes it.
pub struct Traffic {
    pub header: Value,
    pub records: Vec<Value>,
}

impl Traffic {
    pub fn read(dir: &TestDir, folder: &str) -> Traffic {
        let text = std::fs::read_to_string(dir.path(folder).join("traffic.jsonl")).unwrap();
        let mut lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
        Traffic { header: lines.next().unwrap(), records: lines.collect() }
    }

    pub fn counts(&self, start: i64) -> Counts {
        let number = |value: &Value| value.as_i64().unwrap();
        let mut counts = Counts::new();
        for record in &self.records {
            let (millis, messages) = match record.get("sample") {
                None => (number(&record["ms"]), 1),
                Some(sample) => (
                    number(&self.header["from_ms"])
                        + number(&sample["slice"]) * number(&self.header["slice_ms"]),
                    if sample["index"] == 0 { number(&sample["messages"]) } else { 0 },
                ),
            };
            let second = (millis - start).div_euclid(1000);
            *counts.entry((number(&record["partition"]), second)).or_default() += messages as u64;
        }
        counts
    }
}
