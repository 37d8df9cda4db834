//! `add`: one more instance or worker.

use super::kind::{FaultKind, FaultStep, Victims, check_scalable};

pub static ADD: FaultKind = FaultKind {
    key: "add",
    verb: "add",
    victims: Victims::None,
    steps: |_| vec![FaultStep::Add],
    check: |target, length| {
        check_scalable(target, length).or(length.map(|_| "has no length: use a later `stop`"))
    },
};
