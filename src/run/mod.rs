//! A run: chooses the servers, and runs the trials one at a time.

mod advice;
mod capacity;
mod demand;
mod effects;
mod empty_group;
mod estimate;
mod facts;
mod guess;
mod hunt;
mod id_header;
mod injector;
#[cfg(test)]
mod laws;
mod machine;
mod mock_limits;
mod options;
mod pool;
mod predict;
mod prediction;
mod process_control;
mod provenance;
mod proxy;
mod scaler;
mod search;
mod servers;
mod trial;
mod tune;
mod workload;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::analysis::{Run, Trial};
use crate::load::AwkwardShares;
use crate::scenario::{Case, ConsumerSpec, Scenario};
pub use capacity::capacity;
pub use estimate::DurationEstimate;
pub use hunt::{HuntLimits, hunt};
pub use machine::{CHILD_COMMAND, serve_as_child};
pub use mock_limits::needs_real_kafka;
pub use options::{BrokerChoice, Options};
pub use pool::{AgentPermissions, serve_as_agent};
pub use predict::predict;
pub use prediction::refusal as model_refusal;
use servers::Servers;
pub use tune::{TuneMode, tune};

/// Why a run did not take place. The text names the cause and a remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options are wrong, or do not go with the scenario.
    #[error("{0}")]
    BadInput(String),
    /// A server, a program or the disk is missing or failed.
    #[error("{0}")]
    CouldNotRun(String),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Error {
        Error::CouldNotRun(format!("{error:#}"))
    }
}

/// Receives a run's messages, progress and results, and can interrupt the run.
pub trait RunObserver {
    fn say(&self, _text: &str) {}

    fn progress(&self, _progress: &RunProgress<'_>) {}

    /// Shows the progress of work other than a trial. `line` is called only if the text will be shown.
    fn status(&self, _line: &dyn Fn() -> String) {}

    /// Called after each trial, which is then the last in `run.trials`.
    fn record(&self, _run: &mut Run) -> anyhow::Result<()> {
        Ok(())
    }

    /// Once this is set, the run ends with the trials that it has finished.
    fn interrupt(&self) -> &AtomicBool {
        static NEVER: AtomicBool = AtomicBool::new(false);
        &NEVER
    }

    fn is_interrupted(&self) -> bool {
        self.interrupt().load(Relaxed)
    }
}

/// The stage that a running trial is in.
#[derive(Clone, Copy)]
pub enum TrialPhase {
    Starting,
    Load,
    Drain,
}

/// How far the current trial has come, for the progress line.
pub struct RunProgress<'a> {
    pub label: &'a str,
    pub phase: TrialPhase,
    pub sent: u64,
    pub settled: u64,
    /// The time left in the whole run, if it is known.
    pub left: Option<DurationEstimate>,
}

/// One trial to run or predict: a consumer, its case and its repeat.
#[derive(Clone, Copy)]
struct TrialPlan<'a> {
    scenario: &'a Scenario,
    case: &'a Case,
    spec: &'a ConsumerSpec,
    repeat: u32,
    label: &'a str,
    /// How long the trials after this one will take.
    later: Option<DurationEstimate>,
    purpose: TrialPurpose,
}

/// What a trial is run for.
#[derive(Clone, Copy, PartialEq)]
enum TrialPurpose {
    Run,
    /// A trial of `capacity` or `tune`.
    Search,
    /// Only its counts matter, and its requests are traced.
    Hunt,
    /// The same, for a service that is known to lose messages. It does not get the whole drain for a missing effect.
    HuntKnownLoss,
}

impl TrialPurpose {
    fn is_hunt(self) -> bool {
        matches!(self, TrialPurpose::Hunt | TrialPurpose::HuntKnownLoss)
    }

    /// Whether speed is of no interest. That holds for a scenario that disturbs requests or sends awkward input,
    /// and expects only counts.
    fn ignores_speed(self, case: &Case, spec: &ConsumerSpec) -> bool {
        let tests_handling = case.needs_proxy() || !AwkwardShares::of(&case.load).are_zero();
        self.is_hunt() || self == TrialPurpose::Run && tests_handling && spec.expect.has_only_counts()
    }

    /// Whether a slow host only gets a warning. That also holds for a test of the user's own service, in which no
    /// speed is expected or compared.
    fn tests_only_counts(self, case: &Case, spec: &ConsumerSpec) -> bool {
        let is_alone = case.consumers.len() == 1 && case.swept.is_empty();
        let tests_service = self == TrialPurpose::Run && is_alone && spec.design.needs().users_program;
        self.ignores_speed(case, spec) || tests_service && spec.expect.has_only_counts()
    }
}

impl<'a> TrialPlan<'a> {
    fn new(
        scenario: &'a Scenario,
        case: &'a Case,
        spec: &'a ConsumerSpec,
        repeat: u32,
        label: &'a str,
    ) -> Self {
        TrialPlan { scenario, case, spec, repeat, label, later: None, purpose: TrialPurpose::Run }
    }

    /// A trial of a search, whose case has one consumer.
    fn probe(scenario: &'a Scenario, case: &'a Case, repeat: u32, label: &'a str) -> TrialPlan<'a> {
        TrialPlan {
            purpose: TrialPurpose::Search,
            ..TrialPlan::new(scenario, case, &case.consumers[0], repeat, label)
        }
    }
}

/// Runs every trial of a scenario, and prints nothing.
pub fn run(scenario: &Scenario, options: &Options) -> Result<Run, Error> {
    struct Silent;
    impl RunObserver for Silent {}
    run_observed(scenario, options, &Silent)
}

/// The trials in the order that they run. Each repeat starts with another consumer, so that none
/// always has the coldest broker.
pub fn order(scenario: &Scenario) -> Vec<(&Case, &ConsumerSpec, u32)> {
    let mut trials = Vec::new();
    for repeat in 0..scenario.repeats {
        for case in &scenario.cases {
            let rotated = case.consumers.iter().cycle().skip(repeat as usize).take(case.consumers.len());
            trials.extend(rotated.map(|spec| (case, spec, repeat + 1)));
        }
    }
    trials
}

pub fn run_observed(
    scenario: &Scenario,
    options: &Options,
    observer: &dyn RunObserver,
) -> Result<Run, Error> {
    let began = Instant::now();
    let mut run = with_servers(
        scenario,
        options,
        needs_real_kafka(scenario),
        TrialPurpose::Run,
        observer,
        |servers, run| {
            let trials = order(scenario);
            for (index, &(case, spec, repeat)) in trials.iter().enumerate() {
                let swept: String = case.swept.iter().map(|(key, value)| format!(" {key}={value}")).collect();
                let label = format!("[{}/{}] {}{swept}", index + 1, trials.len(), spec.design.name);
                let later =
                    Some(trials[index + 1..].iter().map(|(case, ..)| DurationEstimate::of(case)).sum());
                let plan = TrialPlan { later, ..TrialPlan::new(scenario, case, spec, repeat, &label) };
                if run_and_record(servers, plan, run, observer)?.is_none() {
                    break;
                }
            }
            Ok(())
        },
    )?;
    advice::add(&mut run, scenario, began.elapsed(), observer)?;
    guess::add_limits(&mut run, scenario, observer)?;
    Ok(run)
}

fn with_servers(
    scenario: &Scenario,
    options: &Options,
    needs_real_kafka: Option<String>,
    purpose: TrialPurpose,
    observer: &dyn RunObserver,
    trials: impl FnOnce(&mut Servers, &mut Run) -> anyhow::Result<()>,
) -> Result<Run, Error> {
    let mut servers = Servers::open(scenario, options, needs_real_kafka, purpose, observer)?;
    let mut run = provenance::describe(scenario, &servers);
    let outcome = trials(&mut servers, &mut run);
    servers.close(Duration::from_secs(60), observer);
    run.interrupted = observer.is_interrupted();
    outcome.or_else(|error| if run.interrupted { Ok(()) } else { Err(error) })?;
    Ok(run)
}

/// Runs one trial and adds it to the run. `None` if the run cannot go on.
fn run_and_record<'a>(
    servers: &mut Servers,
    plan: TrialPlan<'_>,
    run: &'a mut Run,
    observer: &dyn RunObserver,
) -> anyhow::Result<Option<&'a Trial>> {
    let Some(trial) = trial::run(servers, plan, observer)? else { return Ok(None) };
    provenance::note_redis(run, servers);
    run.trials.push(trial);
    observer.record(run)?;
    Ok(run.trials.last().filter(|trial| trial.evidence.is_measured()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scenario_without_a_question_of_speed_tests_only_counts() {
        let tests_only_counts = |text: String| {
            let text = format!("load = {{ rate = '9/s', duration = '9s' }}\n{text}");
            let scenario = Scenario::parse("s.toml", text, ".".as_ref(), &[]).unwrap();
            scenario.specs().all(|(case, spec)| TrialPurpose::Run.tests_only_counts(case, spec))
        };
        let service = "{ strategy = 'external', command = ['true'] }";
        let (inline, counts) = ("{ strategy = 'inline' }", "expect.max_lost = 0");
        let on_event = "fault = [{ when = 'commit', kill = 'consumer' }]";
        assert!(tests_only_counts(format!("consumer = [{service}]\n{counts}")));
        assert!(tests_only_counts(format!("consumer = [{service}, {inline}]\n{counts}\n{on_event}")));
        for of_speed in [
            format!("consumer = [{service}]"),
            format!("consumer = [{service}]\n{counts}\nexpect.max_p99 = '1s'"),
            format!("consumer = [{service}]\n{counts}\nsweep.'defaults.instances' = [1, 2]"),
            format!("consumer = [{service}, {inline}]\n{counts}"),
            format!("consumer = [{inline}]\n{counts}"),
        ] {
            assert!(!tests_only_counts(of_speed.clone()), "{of_speed}");
        }
    }
}
