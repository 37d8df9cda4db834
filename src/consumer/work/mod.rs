//! The `work` table: the seeded times and failures that it stands for, and the clients behind its real calls.

pub mod call;
pub mod http;
pub mod log;
pub mod sql;
pub mod trial_tables;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::base::clock::Nanos;
use crate::base::seed::{Purpose, Seed};
use crate::base::units::{Count, Problems, Share, Span, form};
use crate::base::wait::Wait;
use crate::consumer::Setup;
use crate::consumer::engine::Job;
use crate::journal::event::MessageId;
use crate::load::Awkwardness;
use call::Call;
use http::Http;
use sql::Sql;

/// What the handler does for each message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Work {
    /// The time of a simulated call, during which the thread sleeps. It is fixed, or drawn from a distribution.
    pub wait: Option<Wait>,
    /// Marks the work time as a guess. Every answer then says so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub guessed: bool,
    /// Added to a call's time for each message in the call, as in a batch.
    pub wait_each: Option<Span>,
    /// CPU time for each message.
    pub cpu: Option<Span>,
    /// Makes a share of the attempts wait much longer.
    pub stall: Option<Stall>,
    /// The share of attempts that fail.
    pub fail: Option<Share>,
    /// Messages that fail on every attempt: a share of all messages, or all those with certain keys.
    pub poison: Option<Poison>,
    /// Whether each payload is parsed as JSON.
    pub parse: bool,
    /// Each attempt calls the scenario's `[dependency]`.
    pub call: Option<Call>,
    /// Each attempt sends a request to your own HTTP server.
    pub http: Option<Http>,
    /// Each attempt runs a statement on your own PostgreSQL.
    pub sql: Option<Sql>,
    /// Writes a record for each message to the trial's output topic.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub publish: bool,
}

impl Default for Work {
    fn default() -> Work {
        Work {
            wait: None,
            guessed: false,
            wait_each: None,
            cpu: None,
            stall: None,
            fail: None,
            poison: None,
            parse: true,
            call: None,
            http: None,
            sql: None,
            publish: false,
        }
    }
}

/// A share of attempts that wait much longer than the others.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stall {
    /// The share of attempts that stall.
    pub share: Share,
    /// The time that a stall adds.
    pub lasts: Span,
}

/// The messages that always fail: a share of them, or all those of some keys.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Poison {
    Share(Share),
    Keys(PoisonKeys),
}

/// The keys whose messages always fail.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoisonKeys {
    /// The number of poisoned keys, counting from the first key.
    pub keys: Count<1, 100_000>,
}

impl<'de> Deserialize<'de> for Poison {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Poison, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if value.is_object() { form(value).map(Poison::Keys) } else { form(value).map(Poison::Share) }
    }
}

/// Why the scenario makes an attempt fail.
#[derive(Clone, Copy, PartialEq)]
pub enum PlantedFailure {
    Malformed,
    Poison,
    Outage,
    Chance,
}

impl Work {
    pub fn is_simulated(&self) -> bool {
        self.wait.is_some()
            || self.wait_each.is_some()
            || self.cpu.is_some()
            || self.stall.is_some()
            || self.fail.is_some()
            || self.poison.is_some()
    }

    /// Whether there is nothing to do but, perhaps, to parse.
    pub fn is_nothing(&self) -> bool {
        !self.is_simulated() && !self.makes_real_calls() && self.call.is_none() && !self.publish
    }

    /// Whether a call takes time, and no more for many messages than for one.
    pub fn has_one_cost_for_a_batch(&self) -> bool {
        (self.wait.is_some() || self.call.is_some()) && self.wait_each.is_none()
    }

    /// Whether it calls a server of the user's own.
    pub fn makes_real_calls(&self) -> bool {
        self.http.is_some() || self.sql.is_some()
    }

    /// Whether this message is in the share that always fails.
    pub fn poisons_id(&self, seed: Seed, id: MessageId) -> bool {
        matches!(self.poison, Some(Poison::Share(share)) if seed.happens(share.0, Purpose::Poison, id, 0))
    }

    /// How many keys, from the first, always fail.
    pub fn poisoned_keys(&self) -> u32 {
        match self.poison {
            Some(Poison::Keys(poison)) => poison.keys.0 as u32,
            Some(Poison::Share(_)) | None => 0,
        }
    }

    pub fn wait_time(&self, setup: &Setup, id: MessageId, attempt: u32) -> Nanos {
        let draw = |wait: &Wait| wait.draw(&setup.samples, setup.seed, Purpose::Wait, id, attempt);
        self.wait.as_ref().map_or(0, draw)
    }

    /// A call waits once, as long as its first message would, plus its longest stall and the wait for each.
    pub fn call_wait(&self, setup: &Setup, jobs: &[Job<'_>]) -> Nanos {
        let wait = self.wait_time(setup, jobs[0].id, jobs[0].attempt);
        let stall = jobs.iter().map(|job| self.stall_time(setup, job.id, job.attempt)).max().unwrap_or(0);
        wait + stall + self.wait_each.map_or(0, Span::nanos) * jobs.len() as Nanos
    }

    /// Why an attempt that begins `elapsed` after the start of the clock must fail, if it must.
    pub fn planted_failure(&self, setup: &Setup, job: &Job<'_>, elapsed: Nanos) -> Option<PlantedFailure> {
        let Job { id, attempt, .. } = *job;
        let has_poisoned_key = job.key.is_some_and(|key| setup.poison_keys.contains(key));
        let unlucky = |share: Share| setup.seed.happens(share.0, Purpose::Failure, id, attempt);
        let is_malformed =
            setup.awkward.draw(setup.seed, id) == Some(Awkwardness::Malformed) && !job.is_tombstone();
        if is_malformed && self.parse {
            Some(PlantedFailure::Malformed)
        } else if has_poisoned_key || self.poisons_id(setup.seed, id) {
            Some(PlantedFailure::Poison)
        } else if setup.outages.iter().any(|(from, to)| (*from..*to).contains(&elapsed)) {
            Some(PlantedFailure::Outage)
        } else {
            self.fail.is_some_and(unlucky).then_some(PlantedFailure::Chance)
        }
    }

    /// What each message adds to its call.
    pub fn time_each(&self) -> Nanos {
        self.wait_each.map_or(0, Span::nanos) + self.cpu.map_or(0, Span::nanos)
    }

    /// The mean simulated time of a call for one message, without stalls.
    pub fn mean_time(&self, samples: &[Nanos]) -> Nanos {
        self.wait.as_ref().map_or(0, |wait| wait.mean(samples)) + self.time_each()
    }

    /// Multiplies the times that make up `mean_time`, except those read from a file.
    pub fn scale_times(&mut self, factor: f64) {
        self.wait.iter_mut().for_each(|wait| wait.scale(factor));
        self.wait_each = self.wait_each.map(|span| span.times(factor));
        self.cpu = self.cpu.map(|span| span.times(factor));
    }

    pub fn stall_time(&self, setup: &Setup, id: MessageId, attempt: u32) -> Nanos {
        let stall = self.stall.filter(|stall| setup.seed.happens(stall.share.0, Purpose::Stall, id, attempt));
        stall.map_or(0, |stall| stall.lasts.nanos())
    }

    /// A time that a call's simulated wait rarely passes.
    pub fn longest(&self, samples: &[Nanos]) -> Nanos {
        let wait = self.wait.as_ref().map_or(0, |wait| wait.longest(samples));
        wait + self.stall.map_or(0, |stall| stall.lasts.nanos())
    }

    pub fn check(&self, problems: &mut Problems) {
        self.wait.iter().for_each(|wait| wait.check("work.wait", problems));
        let has_time = self.wait.as_ref().is_some_and(|wait| !wait.is_zero()) || self.time_each() > 0;
        problems.add_if(
            self.guessed && !has_time,
            "work.guessed",
            "needs a work time to describe: set `work.wait`, or remove it",
        );
        self.call.iter().for_each(|call| call.check(problems));
        self.http.iter().for_each(|http| http.check(problems));
        self.sql.iter().for_each(|sql| sql.check(self.http.is_some(), problems));
    }
}
