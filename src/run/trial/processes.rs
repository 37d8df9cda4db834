//! The processes of one trial, wherever they run.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::base::clock::{self, Nanos, TrialTime};
use crate::base::control::Instruction;
use crate::consumer::{Role, Setup};
use crate::journal::event::{Counter, Counters};
use crate::kafka;
use crate::load::ProducerTask;
use crate::run::TrialPlan;
use crate::run::machine::{
    Machine, MachineRequest, ProcessPart, ProcessRecord, ProcessSpec, ProcessState, ServerAccess,
};
use crate::run::proxy::{FaultProxy, Sender};
use crate::scenario::Target;

const TICK: Duration = Duration::from_millis(10);

/// What a process does in a trial.
#[derive(Clone, Copy, PartialEq)]
pub enum ProcessKind {
    Producer,
    Dependency,
    Consumer(Role),
}

impl ProcessKind {
    pub const INSTANCE: ProcessKind = ProcessKind::Consumer(Role::Instance);

    pub fn role(self) -> Option<Role> {
        match self {
            ProcessKind::Consumer(role) => Some(role),
            ProcessKind::Producer | ProcessKind::Dependency => None,
        }
    }
}

/// One process of a trial. A restart creates a new one with the same kind and index.
pub struct TrialProcess {
    pub kind: ProcessKind,
    pub index: usize,
    pub state: ProcessState,
    /// A fault or the autoscaler has sent it SIGTERM or SIGKILL.
    pub told_to_exit: bool,
    pub is_frozen: bool,
    /// When it was started, and when it ended or was told to.
    pub lifetime: Range<TrialTime>,
    machine: usize,
}

impl TrialProcess {
    /// Whether it is a part of the consumer, whose CPU and memory it then counts for.
    pub fn is_consumer(&self) -> bool {
        self.kind.role().is_some()
    }

    pub fn is_live(&self) -> bool {
        self.state.exit.is_none() && !self.told_to_exit
    }

    /// The exit status and last output, if it exited unexpectedly. A producer is expected to exit after its load.
    pub fn crash(&self) -> Option<&(String, String)> {
        self.state
            .exit
            .as_ref()
            .filter(|_| !self.told_to_exit && self.state.counters[Counter::LoadEnded] == 0)
    }

    pub fn name(&self) -> String {
        match self.kind {
            ProcessKind::Producer => "the producers' process".to_owned(),
            ProcessKind::Dependency => "the dependency".to_owned(),
            ProcessKind::Consumer(Role::Instance) => format!("instance {}", self.index + 1),
            ProcessKind::Consumer(Role::Worker) => format!("worker {}", self.index + 1),
            ProcessKind::Consumer(Role::Retry(level)) => format!("the reader of retry topic {level}"),
            ProcessKind::Consumer(Role::DeadLetters) => "the dead-letter worker".to_owned(),
        }
    }

    fn note_end(&mut self) {
        if !self.is_live() {
            self.lifetime.end = self.lifetime.end.min(clock::now());
        }
    }
}

/// All processes of a running trial, on this machine or on agents.
pub struct ProcessSet<'a> {
    pub all: Vec<TrialProcess>,
    machines: &'a mut [Box<dyn Machine>],
    /// What each process is told when it starts.
    pub setup: Setup,
    /// Set if the consumer's requests may be held, or are traced.
    pub proxy: Option<FaultProxy>,
    plan: TrialPlan<'a>,
    clock_uncertainty: Option<Nanos>,
}

/// The processes of a finished trial. Each `TrialProcess` has its last state from before the trial was stopped.
pub struct EndedProcesses {
    pub all: Vec<(TrialProcess, ProcessRecord)>,
    pub clock_uncertainty: Option<Nanos>,
}

pub fn producer_task(
    plan: TrialPlan<'_>,
    setup: &Setup,
    process_index: u64,
    process_count: u64,
) -> ProducerTask {
    let case = plan.case;
    let mut load = case.load.clone();
    if case.has_failover() {
        kafka::add_quick_failover(&mut load.kafka);
    }
    ProducerTask {
        load,
        payloads: case.payloads.clone(),
        replay: case.load.replayed.as_ref().map(|replay| replay.plan()),
        seed: setup.seed,
        id_series: setup.id_series,
        topic: setup.topic(Role::Instance),
        partitions: setup.partitions,
        process_index,
        process_count,
        headers: setup.headers,
        stamped: super::topics::has_expiry(case),
        idempotent: setup.idempotent_load || setup.awkward.has_aborted() || case.hits(Target::Broker),
        epoch: setup.epoch,
    }
}

impl<'a> ProcessSet<'a> {
    pub fn new(machines: &'a mut [Box<dyn Machine>], setup: &Setup, plan: TrialPlan<'a>) -> ProcessSet<'a> {
        ProcessSet {
            all: Vec::new(),
            machines,
            setup: setup.clone(),
            proxy: None,
            plan,
            clock_uncertainty: None,
        }
    }

    pub fn begin(&mut self, access: &ServerAccess) -> Result<()> {
        let is_traced = self.plan.purpose.is_hunt();
        if is_traced || self.plan.case.needs_proxy() {
            let (brokers, topic) = (&access.kafka_for_consumers().brokers, self.setup.topic(Role::Instance));
            self.proxy = Some(FaultProxy::start(brokers, topic, is_traced)?);
        }
        if let Some(replay) = &self.plan.case.load.replayed {
            self.machines
                .iter_mut()
                .try_for_each(|machine| machine.provide_replay_file(replay.replay_file().path()))?;
        }
        let mut uncertainties =
            self.machines.iter_mut().map(|machine| machine.begin(access)).collect::<Result<Vec<_>>>()?;
        // A latency is measured between the clocks of two machines, so the two largest uncertainties add up.
        uncertainties.sort_unstable();
        self.clock_uncertainty = uncertainties.into_iter().rev().take(2).sum();
        Ok(())
    }

    pub fn is_spread(&self) -> bool {
        self.clock_uncertainty.is_some()
    }

    pub fn spawn_producers(&mut self) -> Result<()> {
        let process_count = self.plan.case.load.producers.0.min(self.machines.len() as u64);
        for process_index in 0..process_count {
            let task = producer_task(self.plan, &self.setup, process_index, process_count);
            self.spawn_part(ProcessPart::Produce(Box::new(task)))?;
        }
        Ok(())
    }

    /// Starts those of the consumer's first `count` processes that are not running yet, and tells if there were any.
    pub fn spawn_consumers(&mut self, count: usize) -> Result<bool> {
        let started = self.all.iter().filter(|process| process.is_consumer()).count();
        for (role, index) in self.setup.design.processes().into_iter().take(count).skip(started) {
            self.spawn(role, index)?;
        }
        Ok(count > started)
    }

    pub fn spawn(&mut self, role: Role, index: usize) -> Result<usize> {
        self.spawn_part(ProcessPart::Consume(role, index))
    }

    /// Starts one more in this role, with an index that has not been used.
    pub fn add(&mut self, role: Role) -> Result<usize> {
        let index = self.of_kind(ProcessKind::Consumer(role)).map(|(_, process)| process.index + 1).max();
        self.spawn(role, index.unwrap_or(0))
    }

    pub fn spawn_part(&mut self, part: ProcessPart) -> Result<usize> {
        let (id, machine) = (self.all.len(), self.all.len() % self.machines.len());
        let (kind, index) = match part {
            ProcessPart::Produce(_) => (ProcessKind::Producer, 0),
            ProcessPart::Depend(_) => (ProcessKind::Dependency, 0),
            ProcessPart::Consume(role, index) => (ProcessKind::Consumer(role), index),
        };
        let folder = self.plan.scenario.folder.clone();
        let mut task = ProcessSpec { setup: self.setup.clone(), part, folder, proxy_brokers: None };
        if let (Some(proxy), Some(role)) = (&mut self.proxy, kind.role()) {
            let addresses = proxy.open(Sender { id, role, index }, self.setup.dependency_url.as_deref())?;
            task.proxy_brokers = Some(addresses.brokers);
            task.setup.dependency_url = addresses.dependency_url;
        }
        self.machines[machine].request(MachineRequest::Spawn(id, Box::new(task)))?;
        let lifetime = clock::now()..TrialTime::NEVER;
        self.all.push(TrialProcess {
            kind,
            index,
            state: ProcessState::default(),
            told_to_exit: false,
            is_frozen: false,
            lifetime,
            machine,
        });
        Ok(id)
    }

    pub fn signal(&mut self, id: usize, signal: Signal) -> Result<()> {
        let process = &mut self.all[id];
        process.told_to_exit |= matches!(signal, Signal::SIGKILL | Signal::SIGTERM);
        process.is_frozen = signal == Signal::SIGSTOP;
        process.note_end();
        self.machines[process.machine].request(MachineRequest::Signal(id, signal as i32))?;
        match (&self.proxy, signal) {
            (Some(proxy), Signal::SIGKILL) => proxy.discard_requests(id),
            (Some(proxy), Signal::SIGTERM) => proxy.ignore_events(id),
            _ => {}
        }
        Ok(())
    }

    pub fn signal_instances(&mut self, signal: Signal) -> Result<()> {
        let instances: Vec<usize> = self.of_kind(ProcessKind::INSTANCE).map(|(id, _)| id).collect();
        instances.into_iter().try_for_each(|id| self.signal(id, signal))
    }

    /// Every machine is told, even if an earlier one fails.
    pub fn tell(&mut self, order: Instruction) -> Result<()> {
        let outcomes: Vec<_> =
            self.machines.iter_mut().map(|machine| machine.request(MachineRequest::Tell(order))).collect();
        outcomes.into_iter().collect()
    }

    /// Lets a little time pass, and learns each process's state.
    pub fn tick(&mut self) -> Result<()> {
        match &self.proxy {
            Some(proxy) => proxy.await_event(TICK),
            None => std::thread::sleep(TICK),
        }
        for machine in self.machines.iter_mut() {
            for (id, state) in machine.states()? {
                if let Some(proxy) = self.proxy.as_ref().filter(|_| state.exit.is_some()) {
                    proxy.discard_requests(id);
                }
                self.all[id].state = state;
                self.all[id].note_end();
            }
        }
        Ok(())
    }

    pub fn of_kind(&self, kind: ProcessKind) -> impl Iterator<Item = (usize, &TrialProcess)> + Clone {
        self.all.iter().enumerate().filter(move |(_, process)| process.kind == kind)
    }

    /// When the last message was acknowledged or given up, once every producer has finished.
    pub fn all_sent_at(&self) -> Option<TrialTime> {
        let ends = self
            .of_kind(ProcessKind::Producer)
            .map(|(_, process)| process.state.counters[Counter::LoadEnded]);
        ends.clone().all(|at| at > 0).then(|| ends.max().map(TrialTime)).flatten()
    }

    /// One more than the highest message id that has been sent.
    pub fn id_limit(&self) -> u64 {
        self.all.iter().map(|process| process.state.counters[Counter::Ids] as u64).max().unwrap_or(0)
    }

    pub fn has_crashed(&self, kind: ProcessKind) -> bool {
        self.of_kind(kind).any(|(_, process)| process.crash().is_some())
    }

    pub fn totals(&self) -> Counters {
        self.all.iter().map(|process| process.state.counters).sum()
    }

    pub fn stop_all(mut self) -> Result<EndedProcesses> {
        self.proxy.iter().for_each(FaultProxy::stop_holding);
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
