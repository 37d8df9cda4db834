//! What defines a kind of fault: the processes that it hits, and the steps that it takes with each.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::Target;
use crate::base::clock::Nanos;

pub const NEEDS_END: &str = "needs `restart_after` or `lasts`, or the load could never end";

/// A kind of fault, such as `kill`. Real and predicted trials carry out the same steps.
pub struct FaultKind {
    /// Its key in a `[[fault]]` table.
    pub key: &'static str,
    /// What reports print before its target, as in "rolling restart of consumer".
    pub verb: &'static str,
    pub victims: Victims,
    /// The steps for one victim, given the fault's `lasts` or `restart_after`.
    pub steps: fn(length: Option<Nanos>) -> Vec<FaultStep>,
    /// What is wrong with this target or length, if anything is. `outage = "work"` has no target.
    pub check: fn(target: Option<Target>, length: Option<Nanos>) -> Option<&'static str>,
}

impl FaultKind {
    /// The targets that it accepts, for the reference.
    pub fn target_schema(&self, generator: &mut SchemaGenerator) -> Schema {
        let all = Target::json_schema(generator).to_value()["enum"].take();
        let mut targets: Vec<Target> = serde_json::from_value(all).expect("a target is a plain keyword");
        targets.retain(|target| (self.check)(Some(*target), None).is_none());
        json_schema!({ "enum": targets })
    }
}

/// Which of the target's running processes a fault hits.
#[derive(Clone, Copy, PartialEq)]
pub enum Victims {
    /// None of them. The steps are taken once.
    None,
    /// The one that sent the fault's event. Otherwise the one with most partitions, so that the fault is as severe
    /// however the assignor divided them.
    Busiest,
    /// The process that sent the fault's event, whatever its role.
    Sender,
    EachInTurn,
}

/// One thing that a fault does to its victim, or waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum FaultStep {
    /// SIGKILL.
    Kill,
    /// SIGTERM.
    Stop,
    /// SIGSTOP.
    Freeze,
    /// SIGCONT, unless another fault has frozen it too.
    Thaw,
    /// Waits until this long after the previous step. `AwaitExit` does not count as a step for that.
    Wait(Nanos),
    AwaitExit,
    Restart,
    /// Starts one more process of the target.
    Add,
    /// Waits until a restarted process has joined its group, or a restarted broker's replicas are in sync.
    AwaitJoin,
    /// Waits until every broker runs, with all its replicas in sync.
    AwaitInSync,
    /// Closes the victim's connections to Kafka, and refuses new ones.
    CutOff,
    Reconnect,
    /// Removes the victim's members from their groups, as the end of their session would.
    Evict,
    /// Waits while the victim's request is held: for this long, or until the victim has exited.
    Stall(Nanos),
    /// Has the dependency refuse every call for this long.
    BeginOutage(Nanos),
}

/// Sends a signal that ends the victim. With `away`, starts it again that long after the signal.
pub fn end_and_restart(signal: FaultStep, away: Option<Nanos>) -> Vec<FaultStep> {
    let mut steps = vec![signal, FaultStep::AwaitExit];
    if let Some(away) = away {
        steps.extend([FaultStep::Wait(away), FaultStep::Restart]);
    }
    steps
}

/// The check for a fault that ends its victim.
pub fn check_ending(target: Option<Target>, length: Option<Nanos>) -> Option<&'static str> {
    match target {
        Some(Target::Producer) => Some("can only freeze the producer"),
        Some(Target::Dependency) => Some("cannot end the dependency: use `outage` or `freeze`"),
        _ => check_load_can_end(target, length),
    }
}

/// The producers must come back.
pub fn check_load_can_end(target: Option<Target>, length: Option<Nanos>) -> Option<&'static str> {
    (target == Some(Target::Producer) && length.is_none()).then_some(NEEDS_END)
}
