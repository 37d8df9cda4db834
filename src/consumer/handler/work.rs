//! The `work` table, and the seeded times that it stands for.

use rand_distr::{Distribution, StandardNormal};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::http::Http;
use super::samples::Samples;
use super::sql::Sql;
use crate::clock::Nanos;
use crate::consumer::Setup;
use crate::event::MessageId;
use crate::seed::{Purpose, Seed};
use crate::units::{Count, Problems, Share, Span, form};

/// The 99th percentile of the standard normal distribution.
const Z99: f64 = 2.326_347_874;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Work {
    /// A simulated call: the thread sleeps.
    pub wait: Option<Wait>,
    /// Computation for each message.
    pub cpu: Option<Span>,
    /// Now and then a much longer wait.
    pub stall: Option<Stall>,
    /// The share of attempts that fail.
    pub fail: Option<Share>,
    /// Messages that always fail.
    pub poison: Option<Poison>,
    /// Whether each payload is parsed as JSON.
    pub parse: bool,
    pub http: Option<Http>,
    pub sql: Option<Sql>,
}

impl Default for Work {
    fn default() -> Work {
        Work {
            wait: None,
            cpu: None,
            stall: None,
            fail: None,
            poison: None,
            parse: true,
            http: None,
            sql: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Wait {
    Fixed(Span),
    Uniform(Uniform),
    LogNormal(LogNormal),
    Samples(Samples),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Uniform {
    min: Span,
    max: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogNormal {
    p50: Span,
    p99: Span,
}

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Wait, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let has = |keys: &[&str]| keys.iter().any(|key| value.get(key).is_some());
        if !value.is_object() {
            form(value).map(Wait::Fixed)
        } else if has(&["min", "max"]) {
            form(value).map(Wait::Uniform)
        } else if has(&["p50", "p99"]) {
            form(value).map(Wait::LogNormal)
        } else if has(&["samples"]) {
            form(value).map(Wait::Samples)
        } else {
            Err(serde::de::Error::custom("must be a time, { min, max }, { p50, p99 } or { samples }"))
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stall {
    pub share: Share,
    pub lasts: Span,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Poison {
    Share(Share),
    Keys(PoisonKeys),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PoisonKeys {
    /// How many keys, from the first.
    pub keys: Count<1, 100_000>,
}

impl<'de> Deserialize<'de> for Poison {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Poison, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if value.is_object() { form(value).map(Poison::Keys) } else { form(value).map(Poison::Share) }
    }
}

impl Work {
    pub fn is_simulated(&self) -> bool {
        self.wait.is_some()
            || self.cpu.is_some()
            || self.stall.is_some()
            || self.fail.is_some()
            || self.poison.is_some()
    }

    /// Whether there is nothing to do but, perhaps, to parse.
    pub fn is_nothing(&self) -> bool {
        !self.is_simulated() && !self.makes_real_calls()
    }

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
        let fraction = || setup.seed.fraction(Purpose::Wait, id, attempt);
        match &self.wait {
            None => 0,
            Some(Wait::Fixed(span)) => span.nanos(),
            Some(Wait::Uniform(Uniform { min, max })) => {
                min.nanos() + (fraction() * (max.nanos() - min.nanos()) as f64) as Nanos
            }
            Some(Wait::LogNormal(LogNormal { p50, p99 })) => {
                let normal: f64 =
                    StandardNormal.sample(&mut setup.seed.generator(Purpose::Wait, id, attempt));
                let (p50, p99) = (p50.nanos() as f64, p99.nanos() as f64);
                ((p50 * (p99 / p50).powf(normal / Z99)) as Nanos).min(Span::LONGEST.nanos())
            }
            Some(Wait::Samples(_)) => setup.samples[(fraction() * setup.samples.len() as f64) as usize],
        }
    }

    pub fn stall_time(&self, setup: &Setup, id: MessageId, attempt: u32) -> Nanos {
        let stall = self.stall.filter(|stall| setup.seed.happens(stall.share.0, Purpose::Stall, id, attempt));
        stall.map_or(0, |stall| stall.lasts.nanos())
    }

    /// A time that a call's simulated wait rarely passes.
    pub fn longest(&self, samples: &[Nanos]) -> Nanos {
        let wait = match &self.wait {
            None => 0,
            Some(Wait::Fixed(max) | Wait::Uniform(Uniform { max, .. })) => max.nanos(),
            Some(Wait::LogNormal(LogNormal { p99, .. })) => 4 * p99.nanos(),
            Some(Wait::Samples(_)) => samples.iter().copied().max().unwrap_or(0),
        };
        wait + self.stall.map_or(0, |stall| stall.lasts.nanos())
    }

    pub fn check(&self, problems: &mut Problems) {
        match &self.wait {
            Some(Wait::Uniform(Uniform { min, max })) => {
                problems.add_if(min > max, "work.wait", "has `min` above `max`")
            }
            Some(Wait::LogNormal(LogNormal { p50, p99 })) => {
                problems.add_if(
                    p50 > p99 || p50.nanos() == 0,
                    "work.wait",
                    "needs `p50` above 0s and at most `p99`",
                );
            }
            _ => {}
        }
        self.http.iter().for_each(|http| http.check(problems));
        self.sql.iter().for_each(|sql| sql.check(self.http.is_some(), problems));
    }
}
