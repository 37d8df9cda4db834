//! Carries out the autoscaler's decisions, with real processes.

use std::collections::VecDeque;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::faults::GRACE;
use super::processes::{ProcessKind, ProcessSet};
use crate::analysis::ScalingStep;
use crate::base::autoscale::{Autoscale, Autoscaler};
use crate::base::clock::{self, TrialTime};
use crate::consumer::Role;

pub struct Scaler {
    settings: Autoscale,
    rule: Autoscaler,
    next_decision: TrialTime,
    /// What it last decided on. Those that are starting up count, as pods do.
    instances: u64,
    /// When each of those is to get its process, earliest first.
    starting: VecDeque<TrialTime>,
    /// Those that it has told to go.
    stopping: Vec<usize>,
    pub steps: Vec<ScalingStep>,
}

impl Scaler {
    pub fn new(settings: Autoscale, instances: u64, partitions: usize, start: TrialTime) -> Scaler {
        Scaler {
            settings,
            rule: Autoscaler::new(settings, partitions as u64, start, instances),
            next_decision: start + settings.every.nanos(),
            instances,
            starting: VecDeque::new(),
            stopping: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// Without a `lag`, as while the broker is away, a decision waits.
    pub fn advance(&mut self, lag: Option<u64>, processes: &mut ProcessSet<'_>) -> Result<()> {
        let now = clock::now();
        if let Some(lag) = lag.filter(|_| now >= self.next_decision) {
            while self.next_decision <= now {
                self.next_decision = self.next_decision + self.settings.every.nanos();
            }
            self.decide(now, lag, processes)?;
        }
        while self.starting.front().is_some_and(|due| *due <= now) {
            self.starting.pop_front();
            processes.add(Role::Instance)?;
        }
        self.stopping.retain(|id| processes.all[*id].state.exit.is_none());
        for id in &self.stopping {
            if now - processes.all[*id].lifetime.end > GRACE {
                processes.signal(*id, Signal::SIGKILL)?;
            }
        }
        Ok(())
    }

    fn decide(&mut self, now: TrialTime, lag: u64, processes: &mut ProcessSet<'_>) -> Result<()> {
        let from = self.instances;
        let to = self.rule.decide(now, lag, from);
        for _ in from..to {
            self.starting.push_back(now + self.settings.start_up.nanos());
        }
        for _ in to..from {
            self.remove_newest(processes)?;
        }
        self.instances = to;
        self.steps.extend((to != from).then_some(ScalingStep { at: now, lag, from, to }));
        Ok(())
    }

    /// Where a fault has taken instances away, the last one stays.
    fn remove_newest(&mut self, processes: &mut ProcessSet<'_>) -> Result<()> {
        if self.starting.pop_back().is_some() {
            return Ok(());
        }
        let live = processes.of_kind(ProcessKind::INSTANCE).filter(|(_, process)| process.is_live());
        let Some((newest, _)) = live.skip(1).last() else { return Ok(()) };
        self.stopping.push(newest);
        processes.signal(newest, Signal::SIGTERM)
    }
}
