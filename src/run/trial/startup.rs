//! Starts a trial's processes, in the order that its kind of consumer chooses.

use anyhow::{Result, bail};
use nix::sys::signal::Signal;

use super::processes::{ProcessKind, ProcessSet, TrialProcess};
use super::resources::TrialResources;
use crate::base::clock::{self, Nanos, SECOND};
use crate::consumer::{ConsumerExited, Launcher, Setup, Started, TrialLifecycle};
use crate::journal::event::{Counter, Counters};
use crate::run::{DurationEstimate, RunObserver, Servers, TrialPhase, TrialPlan};

struct TrialLauncher<'a, 'b> {
    processes: &'a mut ProcessSet<'b>,
    servers: &'a Servers,
    resources: &'a TrialResources,
    plan: TrialPlan<'a>,
    observer: &'a dyn RunObserver,
}

/// Returns once the clock can start. `None` if the consumer did not join its group, or the run was interrupted.
pub fn start(
    processes: &mut ProcessSet<'_>,
    servers: &Servers,
    resources: &TrialResources,
    lifecycle: &dyn TrialLifecycle,
    plan: TrialPlan<'_>,
    observer: &dyn RunObserver,
) -> Result<Option<Started>> {
    let mut launcher = TrialLauncher { processes, servers, resources, plan, observer };
    if !launcher.start_dependency()? {
        return Ok(None);
    }
    lifecycle.start(&mut launcher)
}

impl TrialLauncher<'_, '_> {
    /// The dependency starts first, because the consumers are told its port. False if the run was interrupted.
    fn start_dependency(&mut self) -> Result<bool> {
        let Some(task) = self.resources.dependency_task(self.plan.case) else { return Ok(true) };
        let id = self.processes.spawn_dependency(task)?;
        // No other process has been started yet.
        let listening =
            <dyn Launcher>::wait(self, Nanos::MAX, |launcher| launcher.all_are_ready().then_some(()))?;
        self.processes.set_dependency_port(self.processes.all[id].state.counters[Counter::Port]);
        Ok(listening.is_some())
    }
}

impl Launcher for TrialLauncher<'_, '_> {
    fn setup(&self) -> &Setup {
        &self.resources.setup
    }

    fn backlog(&self) -> (u64, u64) {
        let messages = self.plan.case.load.backlog.0;
        (messages, messages * self.plan.case.message_bytes())
    }

    fn spawn_producers(&mut self) -> Result<()> {
        self.processes.spawn_producers()
    }

    fn spawn_consumers(&mut self) -> Result<()> {
        for (role, index) in self.plan.spec.design.processes() {
            self.processes.spawn(role, index)?;
        }
        Ok(())
    }

    fn suspend_instances(&mut self) -> Result<()> {
        self.processes.signal_instances(Signal::SIGSTOP)
    }

    fn tick(&mut self) -> Result<()> {
        self.processes.tick()?;
        let sent = self.processes.totals()[Counter::Acked] as u64;
        self.observer.progress(&self.plan.progress(
            TrialPhase::Starting,
            sent,
            0,
            DurationEstimate::of(self.plan.case),
        ));
        for process in &self.processes.all {
            let Some((status, output)) = process.crash() else { continue };
            let (consumer, output) = (&self.plan.spec.design.name, output.trim_start_matches("error: "));
            let text = format!("`{consumer}` cannot start: {} ended ({status}).\n{output}", process.name());
            if process.is_consumer() {
                bail!(ConsumerExited(text));
            }
            bail!(text);
        }
        Ok(())
    }

    fn is_interrupted(&self) -> bool {
        self.observer.is_interrupted()
    }

    fn producers_are_ready(&self) -> bool {
        self.processes.of_kind(ProcessKind::Producer).all(|(_, process)| is_ready(process))
    }

    fn all_are_ready(&self) -> bool {
        let relays = self.plan.spec.design.relays();
        self.processes.all.iter().all(|process| {
            let is_relay = relays.iter().any(|role| process.kind == ProcessKind::Consumer(*role));
            is_ready(process) && (!is_relay || process.state.counters[Counter::Held] > 0)
        })
    }

    fn instance_counters(&self) -> Vec<Counters> {
        self.processes.of_kind(ProcessKind::INSTANCE).map(|(_, process)| process.state.counters).collect()
    }

    fn partitions_per_member(&self) -> Option<Vec<usize>> {
        self.servers.cluster.as_ref()?.admin.partitions_per_member(&self.resources.setup.name)
    }

    fn has_committed(&self) -> bool {
        let positions = self.resources.offsets[0].1.positions(clock::duration(SECOND));
        positions.is_ok_and(|positions| positions.committed.iter().any(|offset| *offset > 0))
    }
}

fn is_ready(process: &TrialProcess) -> bool {
    process.state.counters[Counter::Ready] > 0
}
