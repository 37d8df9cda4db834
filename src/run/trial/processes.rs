//! The processes of one trial, wherever they run.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::clock::{Nanos, TrialTime};
use crate::consumer::{Role, Setup};
use crate::control::Instruction;
use crate::event::{Counter, Counters};
use crate::load::Swarm;
use crate::run::Plan;
use crate::run::machine::{Access, Machine, Part, ProcessRecord, Request, State, Task};
use crate::scenario::Target;

const TICK: Duration = Duration::from_millis(10);

/// One process. A restart is a new one with the same role and index.
pub struct Process {
    /// `None` for a producer.
    pub role: Option<Role>,
    pub index: usize,
    pub state: State,
    /// A fault has told it to go.
    pub told_to_exit: bool,
    machine: usize,
}

impl Process {
    pub fn is_live(&self) -> bool {
        self.state.exit.is_none() && !self.told_to_exit
    }

    /// How it ended, if nothing told it to. A producer ends when its load has.
    pub fn crash(&self) -> Option<&(String, String)> {
        self.state
            .exit
            .as_ref()
            .filter(|_| !self.told_to_exit && self.state.counters[Counter::LoadEnded] == 0)
    }

    pub fn name(&self) -> String {
        match self.role {
            None => "the producers' process".to_owned(),
            Some(Role::Instance) => format!("instance {}", self.index + 1),
            Some(Role::Worker) => format!("worker {}", self.index + 1),
            Some(Role::Retry(level)) => format!("the reader of retry topic {level}"),
            Some(Role::DeadLetters) => "the dead-letter worker".to_owned(),
        }
    }
}

pub struct ProcessSet<'a> {
    pub all: Vec<Process>,
    machines: &'a mut [Box<dyn Machine>],
    setup: Setup,
    plan: Plan<'a>,
    clock_uncertainty: Option<Nanos>,
}

/// The processes once they have gone. A process's state is its last before the end.
pub struct EndedProcesses {
    pub all: Vec<(Process, ProcessRecord)>,
    pub clock_uncertainty: Option<Nanos>,
}

pub fn swarm(plan: Plan<'_>, setup: &Setup, share: u64, shares: u64) -> Swarm {
    let case = plan.case;
    Swarm {
        load: case.load.clone(),
        payloads: case.payloads.clone(),
        replay: case.load.replayed.as_ref().map(|replay| replay.plan()),
        seed: setup.seed,
        id_series: setup.id_series,
        topic: setup.name.clone(),
        partitions: setup.partitions,
        share,
        shares,
        headers: setup.headers,
        stamped: case.consumers.iter().any(|spec| spec.design.expiry.is_some()),
        idempotent: setup.idempotent_load
            || case.faults.iter().any(|fault| fault.action().target() == Some(Target::Broker)),
        epoch: setup.epoch,
    }
}

impl<'a> ProcessSet<'a> {
    pub fn new(machines: &'a mut [Box<dyn Machine>], setup: &Setup, plan: Plan<'a>) -> ProcessSet<'a> {
        ProcessSet { all: Vec::new(), machines, setup: setup.clone(), plan, clock_uncertainty: None }
    }

    pub fn begin(&mut self, access: &Access) -> Result<()> {
        if let Some(replay) = &self.plan.case.load.replayed {
            self.machines.iter_mut().try_for_each(|machine| machine.provide_tape(replay.tape().path()))?;
        }
        let mut uncertainties =
            self.machines.iter_mut().map(|machine| machine.begin(access)).collect::<Result<Vec<_>>>()?;
        // A latency joins the clocks of two machines.
        uncertainties.sort_unstable();
        self.clock_uncertainty = uncertainties.into_iter().rev().take(2).sum();
        Ok(())
    }

    pub fn is_spread(&self) -> bool {
        self.clock_uncertainty.is_some()
    }

    pub fn spawn_producers(&mut self) -> Result<()> {
        let shares = self.plan.case.load.producers.0.min(self.machines.len() as u64);
        (0..shares).try_for_each(|share| {
            self.spawn_part(Part::Produce(Box::new(swarm(self.plan, &self.setup, share, shares)))).map(drop)
        })
    }

    pub fn spawn(&mut self, role: Role, index: usize) -> Result<usize> {
        self.spawn_part(Part::Consume(role, index))
    }

    fn spawn_part(&mut self, part: Part) -> Result<usize> {
        let (id, machine) = (self.all.len(), self.all.len() % self.machines.len());
        let (role, index) =
            if let Part::Consume(role, index) = part { (Some(role), index) } else { (None, 0) };
        let task = Task { setup: self.setup.clone(), part, folder: self.plan.scenario.folder.clone() };
        self.machines[machine].request(Request::Spawn(id, Box::new(task)))?;
        self.all.push(Process { role, index, state: State::default(), told_to_exit: false, machine });
        Ok(id)
    }

    pub fn signal(&mut self, id: usize, signal: Signal) -> Result<()> {
        let process = &mut self.all[id];
        process.told_to_exit |= matches!(signal, Signal::SIGKILL | Signal::SIGTERM);
        self.machines[process.machine].request(Request::Signal(id, signal as i32))
    }

    pub fn signal_instances(&mut self, signal: Signal) -> Result<()> {
        let instances: Vec<usize> = self.in_role(Some(Role::Instance)).map(|(id, _)| id).collect();
        instances.into_iter().try_for_each(|id| self.signal(id, signal))
    }

    /// Every machine is told, even if an earlier one fails.
    pub fn tell(&mut self, order: Instruction) -> Result<()> {
        let outcomes: Vec<_> =
            self.machines.iter_mut().map(|machine| machine.request(Request::Tell(order))).collect();
        outcomes.into_iter().collect()
    }

    /// Lets a little time pass, and learns each process's state.
    pub fn tick(&mut self) -> Result<()> {
        std::thread::sleep(TICK);
        for machine in self.machines.iter_mut() {
            for (id, state) in machine.states()? {
                self.all[id].state = state;
            }
        }
        Ok(())
    }

    pub fn in_role(&self, role: Option<Role>) -> impl Iterator<Item = (usize, &Process)> + Clone {
        self.all.iter().enumerate().filter(move |(_, process)| process.role == role)
    }

    /// When the last message was acknowledged or given up, once every producer has finished.
    pub fn all_sent_at(&self) -> Option<TrialTime> {
        let ends = self.in_role(None).map(|(_, process)| process.state.counters[Counter::LoadEnded]);
        ends.clone().all(|at| at > 0).then(|| ends.max().map(TrialTime)).flatten()
    }

    pub fn totals(&self) -> Counters {
        self.all.iter().map(|process| process.state.counters).sum()
    }

    pub fn stop_all(mut self) -> Result<EndedProcesses> {
        let told = self.tell(Instruction::Halt);
        let finished: Vec<_> = self.machines.iter_mut().map(|machine| machine.finish()).collect();
        told?;
        let mut records: Vec<ProcessRecord> =
            finished.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        records.sort_by_key(|record| record.id);
        Ok(EndedProcesses {
            all: self.all.into_iter().zip(records).collect(),
            clock_uncertainty: self.clock_uncertainty,
        })
    }
}
