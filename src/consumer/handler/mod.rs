//! What is done with a message, whichever strategy scheduled it.

mod call;
mod expiry;
mod forward;
mod gate;
mod http;
mod log;
mod retry;
mod sql;
mod work;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::Context;
use crate::base::clock::{self, TrialTime};
use crate::base::scheduling::OnFailure;
use crate::journal::event::{Counter, EventKind, HandlerTimings, MessageId, Stage};
use crate::kafka::Message;
pub use expiry::Expiry;
pub use forward::{ATTEMPT, DUE, FETCHED, OFFSET, PARTITION};
pub use log::{Log, Sink};
pub use retry::{DeadLetter, Next, Outcome, Retry, Then, Via};
pub use work::{PlantedFailure, Poison, Work};

/// One attempt at one message.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub id: MessageId,
    pub key: Option<&'a [u8]>,
    pub payload: &'a [u8],
    /// The timestamp, partition and offset of the record in the trial's own topic.
    pub timestamp_ms: i64,
    pub partition: i32,
    pub offset: i64,
    pub fetched: TrialTime,
    /// From 1.
    pub attempt: u32,
}

impl<'a> Job<'a> {
    /// The first attempt at a record of the trial's own topic.
    pub fn of(id: MessageId, message: &'a Message, fetched: TrialTime) -> Job<'a> {
        Job {
            id,
            key: message.key(),
            payload: message.payload(),
            timestamp_ms: message.timestamp(),
            partition: message.partition(),
            offset: message.offset(),
            fetched,
            attempt: 1,
        }
    }

    fn is_tombstone(&self) -> bool {
        self.payload.is_empty()
    }
}

/// What the handler needs of whoever holds its messages, while they wait.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    /// False once they must be given up, as in a rebalance.
    pub is_wanted: &'a dyn Fn() -> bool,
    /// Tells the group that the instance is alive.
    pub signal: &'a dyn Fn(),
}

impl Claim<'_> {
    /// For messages that no rebalance takes away, in a process that no silence evicts.
    pub const LASTING: Claim<'static> = Claim { is_wanted: &|| true, signal: &|| () };
}

#[derive(Clone)]
pub struct Failure {
    pub error: String,
    pub retryable: bool,
    /// The call was refused or timed out, which is no fault of its messages.
    pub overloaded: bool,
    /// The dependency said that it gets more calls than it takes.
    pub throttled: bool,
    /// The pause that the dependency asked for.
    pub retry_after: Duration,
}

impl Failure {
    fn new(error: impl Into<String>) -> Failure {
        Failure {
            error: error.into(),
            retryable: true,
            overloaded: false,
            throttled: false,
            retry_after: Duration::ZERO,
        }
    }

    fn of_overload(error: impl Into<String>) -> Failure {
        Failure { overloaded: true, ..Failure::new(error) }
    }
}

pub struct Handler {
    context: &'static Context,
    work: &'static Work,
    poison_keys: HashSet<&'static [u8]>,
    log: Option<log::Logger>,
    gate: Option<gate::Gate>,
    dependency: Option<call::DependencyClient>,
    http: Option<http::Caller>,
    sql: Option<sql::Pool>,
    forwarder: Option<forward::Forwarder>,
    /// Whether every attempt simply succeeds, with nothing to wait for or to record but that.
    trivial: bool,
    /// Whether a call is for a batch, even if that holds one message.
    batched: bool,
    on_failure: OnFailure,
}

impl Handler {
    /// `threads` is how many may call it at once.
    pub fn new(context: &'static Context, threads: usize) -> Result<&'static Handler> {
        let (setup, design) = (&context.setup, &context.setup.design);
        let work = &design.work;
        let gate = gate::Gate::new(context, threads);
        let dependency_client = |call| {
            let url = setup.dependency_url.as_deref().context("the dependency has not started");
            url.map(|url| call::DependencyClient::new(call, url, threads))
        };
        Ok(Box::leak(Box::new(Handler {
            context,
            work,
            poison_keys: setup.poison_keys.iter().map(Vec::as_slice).collect(),
            log: design.log.as_ref().map(log::Logger::new).transpose()?,
            dependency: work.call.map(dependency_client).transpose()?,
            http: work.http.as_ref().map(|http| http::Caller::new(http, threads)).transpose()?,
            sql: work.sql.as_ref().map(|sql| sql::Pool::open(sql, threads, &setup.name)).transpose()?,
            forwarder: (!design.relays().is_empty()).then(|| forward::Forwarder::new(context)).transpose()?,
            batched: design.batching().is_some(),
            on_failure: design.batching().map(|batch| batch.on_failure).unwrap_or_default(),
            trivial: work.is_nothing()
                && gate.is_none()
                && design.log.is_none()
                && design.expiry.is_none()
                && setup.outages.is_empty(),
            gate,
        })))
    }

    pub fn never_blocks(&self) -> bool {
        self.trivial
    }

    /// Makes one call for all of `jobs` once the guards allow it, and records those that finish or have expired.
    /// Returns those that failed, or `None` if they were no longer wanted before that.
    pub fn attempt<'a>(&self, jobs: &[Job<'a>], claim: Claim<'_>) -> Option<Vec<(Job<'a>, Failure)>> {
        if self.trivial {
            let start = clock::now();
            let mut lap = start;
            self.parse(jobs, &mut lap);
            self.finish(jobs, start, lap);
            return Some(Vec::new());
        }
        let pass = match &self.gate {
            Some(gate) if !jobs.is_empty() => Some(gate.enter(jobs, claim)?),
            _ => None,
        };
        let start = clock::now();
        let has_expired = |job: &Job<'_>| {
            let stage = if job.attempt > 1 { Stage::Retry } else { Stage::Start };
            expiry::expires(self.context, job, stage, start)
        };
        let fresh: Vec<Job<'a>> = jobs.iter().copied().filter(|job| !has_expired(job)).collect();
        let failed = if fresh.is_empty() { Vec::new() } else { self.work_on(&fresh, start) };
        if let (Some(gate), Some(pass)) = (&self.gate, pass) {
            gate.leave(pass, &fresh, &failed);
        }
        Some(failed)
    }

    fn work_on<'a>(&self, all: &[Job<'a>], start: TrialTime) -> Vec<(Job<'a>, Failure)> {
        let journal = self.context.journal;
        let mut lap = start;
        journal.record_all(
            start,
            all.iter().filter(|job| job.attempt > 1).map(|job| EventKind::Retried { id: job.id }),
        );
        self.parse(all, &mut lap);
        self.simulate(all);

        let mut jobs = all.to_vec();
        let mut failed = Vec::new();
        let called = self.dependency.as_ref().map_or(Ok(()), |dependency| dependency.call(&all[0]));
        let of_all = called.err().or_else(|| {
            jobs.retain(|job| {
                self.planted_failure(job, start).map(|failure| failed.push((*job, failure))).is_none()
            });
            let spreads = self.on_failure != OnFailure::Message;
            let of_a_neighbour = failed.first().filter(|_| spreads).map(|(_, failure)| failure.clone());
            of_a_neighbour.or_else(|| self.call(&jobs, &mut lap).map_err(|failure| self.noted(failure)).err())
        });
        if let Some(failure) = of_all {
            failed.extend(jobs.drain(..).map(|job| (job, failure.clone())));
            failed.sort_by_key(|(job, _)| (job.partition, job.offset));
        }
        self.count(Counter::Work, &mut lap);
        if let Some(log) = &self.log {
            jobs.iter().for_each(|job| log.finished(job, self.context.setup.epoch.to_unix(lap)));
            self.count(Counter::Log, &mut lap);
        }
        self.finish(&jobs, start, lap);
        failed
    }

    /// Counts the failure of a real call. The user's server may ask for any pause, so that is capped.
    fn noted(&self, failure: Failure) -> Failure {
        let journal = self.context.journal;
        journal.note(&failure.error);
        journal.add(Counter::FailedCalls, 1);
        journal.add(Counter::ThrottledCalls, failure.throttled.into());
        let longest = self.context.setup.design.retry.as_ref().map(|retry| retry.max_backoff.0);
        Failure { retry_after: failure.retry_after.min(longest.unwrap_or_default()), ..failure }
    }

    /// Writes out a buffered log before a graceful exit.
    pub fn close(&self) {
        self.log.iter().for_each(log::Logger::flush);
    }

    /// Books the time since `lap`, and starts the next.
    fn count(&self, counter: Counter, lap: &mut TrialTime) {
        let now = clock::now();
        self.context.journal.add(counter, now - std::mem::replace(lap, now));
    }

    fn parse(&self, jobs: &[Job<'_>], lap: &mut TrialTime) {
        if self.work.parse {
            for job in jobs.iter().filter(|job| !job.is_tombstone()) {
                // A replay may hold anything. The report says how much of it is not JSON.
                std::hint::black_box(serde_json::from_slice::<Value>(job.payload).ok());
            }
            self.count(Counter::Parse, lap);
        }
    }

    fn simulate(&self, jobs: &[Job<'_>]) {
        let (setup, journal) = (&self.context.setup, self.context.journal);
        let asked = self.work.call_wait(setup, jobs.iter().map(|job| (job.id, job.attempt)));
        if asked > 0 {
            let taken = clock::wait(asked);
            journal.add(Counter::WaitAsked, asked);
            journal.add(Counter::WaitTaken, taken);
        }
        if let Some(cpu) = self.work.cpu {
            clock::burn(cpu.nanos() * jobs.len() as i64);
        }
    }

    fn planted_failure(&self, job: &Job<'_>, start: TrialTime) -> Option<Failure> {
        let setup = &self.context.setup;
        let has_poisoned_key = job.key.is_some_and(|key| self.poison_keys.contains(key));
        let elapsed = start - self.context.control.start().unwrap_or(start);
        Some(match self.work.planted_failure(setup, job.id, job.attempt, has_poisoned_key, elapsed)? {
            PlantedFailure::Poison => Failure::new("poison message"),
            PlantedFailure::Outage => Failure::of_overload("outage"),
            PlantedFailure::Chance => Failure::new("simulated failure"),
        })
    }

    fn call(&self, jobs: &[Job<'_>], lap: &mut TrialTime) -> Result<(), Failure> {
        if jobs.is_empty() || !self.work.makes_real_calls() {
            return Ok(());
        }
        self.context.journal.add(Counter::Calls, 1);
        let response = self.http.as_ref().map(|http| http.call(jobs, self.batched)).transpose()?;
        if let Some(pool) = &self.sql {
            self.count(Counter::Work, lap);
            let lease = pool.lease();
            self.count(Counter::PoolWait, lap);
            lease.execute(jobs, response.as_deref())?;
        }
        Ok(())
    }

    fn finish(&self, jobs: &[Job<'_>], start: TrialTime, end: TrialTime) {
        let done = |job: &Job<'_>| EventKind::Done {
            id: job.id,
            timings: Some(HandlerTimings { queued: start - job.fetched, worked: end - start }),
        };
        self.context.journal.record_all(end, jobs.iter().map(done));
    }
}
