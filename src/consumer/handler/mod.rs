//! What is done with a message, whichever strategy scheduled it.

mod expiry;
mod forward;
mod http;
mod log;
mod retry;
mod samples;
mod sql;
mod work;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::Context;
use crate::clock::{self, TrialTime};
use crate::event::{Counter, Inside, MessageId, Stage, What};
use crate::seed::Purpose;
pub use expiry::Expiry;
pub use forward::{ATTEMPT, DUE, FETCHED, OFFSET, PARTITION};
pub use log::{Log, Sink};
pub use retry::{DeadLetter, Next, Retry, Then, Via};
pub use work::{Poison, Wait, Work};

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

impl Job<'_> {
    fn is_tombstone(&self) -> bool {
        self.payload.is_empty()
    }
}

#[derive(Clone)]
pub struct Failure {
    pub error: String,
    pub retryable: bool,
    /// The dependency said that it gets more calls than it takes.
    pub throttled: bool,
    /// The pause that the dependency asked for.
    pub retry_after: Duration,
}

impl Failure {
    fn new(error: impl Into<String>) -> Failure {
        Failure { error: error.into(), retryable: true, throttled: false, retry_after: Duration::ZERO }
    }
}

pub struct Handler {
    context: &'static Context,
    work: &'static Work,
    poison_keys: HashSet<&'static [u8]>,
    log: Option<log::Logger>,
    http: Option<http::Caller>,
    sql: Option<sql::Pool>,
    forwarder: Option<forward::Forwarder>,
    /// Whether every attempt simply succeeds, with nothing to wait for or to record but that.
    trivial: bool,
    /// Whether a call is for a batch, even if that holds one message.
    batched: bool,
}

impl Handler {
    /// `threads` is how many may call it at once.
    pub fn new(context: &'static Context, threads: usize) -> Result<&'static Handler> {
        let (setup, design) = (&context.setup, &context.setup.design);
        let work = &design.work;
        Ok(Box::leak(Box::new(Handler {
            context,
            work,
            poison_keys: setup.poison_keys.iter().map(Vec::as_slice).collect(),
            log: design.log.as_ref().map(log::Logger::new).transpose()?,
            http: work.http.as_ref().map(|http| http::Caller::new(http, threads)).transpose()?,
            sql: work.sql.as_ref().map(|sql| sql::Pool::open(sql, threads, &setup.name)).transpose()?,
            forwarder: (!design.relays().is_empty()).then(|| forward::Forwarder::new(context)).transpose()?,
            batched: design.batching().is_some(),
            trivial: work.is_nothing()
                && design.log.is_none()
                && design.expiry.is_none()
                && setup.outages.is_empty(),
        })))
    }

    pub fn never_blocks(&self) -> bool {
        self.trivial
    }

    /// Makes one call for all of `jobs`, and records those that finish or have expired.
    pub fn attempt<'a>(&self, jobs: &[Job<'a>]) -> Vec<(Job<'a>, Failure)> {
        let start = clock::now();
        if self.trivial {
            let mut lap = start;
            self.parse(jobs, &mut lap);
            self.finish(jobs, start, lap);
            return Vec::new();
        }
        let fresh = |job: &Job<'_>| {
            !expiry::expires(
                self.context,
                job,
                if job.attempt > 1 { Stage::Retry } else { Stage::Start },
                start,
            )
        };
        let mut jobs: Vec<Job<'a>> = jobs.iter().copied().filter(fresh).collect();
        if jobs.is_empty() {
            return Vec::new();
        }
        let (journal, mut lap) = (self.context.journal, start);
        journal.record_all(
            start,
            jobs.iter().filter(|job| job.attempt > 1).map(|job| What::Retried { id: job.id }),
        );
        self.parse(&jobs, &mut lap);

        self.simulate(&jobs);
        let mut failed = Vec::new();
        jobs.retain(|job| {
            self.planted_failure(job, start).map(|failure| failed.push((*job, failure))).is_none()
        });
        if let Err(failure) = self.call(&jobs, &mut lap) {
            journal.note(&failure.error);
            journal.add(Counter::FailedCalls, 1);
            journal.add(Counter::ThrottledCalls, failure.throttled.into());
            failed.extend(jobs.drain(..).map(|job| (job, failure.clone())));
        }
        self.count(Counter::Work, &mut lap);
        if let Some(log) = &self.log {
            jobs.iter().for_each(|job| log.finished(job, self.context.setup.epoch.to_unix(lap)));
            self.count(Counter::Log, &mut lap);
        }
        self.finish(&jobs, start, lap);
        failed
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

    /// A call waits once, as long as its first message would, plus its longest stall.
    fn simulate(&self, jobs: &[Job<'_>]) {
        let (setup, journal) = (&self.context.setup, self.context.journal);
        let stall = jobs.iter().map(|job| self.work.stall_time(setup, job.id, job.attempt)).max();
        let asked = self.work.wait_time(setup, jobs[0].id, jobs[0].attempt) + stall.unwrap_or(0);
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
        let poisoned = self.work.poisons_id(setup.seed, job.id)
            || job.key.is_some_and(|key| self.poison_keys.contains(key));
        let elapsed = start - self.context.control.start().unwrap_or(start);
        let unlucky =
            |share: crate::units::Share| setup.seed.happens(share.0, Purpose::Failure, job.id, job.attempt);
        if poisoned {
            Some(Failure::new("poison message"))
        } else if setup.outages.iter().any(|(from, to)| (*from..*to).contains(&elapsed)) {
            Some(Failure::new("outage"))
        } else {
            self.work.fail.is_some_and(unlucky).then(|| Failure::new("simulated failure"))
        }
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
        let done = |job: &Job<'_>| What::Done {
            id: job.id,
            inside: Some(Inside { queued: start - job.fetched, worked: end - start }),
        };
        self.context.journal.record_all(end, jobs.iter().map(done));
    }
}
