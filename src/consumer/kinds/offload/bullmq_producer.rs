//! Adds jobs to real BullMQ queues.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bullmq::types::{BackoffStrategy, RemoveOnFinish};
use bullmq::{JobOptions, Queue};
use futures_util::future::try_join_all;
use tokio::runtime::Runtime;

use super::bullmq_client::{self, JobData};
use super::enqueue::{JobProducer, SIGNAL_INTERVAL};
use super::{Offload, freeze};
use crate::base::clock;
use crate::base::sync::{locked, pipeline};
use crate::consumer::RealDriver;
use crate::consumer::engine::Job;
use crate::consumer::kinds::queues::{PLAIN_UNFINISHED, QueueInspector, QueueLayout};
use crate::journal::event::Counter;

/// An instance's connection to its BullMQ queues.
pub struct BullMqProducer {
    offload: &'static Offload,
    driver: &'static RealDriver,
    queues: Vec<Queue>,
    gauge: Arc<Mutex<QueueInspector>>,
    runtime: Runtime,
}

impl JobProducer for BullMqProducer {
    async fn add(&self, jobs: &mut Vec<Job<'_>>, signal: &dyn Fn()) {
        let all_data: Vec<JobData> = jobs.iter().map(JobData::of).collect();
        let add = |data: &JobData| {
            let queue = &self.queues[data.partition as usize % self.queues.len()];
            queue.add("message", data).options(self.options(data)).into_future()
        };
        let requests = signalling(pipeline(all_data.iter().map(add).collect()), signal);
        let mut replies = self.runtime.block_on(self.outlasting_freezes(requests, signal)).into_iter();
        jobs.retain(|_| {
            let reply = replies.next().expect("each job has a reply");
            reply.inspect_err(|error| self.count_refusal(error)).is_err()
        });
    }

    async fn depth(&self, signal: &dyn Fn()) -> Option<u64> {
        let gauge = Arc::clone(&self.gauge);
        let request = self.runtime.spawn_blocking(move || locked(&gauge).depth());
        self.runtime.block_on(signalling(request, signal)).ok()?.ok()
    }
}

impl BullMqProducer {
    pub fn connect(offload: &'static Offload, driver: &'static RealDriver) -> Result<BullMqProducer> {
        let runtime = bullmq_client::runtime(0)?;
        let connection = runtime.block_on(bullmq_client::connect(driver))?;
        let names = offload.queue_names(driver.setup.partitions);
        let opening = names.iter().map(|name| bullmq_client::open(driver, &connection, name));
        let queues = runtime.block_on(try_join_all(opening))?;
        let redis = driver.redis.as_ref().context("the queues are open")?;
        let layout = QueueLayout { names, unfinished: PLAIN_UNFINISHED };
        let gauge = QueueInspector::new(layout, &driver.setup.name, redis);
        Ok(BullMqProducer { offload, driver, queues, gauge: Arc::new(Mutex::new(gauge)), runtime })
    }

    fn count_refusal(&self, error: &bullmq::Error) {
        let journal = self.driver.journal;
        let error = error.to_string();
        journal.add(Counter::Refused, 1);
        journal.add(Counter::RefusedFull, i64::from(error.contains("maxmemory")));
        journal.note(&format!("Redis refused a job: {error}"));
    }

    /// Leaves `requests` unpolled while Redis is frozen, so that none of them times out.
    async fn outlasting_freezes<T>(&self, requests: impl Future<Output = T>, signal: &dyn Fn()) -> T {
        tokio::pin!(requests);
        let driver = self.driver;
        loop {
            if let Ok(replies) = tokio::time::timeout(freeze::REPLY_TIMEOUT, &mut requests).await {
                return replies;
            }
            signalling(tokio::task::spawn_blocking(|| freeze::wait_out(driver)), signal).await.ok();
        }
    }

    fn options(&self, data: &JobData) -> JobOptions {
        let retry = self.driver.setup.design.retry.as_ref();
        JobOptions {
            attempts: retry.map(|retry| retry.attempts.max()),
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

/// Awaits a request, and keeps signalling while Redis does not answer.
async fn signalling<T>(request: impl Future<Output = T>, signal: &dyn Fn()) -> T {
    tokio::pin!(request);
    loop {
        match tokio::time::timeout(clock::duration(SIGNAL_INTERVAL), &mut request).await {
            Ok(reply) => return reply,
            Err(_) => signal(),
        }
    }
}
