//! Watches the consumer group of `--group` from outside: its members, its lag and its speed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::plan::{NotFound, Plan};
use super::work_time::{Busy, MemberWatch, Reading};
use crate::base::clock;
use crate::base::text::excerpt;
use crate::kafka::GroupMember;

/// Enough for a group that commits every 10 s.
pub const LONGEST_WATCH: Duration = Duration::from_secs(30);
const READ_EVERY: Duration = Duration::from_millis(100);
const OFFSETS_TOPIC: &str = "__consumer_offsets";

pub struct Group {
    pub name: String,
    /// Without those that read only other topics.
    pub members: Vec<GroupMember>,
    /// In offsets. Unknown before its first commit.
    pub lag: Option<u64>,
    /// The sum over the members that were working off a backlog.
    pub busy: Result<Busy, NoWorkTime>,
}

/// Why a group's time for each message is unknown.
#[derive(Clone, Debug, PartialEq)]
pub enum NoWorkTime {
    NoMembers,
    NoBacklog,
    TooFewCommits,
    Rebalanced,
    Interrupted,
    Failed(String),
}

/// A group that was found, and the first reading of it.
pub struct GroupWatch {
    name: String,
    members: Vec<GroupMember>,
    first: Reading,
}

impl GroupWatch {
    pub fn start(plan: &Plan, name: &str) -> Result<GroupWatch> {
        let missing = || {
            let (name, topic) = (excerpt(name), &plan.request.topic);
            NotFound(format!(
                "no group `{name}` reads `{topic}`: it has no member there, and no committed offset"
            ))
        };
        // On a cluster that has never had a group, asking for one would create this topic.
        if plan.admin.partitions(OFFSETS_TOPIC) == Err(Code::UnknownTopicOrPartition) {
            return Err(missing().into());
        }
        let watch =
            GroupWatch { name: name.to_owned(), members: members(plan, name)?, first: reading(plan, name)? };
        if watch.members.is_empty() && watch.first.committed.iter().all(Option::is_none) {
            return Err(missing().into());
        }
        Ok(watch)
    }

    /// Takes up to [`LONGEST_WATCH`], unless `stop` is set.
    pub fn finish(self, plan: &Plan, stop: &AtomicBool) -> Group {
        let busy = self.busy(plan, stop);
        Group { lag: lag(plan, &self.name), name: self.name, members: self.members, busy }
    }

    fn busy(&self, plan: &Plan, stop: &AtomicBool) -> Result<Busy, NoWorkTime> {
        if self.members.is_empty() {
            return Err(NoWorkTime::NoMembers);
        }
        let failed = |error: anyhow::Error| NoWorkTime::Failed(format!("{error:#}"));
        let watch = |member: &GroupMember| MemberWatch::new(member.partitions.clone(), &self.first);
        let mut watches: Vec<MemberWatch> = self.members.iter().map(watch).collect();
        let without_work = loop {
            if watches.iter().all(MemberWatch::is_settled) {
                break NoWorkTime::NoBacklog;
            } else if stop.load(Relaxed) {
                break NoWorkTime::Interrupted;
            } else if clock::machine() - self.first.at > clock::nanos(LONGEST_WATCH) {
                break NoWorkTime::TooFewCommits;
            }
            std::thread::sleep(READ_EVERY);
            let reading = reading(plan, &self.name).map_err(failed)?;
            for watch in &mut watches {
                watch.add(&reading);
            }
        };
        let is_unassigned = self.members.iter().all(|member| member.partitions.is_empty());
        if is_unassigned || members(plan, &self.name).map_err(failed)? != self.members {
            return Err(NoWorkTime::Rebalanced);
        }
        let sum =
            |sum: Busy, busy: Busy| Busy { time: sum.time + busy.time, offsets: sum.offsets + busy.offsets };
        watches.iter().filter_map(MemberWatch::busy).reduce(sum).ok_or(without_work)
    }
}

fn lag(plan: &Plan, group: &str) -> Option<u64> {
    let Reading { committed, ends, .. } = reading(plan, group).ok()?;
    let starts = plan.peeker.starts().ok()?;
    // Where it has committed nothing, it may have all that the broker keeps still to read.
    let behind = |at: usize| (ends[at] - committed[at].unwrap_or(0).max(starts[at])).max(0) as u64;
    committed.iter().any(Option::is_some).then(|| (0..ends.len()).map(behind).sum())
}

fn members(plan: &Plan, group: &str) -> Result<Vec<GroupMember>> {
    let mut members = match plan.admin.group_members(group, &plan.request.topic) {
        Err(Code::GroupIdNotFound) => Vec::new(),
        found => found.map_err(|code| refusal(group, code))?,
    };
    members.retain(|member| !member.partitions.is_empty() || !member.reads_other_topics);
    Ok(members)
}

fn reading(plan: &Plan, group: &str) -> Result<Reading> {
    let committed = plan.admin.group_commits(group, &plan.request.topic, plan.partitions());
    let committed = committed.map_err(|code| refusal(group, code))?;
    Ok(Reading { at: clock::machine(), committed, ends: plan.peeker.ends()? })
}

fn refusal(group: &str, code: Code) -> anyhow::Error {
    let group = excerpt(group);
    match code {
        Code::GroupAuthorizationFailed => anyhow!(
            "the cluster denies access to the group `{group}`: this log-in needs the Describe permission on it"
        ),
        _ => anyhow!("the cluster does not describe the group `{group}`: {code}"),
    }
}
