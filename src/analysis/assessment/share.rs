//! The traps of a share group: idle members, locks that expire, archived messages and order given up.

use serde::{Deserialize, Serialize};

use super::bottleneck::Bottleneck;
use super::calls::{CallsAtOnce, handler_seconds, seconds_each};
use crate::analysis::evidence::{Disruption, Evidence};
use crate::analysis::share::ShareFacts;
use crate::analysis::summary::Summary;

/// Locks that expire for fewer of the messages than this are worth a warning, and are not the limit.
const MANY_EXPIRED: f64 = 0.01;
/// Members idle needlessly if they work less than this share of the time in which messages wait.
const MOSTLY_AT_WORK: f64 = 0.75;
/// A member gets through a quicker poll in about the time of a fetch, so others would gain nothing by sharing it.
const SLOW_POLL_S: f64 = 0.02;
/// Polls and batches up to this size are single messages, as a rule.
const SINGLE: f64 = 1.5;
/// A poll is hardly more than one produced batch up to this many of them.
const FEW_BATCHES: f64 = 2.0;
/// Polls that take this share of a member's fair part of the locks leave others without.
const MOST_OF_THE_LOCKS: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ShareLimit {
    ExpiredLocks(Outlasting),
    /// The broker gave up on messages that a later delivery could have done.
    Archived,
    /// While messages waited, only so many members were `busy`.
    IdleMembers {
        busy: f64,
        cause: Idling,
    },
}

/// What takes longer than the lock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outlasting {
    Message,
    /// A poll that no `poll_records` would shorten enough.
    Batch,
    Poll,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Idling {
    /// A member takes a produced batch whole.
    ProducedBatches,
    /// A few polls take all of a partition's locks.
    TooFewLocks,
    /// A few polls take all that waits.
    LargePolls,
    /// A partition's locks cannot move past its oldest unfinished message.
    SlowMessage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ShareWarning {
    ExpiredLocks { deliveries: u64 },
    Archived { messages: u64, deliveries: u64 },
    OutOfOrder { keyed: bool },
}

pub fn expired_locks(summary: &Summary, evidence: &Evidence) -> Option<ShareLimit> {
    let facts = evidence.share_group?;
    let lock_s = facts.settings.lock.0.as_secs_f64();
    let planned_s = evidence.consumer.mean_call_s + evidence.dependency.map_or(0.0, |it| it.own_time_s);
    let stoppages = [Disruption::InstanceLost, Disruption::Broker, Disruption::FrozenDependency];
    let was_stopped = stoppages.into_iter().any(|fault| evidence.was_hit(fault));
    let is_a_fault = was_stopped && facts.late_poll * planned_s < lock_s;
    if is_a_fault || (facts.expired_locks as f64) <= MANY_EXPIRED * summary.sent as f64 {
        return None;
    }
    let each_s = facts.late_poll_s / facts.late_poll;
    let longest_s = summary.work_p99_ms.map_or(0.0, |millis| millis / 1e3).max(each_s);
    Some(ShareLimit::ExpiredLocks(if longest_s > lock_s || facts.late_poll < SINGLE {
        Outlasting::Message
    } else if facts.typical_batch.min(facts.late_poll) * each_s > lock_s {
        Outlasting::Batch
    } else {
        Outlasting::Poll
    }))
}

/// Of a consumer that gave up too much: whether that was mostly the broker's doing.
pub fn archived(summary: &Summary) -> Option<ShareLimit> {
    (2 * summary.archived? > summary.skipped + summary.dead_lettered).then_some(ShareLimit::Archived)
}

pub fn idle_members(summary: &Summary, evidence: &Evidence, calls: CallsAtOnce) -> Option<ShareLimit> {
    let facts = evidence.share_group.filter(|facts| facts.could_have_worked_s > 0.0)?;
    let busy = facts.members as f64 * handler_seconds(evidence) / facts.could_have_worked_s;
    if busy > MOSTLY_AT_WORK * calls.usable() {
        return None;
    }
    Some(ShareLimit::IdleMembers { busy, cause: idling(summary, evidence, &facts)? })
}

fn idling(summary: &Summary, evidence: &Evidence, facts: &ShareFacts) -> Option<Idling> {
    let partitions = summary.partitions?;
    let fair_poll = facts.fair_poll(partitions);
    let longest_s =
        summary.work_p99_ms.map_or(0.0, |millis| millis / 1e3).max(evidence.consumer.longest_call_s);
    let could_do_per_s = facts.members as f64 / seconds_each(summary, evidence)?;
    let wanted_per_s = summary.offered_per_s.filter(|_| evidence.load.paced).unwrap_or(could_do_per_s);
    if longest_s * wanted_per_s > (facts.settings.max_locks * partitions) as f64 && longest_s > SLOW_POLL_S {
        return Some(if fair_poll < 1.0 { Idling::TooFewLocks } else { Idling::SlowMessage });
    }
    if facts.typical_poll < SINGLE || facts.typical_poll * seconds_each(summary, evidence)? < SLOW_POLL_S {
        return None;
    }
    let batch = facts.typical_batch;
    Some(if batch > SINGLE && (FEW_BATCHES * batch > facts.typical_poll || batch > fair_poll) {
        Idling::ProducedBatches
    } else if facts.typical_poll > MOST_OF_THE_LOCKS * fair_poll {
        Idling::TooFewLocks
    } else {
        Idling::LargePolls
    })
}

/// All that the limit does not already say.
pub fn warnings(summary: &Summary, evidence: &Evidence, bottleneck: Option<Bottleneck>) -> Vec<ShareWarning> {
    let Some(facts) = evidence.share_group else { return Vec::new() };
    let locks_are_the_limit = matches!(bottleneck, Some(Bottleneck::Share(ShareLimit::ExpiredLocks(_))));
    let found = [
        Some(facts.expired_locks)
            .filter(|count| *count > 0 && !locks_are_the_limit)
            .map(|deliveries| ShareWarning::ExpiredLocks { deliveries }),
        summary
            .archived
            .filter(|count| *count > 0 && bottleneck != Some(Bottleneck::Share(ShareLimit::Archived)))
            .map(|messages| ShareWarning::Archived { messages, deliveries: facts.settings.max_deliveries }),
        (summary.reordered > Some(0))
            .then_some(ShareWarning::OutOfOrder { keyed: evidence.load.hottest_key_share.is_some() }),
    ];
    found.into_iter().flatten().collect()
}
