//! The broker of `--kafka embedded`: librdkafka's in-process cluster, with one broker and one topic.

use std::ffi::{CStr, CString};

use anyhow::{Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::bindings as c;
use rdkafka::producer::{BaseProducer, Producer};

use crate::kafka::{Connection, properties};

/// librdkafka's mock cluster, which listens on loopback until it is dropped. With it, a trial needs no Java.
pub struct MockBroker {
    cluster: *mut c::rd_kafka_mock_cluster_t,
    /// The cluster runs inside a client, which must outlive it.
    _host: BaseProducer,
}

impl MockBroker {
    /// How much a partition retains. The broker silently drops older messages.
    pub const PARTITION_BYTES: u64 = 5 << 20;

    pub fn start(topic: &str, partitions: usize) -> Result<MockBroker> {
        super::init_openssl();
        let host: BaseProducer = ClientConfig::new().set("log_level", "0").create()?;
        // SAFETY: the host is alive, and is kept until the cluster has been destroyed.
        let cluster = unsafe { c::rd_kafka_mock_cluster_new(host.client().native_ptr(), 1) };
        ensure!(!cluster.is_null(), "the embedded broker cannot listen on loopback");
        let (broker, topic) = (MockBroker { cluster, _host: host }, CString::new(topic)?);
        // SAFETY: the cluster is alive, and the name is copied.
        let error = unsafe {
            c::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
            c::rd_kafka_mock_topic_create(cluster, topic.as_ptr(), partitions as i32, 1)
        };
        ensure!(error as i32 == 0, "the embedded broker refuses the topic: {error:?}");
        Ok(broker)
    }

    pub fn connection(&self) -> Connection {
        // SAFETY: the cluster owns the text, which is copied at once.
        let brokers = unsafe { CStr::from_ptr(c::rd_kafka_mock_cluster_bootstraps(self.cluster)) };
        // This broker never answers a waiting fetch early, so a long wait would count as latency.
        Connection::new(&brokers.to_string_lossy(), properties([("fetch.wait.max.ms", "10")]))
    }
}

impl Drop for MockBroker {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and the host is dropped afterwards.
        unsafe { c::rd_kafka_mock_cluster_destroy(self.cluster) }
    }
}
