//! The workers' side: BullMQ's own workers, which run the handler on each job.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bullmq::types::RemoveOnFinish;
use bullmq::{Error, JobOptions, Queue, Worker, WorkerOptions};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use super::bullmq_client::{JobData, connect, connection_options, open, runtime, with_retries};
use super::{Offload, freeze};
use crate::base::clock::{MILLISECOND, Nanos};
use crate::base::sync::locked;
use crate::consumer::drivers::real::block_on;
use crate::consumer::engine::{AfterFailure, Driver, Handler};
use crate::consumer::kinds::queues::DEAD_LETTERS;
use crate::consumer::{RealDriver, Role};
use crate::journal::event::{Counter, EventKind, MessageId};

pub fn run(offload: &Offload, driver: &'static RealDriver) -> Result<()> {
    let (names, concurrency) = match driver.role {
        Role::DeadLetters => (vec![DEAD_LETTERS.to_owned()], 1),
        _ => (offload.queue_names(driver.setup.partitions), offload.concurrency.get()),
    };
    let handler = Handler::new(&driver, names.len() * concurrency)?;
    runtime(names.len() * concurrency)?.block_on(async {
        let connection = connect(driver).await?;
        tokio::spawn(freeze::hold_workers(driver, connection.clone()));
        let dead = match driver.setup.design.dead_letters() {
            true => Some(open(driver, &connection, DEAD_LETTERS).await?),
            false => None,
        };
        let processor: &JobProcessor = Box::leak(Box::new(JobProcessor {
            driver,
            handler,
            dead,
            lock: offload.lock.0,
            pauses: Mutex::default(),
        }));
        let options = options(processor, concurrency)?;
        let mut workers = Vec::new();
        for name in &names {
            if driver.role == Role::Worker && (offload.workers.0 > 1 || driver.index > 0) {
                let queue = open(driver, &connection, name).await?;
                with_retries(driver, async || queue.set_global_concurrency(concurrency as u64).await).await?;
                tokio::spawn(keep_limit(queue, concurrency as u64));
            }
            let work = move |job: bullmq::Job, _| processor.process_locked(job);
            let worker =
                with_retries(driver, async || Worker::with_options(name, work, options.clone()).await)
                    .await?;
            let worker: &Worker = Box::leak(Box::new(worker));
            // Events pile up unless they are read.
            tokio::spawn(async { while worker.next_event().await.is_some() {} });
            workers.push(worker);
        }
        driver.journal.set(Counter::Ready, 1);
        while !driver.control.stopping() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        join_all(workers.iter().map(|worker| worker.close(30_000))).await;
        processor.handler.flush();
        Ok(())
    })
}

/// The limit over all workers is kept in Redis, which a fault may empty.
async fn keep_limit(queue: Queue, concurrency: u64) {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        queue.set_global_concurrency(concurrency).await.ok();
    }
}

fn options(processor: &'static JobProcessor, concurrency: usize) -> Result<WorkerOptions> {
    let driver = processor.driver;
    let lock = processor.lock.as_millis() as u64;
    Ok(WorkerOptions {
        connection: connection_options(driver)?,
        prefix: driver.setup.name.clone(),
        concurrency,
        lock_duration: lock,
        // The crate renews one lock after another, and no job can start or end meanwhile.
        skip_lock_renewal: true,
        // BullMQ for Node checks at once and then every `lock`. The crate skips its first check, and
        // may lose every second one to its own marker in Redis, so it needs a third to be as prompt.
        stalled_interval: lock / 3,
        // The default of 15 s would be measured as the cost of any Redis fault.
        run_retry_delay: 200,
        backoff_strategy: Some(Arc::new(move |_, _, _, data| {
            let pause = data["id"].as_u64().and_then(|id| locked(&processor.pauses).remove(&id));
            Box::pin(std::future::ready(pause.unwrap_or(0) / MILLISECOND))
        })),
        ..WorkerOptions::default()
    })
}

struct JobProcessor {
    driver: &'static RealDriver,
    handler: Handler<&'static RealDriver>,
    dead: Option<Queue>,
    lock: Duration,
    /// For each job that has just failed, until BullMQ asks how long it should wait.
    pauses: Mutex<HashMap<MessageId, Nanos>>,
}

impl JobProcessor {
    async fn process_locked(&'static self, job: bullmq::Job) -> Result<Value, Error> {
        tokio::select! {
            biased;
            outcome = self.process(&job) => outcome,
            never = self.renew_lock(&job) => match never {},
        }
    }

    /// A lock that could not be renewed makes the job stall, which BullMQ handles.
    async fn renew_lock(&self, job: &bullmq::Job) -> Infallible {
        loop {
            tokio::time::sleep(self.lock / 2).await;
            job.extend_lock(job.token().unwrap_or_default(), self.lock.as_millis() as u64).await.ok();
        }
    }

    async fn process(&'static self, job: &bullmq::Job) -> Result<Value, Error> {
        let (mut data, made) = (JobData::deserialize(job.data())?, job.attempts_made());
        if self.driver.role == Role::DeadLetters {
            // A corrupted message stays in the queue's failed set.
            let recovered = self.blocking(move || block_on(self.handler.recover(data.job(made)))).await;
            return recovered.then_some(Value::Null).ok_or(Error::Unrecoverable("corrupted".to_owned()));
        }
        let failed = self.blocking(move || {
            let (failed, next) = block_on(self.handler.attempt_for_queue(data.job(made)))?;
            data.failed = Some((failed.job.attempt, failed.failure.error));
            Some((next, data))
        });
        match (failed.await, &self.dead) {
            (Some((AfterFailure::Retry(pause), data)), _) => {
                locked(&self.pauses).insert(data.id, pause);
                Err(Error::ProcessingError(data.failed.unwrap_or_default().1))
            }
            (Some((AfterFailure::DeadLetter, data)), Some(dead)) => self.dead_letter(dead, &data).await,
            _ => Ok(Value::Null),
        }
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        match self.handler.never_blocks() {
            true => work(),
            false => tokio::task::spawn_blocking(work).await.expect("a panic ends the process"),
        }
    }

    async fn dead_letter(&self, dead: &Queue, data: &JobData) -> Result<Value, Error> {
        let delay =
            Some(self.driver.setup.design.dead_letter.unwrap_or_default().backoff.0.as_millis() as u64);
        let options = JobOptions {
            delay,
            remove_on_complete: Some(RemoveOnFinish::Bool(true)),
            ..JobOptions::default()
        };
        while dead.add("dead-letter", data).options(options.clone()).await.is_err() {
            self.driver.journal.add(Counter::Refused, 1);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.driver.record(EventKind::DeadLettered { id: data.id });
        Ok(Value::Null)
    }
}
