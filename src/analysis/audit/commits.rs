//! What committed offsets tell of a program that reports nothing else.

use super::history::ServerSample;
use crate::base::clock::{Nanos, TrialTime};

/// When a message was committed, as seen by polling the group's offsets.
pub struct ObservedCommit {
    /// When the message was first seen to be committed.
    pub seen: TrialTime,
    /// When it finished, if the messages between two commits finished at a steady rate.
    pub estimated: TrialTime,
}

/// `None` for what was not committed by the end of the trial.
pub fn of(
    samples: &[ServerSample],
    start: TrialTime,
    partition: usize,
    offset: i64,
) -> Option<ObservedCommit> {
    let first_at = |next: i64| samples.partition_point(|sample| sample.committed[partition] < next);
    let index = first_at(offset + 1);
    let covering = samples.get(index)?;
    let before = index.checked_sub(1).map_or(0, |index| samples[index].committed[partition]);
    let since = if before == 0 { start } else { samples[first_at(before)].at };
    let part = (offset + 1 - before) as f64 / (covering.committed[partition] - before) as f64;
    Some(ObservedCommit {
        seen: covering.at,
        estimated: since + (part * (covering.at - since) as f64) as Nanos,
    })
}

/// Until when the progress of every partition is known from commits made during the load. A later
/// commit does not show whether the work had ended long before it.
pub fn seen_until(samples: &[ServerSample], start: TrialTime, load_end: TrialTime) -> TrialTime {
    let during = &samples[..samples.partition_point(|sample| sample.at <= load_end)];
    let (Some(at_load_end), Some(in_the_end)) = (during.last(), samples.last()) else { return start };
    let still_moving = (0..at_load_end.committed.len())
        .filter(|partition| at_load_end.committed[*partition] < in_the_end.committed[*partition]);
    let last_commit = |partition: usize| match at_load_end.committed[partition] {
        0 => start,
        next => during[during.partition_point(|sample| sample.committed[partition] < next)].at,
    };
    still_moving.map(last_commit).min().unwrap_or(load_end)
}
