//! One process's attempts and retries, with the real handler's draws, guards and rules.

use std::cell::Cell;
use std::rc::Rc;

use super::costs;
use super::dependency::Server;
use super::gate::{Claim, LOOK_UP_EVERY, Line};
use super::topic::Job;
use super::world::World;
use crate::base::clock::{Nanos, TrialTime};
use crate::base::scheduling::OnFailure;
use crate::base::units::Span;
use crate::consumer::{CallGuards, CallOutcome, Next, PlantedFailure, RetryBudget, Role};
use crate::journal::event::{Counter, EventKind, HandlerTimings, Stage};

pub struct Handler {
    pub world: Rc<World>,
    dependency: Option<Rc<Server>>,
    role: Role,
    budget: Option<Line<RetryBudget>>,
    guards: Option<Line<CallGuards>>,
    on_failure: OnFailure,
    /// A process has one core, which its threads get in turn.
    core_free_at: Cell<TrialTime>,
}

/// Why the messages that are left of an attempt failed.
#[derive(Clone, Copy, Default)]
pub struct Failure {
    overloaded: bool,
    pub retry_after: Nanos,
}

impl Handler {
    pub fn new(world: &Rc<World>, dependency: Option<Rc<Server>>, role: Role, threads: u64) -> Handler {
        let design = world.design();
        Handler {
            world: Rc::clone(world),
            dependency,
            role,
            budget: design.retry_budget(role).map(Line::new),
            guards: design.call_guards(threads).map(Line::new),
            on_failure: design.batching().map(|batch| batch.on_failure).unwrap_or_default(),
            core_free_at: Cell::default(),
        }
    }

    /// Whether this check drops the message, which is then recorded.
    pub fn expires(&self, job: &Job, stage: Stage) -> bool {
        let Some(expiry) = &self.world.design().expiry else { return false };
        let now = if stage == Stage::Fetch { job.fetched } else { self.world.clock.now() };
        let expired = expiry.drops(stage, self.role, now - job.born);
        if expired {
            self.world.record(EventKind::Expired { id: job.id, stage });
        }
        expired
    }

    /// Makes one call for all of `jobs`, and leaves those that failed. `None` if they were no longer wanted.
    pub async fn attempt(&self, jobs: &mut Vec<Job>, claim: &dyn Claim) -> Option<Failure> {
        let world = &*self.world;
        let count_retries = |jobs: &[Job]| jobs.iter().filter(|job| job.attempt > 1).count();
        let budgeted = count_retries(jobs);
        if let Some(line) = self.budget.as_ref().filter(|_| budgeted > 0) {
            line.wait(world, claim, |budget, now| budget.spend(budgeted, now)).await?;
        }
        let permit = match &self.guards {
            Some(line) => Some(line.wait(world, claim, CallGuards::begin).await?),
            None => None,
        };
        jobs.retain(|job| !self.expires(job, if job.attempt > 1 { Stage::Retry } else { Stage::Start }));
        let tried = jobs.len();
        let retries = count_retries(jobs);
        let failure = if tried == 0 { Failure::default() } else { self.work_on(jobs).await };

        let now = world.clock.now();
        if let Some(line) = &self.budget {
            line.update(world, |budget| {
                budget.refund(budgeted - retries);
                budget.earn(tried - retries, now);
            });
        }
        if let (Some(line), Some(permit)) = (&self.guards, permit) {
            let outcome = CallOutcome::of(tried, jobs.len(), failure.overloaded);
            line.update(world, |guards| guards.end(permit, outcome, now));
        }
        Some(failure)
    }

    async fn work_on(&self, jobs: &mut Vec<Job>) -> Failure {
        let world = &self.world;
        let setup = &world.setup;
        let work = &setup.design.work;
        let start = world.clock.now();
        for job in jobs.iter().filter(|job| job.attempt > 1) {
            world.record(EventKind::Retried { id: job.id });
        }
        let count = jobs.len() as Nanos;
        let wait = work.call_wait(setup, jobs.iter().map(|job| (job.id, job.attempt)));
        let computing = work.cpu.map_or(0, Span::nanos);
        if computing > 0 {
            world.clock.sleep(wait).await;
            world.clock.sleep_until(self.compute((costs::HANDLING + computing) * count)).await;
        } else {
            world.clock.sleep_until(self.compute(costs::HANDLING * count) + wait).await;
        }
        let reply = match (&self.dependency, work.call) {
            (Some(server), Some(call)) => server.call(world, jobs[0], call.timeout.nanos()).await,
            _ => Ok(()),
        };
        let end = world.clock.now();
        let parsing = costs::HANDLING * count;
        world.journal.add(Counter::Parse, parsing);
        world.journal.add(Counter::Work, end - start - parsing);
        if let Err(retry_after) = reply {
            return Failure { overloaded: true, retry_after };
        }

        let planted = |job: &Job| {
            let has_poisoned_key = work.poisoned_keys() > 0
                && world.traffic.key(job.id).is_some_and(|key| key < work.poisoned_keys());
            work.planted_failure(setup, job.id, job.attempt, has_poisoned_key, start - world.start)
        };
        let spreads = self.on_failure != OnFailure::Message && jobs.iter().any(|job| planted(job).is_some());
        let mut overloaded = false;
        jobs.retain(|job| {
            let failure = planted(job);
            overloaded |= failure == Some(PlantedFailure::Outage);
            let failed = spreads || failure.is_some();
            if !failed {
                let inside = HandlerTimings { queued: start - job.fetched, worked: end - start };
                world.record(EventKind::Done { id: job.id, timings: Some(inside) });
            }
            failed
        });
        Failure { overloaded, retry_after: 0 }
    }

    /// Books the core, and returns when it is through.
    fn compute(&self, length: Nanos) -> TrialTime {
        self.core_free_at.set(self.core_free_at.get().max(self.world.clock.now()) + length);
        self.core_free_at.get()
    }

    /// Works on `jobs` until each is settled or passed on. False if they were no longer wanted.
    pub async fn process(&self, jobs: &mut Vec<Job>, claim: &dyn Claim) -> bool {
        // The parts of a split batch that are still to come, the next one last.
        let mut halves: Vec<Vec<Job>> = Vec::new();
        loop {
            if jobs.is_empty() {
                let Some(half) = halves.pop() else { return true };
                *jobs = half;
                for job in jobs.iter().filter(|job| job.attempt == 1) {
                    self.world.record(EventKind::Retried { id: job.id });
                }
            }
            let Some(failure) = self.attempt(jobs, claim).await else { return false };
            if self.on_failure == OnFailure::Split && jobs.len() > 1 && !failure.overloaded {
                halves.push(jobs.split_off(jobs.len().div_ceil(2)));
                halves.push(std::mem::take(jobs));
            } else if !jobs.is_empty() {
                let pause = self.sort_out(jobs, failure).await;
                if !jobs.is_empty() && !self.back_off(pause, failure.retry_after > 0, claim).await {
                    return false;
                }
            }
        }
    }

    /// Leaves those that are retried here, and returns their pause.
    async fn sort_out(&self, jobs: &mut Vec<Job>, failure: Failure) -> Nanos {
        let setup = &self.world.setup;
        let levels = setup.design.retry_topics();
        let first = jobs[0].id;
        let mut longest = 0;
        for job in std::mem::take(jobs) {
            let drawn_for = if levels > 0 { job.id } else { first };
            match setup.after_failure(drawn_for, job.attempt, failure.retry_after) {
                Next::Retry(pause) if levels > 0 => {
                    self.world.spend(Counter::Queue, self.world.broker_request()).await;
                    self.pass_on(Role::Retry(job.attempt.min(levels)), job, pause);
                }
                Next::Retry(pause) => {
                    jobs.push(Job { attempt: job.attempt + 1, ..job });
                    longest = longest.max(pause);
                }
                Next::DeadLetter => {
                    self.world.spend(Counter::Queue, self.world.broker_request()).await;
                    self.dead_letter(job);
                }
                Next::Skipped => self.world.record(EventKind::Skipped { id: job.id }),
            }
        }
        longest
    }

    pub fn dead_letter(&self, job: Job) {
        let world = &self.world;
        self.pass_on(Role::DeadLetters, job, world.design().dead_letter.unwrap_or_default().backoff.nanos());
        world.dead_letters.borrow_mut().push(job.id);
        world.record(EventKind::DeadLettered { id: job.id });
    }

    fn pass_on(&self, role: Role, job: Job, pause: Nanos) {
        let world = &self.world;
        let queue = world.relays.iter().find(|queue| queue.role == role).expect("the design has that relay");
        let due = world.clock.now() + (pause - world.broker_request()).max(costs::DELIVERY);
        queue.waiting.borrow_mut().push_back((Job { attempt: job.attempt + 1, ..job }, due));
        queue.news.ring(&world.clock);
        world.owe(1);
    }

    async fn back_off(&self, pause: Nanos, signals: bool, claim: &dyn Claim) -> bool {
        let until = self.world.clock.now() + pause;
        while self.world.clock.now() < until && claim.is_wanted() {
            self.world.spend(Counter::Backoff, (until - self.world.clock.now()).min(LOOK_UP_EVERY)).await;
            if signals {
                claim.signal();
            }
        }
        claim.is_wanted()
    }

    /// The reader of a retry topic or of the dead letters, which works on one message at a time.
    pub async fn relay(self, number: usize) {
        let world = &self.world;
        let queue = &world.relays[number];
        loop {
            let next = queue.waiting.borrow_mut().pop_front();
            let Some((job, due)) = next else {
                queue.news.wait(&world.clock, TrialTime::NEVER).await;
                continue;
            };
            world.clock.sleep(due - world.clock.now()).await;
            if queue.role == Role::DeadLetters {
                self.rescue(job).await;
            } else {
                self.process(&mut vec![job], &()).await;
            }
            world.owe(-1);
        }
    }

    async fn rescue(&self, job: Job) {
        let settings = self.world.design().dead_letter.unwrap_or_default();
        for tried in 0..settings.attempts.0 as u32 {
            self.world.clock.sleep(if tried > 0 { settings.backoff.nanos() } else { 0 }).await;
            let mut jobs = vec![Job { attempt: job.attempt + tried, ..job }];
            self.attempt(&mut jobs, &()).await;
            if jobs.is_empty() {
                return self.world.record(EventKind::Recovered { id: job.id });
            }
        }
        self.world.record(EventKind::Corrupted { id: job.id });
    }
}
