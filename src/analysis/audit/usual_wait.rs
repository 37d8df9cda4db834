//! Estimates how long a message waits when there is no backlog: for delivery, fetching, batching and real work.
//!
//! The estimate comes from the part of the trial in which messages waited least. After an early fault, every message
//! may wait behind the fault's backlog, so the messages that began before the first fault are a part of their own.

use crate::base::clock::{MILLISECOND, Nanos, TrialTime};

/// Messages are taken in this many stretches, in the order that they settled.
const STRETCHES: u64 = 20;
/// The usual wait is taken to be this many times the lowest mean wait.
const USUAL_OVER_LOWEST: Nanos = 2;
/// If no message began before the first fault, a longer wait than this is put down to the fault.
const MAX_WAIT_WITHOUT_BASELINE: Nanos = 1000 * MILLISECOND;

pub struct UsualWait {
    stretch_size: u64,
    stretch: MeanWait,
    lowest_of_stretches: Option<Nanos>,
    first_fault: Option<TrialTime>,
    before_first_fault: MeanWait,
}

#[derive(Default)]
struct MeanWait {
    count: u64,
    total: i128,
}

impl MeanWait {
    fn add(&mut self, wait: Nanos) {
        self.count += 1;
        self.total += i128::from(wait);
    }

    fn mean(&self) -> Option<Nanos> {
        self.total.checked_div(self.count.into()).map(|mean| mean as Nanos)
    }
}

impl UsualWait {
    pub fn new(messages: u64, first_fault: Option<TrialTime>) -> UsualWait {
        UsualWait {
            stretch_size: (messages / STRETCHES).max(1),
            stretch: MeanWait::default(),
            lowest_of_stretches: None,
            first_fault,
            before_first_fault: MeanWait::default(),
        }
    }

    pub fn record(&mut self, arrived: TrialTime, began: TrialTime) {
        let wait = (began - arrived).max(0);
        if self.first_fault.is_some_and(|fault| began < fault) {
            self.before_first_fault.add(wait);
        }
        self.stretch.add(wait);
        if self.stretch.count == self.stretch_size {
            let mean = std::mem::take(&mut self.stretch).mean();
            self.lowest_of_stretches = self.lowest_of_stretches.into_iter().chain(mean).min();
        }
    }

    pub fn estimate(&self) -> Nanos {
        let lowest = self.lowest_of_stretches.unwrap_or(0);
        match (self.first_fault, self.before_first_fault.mean()) {
            (None, _) => USUAL_OVER_LOWEST * lowest,
            (Some(_), Some(baseline)) => USUAL_OVER_LOWEST * lowest.min(baseline),
            (Some(_), None) => (USUAL_OVER_LOWEST * lowest).min(MAX_WAIT_WITHOUT_BASELINE),
        }
    }
}
