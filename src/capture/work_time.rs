//! A group member's time for each message, from how its commits advance through a backlog.
//!
//! Commits come in steps, often 5 s apart, so time is counted from one step to another. A stretch
//! between two steps counts only if the member cannot have run out of messages in it.

use crate::base::clock::{MachineTime, Nanos, SECOND};

/// A transaction's marker takes an offset that a member who has caught up may never commit.
const MARKER_OFFSETS: i64 = 2;
/// Over a shorter time, or fewer messages, the error of one reading would be more than a tenth.
const MIN_BUSY_TIME: Nanos = 2 * SECOND;
const MIN_BUSY_OFFSETS: i64 = 10;
/// Two commits 5 s apart, less the error of a reading.
const SUFFICIENT_BUSY_TIME: Nanos = 9 * SECOND;

/// A group's committed offsets and its topic's end offsets at one moment, by partition.
#[derive(Clone)]
pub struct OffsetSnapshot {
    pub at: MachineTime,
    pub committed: Vec<Option<i64>>,
    pub ends: Vec<i64>,
}

/// A period in which a member never ran out of messages, with the offsets that it committed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BusyPeriod {
    pub time: Nanos,
    pub offsets: i64,
}

impl BusyPeriod {
    fn is_measurable(&self) -> bool {
        self.time >= MIN_BUSY_TIME && self.offsets >= MIN_BUSY_OFFSETS
    }
}

/// Finds one group member's longest busy period in a series of offset snapshots.
pub struct WorkTimeEstimator {
    partitions: Vec<usize>,
    first: OffsetSnapshot,
    /// The snapshot that first showed the member's latest commit.
    last_commit_seen: Option<OffsetSnapshot>,
    current: BusyPeriod,
    longest: BusyPeriod,
}

impl WorkTimeEstimator {
    pub fn new(partitions: Vec<usize>, first: &OffsetSnapshot) -> WorkTimeEstimator {
        let (current, longest) = Default::default();
        WorkTimeEstimator { partitions, first: first.clone(), last_commit_seen: None, current, longest }
    }

    pub fn add(&mut self, snapshot: &OffsetSnapshot) {
        let before = self.last_commit_seen.as_ref().unwrap_or(&self.first);
        let moved: Vec<usize> = self
            .partitions
            .iter()
            .copied()
            .filter(|&at| snapshot.committed[at] != before.committed[at])
            .collect();
        if moved.is_empty() {
            return;
        }
        // None where a first commit or a reset hides how far it went.
        let advance =
            |&at: &usize| Some(snapshot.committed[at]? - before.committed[at]?).filter(|by| *by > 0);
        // A partition that did not move may be paused or stuck, and is no proof of work.
        let had_work = moved.iter().any(|&at| is_behind(snapshot.committed[at], before.ends[at]));
        self.current = match moved.iter().map(advance).sum::<Option<i64>>() {
            Some(offsets) if had_work && self.last_commit_seen.is_some() => BusyPeriod {
                time: self.current.time + (snapshot.at - before.at),
                offsets: self.current.offsets + offsets,
            },
            _ => BusyPeriod::default(),
        };
        if self.current.time > self.longest.time {
            self.longest = self.current;
        }
        self.last_commit_seen = Some(snapshot.clone());
    }

    /// Whether further snapshots would not improve the estimate.
    pub fn is_settled(&self) -> bool {
        let latest = self.last_commit_seen.as_ref().unwrap_or(&self.first);
        let has_backlog =
            self.partitions.iter().any(|&at| is_behind(latest.committed[at], self.first.ends[at]));
        (self.longest.time >= SUFFICIENT_BUSY_TIME && self.longest.is_measurable())
            || (!has_backlog && self.current.time == 0)
    }

    /// The longest busy period, if it is long enough for an estimate.
    pub fn busy(&self) -> Option<BusyPeriod> {
        self.longest.is_measurable().then_some(self.longest)
    }
}

fn is_behind(committed: Option<i64>, end: i64) -> bool {
    end - committed.unwrap_or(0) > MARKER_OFFSETS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::MILLISECOND;

    /// Reads a member of two partitions every 100 ms until it is settled, or for 30 s. Both functions
    /// take the milliseconds so far. Returns its milliseconds for each message, and how long it took.
    fn watch(
        committed: impl Fn(i64) -> [Option<i64>; 2],
        ends: impl Fn(i64) -> [i64; 2],
    ) -> (Option<i64>, i64) {
        let snapshot = |millis: i64| OffsetSnapshot {
            at: MachineTime(millis * MILLISECOND),
            committed: committed(millis).to_vec(),
            ends: ends(millis).to_vec(),
        };
        let mut member = WorkTimeEstimator::new(vec![0, 1], &snapshot(0));
        let mut millis = 0;
        while !member.is_settled() && millis < 30_000 {
            millis += 100;
            member.add(&snapshot(millis));
        }
        (member.busy().map(|busy| busy.time / MILLISECOND / busy.offsets), millis)
    }

    /// When the latest commit was made, of one every 5 s. The watch starts between two.
    fn last_commit(millis: i64) -> i64 {
        (millis + 3700) / 5000 * 5000
    }

    #[test]
    fn commits_in_steps_give_the_time_between_steps() {
        let one_partition_then_the_other = |millis| {
            let done = last_commit(millis) / 20;
            [Some(done.min(400)), Some((done - 400).max(0))]
        };
        assert_eq!(watch(one_partition_then_the_other, |_| [400, 9000]), (Some(20), 11_300));
    }

    #[test]
    fn the_idle_time_after_a_backlog_does_not_count() {
        let (time, _) = watch(
            |millis| [Some((millis / 20).min(200 + millis / 500)), Some(0)],
            |millis| [200 + millis / 500, 0],
        );
        assert_eq!(time, Some(20));
    }

    #[test]
    fn a_member_that_keeps_up_has_no_time_though_it_has_lag() {
        let arrived = |millis: i64| (millis + 3700) / 10;
        let (time, took) =
            watch(|millis| [Some(last_commit(millis) / 10), Some(7)], |millis| [arrived(millis), 8]);
        assert_eq!((time, took), (None, 1300));
        let beside_a_stuck_partition = |millis| [Some(last_commit(millis) / 10), Some(0)];
        assert_eq!(watch(beside_a_stuck_partition, |millis| [arrived(millis), 5000]).0, None);
    }

    #[test]
    fn a_partitions_first_commit_is_not_taken_for_work() {
        let starts_late = |millis: i64| [Some(millis / 20), (millis > 1000).then_some(70_000)];
        assert_eq!(watch(starts_late, |_| [9000, 70_000]).0, Some(20));
    }
}
