//! How the trial of the user's own program starts and ends.

use crate::base::clock::{self, Nanos, SECOND};
use crate::consumer::kinds::group::trial::PartitionCounts;
use crate::consumer::kinds::{BeforeStart, ConsumerState, JoiningGroup, StartOrder, Started, TrialLifecycle};
use crate::consumer::{Observe, Setup};
use crate::journal::event::Counter;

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
    /// A program begins to work as soon as it has joined, so its backlog is written first. But the first of several
    /// instances would then have the backlog to itself until a rebalance.
    fn start_order(&self, setup: &Setup, messages: u64, bytes: u64) -> StartOrder {
        let fills_quickly = (1..=QUICK_FILL_MESSAGES).contains(&messages) && bytes <= QUICK_FILL_BYTES;
        if fills_quickly && setup.design.instances.0 > 1 {
            StartOrder::InstancesFirst
        } else {
            StartOrder::BacklogFirst
        }
    }

    fn started(&mut self, group: &JoiningGroup<'_>) -> Option<Started> {
        let assignment =
            group.partitions_per_member().and_then(|held| PartitionCounts::complete(group.setup, held));
        if group.order == StartOrder::InstancesFirst {
            let idle_instances = assignment?.idle_instances();
            return Some(Started {
                before_start: BeforeStart::Suspended,
                idle_instances,
                joined_late: false,
            });
        }
        let working = Started { before_start: BeforeStart::Working, ..Started::default() };
        if let Some(assignment) = assignment.filter(PartitionCounts::is_balanced) {
            return Some(Started { idle_instances: assignment.idle_instances(), ..working });
        }
        let is_working = group.total(Counter::Settled) > 0 || has_committed(group);
        is_working.then_some(Started { joined_late: group.setup.design.instances.0 > 1, ..working })
    }

    fn gives_up_after(&self) -> Option<Nanos> {
        Some(self.join_timeout)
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
}

fn has_committed(group: &JoiningGroup<'_>) -> bool {
    let positions = group.offsets.positions(clock::duration(SECOND));
    positions.is_ok_and(|positions| positions.committed.iter().any(|offset| *offset > 0))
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
