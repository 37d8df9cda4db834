//! The stand-in for Redis and BullMQ's workers in a prediction.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use tokio::sync::Notify;

use super::Offload;
use super::enqueue::{self, JobProducer, SIGNAL_INTERVAL};
use crate::base::clock::{Nanos, TrialTime};
use crate::consumer::Role;
use crate::consumer::engine::{AfterFailure, Driver, Handler, Job};
use crate::consumer::simulated::{
    SimulatedConsumer, SimulatedDriver, StoredJob, Unsupported, costs, executor, with_world,
};
use crate::journal::event::{EventKind, MessageId};
use crate::servers::RedisSettings;

/// The job queues of one predicted trial, with the Redis thread that serves them and the workers that empty them.
#[derive(Default)]
pub struct SimulatedOffload {
    settings: Offload,
    queues: OnceCell<Vec<SimulatedQueue>>,
    workers: RefCell<Vec<Rc<SimulatedWorker>>>,
    /// How many jobs of each message are in progress or delayed.
    taken: RefCell<HashMap<MessageId, u32>>,
    depth: Cell<u64>,
    redis_free_at: Cell<TrialTime>,
}

#[derive(Default)]
struct SimulatedQueue {
    waiting: RefCell<VecDeque<StoredJob>>,
    job_added: Notify,
    /// A slot works on one job at a time. It is made when it is first needed.
    slots: Cell<u64>,
    idle_slots: Cell<u64>,
}

struct SimulatedWorker {
    driver: SimulatedDriver,
    handler: Handler<SimulatedDriver>,
}

impl SimulatedOffload {
    pub fn new(settings: &Offload, has_rebalances: bool) -> Result<SimulatedOffload, Unsupported> {
        // No `..` here: a new setting does not compile until it is honoured or refused.
        let Offload {
            concurrency: _,
            queues: _,
            workers: _,
            max_depth: _,
            deduplicate,
            // These three matter only to the memory of Redis, or to faults that the model refuses.
            keep_finished: _,
            lock: _,
            redis: RedisSettings { max_memory, persistence: _ },
        } = settings;
        Unsupported::check(max_memory.is_some(), "`redis.max_memory`")?;
        Unsupported::check(*deduplicate && has_rebalances, "`deduplicate` in a rebalance")?;
        Ok(SimulatedOffload { settings: settings.clone(), ..SimulatedOffload::default() })
    }

    fn queues(&self) -> &[SimulatedQueue] {
        self.queues.get().map_or(&[], Vec::as_slice)
    }

    /// Sends scripts in one pipeline, and waits until Redis has run them. The answer is then still on its way.
    async fn send(&self, scripts: usize) {
        let begins = self.redis_free_at.get().max(executor::now() + one_way());
        self.redis_free_at.set(begins + costs::REDIS_SCRIPT * scripts as Nanos);
        executor::sleep_until(self.redis_free_at.get()).await;
    }

    async fn request(&self, scripts: usize) {
        self.send(scripts).await;
        executor::sleep(one_way()).await;
    }

    fn push(self: &Rc<Self>, job: StoredJob) {
        let number = job.job().partition as usize % self.queues().len();
        let queue = &self.queues()[number];
        queue.waiting.borrow_mut().push_back(job);
        if queue.idle_slots.get() > 0 {
            queue.idle_slots.update(|idle| idle - 1);
            queue.job_added.notify_one();
        } else if queue.slots.get() < self.settings.concurrency.0 {
            let slot = queue.slots.replace(queue.slots.get() + 1) as usize;
            let workers = self.workers.borrow();
            let worker = Rc::clone(&workers[(number + slot) % workers.len()]);
            executor::spawn(Rc::clone(self).serve(number, worker));
        }
    }

    /// The request that finishes a job brings the next one. An idle slot has to ask.
    async fn serve(self: Rc<Self>, number: usize, worker: Rc<SimulatedWorker>) {
        let queue = &self.queues()[number];
        loop {
            executor::sleep(one_way()).await;
            self.send(1).await;
            loop {
                let Some(job) = queue.waiting.borrow_mut().pop_front() else { break };
                self.work_on(job, &worker).await;
            }
            queue.idle_slots.update(|idle| idle + 1);
            queue.job_added.notified().await;
        }
    }

    async fn work_on(self: &Rc<Self>, stored: StoredJob, worker: &SimulatedWorker) {
        let job = stored.job();
        let next_attempt = StoredJob::new(&Job { attempt: job.attempt + 1, ..job });
        *self.taken.borrow_mut().entry(job.id).or_default() += 1;
        executor::sleep(one_way()).await;
        match worker.handler.attempt_for_queue(job).await {
            Some((_, AfterFailure::Retry(pause))) => {
                self.send(1).await;
                return executor::spawn(Rc::clone(self).push_later(next_attempt, pause));
            }
            Some((_, AfterFailure::DeadLetter)) => {
                self.request(1).await;
                let backoff = worker.driver.setup().design.dead_letter.unwrap_or_default().backoff;
                let due = executor::now() + backoff.nanos();
                with_world(|world| world.relays.forward(Role::DeadLetters, next_attempt, due));
                worker.driver.record(EventKind::DeadLettered { id: job.id });
            }
            Some((_, AfterFailure::Skip)) | None => {}
        }
        self.send(1).await;
        self.give_back(job.id);
        self.depth.update(|depth| depth - 1);
    }

    async fn push_later(self: Rc<Self>, job: StoredJob, pause: Nanos) {
        executor::sleep(pause).await;
        self.give_back(job.job().id);
        self.push(job);
    }

    fn give_back(&self, id: MessageId) {
        let mut taken = self.taken.borrow_mut();
        if let Some(count @ 2..) = taken.remove(&id) {
            taken.insert(id, count - 1);
        }
    }
}

fn one_way() -> Nanos {
    (costs::REDIS_REQUEST + with_world(|world| world.round_trips.redis)) / 2
}

impl SimulatedConsumer for SimulatedOffload {
    fn start(self: Rc<Self>, driver: SimulatedDriver) {
        let names = || self.settings.queue_names(driver.setup().partitions);
        self.queues.get_or_init(|| names().iter().map(|_| SimulatedQueue::default()).collect());
        driver.start_process(async move |driver| {
            if driver.role() == Role::Instance {
                return enqueue::run(&self.settings, driver, &self).await;
            }
            let handler = Handler::new(&driver, self.queues().len() * self.settings.concurrency.get())?;
            self.workers.borrow_mut().push(Rc::new(SimulatedWorker { driver, handler }));
            std::future::pending().await
        });
    }

    fn queue_depth(&self) -> Option<u64> {
        Some(self.depth.get())
    }

    fn queued(&self) -> Vec<MessageId> {
        let mut ids: Vec<MessageId> = self.taken.borrow().keys().copied().collect();
        for queue in self.queues() {
            ids.extend(queue.waiting.borrow().iter().map(|job| job.job().id));
        }
        ids
    }
}

impl JobProducer for Rc<SimulatedOffload> {
    async fn add(&self, jobs: &mut Vec<Job<'_>>, signal: &dyn Fn()) {
        let began = executor::now();
        self.send(jobs.len()).await;
        self.depth.update(|depth| depth + jobs.len() as u64);
        for job in jobs.drain(..) {
            self.push(StoredJob::new(&job));
        }
        executor::sleep(one_way()).await;
        if executor::now() - began > SIGNAL_INTERVAL {
            signal();
        }
    }

    async fn depth(&self, _: &dyn Fn()) -> Option<u64> {
        self.request(0).await;
        self.queue_depth()
    }
}
