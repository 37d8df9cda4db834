//! Whether a consumer kept up.

use super::calls::busy_share;
use super::dependency::needs_too_many;
use crate::analysis::evidence::{EndBacklog, Evidence};
use crate::analysis::summary::{Pace, Summary};

/// Leaving more than this share undone is shedding load. Less does not reach the p99.
const SHEDDING: f64 = 0.01;
/// A backlog is the ordinary queue of a busy consumer up to this share of the load, which a consumer
/// that is 1% too slow would leave, and under a long load up to this many seconds of it.
const ORDINARY_SHARE: f64 = 0.01;
const ORDINARY_SECONDS: f64 = 1.0;
/// A backlog of this many messages occurs by chance under any load.
const ORDINARY_MESSAGES: f64 = 2.0;
/// A backlog that came late and was gone this soon was a passing pause, or a burst that was absorbed.
const QUICKLY_CLEARED_S: f64 = 1.0;

pub fn pace(summary: &Summary, evidence: &Evidence) -> Option<Pace> {
    let load = &evidence.load;
    if !load.paced || summary.sent == 0 {
        return None;
    }
    if summary.pending > 0 {
        return Some(Pace::FellBehind);
    }
    // Expiry keeps a backlog at its age limit, by shedding the rest.
    if summary.expired as f64 > SHEDDING * summary.sent as f64 {
        return Some(Pace::Shed);
    }
    if could_not_clear(load.end_backlog?, summary.sent, load.load_end_s) || is_overloaded(summary, evidence) {
        return Some(Pace::FellBehind);
    }
    Some(if sheds(summary, evidence)? { Pace::Shed } else { Pace::KeptUp })
}

/// Whether the backlog would grow without bound, even if a short load left only a small one.
fn is_overloaded(summary: &Summary, evidence: &Evidence) -> bool {
    let concurrency_is_full = busy_share(summary, evidence) > Some(1.0);
    concurrency_is_full
        || full_batches_are_too_slow(summary, evidence)
        || overloads_dependency(summary, evidence)
}

fn full_batches_are_too_slow(summary: &Summary, evidence: &Evidence) -> bool {
    match (summary.offered_per_s, evidence.consumer.least_each_s, summary.total_concurrency) {
        (Some(offered_per_s), Some(each_s), Some(concurrency)) => offered_per_s * each_s > concurrency as f64,
        _ => false,
    }
}

fn overloads_dependency(summary: &Summary, evidence: &Evidence) -> bool {
    // A message that is given up may need no call.
    if summary.given_up() > 0 {
        return false;
    }
    if needs_too_many(summary, evidence, evidence.consumer.planned_calls_per_message()).is_some() {
        return true;
    }
    let is_unbatched = evidence.consumer.scheduling.is_some_and(|scheduling| scheduling.batch.is_none());
    match (summary.offered_per_s, evidence.dependency, summary.total_concurrency) {
        (Some(offered_per_s), Some(dependency), Some(callers)) if is_unbatched => {
            offered_per_s > dependency.most_per_s_with(callers)
        }
        _ => false,
    }
}

fn could_not_clear(backlog: EndBacklog, sent: u64, load_s: f64) -> bool {
    let share = ORDINARY_SHARE.min(ORDINARY_SECONDS / load_s);
    let ordinary = (share * sent as f64).max(ORDINARY_MESSAGES);
    let lasted = backlog.least_lately as f64 > ordinary;
    let slow_to_go = backlog.waiting as f64 > ordinary
        && backlog.clear_s.is_none_or(|seconds| seconds > QUICKLY_CLEARED_S);
    lasted || slow_to_go
}

/// Whether it gave up on too many of the messages that could have been done.
pub fn sheds(summary: &Summary, evidence: &Evidence) -> Option<bool> {
    if summary.given_up() == 0 {
        return Some(false);
    }
    let poisoned = evidence.load.poisoned?;
    let needlessly = summary.given_up().saturating_sub(poisoned - evidence.load.poisoned_pending);
    Some(needlessly as f64 > SHEDDING * (summary.sent - poisoned) as f64)
}
