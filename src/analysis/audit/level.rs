//! A count that goes up and down over a trial, kept in bins of equal length.

use crate::base::clock::{MILLISECOND, Nanos, TrialTime};

/// A count that rises and falls during a trial, stored as its net change in each time bin.
#[derive(Clone)]
pub struct BinnedGauge {
    start: TrialTime,
    length: Nanos,
    pub bin: Nanos,
    changes: Vec<i32>,
}

impl BinnedGauge {
    /// A bin is a whole number of milliseconds, so that there are no more than about `max_bins`.
    pub fn new(start: TrialTime, end: TrialTime, max_bins: usize) -> BinnedGauge {
        let length = (end - start).max(1);
        let bin = (length / max_bins as Nanos / MILLISECOND + 1) * MILLISECOND;
        BinnedGauge { start, length, bin, changes: vec![0; (length / bin + 2) as usize] }
    }

    /// Bin 0 holds only what rises at the very start, so that a backlog is seen whole.
    pub fn bin_of(&self, at: TrialTime) -> usize {
        ((at - self.start).clamp(0, self.length) as usize).div_ceil(self.bin as usize)
    }

    pub fn rise(&mut self, at: TrialTime) {
        let bin = self.bin_of(at);
        self.changes[bin] += 1;
    }

    pub fn fall(&mut self, at: TrialTime) {
        let bin = self.bin_of(at).max(1);
        self.changes[bin] -= 1;
    }

    /// The count at the end of each bin.
    pub fn values(&self) -> Vec<i64> {
        let mut sum = 0;
        let add = |change: &i32| {
            sum += i64::from(*change);
            sum
        };
        self.changes.iter().map(add).collect()
    }

    pub fn peak(&self) -> u64 {
        self.values().into_iter().max().unwrap_or(0).max(0) as u64
    }
}
