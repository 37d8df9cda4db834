//! Whether the scenario's own dependency is what limits a consumer.

use super::bottleneck::DependencyLimit;
use super::calls::{ConcurrencyLimits, handler_seconds};
use crate::analysis::dependency::DependencyFacts;
use crate::analysis::evidence::Evidence;
use crate::analysis::summary::Summary;

/// Above this share, timeouts are too common to be only the slowest calls.
const MUCH_WASTED: f64 = 0.1;
/// Above this share, refused calls hold a consumer up.
const MANY_REFUSED: f64 = 0.05;
/// Calls that take this many times as long as a lone call were delayed by other calls.
const CROWDED: f64 = 1.25;
/// The dependency is full if this share of calls has to wait for a slot.
const MOSTLY_QUEUED: f64 = 0.5;
/// From this share of its capacity, more calls at once would mostly add to its queue.
const NEARLY_FULL: f64 = 0.85;
const FULL: f64 = 0.95;

/// The calls per second that a paced load needs, if that is more than the dependency can serve.
pub fn needs_too_many(summary: &Summary, evidence: &Evidence, calls_each: Option<f64>) -> Option<f64> {
    let needs = summary.offered_per_s.filter(|_| evidence.load.paced)? * calls_each?;
    (needs > evidence.dependency?.most_per_s()?).then_some(needs)
}

/// What the dependency's own counts show. `given_up` is set if failures cost too many messages.
pub fn limit(
    summary: &Summary,
    evidence: &Evidence,
    calls_each: Option<f64>,
    given_up: Option<u64>,
) -> Option<DependencyLimit> {
    let facts = evidence.dependency?;
    let calls = facts.steady;
    // A message that was given up had a failed call, which it may have shared with a batch.
    let calls_given_up = given_up.map(|messages| messages as f64 * calls_each.unwrap_or(0.0).min(1.0));
    let explains_most = |count: u64| calls_given_up.is_some_and(|calls| 2.0 * count as f64 > calls);
    let is_much = |count: u64, share: f64, most: f64| share > most || explains_most(count);
    let wasted = calls.share_of_served(calls.wasted);
    if is_much(calls.wasted, wasted, MUCH_WASTED) {
        return Some(timeouts(&facts, wasted));
    }
    let needs_per_s = needs_too_many(summary, evidence, calls_each);
    let rate_limited = calls.share_of_made(calls.rate_limited);
    if is_much(calls.rate_limited, rate_limited, MANY_REFUSED) {
        return Some(DependencyLimit::RateLimit { refused: rate_limited, needs_per_s });
    }
    let queue_full = calls.share_of_made(calls.queue_full);
    if is_much(calls.queue_full, queue_full, MANY_REFUSED) {
        return Some(DependencyLimit::Saturated { refused: queue_full, needs_per_s });
    }
    // After a fault, the dependency is full while the backlog clears. That does not make it the bottleneck.
    let had_a_queue = calls.share_of_served(calls.queued) > MOSTLY_QUEUED;
    let most_at_once = summary.peak_calls? as f64;
    let was_full = facts.wasted_before_fault.is_none()
        && (had_a_queue || fills(calls.served as f64 / calls.seconds, most_at_once, &facts, evidence));
    (was_full || needs_per_s.is_some()).then(|| at_its_most(&facts, needs_per_s))
}

/// The dependency's limit, if the consumer's present concurrency is already enough to reach it.
pub fn filled_by(calls: ConcurrencyLimits, evidence: &Evidence) -> Option<DependencyLimit> {
    let facts = evidence.dependency?;
    let per_s_when_busy = calls.usable() * facts.all.served as f64 / handler_seconds(evidence);
    fills(per_s_when_busy, calls.usable(), &facts, evidence).then(|| at_its_most(&facts, None))
}

fn fills(per_s: f64, at_once: f64, facts: &DependencyFacts, evidence: &Evidence) -> bool {
    let is_by_rate_limit = facts.is_bound_by_rate_limit();
    let takes_every_slot = is_by_rate_limit || facts.slots.is_none_or(|slots| at_once >= slots as f64);
    // A paced load may need only the last few percent of the capacity, so its threshold is higher.
    let share = if evidence.load.paced { FULL } else { NEARLY_FULL };
    takes_every_slot && facts.most_per_s().is_some_and(|most| per_s > share * most)
}

fn at_its_most(facts: &DependencyFacts, needs_per_s: Option<f64>) -> DependencyLimit {
    let calls = facts.steady;
    if facts.is_bound_by_rate_limit() {
        DependencyLimit::RateLimit { refused: calls.share_of_made(calls.rate_limited), needs_per_s }
    } else {
        DependencyLimit::Saturated { refused: calls.share_of_made(calls.queue_full), needs_per_s }
    }
}

fn timeouts(facts: &DependencyFacts, wasted: f64) -> DependencyLimit {
    let calls = facts.steady;
    let mean_s = (calls.waited_s + calls.serving_s) / calls.served as f64;
    let never_fits = facts.timeout_s.is_some_and(|timeout| timeout <= facts.own_time_s);
    if never_fits || mean_s < CROWDED * facts.own_time_s {
        return DependencyLimit::ShortTimeout { wasted };
    }
    let outlasted_a_fault = facts.wasted_before_fault.is_some_and(|before| before <= MUCH_WASTED);
    DependencyLimit::Collapse { wasted, outlasted_a_fault }
}
