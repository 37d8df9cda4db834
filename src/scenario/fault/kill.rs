//! `kill`: SIGKILL, and perhaps a restart.

use schemars::{Schema, SchemaGenerator};

use super::kind::{FaultKind, FaultStep, Victims, check_ending, end_and_restart};

pub static KILL: FaultKind = FaultKind {
    key: "kill",
    verb: "kill",
    victims: Victims::Busiest,
    steps: |away| end_and_restart(FaultStep::Kill, away),
    check: check_ending,
};

pub fn targets(generator: &mut SchemaGenerator) -> Schema {
    KILL.target_schema(generator)
}
