//! The competing consumers. A strategy only schedules: `feed` owns polling, rebalances and commits,
//! and `handler` owns work, logging, retries and expiry.

mod design;
mod feed;
mod guards;
mod handler;
mod kinds;
mod observe;
mod relay;
mod strategy;

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::base::clock::{Epoch, Nanos};
use crate::base::control::Control;
use crate::base::seed::Seed;
use crate::journal::Journal;
use crate::kafka::Connection;
use crate::servers::RedisAddress;
pub use design::GroupTimeouts;
pub use design::{Commit, Design};
pub use guards::{CallGuards, CallOutcome, Hold, RetryBudget};
pub use handler::{Log, Next, PlantedFailure, Poison, Sink};
pub use kinds::external::Variables;
pub use kinds::{
    BeforeStart, ConsumerExited, ConsumerState, LaunchContext, Launcher, Need, QueueInspector, RemovalDelays,
    Started, TopicQuery, TrialLifecycle, TrialTotals,
};
pub use observe::{Observation, Observe, Output};
pub use strategy::{InFlightTracker, refill_at};
pub use strategy::{SharedKeys, Strategy, StrategyKeys};

/// What a process does for its consumer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// A member of the group.
    Instance,
    /// Works on BullMQ's jobs.
    Worker,
    /// Works on the retry topic of this level, from 1.
    Retry(u32),
    DeadLetters,
}

/// What all processes of one consumer know about their trial.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub design: Design,
    pub seed: Seed,
    /// The name of the topic and of the group, and the prefix of all else that the trial makes.
    pub name: String,
    pub partitions: usize,
    /// Whether a backlog waits, which must not be fetched before the clock starts.
    pub hold: bool,
    /// Whether ids are in headers and not in payloads.
    pub headers: bool,
    /// Whether the producers are idempotent without any fault, because leaders may move. A send that
    /// is repeated then would otherwise count as a duplicate or a reordering by the consumer.
    pub idempotent_load: bool,
    /// Which own ids the messages get under `load.id_field`. Each trial draws its own.
    pub id_series: u32,
    pub poison_keys: Vec<Vec<u8>>,
    /// When the work fails, from the start of the clock.
    pub outages: Vec<(Nanos, Nanos)>,
    /// Where the scenario's `[dependency]` answers, once it does.
    pub dependency_url: Option<String>,
    /// The times of `work.wait.samples`.
    pub samples: Arc<Vec<Nanos>>,
    pub epoch: Epoch,
}

impl Setup {
    /// The topic that the user's own program writes to.
    pub fn output_topic(&self) -> String {
        format!("{}-output", self.name)
    }

    /// The topic that a role reads. Its group has the same name.
    pub fn topic(&self, role: Role) -> String {
        match role {
            Role::Instance | Role::Worker => self.name.clone(),
            Role::Retry(level) => format!("{}-retry-{level}", self.name),
            Role::DeadLetters => format!("{}-dead-letters", self.name),
        }
    }
}

/// One process's view of the trial.
pub struct Context {
    pub setup: Setup,
    pub role: Role,
    /// Which of the processes in this role it is. A restarted one keeps its number.
    pub index: usize,
    pub kafka: Connection,
    pub redis: Option<RedisAddress>,
    pub journal: &'static Journal,
    pub control: &'static Control,
}

/// Does the role's job until SIGTERM.
pub fn run(context: &'static Context) -> Result<()> {
    let design = &context.setup.design;
    if design.relays().contains(&context.role) { relay::run(context) } else { design.strategy.run(context) }
}

/// Ends this process's part in the trial, whatever its other threads are doing. With `leave`, it leaves its group.
pub fn halt(journal: &Journal, leave: bool) {
    if !kinds::share::halt(journal) {
        feed::halt(journal, leave);
    }
}
