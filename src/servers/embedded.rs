//! The broker of `--kafka embedded`.

use anyhow::Result;

use crate::kafka::{Connection, MockBroker, properties};

/// A broker with one topic that runs inside lagbench's process, so that a trial needs no Java.
pub struct EmbeddedBroker(MockBroker);

impl EmbeddedBroker {
    /// How much a partition retains. The broker silently drops older messages.
    pub const PARTITION_BYTES: u64 = 5 << 20;

    pub fn start(topic: &str, partitions: usize) -> Result<EmbeddedBroker> {
        MockBroker::start(topic, partitions).map(EmbeddedBroker)
    }

    pub fn connection(&self) -> Connection {
        // This broker never answers a waiting fetch early, so a long wait would count as latency.
        Connection::new(&self.0.address(), properties([("fetch.wait.max.ms", "10")]))
    }
}
