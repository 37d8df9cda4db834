//! Starts a trial's processes, and waits until the clock can start.

use std::cell::Cell;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;

use super::processes::{Process, ProcessKind, ProcessSet};
use super::resources::TrialResources;
use crate::base::clock::{self, Nanos, SECOND};
use crate::consumer::External;
use crate::journal::event::Counter;
use crate::run::share_group::ShareTimes;
use crate::run::{Observer, Phase, Plan, Servers, TimeRange};

const JOINING: Nanos = 90 * SECOND;
/// A backlog up to this size is written in well under any session timeout.
const QUICK_FILL_MESSAGES: u64 = 200_000;
const QUICK_FILL_BYTES: u64 = 100_000_000;

pub enum Startup {
    Ready {
        idle_instances: u64,
        /// A program's instances are stopped until the clock starts.
        held: bool,
        /// Some of a program's instances were at work before the others had joined.
        joined_late: bool,
    },
    /// A program ended or gave up before it joined, or the run was interrupted.
    Failed,
}

struct Starter<'a, 'b> {
    processes: &'a mut ProcessSet<'b>,
    servers: &'a Servers,
    resources: &'a TrialResources,
    plan: Plan<'a>,
    observer: &'a dyn Observer,
}

pub fn start(
    processes: &mut ProcessSet<'_>,
    servers: &Servers,
    resources: &TrialResources,
    plan: Plan<'_>,
    observer: &dyn Observer,
) -> Result<Startup> {
    let mut starter = Starter { processes, servers, resources, plan, observer };
    if !starter.start_dependency()? {
        return Ok(Startup::Failed);
    }
    let startup = match plan.spec.design.program() {
        None => starter.start_built_in()?,
        Some(program) if starter.can_hold_programs() => starter.start_held_programs(program)?,
        Some(program) => starter.start_programs(program)?,
    };
    Ok(startup.unwrap_or(Startup::Failed))
}

impl Starter<'_, '_> {
    /// It comes first, since the consumers are told its port. False if the run was interrupted.
    fn start_dependency(&mut self) -> Result<bool> {
        let Some(task) = self.resources.dependency_task(self.plan.case) else { return Ok(true) };
        let id = self.processes.spawn_dependency(task)?;
        let listening = self.wait(Nanos::MAX, |it| is_ready(&it.processes.all[id]).then_some(()))?;
        self.processes.set_dependency_port(self.processes.all[id].state.counters[Counter::Port]);
        Ok(listening.is_some())
    }

    /// They fetch nothing before the clock starts, so they can join while the backlog is written.
    fn start_built_in(&mut self) -> Result<Option<Startup>> {
        self.processes.spawn_producers()?;
        // A share group's members cannot poll meanwhile, so a large backlog would get them evicted.
        if self.resources.share_times.is_some() && !self.await_producers()? {
            return Ok(None);
        }
        self.spawn_consumers()?;
        if !self.await_producers()? {
            return Ok(None);
        }
        let shares = match self.resources.share_times {
            Some(times) => self.await_share_group(times)?.map(|()| Vec::new()),
            None => self.wait(JOINING, |it| it.even_shares().filter(|_| it.all_are_ready()))?,
        };
        ensure!(
            shares.is_some() || self.observer.is_interrupted(),
            "`{}` was given no partitions in 90 s. Check its `kafka` properties, and that the broker supports them",
            self.plan.spec.design.name
        );
        Ok(shares.map(|shares| Startup::Ready {
            idle_instances: idle(&shares),
            held: false,
            joined_late: false,
        }))
    }

    /// Until every member has partitions, and the broker has stopped moving them.
    fn await_share_group(&mut self, times: ShareTimes) -> Result<Option<()>> {
        let last_change = Cell::new((0, clock::now()));
        self.wait(JOINING, |it| {
            let assignments = it.processes.totals()[Counter::Assignments];
            if assignments != last_change.get().0 {
                last_change.set((assignments, clock::now()));
            }
            (it.all_are_ready() && clock::now() - last_change.get().1 > times.assigning).then_some(())
        })
    }

    /// A program begins as soon as it has joined, so its backlog is there before it starts.
    fn start_programs(&mut self, program: &External) -> Result<Option<Startup>> {
        self.processes.spawn_producers()?;
        if !self.await_producers()? {
            return Ok(None);
        }
        self.spawn_consumers()?;
        let several = self.plan.spec.design.instances.0 > 1;
        self.wait(program.join_within.nanos(), |it| match it.even_shares() {
            Some(shares) => {
                Some(Startup::Ready { idle_instances: idle(&shares), held: false, joined_late: false })
            }
            None => it.is_at_work().then_some(Startup::Ready {
                idle_instances: 0,
                held: false,
                joined_late: several,
            }),
        })
    }

    fn can_hold_programs(&self) -> bool {
        let case = self.plan.case;
        let backlog = case.load.backlog.0;
        let quick = backlog <= QUICK_FILL_MESSAGES && backlog * case.message_bytes() <= QUICK_FILL_BYTES;
        self.plan.spec.design.instances.0 > 1 && backlog > 0 && quick
    }

    /// The first instance would have the backlog to itself, and then a rebalance. So all join an empty
    /// topic, and are stopped while it is filled.
    fn start_held_programs(&mut self, program: &External) -> Result<Option<Startup>> {
        self.spawn_consumers()?;
        let Some(shares) = self.wait(program.join_within.nanos(), Starter::whole_shares)? else {
            return Ok(None);
        };
        self.processes.signal_instances(Signal::SIGSTOP)?;
        self.processes.spawn_producers()?;
        let filled = self.await_producers()?;
        Ok(filled.then(|| Startup::Ready { idle_instances: idle(&shares), held: true, joined_late: false }))
    }

    fn spawn_consumers(&mut self) -> Result<()> {
        for (role, index) in self.plan.spec.design.processes() {
            self.processes.spawn(role, index)?;
        }
        Ok(())
    }

    fn await_producers(&mut self) -> Result<bool> {
        let filled = self.wait(Nanos::MAX, |it| {
            it.processes.of_kind(ProcessKind::Producer).all(|(_, process)| is_ready(process)).then_some(())
        })?;
        Ok(filled.is_some())
    }

    /// `None` if the time passes, a program ends, or the run is interrupted.
    fn wait<T>(&mut self, limit: Nanos, found: impl Fn(&Self) -> Option<T>) -> Result<Option<T>> {
        let until = clock::now() + limit;
        let design = &self.plan.spec.design;
        while clock::now() < until && !self.observer.is_interrupted() {
            self.processes.tick()?;
            let sent = self.processes.totals()[Counter::Acked] as u64;
            self.observer.progress(&self.plan.progress(
                Phase::Starting,
                sent,
                0,
                TimeRange::of(self.plan.case),
            ));
            for process in &self.processes.all {
                let Some((status, words)) = process.crash() else { continue };
                if process.is_consumer() && !design.is_built_in() {
                    return Ok(None);
                }
                let words = words.trim_start_matches("error: ");
                bail!("`{}` cannot start: {} ended ({status}).\n{words}", design.name, process.name());
            }
            if let Some(found) = found(self) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn all_are_ready(&self) -> bool {
        let relays = self.plan.spec.design.relays();
        self.processes.all.iter().all(|process| {
            let is_relay = relays.iter().any(|role| process.kind == ProcessKind::Consumer(*role));
            is_ready(process) && (!is_relay || process.state.counters[Counter::Held] > 0)
        })
    }

    fn is_at_work(&self) -> bool {
        let has_committed = || {
            let positions = self.resources.offsets[0].1.positions(clock::duration(SECOND));
            positions.is_ok_and(|positions| positions.committed.iter().any(|offset| *offset > 0))
        };
        self.processes.totals()[Counter::Settled] > 0 || has_committed()
    }

    /// The partitions of each instance, once no rebalance is left that would even them out.
    fn even_shares(&self) -> Option<Vec<usize>> {
        let shares = self.whole_shares()?;
        (shares.iter().max()? - shares.iter().min()? <= 1).then_some(shares)
    }

    /// The partitions of each instance, once all have joined and every partition has one.
    fn whole_shares(&self) -> Option<Vec<usize>> {
        let design = &self.plan.spec.design;
        let by_broker =
            || self.servers.cluster.as_ref()?.admin.partitions_per_member(&self.resources.setup.name);
        let shares = if design.is_built_in() {
            // Under the consumer protocol, a member that gets no partition is not told so.
            let silent_ones_joined =
                design.has_broker_session() && by_broker()?.len() == design.instances.get();
            let counters =
                self.processes.of_kind(ProcessKind::INSTANCE).map(|(_, process)| process.state.counters);
            let joined = counters.filter(|counters| silent_ones_joined || counters[Counter::Assignments] > 0);
            joined.map(|counters| counters[Counter::Held] as usize).collect()
        } else {
            by_broker()?
        };
        let whole = shares.len() == design.instances.get()
            && shares.iter().sum::<usize>() == self.resources.setup.partitions;
        whole.then_some(shares)
    }
}

fn is_ready(process: &Process) -> bool {
    process.state.counters[Counter::Ready] > 0
}

fn idle(shares: &[usize]) -> u64 {
    shares.iter().filter(|held| **held == 0).count() as u64
}
