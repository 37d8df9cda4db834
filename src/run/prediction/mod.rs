//! A run in the model. Its journals go through the same audit and judge as a real one's.

mod arrivals;
mod control;
mod coverage;
mod play;

use std::path::Path;

use anyhow::{Context, Result};

use super::facts;
use super::workload::{self, Workload};
use super::{Error, RunObserver, TrialPlan, estimate, order, provenance};
use crate::analysis::{
    self, BrokerKind, CallHistory, Disruption, EnvironmentFacts, Evidence, Incidents, InstanceHistory,
    LoadShape, Prediction, Run, Summary, Trial, TrialHistory, TrialJournals,
};
use crate::base::clock;
use crate::base::process::Scratch;
use crate::base::units::Span;
use crate::base::units::grouped;
use crate::consumer::simulated::{RoundTrips, START, SimulatedDependency, Simulation, SimulationSettings};
use crate::journal::{self, Journal, JournalReader};
use crate::scenario::{Outage, Scenario, dependency_facts};
use arrivals::Arrivals;
pub use control::covers;
pub use coverage::refusal;
use play::PredictedTimeline;

/// A trial with more messages than this takes long enough to be announced.
const MANY_MESSAGES: u64 = 5_000_000;

pub fn predict(scenario: &Scenario, observer: &dyn RunObserver) -> Result<Run, Error> {
    if let Some(what) = scenario.specs().find_map(|(case, spec)| refusal(case, &spec.design)) {
        return Err(Error::BadInput(format!(
            "the model does not cover {what}. Use `lagbench run`, or leave it out, as with --only"
        )));
    }
    let scratch = Scratch::new()?;
    let mut run = provenance::describe_prediction(scenario);
    let trials = order(scenario);
    for (index, &(case, spec, repeat)) in trials.iter().enumerate() {
        let messages = estimate::messages(case);
        let label = format!(
            "[{}/{}] {}: predicting {} messages",
            index + 1,
            trials.len(),
            spec.design.name,
            grouped(messages)
        );
        if messages > MANY_MESSAGES {
            observer.say(&label)
        } else {
            observer.status(&|| label.clone())
        }
        let plan = TrialPlan { scenario, case, spec, repeat, label: &label, later: None };
        let Some(trial) = trial(plan, scratch.path(), observer)? else { break };
        run.trials.push(trial);
        observer.record(&mut run)?;
    }
    run.interrupted = observer.is_interrupted();
    Ok(run)
}

/// `None` if it was interrupted.
pub(super) fn trial(
    plan: TrialPlan<'_>,
    scratch: &Path,
    observer: &dyn RunObserver,
) -> Result<Option<Trial>> {
    let TrialPlan { case, spec, .. } = plan;
    let (setup, traffic) = workload::draw(plan);
    let dependency = case.dependency_of(&spec.design);
    let folder = tempfile::tempdir_in(scratch)?;
    let journals = Journals(folder.path());
    let simulate_dependency = |settings| -> Result<_> {
        let journal = Journal::create(&journals.of_dependency())?;
        Ok(SimulatedDependency::new(settings, setup.seed, case.outages(Outage::Dependency), journal))
    };
    let simulation = Simulation::start(SimulationSettings {
        setup: setup.clone(),
        consumer: coverage::consumer(case, &spec.design)?,
        dependency: dependency.map(simulate_dependency).transpose()?,
        message_bytes: case.message_bytes(),
        round_trips: RoundTrips {
            kafka: case.network.kafka.map_or(0, Span::nanos),
            redis: case.network.redis.map_or(0, Span::nanos),
        },
        journal: Journal::create(&journals.of_consumer())?,
    });
    let arrivals = Arrivals::new(case, &traffic, setup.seed);
    let timeline = std::thread::scope(|scope| {
        play::play(simulation, arrivals.all_ahead(scope), arrivals.load_end(), plan, observer)
    })?;
    if observer.is_interrupted() {
        return Ok(None);
    }
    let eviction = timeline.eviction;
    let audited = match eviction {
        Some(_) => Trial::default(),
        None => {
            let workload = Workload::new(&setup, &traffic, dependency);
            audit(timeline, &arrivals, &workload, &journals, plan).context("cannot audit the prediction")?
        }
    };
    let evidence = Evidence {
        expect: spec.expect.clone(),
        consumer: facts::consumer(plan),
        environment: EnvironmentFacts {
            usual_ack_ms: clock::seconds(arrivals.delay) * 1e3,
            ..facts::environment(plan)
        },
        prediction: Some(Prediction { eviction }),
        ..audited.evidence
    };
    let summary = facts::named(audited.summary, BrokerKind::Model, plan);
    Ok(Some(Trial { summary, swept: case.swept.clone(), evidence, ..audited }.assessed()))
}

/// The scratch folder with the journals of one predicted trial.
struct Journals<'a>(&'a Path);

impl Journals<'_> {
    fn of_consumer(&self) -> std::path::PathBuf {
        self.0.join("consumer.journal")
    }

    fn of_dependency(&self) -> std::path::PathBuf {
        self.0.join("dependency.journal")
    }
}

fn audit(
    timeline: PredictedTimeline,
    arrivals: &Arrivals<'_>,
    workload: &Workload<'_>,
    journals: &Journals<'_>,
    plan: TrialPlan<'_>,
) -> Result<Trial> {
    let TrialPlan { case, spec, .. } = plan;
    let design = &spec.design;
    let faults = &timeline.faults;
    let events = TrialJournals {
        producers: vec![Box::new(arrivals.all().flat_map(|arrival| arrival.events().map(Ok)))],
        consumers: vec![Box::new(JournalReader::open(&journals.of_consumer())?)],
    };
    let history = TrialHistory {
        samples: timeline.samples,
        ids: timeline.sent,
        backlog: case.load.backlog.0,
        partitions: case.partitions(),
        messages: workload,
        shape: if case.load.is_paced() { LoadShape::Paced } else { LoadShape::BacklogOnly },
        start: START,
        released: START,
        warmup: case.load.warmup.nanos(),
        load_end: timeline.load_end,
        deadline: timeline.deadline,
        end: timeline.end,
        clock_uncertainty: 0,
        expiry: design.expiry.as_ref().map(|expiry| expiry.after.nanos()),
        faults: facts::marks(faults),
        by_commits: false,
        effects: None,
        final_state: timeline.final_state,
    };
    let mut trial = analysis::measure(events, &history, journals.0)?;
    if let Some(dependency) = case.dependency_of(design) {
        let history = CallHistory {
            events: Box::new(JournalReader::open(&journals.of_dependency())?),
            settings: dependency_facts(dependency, design),
            start: START,
            load_end: timeline.load_end,
            end: timeline.end,
            freezes: facts::windows(faults, Disruption::FrozenDependency),
            outages: facts::windows(faults, Disruption::Outage),
        };
        analysis::add_calls(&mut trial, history)?;
    }
    let instances = InstanceHistory {
        lifetimes: timeline.lifetimes,
        autoscale: design.autoscale,
        steps: &timeline.scaling,
        start: START,
        end: timeline.end,
    };
    analysis::add_instances(&mut trial, &instances);

    let totals = journal::counters(&journals.of_consumer());
    trial.evidence.time = facts::time(&totals);
    trial.evidence.incidents = Incidents {
        spared: timeline.spared,
        idle_instances: design.instances.0.saturating_sub(case.partitions() as u64),
        ..facts::incidents(&totals, faults)
    };
    // Nothing is late in the model.
    trial.summary = Summary {
        producer_delay_mean_ms: None,
        producer_delay_p99_ms: None,
        call_late_mean_ms: None,
        ..trial.summary
    };
    Ok(trial)
}
