//! `add`: one more instance or worker.

use schemars::{Schema, SchemaGenerator};

use super::Target;
use super::kind::{FaultKind, FaultStep, Victims};

pub static ADD: FaultKind = FaultKind {
    key: "add",
    verb: "add",
    victims: Victims::None,
    steps: |_| vec![FaultStep::Add],
    check: |target, length| match target {
        Some(Target::Consumer | Target::Worker) => {
            length.map(|_| "takes no `lasts` or `restart_after`: to end it, add a later `stop`")
        }
        _ => Some("applies only to \"consumer\" or \"worker\""),
    },
};

pub fn targets(generator: &mut SchemaGenerator) -> Schema {
    ADD.target_schema(generator)
}
