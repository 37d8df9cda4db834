//! Decides when a trial is over, from what can be seen of it at one moment.

use crate::base::clock::TrialTime;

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
    /// When the servers were last found to hold nothing, if they still do not.
    pub servers_empty: Option<TrialTime>,
    /// Whether the consumer has no work left beyond what the servers hold.
    pub consumer_is_idle: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Faults {
    NoneInScenario,
    SomeToCome,
    /// One is going on, or has only just ended.
    InProgress,
    Over,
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
        let nothing_owed = self.servers_empty.is_some_and(|at| at > all_sent) && self.consumer_is_idle;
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
        let undisturbed = self.faults == Faults::NoneInScenario && !self.rebalanced;
        undisturbed && self.all_sent.is_some() && self.all_settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::SECOND;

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
            servers_empty: Some(at(11)),
            consumer_is_idle: true,
        }
    }

    #[test]
    fn a_trial_is_finished_only_when_nothing_is_owed_and_no_fault_is_going_on() {
        assert_eq!(finished().end(), Some(End::Finished));
        for moment in [
            Moment { all_sent: None, ..finished() },
            Moment { servers_empty: None, ..finished() },
            Moment { servers_empty: Some(at(9)), ..finished() },
            Moment { consumer_is_idle: false, ..finished() },
            Moment { faults: Faults::InProgress, ..finished() },
        ] {
            assert_eq!(moment.end(), None);
        }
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
