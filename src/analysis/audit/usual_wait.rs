//! Estimates how long a message waits when there is no backlog: for delivery, fetching, batching and real work.
//!
//! The estimate comes from the part of the trial in which messages waited least. After an early fault, every message
//! may wait behind the fault's backlog, so the time before the first fault is a part of its own.

use crate::base::clock::{MILLISECOND, Nanos, TrialTime};

/// Messages are taken in this many stretches, in the order that they settled.
const STRETCHES: u64 = 20;
/// The usual wait is taken to be this many times the lowest mean wait.
const USUAL_OVER_LOWEST: Nanos = 2;
/// If no message began before the first fault, the mean wait is taken to be the time until that fault, or this.
const MIN_ASSUMED_WAIT: Nanos = 500 * MILLISECOND;

/// Collects the mean wait of each part of a trial.
pub struct UsualWait {
    start: TrialTime,
    stretch_size: u64,
    stretch: MeanWait,
    lowest_of_stretches: Option<Nanos>,
    first_fault: Option<TrialTime>,
    before_first_fault: MeanWait,
}

#[derive(Default)]
struct MeanWait {
    begun: u64,
    total: i128,
}

impl MeanWait {
    /// A wait that is cut short adds to the total alone. Leaving it out would favour the short waits.
    fn add(&mut self, wait: Nanos, has_begun: bool) {
        self.begun += u64::from(has_begun);
        self.total += i128::from(wait.max(0));
    }

    fn mean(&self) -> Option<Nanos> {
        self.total.checked_div(self.begun.into()).map(|mean| mean as Nanos)
    }
}

impl UsualWait {
    pub fn new(start: TrialTime, messages: u64, first_fault: Option<TrialTime>) -> UsualWait {
        UsualWait {
            start,
            stretch_size: (messages / STRETCHES).max(1),
            stretch: MeanWait::default(),
            lowest_of_stretches: None,
            first_fault,
            before_first_fault: MeanWait::default(),
        }
    }

    pub fn record(&mut self, arrived: TrialTime, began: TrialTime) {
        let is_starting_backlog = arrived <= self.start;
        if let Some(fault) = self.first_fault.filter(|fault| arrived < *fault && !is_starting_backlog) {
            self.before_first_fault.add(began.min(fault) - arrived, began < fault);
        }
        self.stretch.add(began - arrived, true);
        if self.stretch.begun == self.stretch_size {
            let mean = std::mem::take(&mut self.stretch).mean();
            self.lowest_of_stretches = self.lowest_of_stretches.into_iter().chain(mean).min();
        }
    }

    pub fn estimate(&self) -> Nanos {
        let lowest = self.lowest_of_stretches.unwrap_or(0);
        USUAL_OVER_LOWEST * self.mean_before_first_fault().map_or(lowest, |mean| mean.min(lowest))
    }

    fn mean_before_first_fault(&self) -> Option<Nanos> {
        let assumed = (self.first_fault? - self.start).max(MIN_ASSUMED_WAIT);
        Some(self.before_first_fault.mean().unwrap_or(assumed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 messages a second for 20 s. Times are in milliseconds.
    fn estimate_ms(fault_ms: Option<Nanos>, wait_ms: impl Fn(Nanos) -> Nanos) -> Nanos {
        let time = |ms: Nanos| TrialTime(ms * MILLISECOND);
        let mut usual = UsualWait::new(time(0), 2000, fault_ms.map(time));
        for index in 0..2000 {
            usual.record(time(10 * index), time(10 * index + wait_ms(index)));
        }
        usual.estimate() / MILLISECOND
    }

    #[test]
    fn a_fault_that_delays_nothing_does_not_turn_a_long_usual_wait_into_a_backlog() {
        let constant = |_| 3000;
        for fault_ms in [1500, 2000, 3100, 10_000] {
            assert!(estimate_ms(Some(fault_ms), constant) >= 3000, "at {fault_ms} ms");
        }
        let spread = |index: Nanos| 100 + index * 1237 % 2900;
        // By 600 ms, just one message has begun.
        for fault_ms in [600, 1000, 2000, 10_000] {
            let (with, without) = (estimate_ms(Some(fault_ms), spread), estimate_ms(None, spread));
            assert!(with * 10 >= without * 9, "{with} against {without} ms, at {fault_ms} ms");
        }
    }
}
