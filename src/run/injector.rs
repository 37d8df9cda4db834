//! Carries out a scenario's faults, step by step, on real or simulated processes.

use std::cmp::Reverse;
use std::collections::VecDeque;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::process_control::{LiveProcess, ProcessControl, RequestDisruption, TERMINATION_GRACE, Victim};
use crate::analysis::Disruption;
use crate::base::clock::{Nanos, SECOND, TrialTime};
use crate::base::units::Span;
use crate::consumer::{Design, RemovalDelays};
use crate::scenario::{Fault, FaultInstance, FaultStep, Target, Victims};

/// How long a thawed or restarted process gets to show what it does, before the trial may end.
const SETTLING_TIME: Nanos = SECOND;

/// How far a trial has come with its faults.
#[derive(Clone, Copy, PartialEq)]
pub enum FaultProgress {
    NoneInScenario,
    SomeToCome,
    /// One is going on, or has only just ended.
    InProgress,
    Over,
}

/// A fault of the scenario that took place, with its times. A fault on several brokers has one for each.
pub struct FiredFault {
    pub at: TrialTime,
    /// When the fault ends, according to the scenario. For a restarted broker, when it was in sync again.
    pub until: TrialTime,
    pub text: String,
    pub disruption: Disruption,
    pub froze_instance: bool,
    /// Set for a fault on a broker.
    pub broker_label: Option<String>,
}

/// Fires each fault of a trial at its time, and keeps the record of those that took place.
#[derive(Default)]
pub struct FaultInjector<'a> {
    start: TrialTime,
    /// Latest first.
    waiting: Vec<&'a Fault>,
    /// The faults that wait for an event. A fault's place becomes `None` when it fires.
    on_events: Vec<Option<&'a Fault>>,
    running: Vec<RunningFault<'a>>,
    /// When a step was last taken or awaited.
    active_at: TrialTime,
    /// A victim is here once for each freeze that holds it, and thaws when the last one ends.
    frozen: Vec<Victim>,
    /// The victims that a fault has ended, and not started again.
    ended: Vec<Victim>,
    /// The faults that found none of their targets running.
    missed: Vec<&'a Fault>,
    pub fired: Vec<FiredFault>,
    /// The steps that have been taken, each with its time and victim.
    pub steps_taken: Vec<(TrialTime, FaultStep, Option<Victim>)>,
    /// Zero where the settings do not tell them.
    removal_delays: RemovalDelays,
    /// The instances that were killed, stopped or frozen, each with the time until which its group waits for it.
    absent: Vec<(Victim, TrialTime)>,
}

struct RunningFault<'a> {
    fault: &'a Fault,
    /// The index of its newest entry in `fired`.
    record: Option<usize>,
    steps: VecDeque<(FaultStep, Option<Victim>)>,
    last_step_at: TrialTime,
    /// The victim of the last step.
    current_victim: Option<Victim>,
}

impl RunningFault<'_> {
    /// The next step. A victim that another fault or the autoscaler has ended before its turn is left alone.
    fn next_step(&mut self, processes: &impl ProcessControl) -> Option<FaultStep> {
        loop {
            let (step, victim) = *self.steps.front()?;
            let is_live = |target| processes.live(target).iter().any(|live| Some(live.victim) == victim);
            if victim == self.current_victim || self.fault.target().is_some_and(is_live) {
                self.current_victim = victim;
                return Some(step);
            }
            self.steps.retain(|(_, other)| *other != victim);
        }
    }
}

impl<'a> FaultInjector<'a> {
    pub fn new(faults: &'a [Fault], design: &Design, start: TrialTime) -> FaultInjector<'a> {
        let applying = faults.iter().filter(|fault| fault.applies_to(design));
        let (on_events, mut waiting): (Vec<&Fault>, Vec<&Fault>) =
            applying.partition(|fault| fault.when.is_some());
        let on_events = on_events.into_iter().map(Some).collect();
        waiting.sort_by_key(|fault| fault.at());
        waiting.reverse();
        let removal_delays = RemovalDelays {
            when_lost: design.kind().session_timeout(design).unwrap_or(0),
            when_stopped: design.kind().removal_delays(design).map_or(0, |delays| delays.when_stopped),
        };
        FaultInjector { start, waiting, on_events, removal_delays, ..FaultInjector::default() }
    }

    /// The faults whose event has not come, each with the number by which `fire_on_event` knows it.
    pub fn awaiting_events(&self) -> impl Iterator<Item = (usize, &'a Fault)> {
        self.on_events.iter().enumerate().filter_map(|(number, fault)| Some((number, (*fault)?)))
    }

    /// The next `advance` takes its first steps.
    pub fn fire_on_event(&mut self, number: usize, sender: Victim, processes: &impl ProcessControl) {
        if let Some(fault) = self.on_events[number].take() {
            self.fire(fault, Some(sender), processes);
        }
    }

    /// The faults on events that have not hit the consumer.
    pub fn never_fired(&self) -> Vec<String> {
        let missed = self.missed.iter().copied().filter(|fault| fault.when.is_some());
        let unfired = missed.chain(self.on_events.iter().copied().flatten());
        unfired.map(|fault| format!("{fault} {}", fault.timing())).collect()
    }

    /// When the group stops waiting for the last of the instances that faults have taken from it so far.
    pub fn members_expire_at(&self) -> TrialTime {
        self.absent.iter().map(|(_, until)| *until).max().unwrap_or(TrialTime::ORIGIN)
    }

    pub fn progress(&self, now: TrialTime) -> FaultProgress {
        if now - self.active_at < SETTLING_TIME {
            FaultProgress::InProgress
        } else if !self.waiting.is_empty() || self.awaiting_events().next().is_some() {
            FaultProgress::SomeToCome
        } else if self.fired.is_empty() {
            FaultProgress::NoneInScenario
        } else {
            FaultProgress::Over
        }
    }

    /// When `advance` next has something to do. That is in the past while a fault is taking its steps.
    pub fn next_due(&self) -> TrialTime {
        if !self.running.is_empty() {
            return TrialTime::ORIGIN;
        }
        self.waiting.last().map_or(TrialTime::NEVER, |fault| self.start + fault.at().nanos())
    }

    /// The timed faults that were meant for this consumer, and have not hit it.
    pub fn spared(&self) -> Vec<String> {
        let spared = self.missed.iter().filter(|fault| fault.when.is_none()).chain(self.waiting.iter().rev());
        let whole = spared.map(|fault| format!("{fault} {}", fault.timing()));
        let has_more_brokers = |running: &&RunningFault<'_>| {
            running.steps.iter().any(|(step, _)| *step == FaultStep::AwaitInSync)
        };
        let unfinished = self.running.iter().filter(has_more_brokers);
        whole.chain(unfinished.map(|running| format!("the rest of the {}", running.fault))).collect()
    }

    /// Whether a fault has ended this process or server, and not started it again.
    pub fn has_ended(&self, victim: Victim) -> bool {
        self.ended.contains(&victim)
    }

    pub fn advance(&mut self, processes: &mut impl ProcessControl) -> Result<()> {
        let now = processes.now();
        while let Some(fault) = self.waiting.pop_if(|fault| self.start + fault.at().nanos() <= now) {
            self.fire(fault, None, processes);
        }
        for mut fault in std::mem::take(&mut self.running) {
            self.active_at = now;
            while let Some(step) = fault.next_step(processes) {
                if !self.take_step(&mut fault, processes)? {
                    self.running.push(fault);
                    break;
                }
                if let (Some(Target::Consumer), Some(victim)) = (fault.fault.target(), fault.current_victim) {
                    self.track_absence(step, victim, processes.now());
                }
                // A process sends nothing after a kill, and answers any other signal only after it was sent.
                let taken_at = if step == FaultStep::Kill { processes.now() } else { now };
                self.steps_taken.push((taken_at, step, fault.current_victim));
                fault.steps.pop_front();
                // A process is away for `restart_after` from its signal, however long it takes to exit.
                if !matches!(step, FaultStep::AwaitExit | FaultStep::Evict) {
                    fault.last_step_at = processes.now();
                }
            }
        }
        Ok(())
    }

    fn fire(&mut self, fault: &'a Fault, sender: Option<Victim>, processes: &impl ProcessControl) {
        let victims = choose_victims(fault, sender, processes);
        if victims.is_empty() {
            return self.missed.push(fault);
        }
        let for_one = |victim| fault.steps().into_iter().map(move |step| (step, victim));
        let steps = victims.into_iter().flat_map(for_one).collect();
        let at = processes.now();
        // A broker's fault is recorded when that broker is signalled.
        let record =
            (fault.target() != Some(Target::Broker)).then(|| self.record(fault, fault.to_string(), at));
        let current_victim = sender.filter(|_| fault.victims() == Victims::Sender);
        self.running.push(RunningFault { fault, record, steps, last_step_at: at, current_victim });
    }

    fn record(&mut self, fault: &Fault, text: String, at: TrialTime) -> usize {
        let until = at + fault.length().unwrap_or(Span::MAX).nanos();
        let suspends = |step: &FaultStep| matches!(step, FaultStep::Freeze | FaultStep::CutOff);
        let froze_instance = fault.target() == Some(Target::Consumer) && fault.steps().iter().any(suspends);
        self.fired.push(FiredFault {
            at,
            until,
            text,
            disruption: fault.disruption(),
            froze_instance,
            broker_label: None,
        });
        self.fired.len() - 1
    }

    fn record_broker(&mut self, running: &mut RunningFault<'_>, processes: &impl ProcessControl) {
        let mut live = processes.live(Target::Broker).into_iter();
        let broker = live.find(|broker| Some(broker.victim) == running.current_victim);
        let index = broker.as_ref().and_then(|broker| broker.index);
        let text = match broker {
            Some(LiveProcess { index: Some(index), is_coordinator, .. }) => {
                let job = if is_coordinator { " (the group's coordinator)" } else { "" };
                format!("{} {}{job}", running.fault, index + 1)
            }
            _ => running.fault.to_string(),
        };
        let record = self.record(running.fault, text, processes.now());
        self.fired[record].broker_label = Some(running.fault.broker_label(index));
        running.record = Some(record);
    }

    fn track_absence(&mut self, step: FaultStep, victim: Victim, now: TrialTime) {
        let RemovalDelays { when_stopped, when_lost } = self.removal_delays;
        // A static member's successor takes its place at once. Any other joins as a new member.
        let is_static = when_stopped > 0;
        let ends_wait = step == FaultStep::Thaw && !self.frozen.contains(&victim)
            || matches!(step, FaultStep::Reconnect | FaultStep::Evict)
            || step == FaultStep::Restart && is_static;
        match step {
            FaultStep::Kill | FaultStep::Freeze | FaultStep::CutOff => {
                // A member that dies in a rebalance has already asked to join, and its session starts again when that
                // rebalance ends. The rebalance may be waiting for another dead member.
                let sessions = if self.members_expire_at() > now { 2 } else { 1 };
                self.absent.push((victim, now + sessions * when_lost))
            }
            FaultStep::Stop if is_static => self.absent.push((victim, now + when_stopped)),
            _ if ends_wait => {
                for (_, until) in self.absent.iter_mut().filter(|(absent, _)| *absent == victim) {
                    *until = now.min(*until);
                }
            }
            _ => {}
        }
    }

    /// Takes the fault's next step, and returns whether that step is over.
    fn take_step(
        &mut self,
        fault: &mut RunningFault<'_>,
        processes: &mut impl ProcessControl,
    ) -> Result<bool> {
        let (step, victim) = fault.steps[0];
        let is_on_broker = matches!(victim, Some(Victim::Broker(_)));
        if is_on_broker && matches!(step, FaultStep::Kill | FaultStep::Stop | FaultStep::Freeze) {
            self.record_broker(fault, processes);
        }
        let victim = || victim.expect("a fault with this step has a victim");
        let process = || match victim() {
            Victim::Process(id) => id,
            _ => unreachable!("only a consumer's process passes the proxy"),
        };
        let waited = processes.now() - fault.last_step_at;
        match step {
            FaultStep::Kill => {
                self.ended.push(victim());
                processes.signal(victim(), Signal::SIGKILL)?;
            }
            FaultStep::Stop => {
                self.ended.push(victim());
                processes.signal(victim(), Signal::SIGTERM)?;
            }
            FaultStep::Freeze => {
                self.frozen.push(victim());
                processes.signal(victim(), Signal::SIGSTOP)?;
            }
            FaultStep::Thaw => {
                if let Some(own) = self.frozen.iter().position(|frozen| *frozen == victim()) {
                    self.frozen.remove(own);
                }
                if !self.frozen.contains(&victim()) {
                    processes.signal(victim(), Signal::SIGCONT)?;
                }
            }
            FaultStep::CutOff => processes.disrupt_requests(RequestDisruption::CutOff(process()))?,
            FaultStep::Reconnect => processes.disrupt_requests(RequestDisruption::Reconnect(process()))?,
            FaultStep::Evict => processes.disrupt_requests(RequestDisruption::Evict(process()))?,
            FaultStep::BeginOutage(length) => {
                processes.disrupt_requests(RequestDisruption::OutageUntil(processes.now() + length))?;
            }
            FaultStep::Stall(length) => return Ok(waited >= length || processes.has_exited(victim())),
            FaultStep::Wait(length) => return Ok(waited >= length),
            FaultStep::AwaitExit => {
                if waited > TERMINATION_GRACE {
                    processes.signal(victim(), Signal::SIGKILL)?;
                }
                return Ok(processes.has_exited(victim()));
            }
            FaultStep::Restart => {
                self.ended.retain(|ended| *ended != victim());
                processes.restart(victim())?;
            }
            FaultStep::Add => {
                processes.add(fault.fault.target().expect("a fault with this step has a target"))?
            }
            FaultStep::AwaitInSync => return Ok(processes.is_cluster_in_sync()),
            FaultStep::AwaitJoin => {
                if let Some(record) = fault.record.filter(|_| is_on_broker) {
                    self.fired[record].until = processes.now();
                }
                return Ok(processes.has_rejoined(victim(), waited));
            }
        }
        Ok(true)
    }
}

/// Empty if nothing that the fault could hit is running. A fault that needs no victim gets one `None`.
fn choose_victims(
    fault: &Fault,
    sender: Option<Victim>,
    processes: &impl ProcessControl,
) -> Vec<Option<Victim>> {
    let Some(target) = fault.target().filter(|_| fault.victims() != Victims::None) else { return vec![None] };
    let mut live = processes.live(target);
    let is_sender_a_target = live.iter().any(|process| Some(process.victim) == sender);
    if fault.victims() == Victims::Sender || fault.victims() == Victims::Busiest && is_sender_a_target {
        return vec![sender];
    }
    let is_named = |process: &LiveProcess| match (fault.instance, process.index) {
        (Some(FaultInstance::Number(number)), Some(index)) => index + 1 == number.get(),
        (Some(FaultInstance::Coordinator), Some(_)) => process.is_coordinator,
        _ => true,
    };
    live.retain(is_named);
    if fault.victims() == Victims::Busiest || fault.instance == Some(FaultInstance::Leader) {
        live.sort_by_key(|process| (Reverse(process.partitions), process.index));
        live.truncate(1);
    }
    live.into_iter().map(|process| Some(process.victim)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_dies_while_its_group_waits_for_another_may_stay_for_two_sessions() {
        let expiry_s = |kills_s: &[Nanos]| {
            let removal_delays = RemovalDelays { when_stopped: 0, when_lost: 45 * SECOND };
            let mut injector = FaultInjector { removal_delays, ..FaultInjector::default() };
            for (process, at_s) in kills_s.iter().enumerate() {
                injector.track_absence(FaultStep::Kill, Victim::Process(process), TrialTime(at_s * SECOND));
            }
            (injector.members_expire_at() - TrialTime::ORIGIN) / SECOND
        };
        assert_eq!([expiry_s(&[1]), expiry_s(&[1, 5]), expiry_s(&[1, 50])], [46, 95, 95]);
    }
}
