//! The interface between a running trial and its kind of consumer: how the trial starts, when it may end, and which
//! messages are still owed afterwards.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::error::KafkaResult;

use crate::analysis::FinalBrokerState;
use crate::base::clock::{self, Nanos, TrialTime};
use crate::consumer::{Design, Setup};
use crate::journal::event::{Counter, Counters};
use crate::kafka::{Connection, GroupOffsets, Properties};

/// The steps of one trial that depend on its kind of consumer.
pub trait TrialLifecycle {
    /// Starts the producers and the consumer's processes, and waits until the clock can start. `None` if the run was
    /// interrupted, or if a consumer that is allowed to fail did not join.
    fn start(&self, launcher: &mut dyn Launcher) -> Result<Option<Started>>;

    /// Whether the consumer has no work left beyond what the servers hold. It is called at each step of the trial.
    fn is_idle(&mut self, state: &ConsumerState) -> bool;

    /// Whether the instances obey `Instruction::Flush`, which lets the trial end without waiting for a commit timer.
    fn can_flush_commits(&self) -> bool {
        false
    }

    /// Whether the work may run where signals to the instance do not reach it, as in a container.
    fn can_escape_signals(&self) -> bool {
        false
    }

    /// Records which messages of the trial's own topic are still owed, once all processes have gone.
    fn find_owed(
        &self,
        topic: &TopicQuery<'_>,
        totals: &Counters,
        found: &mut FinalBrokerState,
    ) -> Result<()>;
}

/// The trial's processes and servers during start-up, as a kind of consumer may use them.
pub trait Launcher {
    fn setup(&self) -> &Setup;

    /// The messages that are written before the clock starts, and their bytes.
    fn backlog(&self) -> (u64, u64);

    fn spawn_producers(&mut self) -> Result<()>;

    fn spawn_consumers(&mut self) -> Result<()>;

    /// Stops the instances with SIGSTOP.
    fn suspend_instances(&mut self) -> Result<()>;

    /// Lets a little time pass. It fails if a process has exited, with `ConsumerExited` for one of the consumer's.
    fn tick(&mut self) -> Result<()>;

    fn is_interrupted(&self) -> bool;

    /// Whether the whole backlog has been written.
    fn producers_are_ready(&self) -> bool;

    /// Whether every process has reported that it is ready, and every relay has its partition.
    fn all_are_ready(&self) -> bool;

    fn instance_counters(&self) -> Vec<Counters>;

    /// The number of partitions that each member has, according to the broker.
    fn partitions_per_member(&self) -> Option<Vec<usize>>;

    /// Whether the group has committed an offset.
    fn has_committed(&self) -> bool;
}

impl dyn Launcher + '_ {
    /// Waits until `found` returns a value. `None` after the timeout, or if the run is interrupted.
    pub fn wait<T>(
        &mut self,
        timeout: Nanos,
        mut found: impl FnMut(&Self) -> Option<T>,
    ) -> Result<Option<T>> {
        let until = clock::now() + timeout;
        while clock::now() < until && !self.is_interrupted() {
            self.tick()?;
            if let Some(value) = found(self) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Waits until the backlog has been written. False if the run was interrupted.
    pub fn await_producers(&mut self) -> Result<bool> {
        Ok(self.wait(Nanos::MAX, |launcher| launcher.producers_are_ready().then_some(()))?.is_some())
    }

    /// The sum of a counter over all instances.
    pub fn instance_total(&self, counter: Counter) -> i64 {
        self.instance_counters().iter().map(|counters| counters[counter]).sum()
    }
}

/// One of the consumer's processes exited during start-up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConsumerExited(pub String);

/// The state of a consumer whose clock can start.
#[derive(Clone, Copy, Default)]
pub struct Started {
    pub before_start: BeforeStart,
    /// Instances without a partition.
    pub idle_instances: u64,
    /// Whether some instances were working before the others had joined.
    pub joined_late: bool,
}

/// What the instances do between joining their group and the start of the clock.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum BeforeStart {
    /// They fetch nothing.
    #[default]
    Waiting,
    /// They are stopped, and need SIGCONT.
    Suspended,
    /// They work on any message that is there.
    Working,
}

/// What a running trial sees of its consumer at one moment.
#[derive(Clone, Copy, Default)]
pub struct ConsumerState {
    pub now: TrialTime,
    /// When the last message was acknowledged, once the load has ended.
    pub all_sent: Option<TrialTime>,
    /// Whether there are as many outcomes as messages. Some of them may be duplicates.
    pub all_settled: bool,
    pub last_settled: TrialTime,
    /// When the servers were last found to hold no message, if they still hold none.
    pub servers_empty: Option<TrialTime>,
    /// Whether a running process holds messages that the servers no longer count as waiting.
    pub holds_messages: bool,
    /// Whether a fault or a silent broker may be keeping messages from the consumer.
    pub is_disrupted: bool,
    /// The counters of all the trial's processes.
    pub totals: Counters,
    /// A time that one call rarely exceeds.
    pub longest_call: Nanos,
}

impl ConsumerState {
    /// How long no message has been sent or settled. Zero during the load.
    pub fn quiet_time(&self) -> Nanos {
        self.all_sent.map_or(0, |all_sent| self.now - self.last_settled.max(all_sent))
    }
}

/// A topic and the group of the same name, to be queried after a trial.
pub struct TopicQuery<'a> {
    pub name: String,
    pub offsets: &'a GroupOffsets,
    pub kafka: &'a Connection,
    /// How long the broker may take to answer again.
    pub timeout: Duration,
    pub is_interrupted: &'a dyn Fn() -> bool,
    /// Shows the user what is being waited for.
    pub show_status: &'a dyn Fn(String),
}

impl TopicQuery<'_> {
    /// Repeats the request until the broker answers.
    pub fn ask<T>(&self, request: impl Fn(&GroupOffsets, Duration) -> KafkaResult<T>) -> Result<T> {
        let ask = || match request(self.offsets, self.offsets.timeout()) {
            Ok(answer) => Some(Some(answer)),
            Err(_) => (self.is_interrupted)().then_some(None),
        };
        clock::poll(self.timeout, Duration::from_millis(100), ask)
            .flatten()
            .context("the broker stopped answering, so the trial cannot be audited")
    }

    /// Records the first offsets that the broker still has, and how many records were written.
    pub fn record_bounds(&self, ends: &[i64], found: &mut FinalBrokerState) -> Result<()> {
        found.starts = self.offsets.starts()?;
        found.records = ends.iter().sum::<i64>() as u64;
        Ok(())
    }
}

/// The raw results of a finished trial, from which a kind takes its own figures.
pub struct TrialTotals<'a> {
    pub design: &'a Design,
    pub partitions: usize,
    /// The counters of all the trial's processes.
    pub totals: &'a Counters,
    /// The connection's properties that may be saved.
    pub public_properties: &'a Properties,
}

impl TrialTotals<'_> {
    pub fn count(&self, counter: Counter) -> u64 {
        self.totals[counter] as u64
    }
}
