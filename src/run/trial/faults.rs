//! Carries out a scenario's faults, with real signals. Each is a short list of timed steps.

use std::collections::VecDeque;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::processes::ProcessSet;
use crate::analysis::Mark;
use crate::clock::{self, Nanos, SECOND};
use crate::consumer::{Design, Role};
use crate::event::Counter;
use crate::scenario::{Action, Fault, Target};
use crate::servers::Server;

/// How long a stopped process may take before it is killed, as on Kubernetes.
const GRACE: Nanos = 30 * SECOND;

enum Step {
    Signal(Victim, Signal),
    /// Until this long after the last signal.
    Wait(Nanos),
    AwaitExit(Victim),
    Restart(Victim),
    Add(Role),
    /// Until the newest process has joined.
    AwaitNewest,
}

#[derive(Clone, Copy)]
enum Victim {
    Process(usize),
    Redis,
    Broker,
}

pub struct StartedServers<'a> {
    pub broker: Option<&'a mut Server>,
    pub redis: Option<&'a mut Server>,
}

pub struct Injector<'a> {
    start: Nanos,
    design: &'a Design,
    /// Latest first.
    waiting: Vec<&'a Fault>,
    /// Each with the time of its last signal or start.
    running: Vec<(VecDeque<Step>, Nanos)>,
    /// When a step was last taken or awaited.
    active_at: Nanos,
    pub marks: Vec<Mark>,
    /// Those that found none of their targets running.
    pub missed: Vec<&'a Fault>,
}

impl<'a> Injector<'a> {
    pub fn new(faults: &'a [Fault], design: &'a Design, start: Nanos) -> Injector<'a> {
        let mut waiting: Vec<&Fault> = faults.iter().collect();
        waiting.sort_by_key(|fault| fault.at);
        waiting.reverse();
        Injector {
            start,
            design,
            waiting,
            running: Vec::new(),
            active_at: 0,
            marks: Vec::new(),
            missed: Vec::new(),
        }
    }

    /// A thawed or restarted process gets a second to show what it does.
    pub fn is_busy(&self) -> bool {
        clock::now().0 - self.active_at < SECOND
    }

    pub fn unfired(&self) -> impl Iterator<Item = &&'a Fault> {
        self.waiting.iter().rev()
    }

    pub fn advance(
        &mut self,
        processes: &mut ProcessSet<'_>,
        servers: &mut StartedServers<'_>,
    ) -> Result<()> {
        let now = clock::now().0;
        while let Some(fault) = self.waiting.pop_if(|fault| self.start + fault.at.nanos() <= now) {
            if let Some(steps) = self.steps(fault, processes, servers) {
                self.marks.push(Mark {
                    time_s: clock::seconds(now - self.start),
                    fault: true,
                    text: fault.action().to_string(),
                });
                self.running.push((steps.into(), now));
            } else if self.has_role_for(fault) {
                self.missed.push(fault);
            }
        }
        for (steps, since) in &mut self.running {
            self.active_at = now;
            while steps.front().map(|step| step.take(processes, servers, since, self.design)).transpose()?
                == Some(true)
            {
                steps.pop_front();
            }
        }
        self.running.retain(|(steps, _)| !steps.is_empty());
        Ok(())
    }

    fn has_role_for(&self, fault: &Fault) -> bool {
        let target = fault.action().target();
        target == Some(Target::Consumer) || target == Some(Target::Worker) && self.design.workers() > 0
    }

    /// `None` if this consumer has nothing for the fault to hit.
    fn steps(
        &self,
        fault: &Fault,
        processes: &ProcessSet<'_>,
        servers: &StartedServers<'_>,
    ) -> Option<Vec<Step>> {
        let (action, length) = (fault.action(), fault.length().map(|span| span.nanos()));
        let Some(target) = action.target() else {
            return self.design.is_built_in().then(Vec::new);
        };
        let role = match target {
            Target::Consumer => Some(Role::Instance),
            Target::Worker => (self.design.workers() > 0).then_some(Some(Role::Worker))?,
            _ => None,
        };
        let chosen = |index: usize| fault.instance.is_none_or(|which| which.get() == index + 1);
        let live = processes.in_role(role).filter(|(_, process)| process.is_live() && chosen(process.index));
        let victim = match target {
            Target::Redis => servers.redis.as_ref().map(|_| Victim::Redis),
            Target::Broker => Some(Victim::Broker),
            _ => live
                .clone()
                .min_by_key(|(_, process)| (process.state.counters[Counter::Held] == 0, process.index))
                .map(|(id, _)| Victim::Process(id)),
        };
        let restart = |victim, signal, after| {
            [Step::Signal(victim, signal), Step::AwaitExit(victim), Step::Wait(after), Step::Restart(victim)]
        };
        let end = |signal| {
            Some(
                restart(victim?, signal, length.unwrap_or(0))
                    .into_iter()
                    .take(if length.is_some() { 4 } else { 2 })
                    .collect(),
            )
        };
        match action {
            Action::Kill(_) => end(Signal::SIGKILL),
            Action::Stop(_) => end(Signal::SIGTERM),
            Action::Freeze(_) => {
                let thaw = length
                    .zip(victim)
                    .map(|(length, victim)| [Step::Wait(length), Step::Signal(victim, Signal::SIGCONT)]);
                Some(
                    [Step::Signal(victim?, Signal::SIGSTOP)]
                        .into_iter()
                        .chain(thaw.into_iter().flatten())
                        .collect(),
                )
            }
            Action::Add(_) => Some(vec![Step::Add(role?)]),
            Action::RollingRestart(_) => {
                let each = |(id, _)| {
                    restart(Victim::Process(id), Signal::SIGTERM, length.unwrap_or(0))
                        .into_iter()
                        .chain([Step::AwaitNewest])
                };
                Some(live.flat_map(each).collect())
            }
            Action::Outage => None,
        }
    }
}

impl StartedServers<'_> {
    fn get(&mut self, victim: Victim) -> &mut Server {
        let server = if matches!(victim, Victim::Redis) { &mut self.redis } else { &mut self.broker };
        server.as_deref_mut().expect("only servers that lagbench started are hit")
    }
}

impl Step {
    /// True once the step is over.
    fn take(
        &self,
        processes: &mut ProcessSet<'_>,
        servers: &mut StartedServers<'_>,
        since: &mut Nanos,
        design: &Design,
    ) -> Result<bool> {
        let waited = clock::now().0 - *since;
        let mut signal = |processes: &mut ProcessSet<'_>, victim, signal| match victim {
            Victim::Process(id) => processes.signal(id, signal),
            server => {
                servers.get(server).signal(signal);
                Ok(())
            }
        };
        match *self {
            Step::Signal(victim, which) => signal(processes, victim, which)?,
            Step::Wait(length) => return Ok(waited >= length),
            Step::AwaitExit(victim) => {
                if waited > GRACE {
                    signal(processes, victim, Signal::SIGKILL)?;
                }
                return Ok(match victim {
                    Victim::Process(id) => processes.all[id].state.exit.is_some(),
                    server => !servers.get(server).is_running(),
                });
            }
            Step::Restart(Victim::Process(id)) => {
                _ = processes.spawn(
                    processes.all[id].role.expect("producers are only frozen"),
                    processes.all[id].index,
                )?
            }
            Step::Restart(server) => servers.get(server).revive()?,
            Step::Add(role) => {
                let index =
                    processes.in_role(Some(role)).map(|(_, process)| process.index + 1).max().unwrap_or(0);
                processes.spawn(role, index)?;
            }
            Step::AwaitNewest => {
                let newest = processes.all.last().expect("it was just started");
                let external = design.program().is_some();
                // These two give no sign of having joined if they get no partition.
                let patience = if external || design.has_broker_session() { 5 * SECOND } else { GRACE };
                let sign = match newest.role {
                    _ if external => Counter::Settled,
                    Some(Role::Instance) => Counter::Assignments,
                    _ => Counter::Ready,
                };
                return Ok(newest.state.counters[sign] > 0 || waited > patience);
            }
        }
        *since = clock::now().0;
        Ok(true)
    }
}
