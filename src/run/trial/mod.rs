//! One trial, from an empty topic to an assessed result.

mod control;
mod ending;
mod evidence;
mod meters;
mod missed_signals;
mod owed;
mod processes;
mod resources;
mod sampler;
mod startup;
mod topics;
mod watch;

use anyhow::Result;

use super::machine::AgentLost;
use super::{RunObserver, Servers, TrialPlan};
use crate::analysis::{DiscardedTrial, Trial};
use crate::consumer::TrialLifecycle;
use missed_signals::GroupMonitor;
use processes::ProcessSet;
use resources::TrialResources;

/// An invalid trial is tried once more, unless the scenario is at fault. `None` if it was interrupted.
pub fn run(servers: &mut Servers, plan: TrialPlan<'_>, observer: &dyn RunObserver) -> Result<Option<Trial>> {
    let Some(first) = attempt(servers, plan, observer)? else { return Ok(None) };
    if !first.assessment.deserves_another_try() || !first.evidence.is_measured() {
        return Ok(Some(first));
    }
    observer.say(&format!("{} was invalid, and is tried once more", plan.label));
    let Some(second) = attempt(servers, plan, observer)? else { return Ok(Some(first)) };
    let discarded =
        Some(DiscardedTrial { invalid_reasons: first.assessment.invalid_reasons, summary: first.summary });
    Ok(Some(Trial { discarded, ..second }))
}

fn attempt(servers: &mut Servers, plan: TrialPlan<'_>, observer: &dyn RunObserver) -> Result<Option<Trial>> {
    if observer.is_interrupted() {
        return Ok(None);
    }
    let mut resources = TrialResources::new(plan);
    let outcome = resources
        .create(servers, plan, observer.interrupt())
        .and_then(|mut lifecycle| measure(servers, &mut resources, lifecycle.as_mut(), plan, observer));
    resources.remove(servers, observer);
    let trial = match outcome {
        Ok(trial) => trial,
        Err(error) => Some(evidence::without_journals(error.downcast::<AgentLost>()?, servers, plan)),
    };
    Ok(trial.map(Trial::assessed))
}

fn measure(
    servers: &mut Servers,
    resources: &mut TrialResources,
    lifecycle: &mut dyn TrialLifecycle,
    plan: TrialPlan<'_>,
    observer: &dyn RunObserver,
) -> Result<Option<Trial>> {
    let access = resources.access(servers, plan.case.network)?;
    let sends_signals = !plan.case.faults.is_empty() || plan.spec.design.autoscale.is_some();
    let monitor = (sends_signals && lifecycle.can_escape_signals())
        .then(|| GroupMonitor::start(&resources.kafka, &resources.setup.name, resources.setup.partitions))
        .transpose()?;
    let mut machines = std::mem::take(&mut servers.machines);
    let mut processes = ProcessSet::new(&mut machines, &resources.setup, plan);
    let watched = processes.begin(&access).and_then(|()| {
        let started = startup::start(&mut processes, servers, resources, lifecycle, plan, observer)?;
        watch::watch(started, &mut processes, servers, resources, lifecycle, plan, observer)
    });
    // Whatever happened, the processes must be stopped before their topic is deleted.
    let ended = processes.stop_all();
    servers.machines = machines;
    servers.scratch.require_room()?;
    let timeline = watched?;
    let ended = ended?;
    if observer.is_interrupted() {
        return Ok(None);
    }
    let survivor = monitor.map(|monitor| monitor.find_survivor(&ended, timeline.start)).transpose()?;
    let mut trial = evidence::gather(timeline, &ended, servers, resources, lifecycle, plan, observer)?;
    trial.evidence.environment.missed_by_signal = survivor.flatten();
    Ok(Some(trial))
}
