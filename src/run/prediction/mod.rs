//! A run in the model. Its journals go through the same audit and judge as a real one's.

mod coverage;

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::facts::{self, FiredFault};
use super::workload::{self, Workload};
use super::{Error, Observer, Plan, estimate, order, provenance};
use crate::analysis::{
    self, BrokerKind, CallHistory, Disruption, EnvironmentFacts, Evidence, FinalBrokerState, GroupProgress,
    Incidents, InstanceHistory, LoadShape, Prediction, Run, Summary, Trial, TrialHistory,
};
use crate::base::clock;
use crate::base::process::Scratch;
use crate::base::units::grouped;
use crate::journal::{self, JournalReader};
use crate::model::{self, Experiment, Outcome, START};
use crate::scenario::{Action, Scenario, Target, dependency_facts};
pub use coverage::{covers, refusal};

/// A trial of so many messages takes long enough to be announced.
const MANY_MESSAGES: u64 = 5_000_000;

pub fn predict(scenario: &Scenario, observer: &dyn Observer) -> Result<Run, Error> {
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
        let plan = Plan { scenario, case, spec, repeat, label: &label, later: None };
        let Some(trial) = trial(plan, scratch.path(), observer)? else { break };
        run.trials.push(trial);
        observer.record(&mut run)?;
    }
    run.interrupted = observer.is_interrupted();
    Ok(run)
}

/// `None` if it was interrupted.
pub(super) fn trial(plan: Plan<'_>, scratch: &Path, observer: &dyn Observer) -> Result<Option<Trial>> {
    let Plan { case, spec, .. } = plan;
    let (setup, traffic) = workload::draw(plan);
    let traffic = Rc::new(traffic);
    let dependency = case.dependency_of(&spec.design);
    let folder = tempfile::tempdir_in(scratch)?;
    let journals = Journals(folder.path());
    let experiment = Experiment {
        setup: &setup,
        load: &case.load,
        traffic: Rc::clone(&traffic),
        message_bytes: case.message_bytes(),
        network: case.network,
        dependency,
        outages: case.windows(Action::DependencyOutage),
        freezes: case.windows(Action::Freeze(Target::Dependency)),
        group_faults: case.faults.iter().filter_map(coverage::group_fault).collect(),
        journal: &journals.of_consumer(),
        dependency_journal: &journals.of_dependency(),
    };
    let mut outcome = model::play(experiment, observer.interrupt())?;
    if observer.is_interrupted() {
        return Ok(None);
    }
    let audited = match outcome.eviction {
        Some(_) => Trial::default(),
        None => {
            let workload = Workload::new(&setup, &traffic, dependency);
            audit(&mut outcome, &workload, &journals, plan).context("cannot audit the prediction")?
        }
    };
    let evidence = Evidence {
        expect: spec.expect.clone(),
        consumer: facts::consumer(plan),
        environment: EnvironmentFacts {
            usual_ack_ms: clock::seconds(outcome.delivery) * 1e3,
            ..facts::environment(plan)
        },
        prediction: Some(Prediction { eviction: outcome.eviction }),
        ..audited.evidence
    };
    let summary = facts::named(audited.summary, BrokerKind::Model, plan);
    Ok(Some(Trial { summary, swept: case.swept.clone(), evidence, ..audited }.assessed()))
}

/// The folder that holds them.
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
    outcome: &mut Outcome,
    workload: &Workload<'_>,
    journals: &Journals<'_>,
    plan: Plan<'_>,
) -> Result<Trial> {
    let Plan { case, spec, .. } = plan;
    let design = &spec.design;
    let applied = case.faults.iter().filter(|fault| fault.applies_to(design));
    let (mut fired, spared): (Vec<_>, Vec<_>) =
        applied.partition(|fault| START + fault.at.nanos() <= outcome.end);
    fired.sort_by_key(|fault| fault.at);
    let faults: Vec<FiredFault> =
        fired.iter().map(|fault| FiredFault::new(fault, START + fault.at.nanos())).collect();
    // The model loses nothing, so all that is unfinished counts as uncommitted.
    let final_state = FinalBrokerState {
        progress: GroupProgress::Committed(vec![0; case.partitions()]),
        starts: vec![0; case.partitions()],
        queued: std::mem::take(&mut outcome.relayed),
        dead: std::mem::take(&mut outcome.dead_letters),
        ..FinalBrokerState::default()
    };
    let history = TrialHistory {
        samples: std::mem::take(&mut outcome.samples),
        producers: vec![outcome.sending(workload.traffic)],
        consumers: vec![Box::new(JournalReader::open(&journals.of_consumer())?)],
        ids: outcome.sent,
        backlog: case.load.backlog.0,
        partitions: case.partitions(),
        messages: workload,
        shape: if case.load.is_paced() { LoadShape::Paced } else { LoadShape::BacklogOnly },
        start: START,
        released: START,
        warmup: case.load.warmup.nanos(),
        load_end: outcome.load_end,
        deadline: outcome.deadline,
        end: outcome.end,
        clock_uncertainty: 0,
        expiry: design.expiry.as_ref().map(|expiry| expiry.after.nanos()),
        faults: facts::marks(&faults),
        by_commits: false,
        effects: None,
        final_state,
    };
    let mut trial = analysis::measure(history, journals.0)?;
    if let Some(dependency) = case.dependency_of(design) {
        let history = CallHistory {
            events: Box::new(JournalReader::open(&journals.of_dependency())?),
            settings: dependency_facts(dependency, design),
            start: START,
            load_end: outcome.load_end,
            end: outcome.end,
            freezes: facts::windows(&faults, Disruption::FrozenDependency),
            outages: facts::windows(&faults, Disruption::Outage),
        };
        analysis::add_calls(&mut trial, history)?;
    }
    let instances = InstanceHistory {
        lifetimes: std::mem::take(&mut outcome.lifetimes),
        autoscale: design.autoscale,
        steps: &outcome.scaling,
        start: START,
        end: outcome.end,
    };
    analysis::add_instances(&mut trial, &instances);

    let totals = journal::counters(&journals.of_consumer());
    trial.evidence.time = facts::time(&totals);
    trial.evidence.incidents = Incidents {
        spared: spared.into_iter().map(facts::spared).collect(),
        idle_instances: design.instances.0.saturating_sub(case.partitions() as u64),
        ..facts::incidents(&totals, &faults)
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
