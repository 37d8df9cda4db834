//! Watches the consumer group of `--group` from outside: its members, its lag and its speed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::plan::{CapturePlan, NotFoundError};
use super::work_time::{BusyPeriod, OffsetSnapshot, WorkTimeEstimator};
use crate::base::clock;
use crate::base::text::excerpt;
use crate::kafka::GroupMember;

/// Enough for a group that commits every 10 s.
pub const MAX_GROUP_WATCH: Duration = Duration::from_secs(30);
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(100);
const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The members, lag and processing speed of a user's consumer group, as seen from outside.
pub struct ObservedGroup {
    pub name: String,
    /// Excludes members that read only other topics.
    pub members: Vec<GroupMember>,
    /// In offsets. `None` before the group's first commit.
    pub lag: Option<u64>,
    /// The sum over the members that were working off a backlog.
    pub busy: Result<BusyPeriod, NoWorkTimeReason>,
}

/// Why a group's time for each message is unknown.
#[derive(Clone, Debug, PartialEq)]
pub enum NoWorkTimeReason {
    NoMembers,
    NoBacklog,
    TooFewCommits,
    Rebalanced,
    Interrupted,
    Failed(String),
}

/// Follows the committed offsets of a user's consumer group while a capture runs.
pub struct GroupWatcher {
    name: String,
    members: Vec<GroupMember>,
    first: OffsetSnapshot,
}

impl GroupWatcher {
    pub fn start(plan: &CapturePlan, name: &str) -> Result<GroupWatcher> {
        let (shown, topic) = (excerpt(name), &plan.request.topic);
        let missing = NotFoundError(format!(
            "no group `{shown}` reads `{topic}`: it has no member there, and no committed offset"
        ));
        // On a cluster that has never had a group, asking for one would create this topic.
        ensure!(plan.admin.partitions(OFFSETS_TOPIC) != Err(Code::UnknownTopicOrPartition), missing);
        let members = members(plan, name)?;
        let first = snapshot(plan, name)?;
        ensure!(!members.is_empty() || first.committed.iter().any(Option::is_some), missing);
        Ok(GroupWatcher { name: name.to_owned(), members, first })
    }

    /// Takes up to [`MAX_GROUP_WATCH`], unless `stop` is set.
    pub fn finish(self, plan: &CapturePlan, stop: &AtomicBool) -> ObservedGroup {
        let busy = self.busy(plan, stop);
        ObservedGroup { lag: lag(plan, &self.name), name: self.name, members: self.members, busy }
    }

    fn busy(&self, plan: &CapturePlan, stop: &AtomicBool) -> Result<BusyPeriod, NoWorkTimeReason> {
        if self.members.is_empty() {
            return Err(NoWorkTimeReason::NoMembers);
        }
        let failed = |error: anyhow::Error| NoWorkTimeReason::Failed(format!("{error:#}"));
        let estimator = |member: &GroupMember| WorkTimeEstimator::new(member.partitions.clone(), &self.first);
        let mut estimators: Vec<WorkTimeEstimator> = self.members.iter().map(estimator).collect();
        let without_work = loop {
            if estimators.iter().all(WorkTimeEstimator::is_settled) {
                break NoWorkTimeReason::NoBacklog;
            } else if stop.load(Relaxed) {
                break NoWorkTimeReason::Interrupted;
            } else if clock::machine() - self.first.at > clock::nanos(MAX_GROUP_WATCH) {
                break NoWorkTimeReason::TooFewCommits;
            }
            std::thread::sleep(SNAPSHOT_INTERVAL);
            let snapshot = snapshot(plan, &self.name).map_err(failed)?;
            for estimator in &mut estimators {
                estimator.add(&snapshot);
            }
        };
        let is_unassigned = self.members.iter().all(|member| member.partitions.is_empty());
        if is_unassigned || members(plan, &self.name).map_err(failed)? != self.members {
            return Err(NoWorkTimeReason::Rebalanced);
        }
        let sum = |sum: BusyPeriod, busy: BusyPeriod| BusyPeriod {
            time: sum.time + busy.time,
            offsets: sum.offsets + busy.offsets,
        };
        estimators.iter().filter_map(WorkTimeEstimator::busy).reduce(sum).ok_or(without_work)
    }
}

fn lag(plan: &CapturePlan, group: &str) -> Option<u64> {
    let OffsetSnapshot { committed, ends, .. } = snapshot(plan, group).ok()?;
    let starts = plan.peeker.starts().ok()?;
    // A partition without a committed offset counts from the oldest record that the broker keeps.
    let behind = |at: usize| (ends[at] - committed[at].unwrap_or(0).max(starts[at])).max(0) as u64;
    committed.iter().any(Option::is_some).then(|| (0..ends.len()).map(behind).sum())
}

fn members(plan: &CapturePlan, group: &str) -> Result<Vec<GroupMember>> {
    let mut members = match plan.admin.group_members(group, &plan.request.topic) {
        Err(Code::GroupIdNotFound) => Vec::new(),
        found => found.map_err(|code| describe_error(group, code))?,
    };
    members.retain(|member| !member.partitions.is_empty() || member.other_partitions == 0);
    Ok(members)
}

fn snapshot(plan: &CapturePlan, group: &str) -> Result<OffsetSnapshot> {
    let committed = plan.admin.group_commits(group, &plan.request.topic, plan.partitions());
    let committed = committed.map_err(|code| describe_error(group, code))?;
    Ok(OffsetSnapshot { at: clock::machine(), committed, ends: plan.peeker.ends()? })
}

fn describe_error(group: &str, code: Code) -> anyhow::Error {
    let group = excerpt(group);
    match code {
        Code::GroupAuthorizationFailed => anyhow!(
            "the cluster denies access to the group `{group}`: this log-in needs the Describe permission on it"
        ),
        _ => anyhow!("the cluster does not describe the group `{group}`: {code}"),
    }
}
