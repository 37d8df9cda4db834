//! `stop`: SIGTERM, and perhaps a restart.

use schemars::{Schema, SchemaGenerator};

use super::kind::{FaultKind, FaultStep, Victims, check_ending, end_and_restart};

pub static STOP: FaultKind = FaultKind {
    key: "stop",
    verb: "stop",
    victims: Victims::Busiest,
    steps: |away| end_and_restart(FaultStep::Stop, away),
    check: check_ending,
};

pub fn targets(generator: &mut SchemaGenerator) -> Schema {
    STOP.target_schema(generator)
}
