//! `rolling_restart`: each instance, worker or broker is stopped and started again, once the one before it has rejoined.

use schemars::{Schema, SchemaGenerator};

use super::Target;
use super::kind::{FaultKind, FaultStep, Victims, end_and_restart};

pub static ROLLING_RESTART: FaultKind = FaultKind {
    key: "rolling_restart",
    verb: "rolling restart of",
    victims: Victims::EachInTurn,
    steps: |away| {
        let mut steps = end_and_restart(FaultStep::Stop, Some(away.unwrap_or(0)));
        steps.push(FaultStep::AwaitJoin);
        steps
    },
    check: |target, _| match target {
        Some(Target::Consumer | Target::Worker | Target::Broker) => None,
        _ => Some("applies only to \"consumer\", \"worker\" or \"broker\""),
    },
};

pub fn targets(generator: &mut SchemaGenerator) -> Schema {
    ROLLING_RESTART.target_schema(generator)
}
