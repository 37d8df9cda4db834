//! Whether a consumer kept up.
//!
//! It falls behind if some key, partition or shared resource gets more than it can serve, however short the load.
//! The backlog is the evidence for all that utilisation does not show: a burst, a fault, or a limit that is unknown.

use super::Assessment;
use crate::analysis::demand::Resource;
use crate::analysis::evidence::{EndBacklog, Evidence};
use crate::analysis::summary::{Pace, Status, Summary};
use crate::analysis::waits::WaitCause;
use crate::base::scheduling::Guard;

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
/// In a stable queue, the chance of a wait of `x` service times falls as `exp(-2x(1 - utilisation))`. A wait of this
/// many times `service time / (1 - utilisation)` is therefore too rare to be chance.
const MAX_CHANCE_WAIT: f64 = 3.0;
const MIN_SPARE_CAPACITY: f64 = 0.01;
/// Above this utilisation, a trial may be too short to tell.
const NEAR_CAPACITY: f64 = 0.95;

/// `assessment` must have its status, resources and waits.
pub fn pace(summary: &Summary, evidence: &Evidence, assessment: &Assessment) -> Option<Pace> {
    if !evidence.load.paced || summary.sent == 0 {
        return None;
    }
    let is_steady = is_steady(summary, evidence);
    if evidence.latent_stall().is_some() || summary.pending > 0 && assessment.status != Status::Behind {
        return Some(Pace::FellBehind);
    }
    let would_expire = evidence.demand.is_some_and(|demand| demand.expiry_s.is_some());
    let when_too_slow = if would_expire { Pace::Shed } else { Pace::FellBehind };
    let may_be_fast_enough = !assessment.resources.is_empty() || gains_on_its_backlog(summary, evidence);
    if summary.pending > 0 && !(is_steady && may_be_fast_enough) {
        return Some(when_too_slow);
    }
    if summary.expired as f64 > SHEDDING * summary.sent as f64 {
        return Some(Pace::Shed);
    }
    if sheds_refused_calls(summary, evidence, assessment) {
        return Some(Pace::Shed);
    }
    let is_too_slow = assessment.is_overloaded()
        || match evidence.load.end_backlog? {
            backlog if is_steady => backlog_keeps_growing(backlog, summary, evidence, assessment),
            backlog => backlog_outlasted_the_load(backlog, summary, evidence),
        };
    if is_too_slow {
        return Some(when_too_slow);
    }
    if sheds(summary, evidence)? {
        return Some(Pace::Shed);
    }
    // It is fast enough, but the drain may have been too short to see it finish.
    (summary.pending == 0 && !may_shed_later(summary, evidence, assessment)).then_some(Pace::KeptUp)
}

/// Near its capacity, a queue takes long to reach its usual length, at which messages may expire.
pub fn may_shed_later(summary: &Summary, evidence: &Evidence, assessment: &Assessment) -> bool {
    let expiry_s = evidence.demand.and_then(|demand| demand.expiry_s);
    let (Some(expiry_s), Some(utilisation)) = (expiry_s, assessment.utilisation()) else { return false };
    let chance_wait_s = longest_chance_wait_s(evidence, assessment);
    let settling_s = chance_wait_s / (1.0 - utilisation).max(MIN_SPARE_CAPACITY);
    is_steady(summary, evidence)
        && utilisation > NEAR_CAPACITY
        && chance_wait_s > expiry_s
        && evidence.load.load_end_s < settling_s
}

/// Whether the dependency alone is overloaded, and the consumer avoids a backlog by giving up what it refuses.
fn sheds_refused_calls(summary: &Summary, evidence: &Evidence, assessment: &Assessment) -> bool {
    let mut overloaded = assessment.resources.iter().filter(|load| load.is_overloaded()).peekable();
    if overloaded.peek().is_none() || overloaded.any(|load| load.resource != Resource::Dependency) {
        return false;
    }
    let refuses_excess = evidence.dependency.is_some_and(|it| it.is_bound_by_rate_limit());
    refuses_excess && evidence.consumer.attempts == 1
        || evidence.had_unplanned_failures() && sheds(summary, evidence) == Some(true)
}

/// Whether the load had one rate, and the consumer stayed the same throughout.
pub fn is_steady(summary: &Summary, evidence: &Evidence) -> bool {
    evidence.load.has_one_rate
        && evidence.incidents.faults.is_empty()
        && evidence.scaling.is_none()
        && summary.evictions.unwrap_or(0) == 0
}

fn gains_on_its_backlog(summary: &Summary, evidence: &Evidence) -> bool {
    evidence.load.backlog > 0 && summary.backlog_growth_per_s.is_some_and(|growth| growth < 0.0)
}

fn ordinary_backlog(summary: &Summary, evidence: &Evidence) -> f64 {
    let share = ORDINARY_SHARE.min(ORDINARY_SECONDS / evidence.load.load_end_s);
    (share * summary.sent as f64).max(ORDINARY_MESSAGES)
}

/// For a steady load. A backlog counts only if neither chance nor one pause explains it.
fn backlog_keeps_growing(
    backlog: EndBacklog,
    summary: &Summary,
    evidence: &Evidence,
    assessment: &Assessment,
) -> bool {
    if gains_on_its_backlog(summary, evidence) {
        return false;
    }
    let offered_per_s = summary.offered_per_s.unwrap_or(0.0);
    // Utilisation says nothing of a fetch, or of a guard that reacts to failures.
    let is_unexplained = match assessment.waits.first().map(|largest| largest.cause) {
        Some(WaitCause::Fetch) => true,
        Some(WaitCause::Guard) => evidence.incidents.strictest_guard != Some(Guard::MaxRate),
        _ => false,
    };
    let by_chance_s = if is_unexplained { 0.0 } else { longest_chance_wait_s(evidence, assessment) };
    let explained = ordinary_backlog(summary, evidence) + offered_per_s * by_chance_s;
    let by_one_pause = offered_per_s * summary.longest_pause_s.unwrap_or(0.0);
    backlog.least_lately as f64 > explained || was_slow_to_clear(backlog, explained + by_one_pause, 0.0)
}

fn longest_chance_wait_s(evidence: &Evidence, assessment: &Assessment) -> f64 {
    let (Some(demand), Some(utilisation)) = (evidence.demand, assessment.utilisation()) else { return 0.0 };
    let service_s = demand.cost.longest_s.max(evidence.calls.fast_call_s.unwrap_or(0.0));
    MAX_CHANCE_WAIT * service_s / (1.0 - utilisation).max(MIN_SPARE_CAPACITY)
}

/// For a load with bursts, a fault or an autoscaler. The consumer has until the end of the load to catch up.
fn backlog_outlasted_the_load(backlog: EndBacklog, summary: &Summary, evidence: &Evidence) -> bool {
    // The messages that come during a batch's call have to wait for its end.
    let batch_s = evidence.consumer.batch().map_or(0.0, |_| evidence.consumer.longest_call_s);
    let ordinary = ordinary_backlog(summary, evidence);
    backlog.least_lately as f64 > ordinary || was_slow_to_clear(backlog, ordinary, batch_s)
}

fn was_slow_to_clear(backlog: EndBacklog, explained: f64, grace_s: f64) -> bool {
    backlog.waiting as f64 > explained
        && backlog.clear_s.is_none_or(|seconds| seconds > QUICKLY_CLEARED_S + grace_s)
}

/// Whether it gives up on too many of the messages that could have been done.
pub fn sheds(summary: &Summary, evidence: &Evidence) -> Option<bool> {
    let fails_only_by_chance = evidence.incidents.faults.is_empty() && !evidence.had_unplanned_failures();
    let expected = evidence.demand.and_then(|demand| demand.cost.skipped_share);
    if let Some(skipped_share) = expected.filter(|_| fails_only_by_chance) {
        let otherwise = (summary.expired + summary.lost.unwrap_or(0)) as f64 / summary.sent as f64;
        return Some(skipped_share + otherwise > SHEDDING);
    }
    if summary.given_up() == 0 {
        return Some(false);
    }
    let poisoned = evidence.load.poisoned?;
    let needlessly = evidence.load.without_poisoned(summary.given_up());
    Some(needlessly as f64 > SHEDDING * (summary.sent - poisoned) as f64)
}
