//! The instance hands each message to BullMQ and commits; worker processes do the work.

mod enqueue;
mod freeze;
mod kind;
mod worker;

use anyhow::{Context as _, Result};
use bullmq::options::{RedisConnectionOptions, TlsCerts};
use bullmq::redis_connection::RedisConnection;
use bullmq::{Queue, QueueOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::base::clock::TrialTime;
use crate::base::scheduling::{Concurrency, Liveness, Order, Scheduling};
use crate::base::units::{Count, Problems, Span};
use crate::consumer::handler::{Job, Via};
use crate::consumer::strategy::{Declaration, Intake, SharedKeys};
use crate::consumer::{Context, Design, Role};
use crate::journal::event::MessageId;
use crate::load::recording::capture_format::JsonBytes;
use crate::servers::RedisSettings;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Offload {
    /// Jobs in progress for each queue, over all workers.
    concurrency: Count<1, 5000>,
    queues: Layout,
    /// Worker processes.
    workers: Count<1, 200>,
    /// Instances stop taking from Kafka while this many jobs are unfinished, over all queues.
    max_depth: Option<Count<1, 1_000_000_000>>,
    /// Names each job after its record, so that a redelivered one is not added while Redis has it.
    deduplicate: bool,
    /// Finished jobs that each queue keeps.
    keep_finished: Count<0, 100_000_000>,
    /// How long a dead worker's job stays locked.
    lock: Span,
    /// The private Redis.
    redis: RedisSettings,
}

impl Default for Offload {
    fn default() -> Offload {
        Offload {
            concurrency: Count(1),
            queues: Layout::PerPartition,
            workers: Count(1),
            max_depth: None,
            deduplicate: false,
            keep_finished: Count(0),
            lock: Span::secs(30),
            redis: RedisSettings::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Layout {
    PerPartition,
    Shared,
}

impl Offload {
    /// BullMQ does the retries, so a default that sends them through topics is not meant for it.
    pub const SHARED_KEYS: SharedKeys = SharedKeys::AllButDefaults(&["retry.via"]);

    pub fn declare(&self) -> Declaration<'_> {
        let concurrency = match self.queues {
            Layout::PerPartition => Concurrency::PerPartitionQueue(self.concurrency.0),
            Layout::Shared => Concurrency::SharedQueue(self.concurrency.0),
        };
        Declaration {
            kind: self,
            scheduling: Some(Scheduling {
                concurrency,
                order: if self.concurrency.0 == 1 { Order::Partition } else { Order::None },
                batch: None,
                buffer: None,
                liveness: Liveness::Throughout,
                adaptive: false,
            }),
            intake: Intake {
                records: enqueue::AT_ONCE as u64,
                max_depth: self.max_depth.map(|depth| depth.0),
                deduplicates: self.deduplicate,
            },
            // The design is to commit as soon as Redis has the message.
            commit_interval: Span::millis(100),
        }
    }

    pub fn check(&self, design: &Design, problems: &mut Problems) {
        let by_topic = design.retry.as_ref().is_some_and(|retry| retry.via == Via::Topic);
        problems.add_if(
            by_topic,
            "retry.via",
            "does not apply to offload, which uses BullMQ's own retries: remove it",
        );
        problems.add_if(self.lock < Span::millis(500), "lock", "must be at least 500ms");
        let small = self.redis.max_memory.is_some_and(|size| size.0 < 4_000_000);
        problems.add_if(
            small,
            "redis.max_memory",
            "must be at least 4MB: an empty Redis with BullMQ's scripts needs half that",
        );
    }

    pub fn run(&'static self, context: &'static Context) -> Result<()> {
        match context.role {
            Role::Instance => enqueue::run(self, context),
            _ => worker::run(self, context),
        }
    }
}

/// A job's data.
#[derive(Serialize, Deserialize)]
struct JobData {
    id: MessageId,
    /// Text where they are UTF-8, as a replay's need not be.
    key: Option<JsonBytes>,
    payload: JsonBytes,
    timestamp_ms: i64,
    partition: i32,
    offset: i64,
    fetched: TrialTime,
    /// Attempts before it came to this queue, and why the last one failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed: Option<(u32, String)>,
}

impl JobData {
    fn of(job: &Job<'_>) -> JobData {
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

    fn job(&self, attempts_made: u32) -> Job<'_> {
        let JobData { id, timestamp_ms, partition, offset, fetched, .. } = *self;
        let attempt = self.failed.as_ref().map_or(0, |(attempts, _)| *attempts) + attempts_made + 1;
        let (key, payload) = (self.key.as_ref().map(|key| &key.0[..]), &self.payload.0[..]);
        Job { id, key, payload, timestamp_ms, partition, offset, fetched, attempt }
    }
}

fn runtime(blocking_threads: usize) -> std::io::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.max_blocking_threads(blocking_threads + 4).thread_stack_size(512 << 10).enable_all().build()
}

fn connection_options(context: &Context) -> Result<RedisConnectionOptions> {
    let redis = context.redis.as_ref().context("offloading needs Redis: start the agent with --redis URL")?;
    let options = RedisConnectionOptions::new().url(&redis.url);
    Ok(match redis.authority.clone() {
        Some(pem) => options.tls_certs(TlsCerts { root_cert: Some(pem.into_bytes()), ..TlsCerts::default() }),
        None => options,
    })
}

/// For all queues of a process: each connection holds its own copy of BullMQ's scripts.
async fn connect(context: &Context) -> Result<RedisConnection> {
    let options = connection_options(context)?;
    patiently(context, async || RedisConnection::new_managed_only(&options).await).await
}

async fn open(context: &Context, connection: &RedisConnection, name: &str) -> Result<Queue> {
    let options = QueueOptions::new().prefix(&context.setup.name);
    patiently(context, async || Queue::with_connection(name, connection.clone(), options.clone()).await).await
}

/// Keeps trying, because a restarted process may find Redis away or full.
async fn patiently<T>(context: &Context, attempt: impl AsyncFn() -> Result<T, bullmq::Error>) -> Result<T> {
    loop {
        match attempt().await {
            Err(_) if context.control.started() => {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await
            }
            outcome => return outcome.context(
                "BullMQ cannot use Redis. Each worker needs two connections for each queue, within `ulimit -n` \
                 and Redis's maxclients",
            ),
        }
    }
}
