//! What `run.json` holds. A field added later must have a default, so that saved runs still open.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::latency::{Histogram, Latency};
use super::{Status, Summary};
use crate::event::MessageId;

/// All trials of a scenario.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub(crate) format: u32,
    pub(crate) scenario: String,
    pub(crate) about: String,
    pub(crate) seed: u64,
    pub(crate) started: String,
    /// A command that repeats the run, without addresses.
    pub(crate) command: String,
    /// The scenario after defaults and overrides, once for each swept combination.
    pub(crate) resolved: serde_json::Value,
    pub(crate) broker: String,
    pub(crate) versions: BTreeMap<String, String>,
    pub(crate) host: Host,
    /// What the reader must know of the method: simulated inputs and round trips.
    pub(crate) notes: Vec<String>,
    pub(crate) interrupted: bool,
    pub(crate) trials: Vec<Trial>,
    pub(crate) capacities: Vec<Capacity>,
}

impl Run {
    pub(crate) const FORMAT: u32 = 1;

    /// One for each trial, in the order that they ran.
    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.trials.iter().map(|trial| &trial.summary)
    }

    pub(crate) fn has_invalid_trial(&self) -> bool {
        self.summaries().any(|summary| summary.status == Status::Invalid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub system: String,
    pub cpu: String,
    pub cores: usize,
    pub memory_gb: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    pub summary: Summary,
    /// The swept keys and their values.
    pub swept: Vec<(String, String)>,
    pub latency: Latency,
    pub timeline: Vec<Interval>,
    /// Faults and evictions.
    pub marks: Vec<Mark>,
    /// A few ids for each anomaly.
    pub examples: BTreeMap<String, Vec<MessageId>>,
    pub facts: Facts,
    /// What was expected of the consumer, in words, and what of it was missed.
    pub expected: Vec<String>,
    pub missed: Vec<String>,
    pub warnings: Vec<String>,
    /// The effective settings of the producer and consumer clients, without secrets.
    pub clients: BTreeMap<String, BTreeMap<String, String>>,
    /// The end of what each external instance wrote. It goes to files of its own.
    #[serde(skip)]
    pub outputs: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    /// Its end, from the start of the clock.
    pub time_s: f64,
    pub interval_s: f64,
    pub offered: u64,
    pub done: u64,
    pub backlog: u64,
    pub lag: Option<u64>,
    pub queue_depth: Option<u64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// It goes to the trial's `.hlog`, and is then dropped.
    #[serde(skip)]
    pub histogram: Option<Histogram>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub time_s: f64,
    pub fault: bool,
    pub text: String,
}

/// What a diagnosis needs beside the summary.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// The journals could not be gathered, so not even the counts are known.
    pub unmeasured: bool,
    pub paced: bool,
    /// Seconds since 1970 at the start of the clock.
    pub started_unix_s: f64,
    pub load_end_s: f64,
    /// Seconds that the consumer's threads spent on each activity.
    pub time: Vec<(String, f64)>,
    pub hottest_key_share: Option<f64>,
    pub serialises_keys: bool,
    /// Threads that can never work, because each partition's messages run one at a time.
    #[serde(default)]
    pub barred_threads: u64,
    pub instances: u64,
    pub idle_instances: u64,
    /// The unfinished message with the most retries, and their number.
    pub most_retried: Option<(MessageId, u64)>,
    /// Evictions for a missed poll. The others were for missed heartbeats, or were reported.
    pub poll_evictions: u64,
    /// Unsettled messages that the broker no longer has.
    pub dropped: u64,
    /// Completions of ids that were never acknowledged.
    pub strays: u64,
    /// Simulated waits as taken, over what was asked.
    pub wait_ratio: Option<f64>,
    /// The busy share of the host's CPU.
    pub host_load: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Capacity {
    pub consumer: String,
    pub swept: Vec<(String, String)>,
    /// The highest rate that held and the lowest that did not, each tried twice.
    pub held_per_s: Option<f64>,
    pub failed_per_s: Option<f64>,
    /// Whether the generator or broker gave out before the consumer.
    pub harness_limited: bool,
    /// Why the lowest failing rate failed.
    pub limit: String,
    pub probes: Vec<Probe>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub rate_per_s: f64,
    pub held: bool,
    pub done_per_s: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}
