//! The instance's side: from Kafka into the queues, in order, never committing past a refusal.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result};
use bullmq::types::{BackoffStrategy, RemoveOnFinish};
use bullmq::{JobOptions, Queue};
use futures_util::future::{join_all, try_join_all};

use super::{JobData, Offload, freeze};
use crate::base::clock;
use crate::base::sync::{locked, pipeline};
use crate::consumer::feed::{Delivery, Feed, Member, PATIENCE};
use crate::consumer::kinds::{QueueInspector, QueueLayout};
use crate::consumer::{Commit, Context};
use crate::journal::event::Counter;

pub const AT_ONCE: usize = 256;

pub fn run(offload: &Offload, context: &'static Context) -> Result<()> {
    let (setup, design) = (&context.setup, &context.setup.design);
    let runtime = super::runtime(0)?;
    let names = offload.queue_names(setup.partitions);
    let connection = runtime.block_on(super::connect(context))?;
    let queues =
        runtime.block_on(try_join_all(names.iter().map(|name| super::open(context, &connection, name))))?;
    let redis = context.redis.as_ref().context("the queues are open")?;
    let gauge =
        Arc::new(Mutex::new(QueueInspector::new(QueueLayout::of_plain_jobs(names), &setup.name, redis)));
    let mut feed = Feed::join(context)?;
    let enqueuer = Enqueuer { offload, context, member: feed.member, queues };
    let most = if design.commit == Commit::Each { 1 } else { AT_ONCE };

    let mut polled = Vec::new();
    loop {
        // Instances share the room, so that together they keep to the limit.
        let room = offload.max_depth.map_or(most, |limit| {
            let free =
                runtime.block_on(enqueuer.depth(&gauge)).map_or(0, |depth| limit.0.saturating_sub(depth));
            (free.div_ceil(design.instances.0) as usize).min(most)
        });
        if !feed.poll(room, &mut polled)? {
            return crate::consumer::strategy::close(&feed, None);
        }
        if room == 0 {
            context.journal.add(Counter::Queue, clock::nanos(PATIENCE));
        }
        let mut partitions: BTreeMap<i32, Vec<Delivery>> = BTreeMap::new();
        for delivery in polled.drain(..) {
            partitions.entry(delivery.message.partition()).or_default().push(delivery);
        }
        if !partitions.is_empty() {
            let start = clock::now();
            let handing = join_all(partitions.values().map(|run| enqueuer.hand_over(run)));
            let handed = runtime.block_on(enqueuer.outlasting_freezes(handing));
            context.journal.add(Counter::Queue, clock::now() - start);
            partitions
                .values()
                .zip(handed)
                .for_each(|(run, count)| feed.member.commits.finished(&run[..count]));
        }
    }
}

struct Enqueuer<'a> {
    offload: &'a Offload,
    context: &'static Context,
    member: &'a Member,
    queues: Vec<Queue>,
}

impl Enqueuer<'_> {
    /// Adds one partition's messages, and returns how many of the first are safely in Redis.
    ///
    /// At concurrency 1 each waits for the one before, because a refusal in a pipeline would
    /// reorder them. Otherwise the workers keep no order anyway, and all go at once.
    async fn hand_over(&self, run: &[Delivery]) -> usize {
        let partition = run[0].message.partition();
        let queue = &self.queues[partition as usize % self.queues.len()];
        let at_once = if self.offload.concurrency.0 == 1 { 1 } else { run.len() };
        for (index, part) in run.chunks(at_once).enumerate() {
            let fresh = part.iter().map(Delivery::job).filter(|job| !job.expires_at_fetch(self.context));
            let mut jobs: Vec<JobData> = fresh.map(|job| JobData::of(&job)).collect();
            loop {
                let add = |data| queue.add("message", data).options(self.options(data)).into_future();
                let replies = self.alive(pipeline(jobs.iter().map(add).collect())).await;
                let mut errors = replies.into_iter().map(Result::err);
                jobs.retain(|_| errors.next().flatten().inspect(|error| self.refused(error)).is_some());
                if jobs.is_empty() {
                    break;
                }
                self.member.signal();
                if !self.member.wants(partition) {
                    return index * at_once;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        run.len()
    }

    fn refused(&self, error: &bullmq::Error) {
        let (journal, error) = (self.context.journal, error.to_string());
        journal.add(Counter::Refused, 1);
        journal.add(Counter::RefusedFull, i64::from(error.contains("maxmemory")));
        journal.note(&format!("Redis refused a job: {error}"));
    }

    /// The unfinished jobs, if Redis answers.
    async fn depth(&self, gauge: &Arc<Mutex<QueueInspector>>) -> Option<u64> {
        let gauge = Arc::clone(gauge);
        self.alive(tokio::task::spawn_blocking(move || locked(&gauge).depth())).await.ok()?.ok()
    }

    /// Leaves `requests` unpolled while Redis is frozen, so that none of them times out.
    async fn outlasting_freezes<T>(&self, requests: impl Future<Output = T>) -> T {
        tokio::pin!(requests);
        let context = self.context;
        loop {
            if let Ok(replies) = tokio::time::timeout(freeze::SUSPICIOUS, &mut requests).await {
                return replies;
            }
            self.alive(tokio::task::spawn_blocking(|| freeze::wait_out(context))).await.ok();
        }
    }

    /// Keeps signalling while Redis does not answer.
    async fn alive<T>(&self, request: impl Future<Output = T>) -> T {
        tokio::pin!(request);
        loop {
            match tokio::time::timeout(Duration::from_millis(100), &mut request).await {
                Ok(reply) => return reply,
                Err(_) => self.member.signal(),
            }
        }
    }

    fn options(&self, data: &JobData) -> JobOptions {
        let retry = self.context.setup.design.retry.as_ref();
        JobOptions {
            attempts: retry.map(|retry| retry.attempts.most()),
            backoff: retry.map(|_| BackoffStrategy::Custom("scenario".to_owned())),
            job_id: self.offload.deduplicate.then(|| format!("record-{}-{}", data.partition, data.offset)),
            remove_on_complete: Some(match self.offload.keep_finished.get() {
                0 => RemoveOnFinish::Bool(true),
                count => RemoveOnFinish::Count(count),
            }),
            ..JobOptions::default()
        }
    }
}
