//! Tries settings under variants of the load, in the model or for real, and remembers how each did.

use std::collections::HashMap;
use std::time::Duration;

use crate::analysis::{
    BacklogClearing, DeploymentCost, Judgement, LoadVariant, Run, SearchDirection, Standing, Trial, TuningEnd,
};
use crate::base::process::Scratch;
use crate::base::units::{Count, Rate};
use crate::load::Load;
use crate::run::{
    DurationEstimate, Error, Options, RunObserver, Servers, TrialPlan, TrialPurpose, estimate, prediction,
    provenance, run_and_record,
};
use crate::scenario::{Case, Scenario, SearchPoint, SearchSpace};

/// A prediction's fixed cost is about that of playing this many messages.
const PREDICTION_OVERHEAD_MESSAGES: u64 = 5000;
/// The backlog whose clearing a real trial times is this share of the load. A consumer with 10% to spare clears it halfway.
const BACKLOG_SHARE: f64 = 0.05;

/// Why a search ended before it was complete.
pub enum SearchStop {
    Early(TuningEnd),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for SearchStop {
    fn from(error: E) -> SearchStop {
        SearchStop::Failed(error.into())
    }
}

/// How much `tune` plays in the model. Tests play less than the default.
#[derive(Clone, Copy)]
pub struct PredictionBudget {
    /// A scan in fine steps is made only if its predictions have no more messages than this together.
    pub scan_messages: u64,
    /// The backlog whose clearing is timed.
    pub backlog: u64,
}

impl Default for PredictionBudget {
    fn default() -> PredictionBudget {
        PredictionBudget { scan_messages: 5_000_000, backlog: BacklogClearing::MILLION }
    }
}

impl PredictionBudget {
    pub fn allows(self, predictions: u64, case: &Case) -> bool {
        predictions.saturating_mul(estimate::messages(case) + PREDICTION_OVERHEAD_MESSAGES)
            <= self.scan_messages
    }
}

/// How a setting did under one load.
#[derive(Clone, Copy)]
pub struct Evaluation {
    /// Which way to search next, or `None` if the setting holds.
    pub direction: Option<SearchDirection>,
    pub cost: DeploymentCost,
    pub keeps_up: bool,
    /// Infinite if it is unknown.
    pub p99_ms: f64,
}

impl Evaluation {
    fn of(trials: &[Trial]) -> Evaluation {
        let standing = &Standing::all(trials)[0];
        let p99_ms = standing.latency.at(99.0).map_or(f64::INFINITY, |p99| p99.millis);
        Evaluation {
            direction: (!standing.holds()).then(|| standing.worst().search_direction()),
            cost: DeploymentCost::of(standing),
            keeps_up: standing.keeps_up(),
            p99_ms,
        }
    }

    /// False if the result suggests that no setting of this consumer can hold, so that a real trial is not worth its time.
    pub fn is_possible(&self) -> bool {
        !matches!(self.direction, Some(SearchDirection::Impossible(_)))
    }
}

/// Predicts or runs a setting under a load variant, and caches each result.
pub struct Evaluator<'a> {
    pub space: SearchSpace<'a>,
    pub budget: PredictionBudget,
    pub observer: &'a dyn RunObserver,
    pub predicted: HashMap<(SearchPoint, LoadVariant), Evaluation>,
    pub measured: HashMap<(SearchPoint, LoadVariant), (Evaluation, Vec<Trial>)>,
    /// The real trials that the search still expects to make.
    pub trials_ahead: usize,
    scenario: &'a Scenario,
    options: &'a Options,
    scratch: Scratch,
    /// The servers, which start with the first real trial, and the run that collects the real trials.
    servers: Option<(Servers, Run)>,
    real_cases: Vec<Case>,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        space: SearchSpace<'a>,
        budget: PredictionBudget,
        scenario: &'a Scenario,
        options: &'a Options,
        observer: &'a dyn RunObserver,
    ) -> Result<Evaluator<'a>, Error> {
        Ok(Evaluator {
            space,
            budget,
            observer,
            predicted: HashMap::new(),
            measured: HashMap::new(),
            trials_ahead: 0,
            scenario,
            options,
            scratch: Scratch::new()?,
            servers: None,
            real_cases: Vec::new(),
        })
    }

    /// `None` if the load has no such variant, or the setting's values cannot stand together.
    pub fn case(&mut self, point: &SearchPoint, stress: LoadVariant) -> Option<Case> {
        let headroom = self.space.headroom;
        let given = self.space.case(point)?;
        let mut case = match stress {
            LoadVariant::AsGiven if headroom == 0.0 => return None,
            LoadVariant::AsGiven => given,
            LoadVariant::Headroom if headroom == 0.0 => given,
            LoadVariant::Headroom => with_more_load(&given, 1.0 + headroom)?,
            LoadVariant::Longer => return None,
            LoadVariant::Backlog => {
                let sent = estimate::messages(&given) - given.load.backlog.0;
                let backlog = Count((BACKLOG_SHARE * sent as f64).ceil() as u64);
                let load = given.load.is_paced().then(|| Load { backlog, ..given.load.clone() })?;
                Case { load, faults: Vec::new(), ..given }
            }
        };
        case.swept.push(("load.variant".to_owned(), stress.label(headroom)));
        Some(case)
    }

    /// A fault that the model does not cover is left out, so that it still gives a place to start from.
    pub fn predict_case(&self, mut case: Case) -> Result<Vec<Trial>, SearchStop> {
        case.faults.retain(prediction::covers);
        prediction::repeats(self.scenario, &case, self.scratch.path(), self.observer)?
            .ok_or(SearchStop::Early(TuningEnd::Interrupted))
    }

    pub fn predict(
        &mut self,
        point: &SearchPoint,
        stress: LoadVariant,
    ) -> Result<Option<Evaluation>, SearchStop> {
        let key = (point.clone(), stress);
        if !self.predicted.contains_key(&key) {
            let Some(case) = self.case(point, stress) else { return Ok(None) };
            self.observer.status(&|| {
                format!("[prediction {}] {}", self.predicted.len() + 1, self.label(point, stress))
            });
            self.predicted.insert(key.clone(), Evaluation::of(&self.predict_case(case)?));
        }
        Ok(self.predicted.get(&key).copied())
    }

    pub fn measure(
        &mut self,
        point: &SearchPoint,
        stress: LoadVariant,
    ) -> Result<Option<Evaluation>, SearchStop> {
        let key = (point.clone(), stress);
        if !self.measured.contains_key(&key) {
            let Some(case) = self.case(point, stress) else { return Ok(None) };
            let label = format!("[trial {}] {}", self.real_cases.len() + 1, self.label(point, stress));
            let trials = self.run_case(&case, &label)?;
            if trials.iter().any(|trial| Judgement::of(trial) == Judgement::HarnessLimited) {
                return Err(SearchStop::Early(TuningEnd::InvalidTrial));
            }
            let evaluation = Evaluation::of(&trials);
            if stress != LoadVariant::Backlog {
                let outcome = if evaluation.direction.is_none() { "holds" } else { "fails" };
                self.observer.say(&format!("{label}: {outcome}"));
            }
            self.measured.insert(key.clone(), (evaluation, trials));
        }
        Ok(self.measured.get(&key).map(|(evaluation, _)| *evaluation))
    }

    /// Whether the setting holds only because `min_done` lets it shed load.
    /// If the given load was not tried, the load with the headroom stands for it.
    pub fn holds_by_shedding(&self, point: &SearchPoint) -> bool {
        let evaluation = [LoadVariant::AsGiven, LoadVariant::Headroom].into_iter().find_map(|stress| {
            let key = (point.clone(), stress);
            let measured = self.measured.get(&key).map(|(evaluation, _)| evaluation);
            measured.or(self.predicted.get(&key))
        });
        evaluation.is_some_and(|it| it.direction.is_none() && !it.keeps_up)
    }

    fn run_case(&mut self, case: &Case, label: &str) -> Result<Vec<Trial>, SearchStop> {
        if self.real_cases.len() as u64 >= self.space.max_trials {
            return Err(SearchStop::Early(TuningEnd::OutOfTrials));
        }
        if let Some(reason) = case.too_large(&case.consumers[0].design) {
            return Err(SearchStop::Early(TuningEnd::TooLarge(reason)));
        }
        let started = self.servers.take().map_or_else(|| self.start_servers(), Ok)?;
        let (servers, run) = self.servers.insert(started);
        servers.check_case(case)?;
        self.real_cases.push(case.clone());
        run.resolved = serde_json::to_value(&self.real_cases).unwrap_or_default();
        self.trials_ahead = self.trials_ahead.saturating_sub(1);
        let repeats = self.scenario.repeats;
        let first = run.trials.len();
        for repeat in 1..=repeats {
            let to_come = self.trials_ahead * repeats as usize + (repeats - repeat) as usize;
            let later = std::iter::repeat_n(DurationEstimate::of(case), to_come).sum();
            let plan =
                TrialPlan { later: Some(later), ..TrialPlan::probe(self.scenario, case, repeat, label) };
            let kept = run_and_record(servers, plan, run, self.observer);
            if self.observer.is_interrupted() {
                return Err(SearchStop::Early(TuningEnd::Interrupted));
            }
            kept?.ok_or(SearchStop::Early(TuningEnd::InvalidTrial))?;
        }
        Ok(run.trials[first..].to_vec())
    }

    fn start_servers(&self) -> Result<(Servers, Run), SearchStop> {
        let any_setting = self.options.kafka.is_none().then(|| "a search may reach any setting".to_owned());
        // What the scenario itself sets may be too large to run, and is not what is run.
        let mut scenario = self.scenario.clone();
        for spec in scenario.cases.iter_mut().flat_map(|case| &mut case.consumers) {
            spec.design.instances = Count(1);
        }
        let servers =
            Servers::open(&scenario, self.options, any_setting, TrialPurpose::Search, self.observer);
        let servers = servers.map_err(|error| match self.observer.is_interrupted() {
            true => SearchStop::Early(TuningEnd::Interrupted),
            false => SearchStop::Failed(error),
        })?;
        let run = provenance::describe(self.scenario, &servers);
        Ok((servers, run))
    }

    fn label(&self, point: &SearchPoint, stress: LoadVariant) -> String {
        let setting = self.space.setting(point);
        let short =
            |(key, value): &(String, String)| format!(" {}={value}", key.rsplit('.').next().unwrap_or(key));
        let values: String = setting.values.iter().map(short).collect();
        format!("{}{values} at {}", setting.consumer, stress.label(self.space.headroom))
    }

    /// Ends the servers. The run of the real trials, if one was finished.
    pub fn close(&mut self) -> Option<Run> {
        let (servers, run) = self.servers.take()?;
        servers.close(Duration::from_secs(60), self.observer);
        Some(run).filter(|run| !run.trials.is_empty())
    }
}

/// Multiplies the load by `factor`. For an unpaced load, the required throughput grows with the backlog.
pub fn with_more_load(case: &Case, factor: f64) -> Option<Case> {
    let mut case = Case { load: case.load.times(factor)?, ..case.clone() };
    if !case.load.is_paced() {
        let expect = &mut case.consumers[0].expect;
        expect.min_throughput = expect.min_throughput.map(|Rate(rate)| Rate(rate * factor));
    }
    Some(case)
}
