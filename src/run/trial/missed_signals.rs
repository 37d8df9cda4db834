//! Finds a kill, stop or freeze that did not reach the service.
//!
//! Signals reach all that a command has started, but not a service that a daemon runs for it, as with `docker run`.
//! Such a service shows itself by reporting or committing while its instance should be down.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::processes::{EndedProcesses, ProcessKind};
use crate::base::clock::{self, MILLISECOND, Nanos, SECOND, TrialTime};
use crate::journal::JournalReader;
use crate::kafka::{Admin, Connection, GroupMember};
use crate::run::machine::{Downtime, ProcessRecord};

const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a signal may take to reach a process.
const SIGNAL_DELAY: Nanos = 250 * MILLISECOND;
/// How long a commit that was sent before the signal may take to show on the broker.
const COMMIT_DELAY: Nanos = SECOND;

/// Records a group's members and committed offsets on a thread of its own, until it is dropped.
pub struct GroupMonitor(Receiver<Option<GroupSnapshot>>);

/// A group's committed offsets, with the members that it had both before and after they were read.
struct GroupSnapshot {
    began: TrialTime,
    ended: TrialTime,
    members: Vec<GroupMember>,
    commits: Vec<Option<i64>>,
}

impl GroupMonitor {
    /// `name` is that of the group and of its topic.
    pub fn start(kafka: &Connection, name: &str, partitions: usize) -> Result<GroupMonitor> {
        let (admin, name) = (Admin::connect(kafka)?, name.to_owned());
        let (sender, snapshots) = crossbeam_channel::unbounded();
        std::thread::spawn(move || {
            while sender.send(GroupSnapshot::take(&admin, &name, partitions)).is_ok() {
                std::thread::sleep(SNAPSHOT_INTERVAL);
            }
        });
        Ok(GroupMonitor(snapshots))
    }

    /// The name of the first instance whose service went on working after a signal that was sent since `start`.
    pub fn find_survivor(self, ended: &EndedProcesses, start: TrialTime) -> Result<Option<String>> {
        let snapshots: Vec<GroupSnapshot> = self.0.try_iter().flatten().collect();
        let instances = || ended.all.iter().filter(|(process, _)| process.kind == ProcessKind::INSTANCE);
        let running_at = |time: TrialTime| {
            let started = instances().filter(|(process, _)| process.lifetime.start <= time);
            started
                .filter(|(_, record)| !record.downtimes.iter().any(|down| down.has_exited_by(time)))
                .count()
        };
        for (process, record) in instances() {
            for downtime in record.downtimes.iter().filter(|downtime| downtime.signalled >= start) {
                if reported_during(record, downtime)? || committed_during(&snapshots, downtime, running_at) {
                    return Ok(Some(process.name()));
                }
            }
        }
        Ok(None)
    }
}

impl GroupSnapshot {
    /// `None` if the broker did not answer, or the members changed meanwhile.
    fn take(admin: &Admin, name: &str, partitions: usize) -> Option<GroupSnapshot> {
        let began = clock::now();
        let members = admin.group_members(name, name).ok()?;
        let commits = admin.group_commits(name, name, partitions).ok()?;
        let is_unchanged = admin.group_members(name, name).ok()? == members;
        is_unchanged.then(|| GroupSnapshot { began, ended: clock::now(), members, commits })
    }

    /// The members that owned a partition both here and in `later`, and whose committed offset advanced.
    fn committers<'a>(&'a self, later: &'a GroupSnapshot) -> impl Iterator<Item = &'a str> {
        let advanced = |partition: &usize| later.commits.get(*partition) > self.commits.get(*partition);
        let unchanged = self.members.iter().filter(|member| later.members.contains(member));
        unchanged
            .filter(move |member| member.partitions.iter().any(advanced))
            .map(|member| member.id.as_str())
    }
}

fn reported_during(record: &ProcessRecord, downtime: &Downtime) -> Result<bool> {
    let silence = downtime.from + SIGNAL_DELAY..downtime.until;
    Ok(JournalReader::open(&record.journal)?.flatten().any(|event| silence.contains(&event.at)))
}

/// The broker does not tell which members are the victim's. But each instance has its share of the members that the
/// group had before the signal, so at least that many of them must commit nothing more.
fn committed_during(
    snapshots: &[GroupSnapshot],
    downtime: &Downtime,
    running_at: impl Fn(TrialTime) -> usize,
) -> bool {
    let Some(before) = snapshots.iter().rfind(|snapshot| snapshot.ended < downtime.signalled) else {
        return false;
    };
    let is_during = |pair: &&[GroupSnapshot]| {
        pair[0].began > downtime.from + COMMIT_DELAY && pair[1].ended < downtime.until
    };
    let alive: HashSet<&str> =
        snapshots.windows(2).filter(is_during).flat_map(|pair| pair[0].committers(&pair[1])).collect();
    let silent = before.members.iter().filter(|member| !alive.contains(member.id.as_str())).count();
    let members_per_instance = before.members.len() / running_at(before.ended).max(1);
    silent < members_per_instance
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A member's id and its partitions.
    type Member = (&'static str, &'static [usize]);

    fn snapshot(second: i64, members: &[Member], commits: [i64; 2]) -> GroupSnapshot {
        let member = |(id, partitions): &Member| GroupMember {
            id: (*id).to_owned(),
            partitions: partitions.to_vec(),
            other_partitions: 0,
        };
        let at = TrialTime(second * SECOND);
        let members = members.iter().map(member).collect();
        GroupSnapshot { began: at, ended: at, members, commits: commits.map(Some).to_vec() }
    }

    /// Whether a signal at 2 s missed, if the group has `later` as its members at 4 s and 6 s.
    fn missed(
        running: usize,
        before: &[Member],
        later: &[Member],
        last_commits: [i64; 2],
        until: TrialTime,
    ) -> bool {
        let snapshots =
            [snapshot(1, before, [1, 1]), snapshot(4, later, [5, 5]), snapshot(6, later, last_commits)];
        let signalled = TrialTime(2 * SECOND);
        committed_during(&snapshots, &Downtime { signalled, from: signalled, until, exited: false }, |_| {
            running
        })
    }

    const TWO: &[Member] = &[("a", &[0]), ("b", &[1])];

    #[test]
    fn a_signal_missed_if_too_few_members_fell_silent() {
        assert!(missed(2, TWO, TWO, [9, 9], TrialTime::NEVER));
        // One process has both members, and only one of them has work.
        assert!(missed(1, TWO, TWO, [9, 5], TrialTime::NEVER));
        // The restarted instance has joined beside the survivor.
        assert!(missed(1, &[("a", &[0, 1])], TWO, [9, 9], TrialTime::NEVER));
    }

    #[test]
    fn commits_of_others_are_not_held_against_the_victim() {
        // Its session has not expired yet.
        assert!(!missed(2, TWO, TWO, [9, 5], TrialTime::NEVER));
        // Another instance, or its successor, has taken over.
        assert!(!missed(2, TWO, &[("a", &[0, 1])], [9, 9], TrialTime::NEVER));
        assert!(!missed(1, &[("old", &[0, 1])], &[("new", &[0, 1])], [9, 9], TrialTime::NEVER));
        // It had not joined yet.
        assert!(!missed(3, TWO, TWO, [9, 9], TrialTime::NEVER));
        // It has been thawed.
        assert!(!missed(2, TWO, TWO, [9, 9], TrialTime(5 * SECOND)));
    }
}
