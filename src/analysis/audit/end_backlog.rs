//! Finds the backlog that waited for the consumer as a paced load ended.
//!
//! A message waits from when it is due until its work begins, so calls in progress do not count. Its work began
//! as long before it settled as the scenario makes it take. It counts as backlog once it has waited longer than is
//! usual. All this is known of the user's own program too, so all consumers are measured alike.

use super::flow::MAX_BINS;
use super::level::BinnedGauge;
use super::usual_wait::UsualWait;
use crate::analysis::evidence::EndBacklog;
use crate::base::clock::{Nanos, TrialTime, seconds};

/// Counts the messages that are due and whose work has not begun, over time.
pub struct EndBacklogTracker {
    start: TrialTime,
    arrived: BinnedGauge,
    begun: BinnedGauge,
    usual_wait: UsualWait,
}

impl EndBacklogTracker {
    pub fn new(start: TrialTime, end: TrialTime, usual_wait: UsualWait) -> EndBacklogTracker {
        let level = BinnedGauge::new(start, end, MAX_BINS);
        EndBacklogTracker { start, arrived: level.clone(), begun: level, usual_wait }
    }

    pub fn arrived(&mut self, at: TrialTime) {
        self.arrived.rise(at);
    }

    pub fn begun(&mut self, arrived: TrialTime, at: TrialTime) {
        self.begun.rise(at.max(arrived));
        self.usual_wait.record(arrived, at);
    }

    /// A lost message never counts as waiting.
    pub fn lost(&mut self, arrived: TrialTime) {
        self.begun.rise(arrived);
    }

    /// Nothing is known of what was begun after `seen_until`, if that is given.
    pub fn at_end(&self, load_end: TrialTime, seen_until: Option<TrialTime>) -> EndBacklog {
        let usual = self.usual_wait.estimate();
        let end = seen_until.map_or(load_end, |until| load_end.min(until - usual));
        let arrived = self.arrived.values();
        let begun = self.begun.values();
        let usual_bins = (usual as usize).div_ceil(self.begun.bin as usize);
        let begun_in_time = |bin: usize| (bin + usual_bins).min(begun.len() - 1);
        let waiting_in = |bin: usize| (arrived[bin] - begun[begun_in_time(bin)]).max(0);

        let last = self.arrived.bin_of(end);
        let last_quarter = self.arrived.bin_of(end - (end - self.start) / 4)..=last;
        let waiting = waiting_in(last);
        let cleared =
            begun[begun_in_time(last)..].iter().position(|count| *count >= arrived[last] - waiting / 10);
        EndBacklog {
            waiting: waiting as u64,
            least_lately: last_quarter.map(waiting_in).min().unwrap_or(0) as u64,
            clear_s: cleared.map(|bins| seconds(bins as Nanos * self.begun.bin)),
        }
    }
}
