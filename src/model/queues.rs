//! Offloading: instances hand messages to job queues in Redis, and workers take them from there.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::clock::Waiter;
use super::costs;
use super::handler::Handler;
use super::member::Member;
use super::topic::Job;
use super::world::World;
use crate::base::clock::{MILLISECOND, Nanos, TrialTime};
use crate::consumer::{Commit, Next};
use crate::journal::event::{Counter, EventKind, Stage};

/// How often an instance looks whether a full queue has room again.
const FULL_QUEUE_PAUSE: Nanos = 10 * MILLISECOND;

pub struct JobQueues {
    world: Rc<World>,
    queues: Vec<Queue>,
    /// Jobs in progress for each queue.
    concurrency: u64,
    workers: Vec<Handler>,
    /// Jobs that wait, are delayed or are in progress.
    depth: Cell<u64>,
    redis_free_at: Cell<TrialTime>,
}

#[derive(Default)]
struct Queue {
    waiting: RefCell<VecDeque<Job>>,
    /// A slot is made when it is first needed.
    slots: Cell<u64>,
    idle_slots: RefCell<VecDeque<Waiter>>,
}

impl JobQueues {
    pub fn new(world: &Rc<World>, count: usize, concurrency: u64, workers: Vec<Handler>) -> JobQueues {
        JobQueues {
            world: Rc::clone(world),
            queues: (0..count).map(|_| Queue::default()).collect(),
            concurrency,
            workers,
            depth: Cell::default(),
            redis_free_at: Cell::default(),
        }
    }

    pub fn depth(&self) -> u64 {
        self.depth.get()
    }

    /// Sends so many scripts at once, and waits until Redis has run them, which is half way to the answer.
    async fn send(&self, scripts: usize) {
        let clock = &self.world.clock;
        let begins = self.redis_free_at.get().max(clock.now() + self.one_way());
        self.redis_free_at.set(begins + costs::REDIS_SCRIPT * scripts as Nanos);
        clock.sleep_until(self.redis_free_at.get()).await;
    }

    async fn request(&self, scripts: usize) {
        self.send(scripts).await;
        self.world.clock.sleep(self.one_way()).await;
    }

    fn one_way(&self) -> Nanos {
        (costs::REDIS_REQUEST + self.world.redis_round_trip) / 2
    }

    /// An instance's whole work.
    pub async fn feed(self: Rc<Self>, member: &Member, handler: Handler) {
        let world = &self.world;
        let design = world.design();
        let intake = design.intake();
        let most = if design.commit == Commit::Each { 1 } else { intake.records };
        let mut polled = Vec::new();
        while !member.must_release() || member.release() {
            let mut room = most;
            if let Some(limit) = intake.max_depth {
                self.request(0).await;
                room = room.min(limit.saturating_sub(self.depth()).div_ceil(design.instances.0));
            }
            if room == 0 {
                world.spend(Counter::Queue, FULL_QUEUE_PAUSE).await;
                continue;
            }
            polled.clear();
            member.take(room as usize, TrialTime::NEVER, &mut polled).await;
            let began = world.clock.now();
            for round in self.rounds(polled.iter().filter(|job| !handler.expires(job, Stage::Fetch))) {
                self.send(round.len()).await;
                self.depth.set(self.depth() + round.len() as u64);
                world.owe(round.len() as i64);
                for job in round {
                    self.push(job);
                }
                world.clock.sleep(self.one_way()).await;
            }
            world.journal.add(Counter::Queue, world.clock.now() - began);
            if !polled.is_empty() {
                member.finished(&polled).await;
            }
        }
    }

    /// At concurrency 1 a partition's jobs are added one by one. Otherwise all go at once.
    fn rounds<'a>(&self, jobs: impl Iterator<Item = &'a Job>) -> Vec<Vec<Job>> {
        let mut rounds: Vec<Vec<Job>> = Vec::new();
        let mut added: BTreeMap<u16, usize> = BTreeMap::new();
        for job in jobs {
            let before = added.entry(job.partition).or_default();
            let round = if self.concurrency == 1 { *before } else { 0 };
            *before += 1;
            rounds.resize_with(rounds.len().max(round + 1), Vec::new);
            rounds[round].push(*job);
        }
        rounds
    }

    fn push(self: &Rc<Self>, job: Job) {
        let clock = &self.world.clock;
        let number = usize::from(job.partition) % self.queues.len();
        let queue = &self.queues[number];
        queue.waiting.borrow_mut().push_back(job);
        if let Some(idle) = queue.idle_slots.borrow_mut().pop_front() {
            clock.wake(idle, clock.now());
        } else if queue.slots.get() < self.concurrency {
            let slot = queue.slots.replace(queue.slots.get() + 1);
            clock.spawn(None, Rc::clone(self).serve(number, (number + slot as usize) % self.workers.len()));
        }
    }

    /// One job in progress. The request that finishes a job brings the next, and an idle slot has to ask.
    async fn serve(self: Rc<Self>, number: usize, worker: usize) {
        let clock = &self.world.clock;
        let queue = &self.queues[number];
        loop {
            clock.sleep(self.one_way()).await;
            self.send(1).await;
            loop {
                let Some(job) = queue.waiting.borrow_mut().pop_front() else { break };
                clock.sleep(self.one_way()).await;
                self.work_on(job, &self.workers[worker]).await;
            }
            queue.idle_slots.borrow_mut().push_back(clock.waiter());
            clock.sleep_until(TrialTime::NEVER).await;
        }
    }

    async fn work_on(self: &Rc<Self>, job: Job, handler: &Handler) {
        let world = &self.world;
        let mut failed = vec![job];
        let failure = handler.attempt(&mut failed, &()).await.unwrap_or_default();
        let next =
            failed.pop().map(|job| world.setup.after_failure(job.id, job.attempt, failure.retry_after));
        match next {
            Some(Next::Retry(pause)) => {
                self.send(1).await;
                let queues = Rc::clone(self);
                return world.clock.spawn(None, async move {
                    queues.world.clock.sleep(pause).await;
                    queues.push(Job { attempt: job.attempt + 1, ..job });
                });
            }
            Some(Next::DeadLetter) => {
                self.request(1).await;
                handler.dead_letter(job);
            }
            Some(Next::Skipped) => world.record(EventKind::Skipped { id: job.id }),
            None => {}
        }
        self.send(1).await;
        self.depth.set(self.depth() - 1);
        world.owe(-1);
    }
}
