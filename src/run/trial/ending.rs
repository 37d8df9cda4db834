//! Decides when a trial is over, from what can be seen of it at one moment.

use crate::base::clock::{Nanos, SECOND, TrialTime};

/// How long a program must be silent once it has reported as much as was sent, since some may be repeats.
const QUIET: Nanos = SECOND;

#[derive(Clone, Copy)]
pub struct Moment {
    pub now: TrialTime,
    /// When the last message was acknowledged, once the load has ended.
    pub all_sent: Option<TrialTime>,
    pub deadline: TrialTime,
    /// The producers' process or a server has ended by itself.
    pub broken: bool,
    pub every_process_ended: bool,
    pub faults: Faults,
    /// Whether the group has given out partitions since the start.
    pub rebalanced: bool,
    /// There are as many outcomes as messages, though some may be repeats.
    pub all_settled: bool,
    pub last_settled: TrialTime,
    /// When the servers were last found to hold nothing, if they still do not.
    pub servers_empty: Option<TrialTime>,
    pub consumer: Consumer,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Faults {
    NoneInScenario,
    SomeToCome,
    /// One is going on, or has only just ended.
    InProgress,
    Over,
}

#[derive(Clone, Copy)]
pub enum Consumer {
    /// With whether it holds messages that it has committed ahead.
    BuiltIn {
        holding: bool,
    },
    /// A program may commit before it works, so only its silence shows that it has finished.
    Reporting {
        longest_silence: Nanos,
    },
    SeenByCommits,
    /// Nothing tells how long its work may take, so an effect that is missing is awaited until the deadline.
    SeenByEffects,
    ShareGroup {
        /// When a member last had a message, or a fault or the broker may have kept them from it.
        last_busy: TrialTime,
        /// Whether the members know that no message will come again. A lost one takes its knowledge along.
        all_closed: bool,
        longest_out_of_reach: Nanos,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Finished,
    Deadline,
    NobodyLeft,
    Broken,
}

impl Moment {
    pub fn end(&self) -> Option<End> {
        if self.broken {
            return Some(End::Broken);
        }
        let all_sent = self.all_sent?;
        let nothing_owed = self.servers_empty.is_some_and(|at| at > all_sent) && self.is_at_rest(all_sent);
        if nothing_owed && self.faults != Faults::InProgress {
            Some(End::Finished)
        } else if self.now >= self.deadline {
            Some(End::Deadline)
        } else if self.every_process_ended && matches!(self.faults, Faults::NoneInScenario | Faults::Over) {
            Some(End::NobodyLeft)
        } else {
            None
        }
    }

    /// What finishes after the deadline does not count, however late lagbench itself notices that it has passed.
    pub fn ended_at(&self) -> TrialTime {
        self.all_sent.map_or(self.now, |all_sent| self.now.min(self.deadline.max(all_sent)))
    }

    /// Whether instances may be told to commit now, so that the trial need not wait for their timers. That
    /// must change no result: nothing can have been repeated, so all is really settled, and no fault is to come.
    pub fn may_hurry_commits(&self) -> bool {
        let built_in = matches!(self.consumer, Consumer::BuiltIn { .. });
        let undisturbed = self.faults == Faults::NoneInScenario && !self.rebalanced;
        built_in && undisturbed && self.all_sent.is_some() && self.all_settled
    }

    fn is_at_rest(&self, all_sent: TrialTime) -> bool {
        let quiet = self.now - self.last_settled.max(all_sent);
        match self.consumer {
            Consumer::BuiltIn { holding } => !holding,
            Consumer::Reporting { longest_silence } => {
                quiet > if self.all_settled { QUIET } else { longest_silence }
            }
            Consumer::SeenByCommits => true,
            Consumer::SeenByEffects => self.all_settled && quiet > QUIET,
            Consumer::ShareGroup { last_busy, all_closed, longest_out_of_reach } => {
                // A dead letter is written before its message is closed.
                let seen_since = self.servers_empty > Some(last_busy);
                seen_since && (all_closed || quiet.min(self.now - last_busy) > longest_out_of_reach)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> TrialTime {
        TrialTime(seconds * SECOND)
    }

    /// 2 s after a load that ended at 10 s, with nothing left.
    fn finished() -> Moment {
        Moment {
            now: at(12),
            all_sent: Some(at(10)),
            deadline: at(40),
            broken: false,
            every_process_ended: false,
            faults: Faults::NoneInScenario,
            rebalanced: false,
            all_settled: true,
            last_settled: at(10),
            servers_empty: Some(at(11)),
            consumer: Consumer::BuiltIn { holding: false },
        }
    }

    #[test]
    fn a_trial_is_finished_only_when_nothing_is_owed_and_no_fault_is_going_on() {
        assert_eq!(finished().end(), Some(End::Finished));
        for moment in [
            Moment { all_sent: None, ..finished() },
            Moment { servers_empty: None, ..finished() },
            Moment { servers_empty: Some(at(9)), ..finished() },
            Moment { consumer: Consumer::BuiltIn { holding: true }, ..finished() },
            Moment { faults: Faults::InProgress, ..finished() },
        ] {
            assert_eq!(moment.end(), None);
        }
    }

    #[test]
    fn a_program_that_has_committed_all_but_reported_less_gets_its_longest_work() {
        let program = Moment { consumer: Consumer::Reporting { longest_silence: 5 * SECOND }, ..finished() };
        assert_eq!(program.end(), Some(End::Finished));
        assert_eq!(Moment { all_settled: false, ..program }.end(), None);
        assert_eq!(Moment { all_settled: false, now: at(16), ..program }.end(), Some(End::Finished));
    }

    #[test]
    fn a_service_that_has_committed_all_has_the_whole_drain_for_a_missing_effect() {
        let service = Moment { consumer: Consumer::SeenByEffects, ..finished() };
        assert_eq!(service.end(), Some(End::Finished));
        assert_eq!(Moment { all_settled: false, now: at(39), ..service }.end(), None);
        assert_eq!(Moment { all_settled: false, now: at(40), ..service }.end(), Some(End::Deadline));
    }

    #[test]
    fn a_share_group_is_finished_by_its_receipts_or_once_no_lock_can_be_left() {
        let group = |last_busy, all_closed| Moment {
            consumer: Consumer::ShareGroup {
                last_busy: at(last_busy),
                all_closed,
                longest_out_of_reach: 20 * SECOND,
            },
            ..finished()
        };
        assert_eq!(group(10, true).end(), Some(End::Finished));
        assert_eq!(group(12, true).end(), None);
        assert_eq!(Moment { now: at(29), ..group(10, false) }.end(), None);
        assert_eq!(Moment { now: at(31), ..group(10, false) }.end(), Some(End::Finished));
    }

    #[test]
    fn the_deadline_holds_however_late_it_is_noticed() {
        let late = Moment { now: at(46), servers_empty: None, ..finished() };
        assert_eq!((late.end(), late.ended_at()), (Some(End::Deadline), at(40)));
        assert_eq!(Moment { now: at(46), ..finished() }.ended_at(), at(40));
    }

    #[test]
    fn a_trial_without_processes_ends_unless_a_fault_may_start_one() {
        let deserted = Moment { every_process_ended: true, servers_empty: None, ..finished() };
        assert_eq!(deserted.end(), Some(End::NobodyLeft));
        assert_eq!(Moment { faults: Faults::SomeToCome, ..deserted }.end(), None);
    }

    #[test]
    fn a_dead_producer_or_server_ends_it_during_the_load() {
        assert_eq!(Moment { broken: true, all_sent: None, ..finished() }.end(), Some(End::Broken));
    }

    #[test]
    fn commits_are_hurried_only_where_that_can_hide_nothing() {
        assert!(finished().may_hurry_commits());
        for moment in [
            Moment { all_settled: false, now: at(30), ..finished() },
            Moment { faults: Faults::SomeToCome, ..finished() },
            Moment { rebalanced: true, ..finished() },
        ] {
            assert!(!moment.may_hurry_commits());
        }
    }
}
