//! The `[load]` table.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::recording::ReplayWindow;
use super::{Replay, Schedule, SchemaSettings, awkward};
use crate::base::clock::{Nanos, SECOND, TrialTime};
use crate::base::units::{Count, Problems, Rate, Share, Size, Span, form, grouped, is_word};
use crate::kafka::{self, Properties};

pub const MAX_MESSAGES: u64 = 2_000_000_000;
/// The default drain begins this long after the load at the latest. It is Kafka's default limit for a rebalance.
const MAX_DRAIN_DELAY: Nanos = 300 * SECOND;
/// Of `speed` and `scale`.
pub const FACTOR_RANGE: RangeInclusive<f64> = 1e-6..=1e6;

/// The traffic that every consumer gets: its rate, length, payloads and keys.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Load {
    /// Messages per second, or `"max"` to send as fast as possible. It needs `duration` or `messages`.
    pub rate: Option<LoadRate>,
    /// A list of periods of steady or ramping rate, in place of `rate` and `duration`.
    #[serde(default)]
    pub steps: Vec<RateStep>,
    /// A capture or a dump of a topic, to be sent with its recorded timing. It replaces `rate`, `size`, `payloads`
    /// and `keys`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<PathBuf>,
    /// Replays only the busiest window of this length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busiest: Option<Span>,
    /// Starts the replay this long after the first record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Span>,
    /// Replays this many times as fast. Unset, 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    /// Sends this many times as many messages in the same time. A replay also gets this many times as many keys.
    /// Unset, 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    /// How long to send. For a replay, how much of the recording to use.
    pub duration: Option<Span>,
    /// How many messages to send, in place of `duration`.
    pub messages: Option<Count<1, MAX_MESSAGES>>,
    /// The first part of the load, which is audited but left out of rates and latency.
    #[serde(default)]
    pub warmup: Span,
    /// Messages already in the topic when the consumers start.
    #[serde(default)]
    pub backlog: Count<0, MAX_MESSAGES>,
    /// The maximum wait for unfinished messages after the load ends. The default begins only once the group has
    /// stopped waiting for a dead member or an open transaction.
    #[serde(default = "default_drain")]
    pub drain: Span,
    /// Whether the scenario leaves `drain` unset.
    #[serde(skip)]
    pub has_default_drain: bool,
    /// The number of Kafka clients that send the load.
    #[serde(default = "default_producers")]
    pub producers: Count<1, 1000>,
    #[serde(default)]
    pub arrivals: ArrivalPattern,
    /// The size of a generated JSON message, from 32B to 8MiB. Unset, 256B.
    pub size: Option<Size>,
    /// A file of your own JSON values or text lines. They are sent repeatedly, in place of generated messages.
    pub payloads: Option<PathBuf>,
    /// The payload field to use as the message key, such as `customer.id`.
    pub key_field: Option<String>,
    /// A field of your own messages. lagbench gives it a unique value of the same type in each message, to trace
    /// that message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_field: Option<String>,
    /// The Avro or Protobuf schema of your own messages. JSON payloads are encoded with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<SchemaSettings>,
    /// The keys of generated messages: none, a number of equally common keys, or skewed keys. Unset, `"none"`. Keys
    /// are hashed to partitions as by the Java client.
    pub keys: Option<KeyDistribution>,
    /// The share of messages that are sent twice, with the same id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeated: Option<Share>,
    /// The share of messages that are written in transactions that abort. An effect of one is a phantom.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aborted: Option<Share>,
    /// The share of messages that are cut short. One that is committed with no effect is skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub malformed: Option<Share>,
    /// Producer properties for librdkafka.
    #[serde(default)]
    pub kafka: Properties,
    /// What `replay` names, once it has been read.
    #[serde(skip)]
    pub replayed: Option<Arc<Replay>>,
}

fn default_drain() -> Span {
    Span::secs(30)
}

fn default_producers() -> Count<1, 1000> {
    Count(4)
}

/// A rate such as "200/s", or "max" for as fast as the producers can send.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LoadRate {
    Max,
    #[serde(untagged)]
    Rate(Rate),
}

impl<'de> Deserialize<'de> for LoadRate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<LoadRate, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if is_word(&value, "max") { Ok(LoadRate::Max) } else { form(value).map(LoadRate::Rate) }
    }
}

/// A period of steady or ramping rate.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateStep {
    /// The step's rate, or the start of its ramp.
    pub rate: Option<Rate>,
    /// The rate at the end of the step. Without `rate`, the ramp starts where the previous step ended.
    pub ramp_to: Option<Rate>,
    /// The step's length.
    pub lasts: Span,
}

/// Whether messages arrive at even intervals or at random.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ArrivalPattern {
    #[default]
    Even,
    Poisson,
}

type KeyCount = Count<1, 10_000_000>;

/// The keys of generated messages: "none", a number of equally common keys, or skewed keys.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyDistribution {
    None,
    #[serde(untagged)]
    Uniform(KeyCount),
    #[serde(untagged)]
    Skewed(SkewedKeys),
}

/// A number of keys whose frequencies follow Zipf's law.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkewedKeys {
    /// The number of keys.
    pub count: KeyCount,
    /// Zipf's exponent: 0 is uniform, and at 1 the first key is twice as common as the second.
    #[serde(default)]
    pub skew: f64,
}

impl<'de> Deserialize<'de> for KeyDistribution {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<KeyDistribution, D::Error> {
        match Value::deserialize(deserializer)? {
            value if is_word(&value, "none") => Ok(KeyDistribution::None),
            value @ Value::Object(_) => form(value).map(KeyDistribution::Skewed),
            value => form(value).map(KeyDistribution::Uniform),
        }
    }
}

impl Load {
    /// When the drain ends, for a consumer that had to wait for a dead member or an open transaction until
    /// `blocked_until`.
    pub fn deadline(&self, load_end: TrialTime, blocked_until: TrialTime) -> TrialTime {
        let max_delay = if self.has_default_drain { MAX_DRAIN_DELAY } else { 0 };
        blocked_until.clamp(load_end, load_end + max_delay) + self.drain.nanos()
    }

    /// librdkafka's two names for the producers' linger.
    pub const LINGER_KEYS: [&str; 2] = ["linger.ms", "queue.buffering.max.ms"];

    pub fn linger_ms(&self) -> Option<f64> {
        Load::LINGER_KEYS.iter().find_map(|key| self.kafka.get(*key)?.parse().ok())
    }

    pub fn is_paced(&self) -> bool {
        matches!(self.rate, Some(LoadRate::Rate(_))) || !self.steps.is_empty() || self.replay.is_some()
    }

    /// The part of the recording that is replayed.
    pub fn window(&self) -> ReplayWindow {
        let part = ReplayWindow::Part { from: self.from.unwrap_or_default(), duration: self.duration };
        self.busiest.map_or(part, ReplayWindow::Busiest)
    }

    pub fn has_poisson_arrivals(&self) -> bool {
        self.arrivals == ArrivalPattern::Poisson
    }

    pub fn generated_size(&self) -> usize {
        self.size.map_or(256, |size| size.0 as usize)
    }

    /// The number of generated keys and their skew.
    pub fn key_spread(&self) -> Option<(u32, f64)> {
        match self.keys? {
            KeyDistribution::None => None,
            KeyDistribution::Uniform(count) => Some((count.0 as u32, 0.0)),
            KeyDistribution::Skewed(SkewedKeys { count, skew }) => Some((count.0 as u32, skew)),
        }
    }

    pub fn check(&self, problems: &mut Problems) {
        let before = problems.0.len();
        if self.replay.is_some() {
            self.check_replay(problems);
        } else {
            self.check_pace(problems);
            if problems.0.len() == before {
                self.check_length(problems);
            }
            self.check_content(problems);
        }
        problems.add_if(self.drain < Span::millis(100), "drain", "must be at least 100ms");
        awkward::check(self, problems);
        kafka::check_properties(&self.kafka, problems);
    }

    fn check_replay(&self, problems: &mut Problems) {
        let paces =
            "cannot be used with `replay`, which has its own times: remove it, and use `speed` or `scale`";
        let fills = "cannot be used with `replay`, which has its own messages and keys: remove it";
        problems.add_if(self.rate.is_some(), "rate", paces);
        problems.add_if(!self.steps.is_empty(), "steps", paces);
        problems.add_if(self.has_poisson_arrivals(), "arrivals", paces);
        let ends = "cannot be used with `replay`: use `duration` or `busiest`";
        problems.add_if(self.messages.is_some(), "messages", ends);
        problems.add_if(self.size.is_some(), "size", fills);
        problems.add_if(self.payloads.is_some(), "payloads", fills);
        problems.add_if(self.key_field.is_some(), "key_field", fills);
        problems.add_if(self.keys.is_some(), "keys", fills);
        for (key, span) in [("from", self.from), ("duration", self.duration)] {
            let both = self.busiest.is_some() && span.is_some();
            problems.add_if(both, key, "cannot be used with `busiest`: keep one of them");
        }
        for (key, span) in [("busiest", self.busiest), ("duration", self.duration)] {
            problems.add_if(span == Some(Span::default()), key, "must be above 0s");
        }
        for (key, factor) in [("speed", self.speed), ("scale", self.scale)] {
            let is_absurd = factor.is_some_and(|factor| !FACTOR_RANGE.contains(&factor));
            problems.add_if(is_absurd, key, "must be from 0.000001 to 1000000");
        }
    }

    fn check_pace(&self, problems: &mut Problems) {
        let unscalable = "must be from 0.000001 to 1000000, and needs a load that is not \"max\"";
        problems.add_if(self.scale.is_some(), "scale", unscalable);
        let needs_replay = "applies only to a `replay`: remove it";
        problems.add_if(self.busiest.is_some(), "busiest", needs_replay);
        problems.add_if(self.from.is_some(), "from", needs_replay);
        problems.add_if(self.speed.is_some(), "speed", needs_replay);
        let ends = [("duration", self.duration.is_some()), ("messages", self.messages.is_some())];
        let given = ends.iter().filter(|(_, given)| *given).map(|(key, _)| *key);
        match (self.rate, self.steps.is_empty()) {
            (Some(_), false) => problems.add("steps", "cannot be used with `rate`: keep one of them"),
            (Some(LoadRate::Rate(Rate(0.0))), _) => problems.add("rate", "must be above 0/s"),
            (Some(_), true) => match given.count() {
                0 => problems.add("rate", "needs an end: add `duration = \"20s\"` or `messages = 10_000`"),
                1 => problems.add_if(self.duration == Some(Span::default()), "duration", "must be above 0s"),
                _ => problems.add("messages", "cannot be used with `duration`: keep one of them"),
            },
            (None, false) => {
                given.for_each(|key| problems.add(key, "cannot be used with `steps`: remove it"))
            }
            (None, true) if self.backlog.0 == 0 => {
                problems
                    .add("", "sends nothing: add `rate` and `duration`, `steps`, a `replay`, or a `backlog`");
            }
            (None, true) => {
                given.for_each(|key| problems.add(key, "needs a `rate`: add one, or remove this"))
            }
        }
        for (index, step) in self.steps.iter().enumerate() {
            let key = format!("steps.{index}");
            problems.add_if(step.rate.or(step.ramp_to).is_none(), &key, "needs `rate` or `ramp_to`");
            problems.add_if(step.lasts.nanos() == 0, &key, "must last longer than 0s");
        }
        if !self.is_paced() {
            let text = "applies only to a paced load: remove it, or set a `rate`";
            problems.add_if(self.warmup.nanos() > 0, "warmup", text);
            problems.add_if(self.has_poisson_arrivals(), "arrivals", text);
        }
    }

    /// A replay has a length only once it has been read.
    pub fn check_length(&self, problems: &mut Problems) {
        let Some(schedule) = Schedule::of(self) else { return };
        let (count, length) = (schedule.expected(), schedule.length());
        problems.add_if(count < 1.0, "", "sends no message: raise the rate or the duration");
        let most =
            format!("sends more than {} messages: lower the rate or the duration", grouped(MAX_MESSAGES));
        problems.add_if(count + self.backlog.0 as f64 > MAX_MESSAGES as f64, "", most);
        problems.add_if(length > Span::MAX.nanos(), "", "lasts over 24h: shorten it");
        problems.add_if(self.warmup.nanos() >= length, "warmup", "covers the whole load: shorten it");
    }

    fn check_content(&self, problems: &mut Problems) {
        let sized = (32..=8 << 20).contains(&self.generated_size());
        problems.add_if(!sized, "size", "must be from 32B to 8MiB");
        let from_file = self.payloads.is_some();
        problems.add_if(
            from_file && self.size.is_some(),
            "size",
            "cannot be used with `payloads`: remove it",
        );
        problems.add_if(!from_file && self.key_field.is_some(), "key_field", "needs `payloads`");
        problems.add_if(!from_file && self.id_field.is_some(), "id_field", "needs `payloads` or `replay`");
        problems.add_if(!from_file && self.schema.is_some(), "schema", "needs `payloads` or `replay`");
        let both = self.key_field.is_some() && self.keys.is_some();
        problems.add_if(both, "keys", "cannot be used with `key_field`: keep one of them");
        let skew = self.key_spread().map_or(0.0, |(_, skew)| skew);
        problems.add_if(!(0.0..=10.0).contains(&skew), "keys.skew", "must be from 0 to 10");
    }
}
