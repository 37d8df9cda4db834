//! `rolling_restart`: each instance or worker is stopped and started again, once the one before it has rejoined.

use super::kind::{FaultKind, FaultStep, Victims, check_scalable, end_and_restart};

pub static ROLLING_RESTART: FaultKind = FaultKind {
    key: "rolling_restart",
    verb: "rolling restart of",
    victims: Victims::EachInTurn,
    steps: |away| {
        let mut steps = end_and_restart(FaultStep::Stop, Some(away.unwrap_or(0)));
        steps.push(FaultStep::AwaitJoin);
        steps
    },
    check: check_scalable,
};
