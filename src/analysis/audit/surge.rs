//! Measures a replay where its backlog was worst.
//!
//! Over a whole replay, lulls make a busy consumer look idle, and hide a key that is hot only in one burst.

use std::ops::RangeInclusive;

use super::flow::BacklogTracker;
use super::history::TrialHistory;
use super::table::{MessageTable, seen};
use crate::analysis::evidence::WorstBacklog;
use crate::base::clock::{Nanos, seconds};

/// A backlog counts from this share of its peak. Less may be only the messages in progress.
const MIN_SHARE_OF_PEAK: f64 = 0.05;
/// Among fewer messages, some key or partition is hot by chance.
const MIN_MESSAGES: u64 = 50;

/// `None` if no backlog to speak of built up. A fault acts for up to `faults_last`.
pub fn measure(
    history: &TrialHistory<'_>,
    flow: &BacklogTracker,
    table: &mut MessageTable,
    faults_last: Nanos,
) -> Option<WorstBacklog> {
    let owed = flow.owed();
    let (build_up, min_backlog) = worst_build_up(&owed)?;
    let mut by_key = vec![0_u32; history.messages.key_count()];
    let mut by_partition = vec![0_u32; history.partitions];
    let mut handled = 0;
    for id in 0..table.len {
        let row = table.get(id);
        if !row.has(seen::ACKED) {
            continue;
        }
        let bin = flow.backlog.bin_of((row.handed - row.late()).max(history.released));
        handled += u64::from(owed[bin] >= min_backlog && row.has(seen::SETTLED));
        if build_up.contains(&bin) {
            by_partition[usize::from(row.partition)] += 1;
            if let Some(key) = history.messages.key(id) {
                by_key[key as usize] += 1;
            }
        }
    }
    let messages: u64 = by_partition.iter().copied().map(u64::from).sum();
    let hottest = |counts: &[u32]| counts.iter().max().map(|count| f64::from(*count) / messages as f64);
    let time_of = |bins: usize| seconds(bins as Nanos * flow.backlog.bin);
    let acts_then = |at| {
        flow.backlog.bin_of(at) <= *build_up.end()
            && flow.backlog.bin_of(at + faults_last) >= *build_up.start()
    };
    (messages >= MIN_MESSAGES).then(|| WorstBacklog {
        build_up_s: time_of(build_up.end() - build_up.start() + 1),
        hottest_key_share: hottest(&by_key).filter(|share| *share > 0.0),
        hottest_partition_share: hottest(&by_partition),
        follows_a_fault: history.faults.iter().any(|(at, _)| acts_then(*at)),
        backlogged_s: time_of(owed.iter().filter(|owed| **owed >= min_backlog).count()),
        handled,
    })
}

/// The bins in which the backlog rose to its peak, and the least backlog that counts.
fn worst_build_up(owed: &[i64]) -> Option<(RangeInclusive<usize>, i64)> {
    let (peak_bin, peak) =
        owed.iter().enumerate().max_by_key(|(_, owed)| **owed).filter(|(_, peak)| **peak > 0)?;
    let min_backlog = (*peak as f64 * MIN_SHARE_OF_PEAK).ceil() as i64;
    let first_bin =
        owed[..peak_bin].iter().rposition(|owed| *owed < min_backlog).map_or(0, |before| before + 1);
    Some((first_bin..=peak_bin, min_backlog))
}
