//! How the trial of the user's own program starts and ends, and which messages the program still owes.

use anyhow::Result;

use crate::analysis::FinalBrokerState;
use crate::base::clock::{Nanos, SECOND};
use crate::consumer::Observe;
use crate::consumer::kinds::group::trial::{PartitionCounts, find_uncommitted};
use crate::consumer::kinds::{
    BeforeStart, ConsumerExited, ConsumerState, Launcher, Started, TopicQuery, TrialLifecycle,
};
use crate::journal::event::{Counter, Counters};

/// A backlog up to this size is written in well under any session timeout.
const QUICK_FILL_MESSAGES: u64 = 200_000;
const QUICK_FILL_BYTES: u64 = 100_000_000;
/// How long a program must be silent once it has finished as many messages as were sent. Some may be duplicates.
const SILENCE_WHEN_SETTLED: Nanos = SECOND;
/// How long a program that has reported fewer must be silent, in addition to its longest call.
const SILENCE_WHEN_UNSETTLED: Nanos = 3 * SECOND;

/// One trial of the user's own program.
pub struct ProgramTrial {
    pub observe: Observe,
    pub join_timeout: Nanos,
}

impl TrialLifecycle for ProgramTrial {
    fn start(&self, launcher: &mut dyn Launcher) -> Result<Option<Started>> {
        let (messages, bytes) = launcher.backlog();
        let fills_quickly = (1..=QUICK_FILL_MESSAGES).contains(&messages) && bytes <= QUICK_FILL_BYTES;
        let started = if fills_quickly && launcher.setup().design.instances.0 > 1 {
            self.join_then_fill(launcher)
        } else {
            self.fill_then_join(launcher)
        };
        match started {
            // A program that exits is a result of the trial, and not a failure of the run.
            Err(error) if error.is::<ConsumerExited>() => Ok(None),
            started => started,
        }
    }

    fn is_idle(&mut self, state: &ConsumerState) -> bool {
        let quiet = state.quiet_time();
        match self.observe {
            Observe::Commits => true,
            _ if state.all_settled => quiet > SILENCE_WHEN_SETTLED,
            // A program may commit before it works, so only its silence shows that it has finished.
            Observe::Report => quiet > SILENCE_WHEN_UNSETTLED + state.longest_call,
            // The time of its work is unknown, so a missing effect is awaited until the deadline.
            Observe::Topic | Observe::Table | Observe::Calls => false,
        }
    }

    fn can_escape_signals(&self) -> bool {
        true
    }

    fn find_owed(&self, topic: &TopicQuery<'_>, _: &Counters, found: &mut FinalBrokerState) -> Result<()> {
        find_uncommitted(topic, found)
    }
}

impl ProgramTrial {
    /// A program begins to work as soon as it has joined, so its backlog is written first.
    fn fill_then_join(&self, launcher: &mut dyn Launcher) -> Result<Option<Started>> {
        launcher.spawn_producers()?;
        if !launcher.await_producers()? {
            return Ok(None);
        }
        launcher.spawn_consumers()?;
        let working = Started { before_start: BeforeStart::Working, ..Started::default() };
        launcher.wait(self.join_timeout, |launcher| {
            if let Some(assignment) = assignment(launcher).filter(PartitionCounts::is_balanced) {
                return Some(Started { idle_instances: assignment.idle_instances(), ..working });
            }
            let is_working = launcher.instance_total(Counter::Settled) > 0 || launcher.has_committed();
            is_working.then(|| Started { joined_late: launcher.setup().design.instances.0 > 1, ..working })
        })
    }

    /// The first of several instances would have the backlog to itself until a rebalance. To prevent that, all join
    /// an empty topic, and are suspended while it is filled.
    fn join_then_fill(&self, launcher: &mut dyn Launcher) -> Result<Option<Started>> {
        launcher.spawn_consumers()?;
        let Some(assignment) = launcher.wait(self.join_timeout, assignment)? else { return Ok(None) };
        launcher.suspend_instances()?;
        launcher.spawn_producers()?;
        Ok(launcher.await_producers()?.then(|| Started {
            before_start: BeforeStart::Suspended,
            idle_instances: assignment.idle_instances(),
            joined_late: false,
        }))
    }
}

fn assignment(launcher: &(dyn Launcher + '_)) -> Option<PartitionCounts> {
    PartitionCounts::complete(launcher.setup(), launcher.partitions_per_member()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::TrialTime;

    /// Whether it is idle so long after a load whose messages it has all committed.
    fn is_idle(observe: Observe, all_settled: bool, quiet_s: i64) -> bool {
        let state = ConsumerState {
            now: TrialTime(quiet_s * SECOND),
            all_sent: Some(TrialTime(0)),
            all_settled,
            longest_call: 2 * SECOND,
            ..ConsumerState::default()
        };
        ProgramTrial { observe, join_timeout: 0 }.is_idle(&state)
    }

    #[test]
    fn a_program_that_has_committed_all_but_reported_less_gets_its_longest_work() {
        assert!(is_idle(Observe::Report, true, 2));
        assert!(!is_idle(Observe::Report, false, 4));
        assert!(is_idle(Observe::Report, false, 6));
    }

    #[test]
    fn a_service_that_has_committed_all_has_the_whole_drain_for_a_missing_effect() {
        assert!(is_idle(Observe::Table, true, 2));
        assert!(!is_idle(Observe::Table, false, 3600));
    }
}
