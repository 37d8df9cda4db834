//! What instances and workers share of BullMQ: the connection, and the data of a job.

use anyhow::{Context, Result};
use bullmq::options::{RedisConnectionOptions, TlsCerts};
use bullmq::redis_connection::RedisConnection;
use bullmq::{Queue, QueueOptions};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::base::clock::TrialTime;
use crate::consumer::RealDriver;
use crate::consumer::drivers::real::THREAD_STACK_BYTES;
use crate::consumer::engine::Job;
use crate::journal::event::MessageId;
use crate::load::recording::capture_format::JsonBytes;

/// The data of a BullMQ job, which holds one message.
#[derive(Serialize, Deserialize)]
pub struct JobData {
    pub id: MessageId,
    /// Text where they are UTF-8, as a replay's need not be.
    key: Option<JsonBytes>,
    payload: JsonBytes,
    timestamp_ms: i64,
    pub partition: i32,
    pub offset: i64,
    fetched: TrialTime,
    /// Attempts before it came to this queue, and why the last one failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<(u32, String)>,
}

impl JobData {
    pub fn of(job: &Job<'_>) -> JobData {
        let copy = |bytes: &[u8]| JsonBytes(bytes.to_vec());
        let Job { id, timestamp_ms, partition, offset, fetched, .. } = *job;
        JobData {
            id,
            key: job.key.map(copy),
            payload: copy(job.payload),
            timestamp_ms,
            partition,
            offset,
            fetched,
            failed: None,
        }
    }

    pub fn job(&self, attempts_made: u32) -> Job<'_> {
        let JobData { id, timestamp_ms, partition, offset, fetched, .. } = *self;
        let attempt = self.failed.as_ref().map_or(0, |(attempts, _)| *attempts) + attempts_made + 1;
        let (key, payload) = (self.key.as_ref().map(|key| &key.0[..]), &self.payload.0[..]);
        Job { id, key, payload, timestamp_ms, partition, offset, fetched, attempt }
    }
}

pub fn runtime(blocking_threads: usize) -> std::io::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder
        .max_blocking_threads(blocking_threads + 4)
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build()
}

pub fn connection_options(driver: &RealDriver) -> Result<RedisConnectionOptions> {
    let redis = driver.redis.as_ref().context("offloading needs Redis: start the agent with --redis URL")?;
    let options = RedisConnectionOptions::new().url(&redis.url);
    Ok(match redis.authority.clone() {
        Some(pem) => options.tls_certs(TlsCerts { root_cert: Some(pem.into_bytes()), ..TlsCerts::default() }),
        None => options,
    })
}

/// For all queues of a process: each connection holds its own copy of BullMQ's scripts.
pub async fn connect(driver: &RealDriver) -> Result<RedisConnection> {
    let options = connection_options(driver)?;
    with_retries(driver, async || RedisConnection::new_managed_only(&options).await).await
}

pub async fn open(driver: &RealDriver, connection: &RedisConnection, name: &str) -> Result<Queue> {
    let options = QueueOptions::new().prefix(&driver.setup.name);
    with_retries(driver, async || Queue::with_connection(name, connection.clone(), options.clone()).await)
        .await
}

/// Keeps trying, because a restarted process may find Redis away or full.
pub async fn with_retries<T>(
    driver: &RealDriver,
    attempt: impl AsyncFn() -> Result<T, bullmq::Error>,
) -> Result<T> {
    loop {
        match attempt().await {
            Err(_) if driver.control.started() => {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await
            }
            outcome => return outcome.context(
                "BullMQ cannot use Redis. Each worker needs two connections for each queue, within `ulimit -n` \
                 and Redis's maxclients",
            ),
        }
    }
}
