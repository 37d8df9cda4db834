//! `freeze`: SIGSTOP, and SIGCONT after `lasts`.

use super::kind::{FaultKind, FaultStep, Victims, check_load_can_end};

pub static FREEZE: FaultKind = FaultKind {
    key: "freeze",
    verb: "freeze",
    victims: Victims::Busiest,
    steps: |lasts| match lasts {
        Some(lasts) => vec![FaultStep::Freeze, FaultStep::Wait(lasts), FaultStep::Thaw],
        None => vec![FaultStep::Freeze],
    },
    check: check_load_can_end,
};
