//! Carries out the autoscaler's decisions on real or simulated processes.

use std::collections::VecDeque;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::process_control::{ProcessControl, TERMINATION_GRACE, Victim};
use crate::analysis::ScalingStep;
use crate::base::autoscale::{Autoscale, Autoscaler};
use crate::base::clock::TrialTime;
use crate::consumer::Design;
use crate::scenario::Target;

/// Adds and removes instances as the design's `autoscale` rule decides, and keeps the record of that.
pub struct Scaler {
    settings: Autoscale,
    rule: Autoscaler,
    next_decision: TrialTime,
    /// The replicas that it last decided on. Those that are starting up count, as pods do.
    instances: u64,
    /// When each starting replica is to get its process, earliest first.
    starting: VecDeque<TrialTime>,
    /// The instances that it has sent SIGTERM, and when.
    stopping: Vec<(Victim, TrialTime)>,
    pub steps: Vec<ScalingStep>,
}

impl Scaler {
    /// `None` for a design without `autoscale`.
    pub fn of(design: &Design, partitions: usize, start: TrialTime) -> Option<Scaler> {
        let settings = design.autoscale?;
        let instances = design.instances.0;
        Some(Scaler {
            settings,
            rule: Autoscaler::new(settings, partitions as u64, start, instances),
            next_decision: start + settings.every.nanos(),
            instances,
            starting: VecDeque::new(),
            stopping: Vec::new(),
            steps: Vec::new(),
        })
    }

    /// When it next decides, or starts an instance.
    pub fn next_due(&self) -> TrialTime {
        self.starting.front().map_or(self.next_decision, |due| self.next_decision.min(*due))
    }

    /// Without a `lag`, as while the broker is away, a decision waits.
    pub fn advance(&mut self, lag: Option<u64>, processes: &mut impl ProcessControl) -> Result<()> {
        let now = processes.now();
        if let Some(lag) = lag.filter(|_| now >= self.next_decision) {
            while self.next_decision <= now {
                self.next_decision = self.next_decision + self.settings.every.nanos();
            }
            self.decide(now, lag, processes)?;
        }
        while self.starting.front().is_some_and(|due| *due <= now) {
            self.starting.pop_front();
            processes.add(Target::Consumer)?;
        }
        self.stopping.retain(|(instance, _)| !processes.has_exited(*instance));
        for (instance, stopped_at) in &self.stopping {
            if now - *stopped_at > TERMINATION_GRACE {
                processes.signal(*instance, Signal::SIGKILL)?;
            }
        }
        Ok(())
    }

    fn decide(&mut self, now: TrialTime, lag: u64, processes: &mut impl ProcessControl) -> Result<()> {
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
    fn remove_newest(&mut self, processes: &mut impl ProcessControl) -> Result<()> {
        if self.starting.pop_back().is_some() {
            return Ok(());
        }
        let [_, .., newest] = &processes.live(Target::Consumer)[..] else { return Ok(()) };
        self.stopping.push((newest.victim, processes.now()));
        processes.signal(newest.victim, Signal::SIGTERM)
    }
}
