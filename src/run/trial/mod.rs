//! One trial, from an empty topic to a judged result.

mod crew;
mod faults;
mod ground;
mod judge;
mod sampler;
mod warning;
mod watch;

use anyhow::Result;

use super::site::AgentLost;
use super::{Observer, Plan, Venue};
use crate::analysis::{Status, Summary, Trial};
use crew::Crew;
use ground::Ground;

/// `None` if it was interrupted.
pub fn conduct(venue: &mut Venue, plan: Plan<'_>, observer: &dyn Observer) -> Result<Option<Trial>> {
    if observer.is_interrupted() {
        return Ok(None);
    }
    let mut ground = Ground::new(plan);
    let outcome = ground.lay(venue, plan).and_then(|()| race(venue, &mut ground, plan, observer));
    ground.clear(venue, observer);
    let mut trial = match outcome {
        Ok(None) => return Ok(None),
        Ok(Some(trial)) => trial,
        Err(error) => abandoned(&error.downcast::<AgentLost>()?),
    };
    let design = &plan.entrant.design;
    let partitions = plan.case.partitions();
    trial.facts.barred_threads = design.barred_threads(partitions, plan.case.key_count() > 0);
    trial.summary = Summary {
        scenario: plan.scenario.name.clone(),
        consumer: design.name.clone(),
        strategy: design.strategy.name(),
        repeat: plan.repeat,
        broker: venue.kind().to_owned(),
        total_concurrency: design.slots(partitions).map(|slots| slots - trial.facts.barred_threads),
        ..trial.summary
    };
    trial.swept = plan.case.swept.clone();
    plan.entrant.expect.judge(&mut trial);
    Ok(Some(trial))
}

fn race(
    venue: &mut Venue,
    ground: &mut Ground,
    plan: Plan<'_>,
    observer: &dyn Observer,
) -> Result<Option<Trial>> {
    let access = venue.access(&ground.kafka, ground.redis.as_ref());
    let mut sites = std::mem::take(&mut venue.sites);
    let mut crew = Crew::new(&mut sites, &ground.setup, plan);
    let watched = crew.begin(&access).and_then(|()| watch::watch(&mut crew, venue, ground, plan, observer));
    // Whatever happened, the processes must go before their topic does.
    let disbanded = crew.disband();
    venue.sites = sites;
    match (watched?, disbanded?) {
        (Some(course), roster) => judge::judge(course, roster, venue, ground, plan).map(Some),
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
