//! One trial, from an empty topic to a judged result.

mod faults;
mod judge;
mod processes;
mod resources;
mod sampler;
mod warning;
mod watch;

use anyhow::Result;

use super::machine::AgentLost;
use super::{Observer, Plan, Servers};
use crate::analysis::{Status, Summary, Trial};
use processes::ProcessSet;
use resources::TrialResources;

/// `None` if it was interrupted.
pub fn conduct(servers: &mut Servers, plan: Plan<'_>, observer: &dyn Observer) -> Result<Option<Trial>> {
    if observer.is_interrupted() {
        return Ok(None);
    }
    let mut resources = TrialResources::new(plan);
    let outcome =
        resources.create(servers, plan).and_then(|()| race(servers, &mut resources, plan, observer));
    resources.remove(servers, observer);
    let mut trial = match outcome {
        Ok(None) => return Ok(None),
        Ok(Some(trial)) => trial,
        Err(error) => abandoned(&error.downcast::<AgentLost>()?),
    };
    let design = &plan.spec.design;
    let partitions = plan.case.partitions();
    let usable = design.total_concurrency(partitions, plan.case.key_count() > 0);
    trial.facts.barred_threads = design.slots(partitions).unwrap_or(0) - usable.unwrap_or(0);
    trial.summary = Summary {
        scenario: plan.scenario.name.clone(),
        consumer: design.name.clone(),
        strategy: design.strategy.name(),
        repeat: plan.repeat,
        broker: servers.kind().to_owned(),
        total_concurrency: usable,
        ..trial.summary
    };
    trial.swept = plan.case.swept.clone();
    plan.spec.expect.judge(&mut trial);
    Ok(Some(trial))
}

fn race(
    servers: &mut Servers,
    resources: &mut TrialResources,
    plan: Plan<'_>,
    observer: &dyn Observer,
) -> Result<Option<Trial>> {
    let access = servers.access(&resources.kafka, resources.redis.as_ref());
    let mut machines = std::mem::take(&mut servers.machines);
    let mut processes = ProcessSet::new(&mut machines, &resources.setup, plan);
    let watched = processes
        .begin(&access)
        .and_then(|()| watch::watch(&mut processes, servers, resources, plan, observer));
    // Whatever happened, the processes must go before their topic does.
    let stopped = processes.stop_all();
    servers.machines = machines;
    match (watched?, stopped?) {
        (Some(timeline), ended) => judge::judge(timeline, ended, servers, resources, plan).map(Some),
        (None, _) => Ok(None),
    }
}

fn abandoned(lost: &AgentLost) -> Trial {
    let mut trial = Trial::default();
    trial.summary.status = Status::Invalid;
    trial.facts.unmeasured = true;
    trial.warnings.push(format!(
        "Invalid: {lost}, and its records went with it. See why it ended, start it again and rerun."
    ));
    trial
}
