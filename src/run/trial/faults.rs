//! Carries out a scenario's faults, with real signals. Each is a short list of timed steps.

use std::cmp::Reverse;
use std::collections::VecDeque;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::ending::Faults;
use super::processes::{ProcessKind, ProcessSet};
use crate::analysis::ServerKind;
use crate::base::clock::{self, Nanos, SECOND, TrialTime};
use crate::consumer::{Design, Role};
use crate::journal::event::Counter;
use crate::run::facts::FiredFault;
use crate::scenario::{Action, Fault, Target};
use crate::servers::ServerProcess;

/// How long a stopped process may take before it is killed, as on Kubernetes.
pub const GRACE: Nanos = 30 * SECOND;
/// How long a thawed or restarted process gets to show what it does.
const AFTERMATH: Nanos = SECOND;

#[derive(Clone, Copy)]
enum Step {
    End(Victim, Signal),
    Freeze(Victim),
    Thaw(Victim),
    /// Until this long after the last step.
    Wait(Nanos),
    AwaitExit(Victim),
    Restart(Victim),
    Add(Role),
    /// Until the newest process has joined.
    AwaitNewest,
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Process(usize),
    Server(ServerKind),
}

pub struct StartedServers<'a> {
    pub broker: Option<&'a mut ServerProcess>,
    pub redis: Option<&'a mut ServerProcess>,
}

pub struct Injector<'a> {
    start: TrialTime,
    design: &'a Design,
    /// Latest first.
    waiting: Vec<&'a Fault>,
    /// Each with the time of its last step.
    running: Vec<(VecDeque<Step>, TrialTime)>,
    /// When a step was last taken or awaited.
    active_at: TrialTime,
    /// A victim is here once for each freeze that holds it, and thaws when the last one ends.
    frozen: Vec<Victim>,
    /// Those that a fault has ended, and not started again.
    ended: Vec<Victim>,
    /// Those that found none of their targets running.
    missed: Vec<&'a Fault>,
    pub fired: Vec<FiredFault>,
}

impl<'a> Injector<'a> {
    pub fn new(faults: &'a [Fault], design: &'a Design, start: TrialTime) -> Injector<'a> {
        let mut waiting: Vec<&Fault> = faults.iter().filter(|fault| fault.applies_to(design)).collect();
        waiting.sort_by_key(|fault| fault.at);
        waiting.reverse();
        Injector {
            start,
            design,
            waiting,
            running: Vec::new(),
            active_at: TrialTime::ORIGIN,
            frozen: Vec::new(),
            ended: Vec::new(),
            missed: Vec::new(),
            fired: Vec::new(),
        }
    }

    pub fn state(&self) -> Faults {
        if clock::now() - self.active_at < AFTERMATH {
            Faults::InProgress
        } else if !self.waiting.is_empty() {
            Faults::SomeToCome
        } else if self.fired.is_empty() {
            Faults::NoneInScenario
        } else {
            Faults::Over
        }
    }

    /// The faults that were meant for this consumer, and have not hit it.
    pub fn spared(&self) -> impl Iterator<Item = &&'a Fault> {
        self.missed.iter().chain(self.waiting.iter().rev())
    }

    /// A server that is not running, though no fault has ended it.
    pub fn unplanned_death(&self, servers: &mut StartedServers<'_>) -> Option<ServerKind> {
        [ServerKind::Broker, ServerKind::Redis].into_iter().find(|kind| {
            !self.ended.contains(&Victim::Server(*kind))
                && servers.get(*kind).is_some_and(|server| !server.is_running())
        })
    }

    pub fn advance(
        &mut self,
        processes: &mut ProcessSet<'_>,
        servers: &mut StartedServers<'_>,
    ) -> Result<()> {
        let now = clock::now();
        while let Some(fault) = self.waiting.pop_if(|fault| self.start + fault.at.nanos() <= now) {
            let Some(steps) = steps(fault, processes) else {
                self.missed.push(fault);
                continue;
            };
            self.fired.push(FiredFault::new(fault, now));
            self.running.push((steps.into(), now));
        }
        for (mut steps, mut since) in std::mem::take(&mut self.running) {
            self.active_at = now;
            while let Some(step) = steps.front() {
                if !self.take(*step, clock::now() - since, processes, servers)? {
                    self.running.push((steps, since));
                    break;
                }
                // A process is away for `restart_after` from its signal, however long it takes to go.
                if !matches!(steps.pop_front(), Some(Step::AwaitExit(_))) {
                    since = clock::now();
                }
            }
        }
        Ok(())
    }

    /// True once the step is over.
    fn take(
        &mut self,
        step: Step,
        waited: Nanos,
        processes: &mut ProcessSet<'_>,
        servers: &mut StartedServers<'_>,
    ) -> Result<bool> {
        match step {
            Step::End(victim, signal) => {
                self.ended.push(victim);
                victim.signal(signal, processes, servers)?;
            }
            Step::Freeze(victim) => {
                self.frozen.push(victim);
                victim.signal(Signal::SIGSTOP, processes, servers)?;
            }
            Step::Thaw(victim) => {
                if let Some(own) = self.frozen.iter().position(|frozen| *frozen == victim) {
                    self.frozen.remove(own);
                }
                if !self.frozen.contains(&victim) {
                    victim.signal(Signal::SIGCONT, processes, servers)?;
                }
            }
            Step::Wait(length) => return Ok(waited >= length),
            Step::AwaitExit(victim) => {
                if waited > GRACE {
                    victim.signal(Signal::SIGKILL, processes, servers)?;
                }
                return Ok(match victim {
                    Victim::Process(id) => processes.all[id].state.exit.is_some(),
                    Victim::Server(kind) => !servers.get(kind).is_some_and(ServerProcess::is_running),
                });
            }
            Step::Restart(victim) => {
                self.ended.retain(|ended| *ended != victim);
                victim.restart(processes, servers)?;
            }
            Step::Add(role) => _ = processes.add(role)?,
            Step::AwaitNewest => return Ok(self.newest_has_joined(processes, waited)),
        }
        Ok(true)
    }

    fn newest_has_joined(&self, processes: &ProcessSet<'_>, waited: Nanos) -> bool {
        let newest = processes.all.last().expect("it was just started");
        let has_joined =
            |role| self.design.kind().has_joined(self.design, role, &newest.state.counters, waited);
        newest.kind.role().is_none_or(has_joined)
    }
}

/// The processes that a fault on this target hits, unless it is a server.
fn process_kind(target: Target) -> Option<ProcessKind> {
    match target {
        Target::Consumer => Some(ProcessKind::INSTANCE),
        Target::Worker => Some(ProcessKind::Consumer(Role::Worker)),
        Target::Producer => Some(ProcessKind::Producer),
        Target::Dependency => Some(ProcessKind::Dependency),
        Target::Redis | Target::Broker => None,
    }
}

/// `None` if nothing that the fault could hit is running.
fn steps(fault: &Fault, processes: &ProcessSet<'_>) -> Option<Vec<Step>> {
    let length = fault.length().map(|span| span.nanos());
    let live = |target| {
        let chosen = |index: usize| fault.instance.is_none_or(|which| which.get() == index + 1);
        let all = process_kind(target).into_iter().flat_map(|kind| processes.of_kind(kind));
        all.filter(move |(_, process)| process.is_live() && chosen(process.index))
    };
    let victim = |target| match target {
        Target::Redis => Some(Victim::Server(ServerKind::Redis)),
        Target::Broker => Some(Victim::Server(ServerKind::Broker)),
        // The one with most partitions, so that as many are hit whoever the assignor gave them to.
        Target::Consumer | Target::Worker | Target::Producer | Target::Dependency => {
            let busiest = live(target)
                .min_by_key(|(_, process)| (Reverse(process.state.counters[Counter::Held]), process.index));
            busiest.map(|(id, _)| Victim::Process(id))
        }
    };
    let end = |victim, signal, away: Option<Nanos>| {
        let mut steps = vec![Step::End(victim, signal), Step::AwaitExit(victim)];
        steps.extend(away.into_iter().flat_map(|away| [Step::Wait(away), Step::Restart(victim)]));
        steps
    };
    Some(match fault.action() {
        Action::Kill(target) => end(victim(target)?, Signal::SIGKILL, length),
        Action::Stop(target) => end(victim(target)?, Signal::SIGTERM, length),
        Action::Freeze(target) => {
            let victim = victim(target)?;
            let thaw = length.into_iter().flat_map(|length| [Step::Wait(length), Step::Thaw(victim)]);
            [Step::Freeze(victim)].into_iter().chain(thaw).collect()
        }
        Action::Add(target) => vec![Step::Add(process_kind(target)?.role()?)],
        Action::RollingRestart(target) => {
            let restart = |(id, _)| end(Victim::Process(id), Signal::SIGTERM, Some(length.unwrap_or(0)));
            live(target).flat_map(|each| restart(each).into_iter().chain([Step::AwaitNewest])).collect()
        }
        // The handlers and the dependency know when it is.
        Action::WorkOutage | Action::DependencyOutage => Vec::new(),
    })
}

impl StartedServers<'_> {
    fn get(&mut self, kind: ServerKind) -> Option<&mut ServerProcess> {
        match kind {
            ServerKind::Broker => self.broker.as_deref_mut(),
            ServerKind::Redis => self.redis.as_deref_mut(),
            ServerKind::Dependency => None,
        }
    }

    fn hit(&mut self, kind: ServerKind) -> &mut ServerProcess {
        self.get(kind).expect("only servers that lagbench started are hit")
    }
}

impl Victim {
    fn signal(
        self,
        signal: Signal,
        processes: &mut ProcessSet<'_>,
        servers: &mut StartedServers<'_>,
    ) -> Result<()> {
        match self {
            Victim::Process(id) => processes.signal(id, signal)?,
            Victim::Server(kind) => servers.hit(kind).signal(signal),
        }
        Ok(())
    }

    fn restart(self, processes: &mut ProcessSet<'_>, servers: &mut StartedServers<'_>) -> Result<()> {
        match self {
            Victim::Process(id) => {
                let old = &processes.all[id];
                processes
                    .spawn(old.kind.role().expect("other processes are only frozen"), old.index)
                    .map(drop)
            }
            Victim::Server(kind) => servers.hit(kind).revive(),
        }
    }
}
