//! `tune`: the cheapest setting that meets `[expect]` and keeps up with headroom.

mod backlog;
mod evaluator;
mod headroom;
#[cfg(test)]
mod tests;
mod tuner;

use super::{Error, Options, RunObserver, guess, provenance};
use crate::analysis::{Candidate, LoadVariant, Run, Trial, Tuning, TuningEnd, VariantResult, baseline};
use crate::scenario::{Case, Scenario, SearchPoint, SearchSpace};
pub(super) use evaluator::PredictionBudget;
use evaluator::{Evaluator, SearchStop};
use tuner::Tuner;

/// Whether the model's choice is confirmed by real trials.
#[derive(Clone, Copy, PartialEq)]
pub enum TuneMode {
    PredictOnly,
    Confirm,
}

/// The run and the tuned scenario that `tune` produces.
pub struct TuneOutput {
    /// Of the real trials or, without any, of the predictions that are shown. It may have none if it was interrupted.
    pub run: Run,
    /// The text of `tuned.toml`.
    pub scenario: Option<String>,
}

pub fn tune(
    scenario: &Scenario,
    space: SearchSpace<'_>,
    options: &Options,
    mode: TuneMode,
    observer: &dyn RunObserver,
) -> Result<TuneOutput, Error> {
    tune_within(PredictionBudget::default(), scenario, space, options, mode, observer)
}

pub(super) fn tune_within(
    budget: PredictionBudget,
    scenario: &Scenario,
    space: SearchSpace<'_>,
    options: &Options,
    mode: TuneMode,
    observer: &dyn RunObserver,
) -> Result<TuneOutput, Error> {
    let mut tuner = Tuner::new(Evaluator::new(space, budget, scenario, options, observer)?);
    let refusal = (0..tuner.evaluator.space.families.len()).find_map(|family| tuner.refusal(family, true));
    if let Some(what) = &refusal {
        if mode == TuneMode::PredictOnly {
            return Err(Error::BadInput(format!(
                "the model does not cover {what}: leave out --predict-only"
            )));
        }
        let budget = tuner.evaluator.space.max_trials;
        observer.say(&format!(
            "The model does not cover {what}, so real trials search: {budget} at most (`tune.max_trials`)"
        ));
    }
    let searched = search(&mut tuner, mode);
    let real = tuner.evaluator.close();
    let ending = match searched {
        Ok(ending) | Err(SearchStop::Early(ending)) => ending,
        Err(SearchStop::Failed(error)) => return Err(error),
    };
    // The table takes a few more predictions, which a first Ctrl-C must not keep from being made.
    struct Uninterruptible;
    impl RunObserver for Uninterruptible {}
    tuner.evaluator.observer = &Uninterruptible;
    let choice = choice(&tuner);
    let mut tuning = match describe(&mut tuner, choice.as_ref(), ending, refusal) {
        Ok(tuning) => tuning,
        Err(SearchStop::Failed(error)) => return Err(error),
        Err(SearchStop::Early(_)) => unreachable!("only a real trial or an interrupt stops it early"),
    };
    tuner.evaluator.observer = observer;
    let added = add_baseline(&tuner, &scenario.cases[0], &mut tuning)
        .and_then(|()| choice.iter().try_for_each(|choice| add_margins(&mut tuner, choice, &mut tuning)));
    match added {
        Ok(()) => {}
        Err(SearchStop::Early(ending)) => tuning.ending = ending,
        Err(SearchStop::Failed(error)) => return Err(error),
    }
    let mut run = match real {
        Some(run) => run,
        None => predicted_run(scenario, &tuning, observer)?,
    };
    if let Some(case) = choice.as_ref().and_then(|point| tuner.evaluator.space.case(point)) {
        guess::add_limit(&mut run, scenario, &case, observer)?;
    }
    run.interrupted = tuning.ending == TuningEnd::Interrupted;
    run.tuning = Some(Box::new(tuning));
    let evaluator = &tuner.evaluator;
    let text_of = |point| evaluator.space.scenario_text(&point, !evaluator.holds_by_shedding(&point));
    Ok(TuneOutput { run, scenario: choice.map(text_of) })
}

fn search(tuner: &mut Tuner<'_>, mode: TuneMode) -> Result<TuningEnd, SearchStop> {
    tuner.proposals = tuner.propose()?;
    if mode == TuneMode::PredictOnly {
        return Ok(TuningEnd::PredictedOnly);
    }
    tuner.search_real_trials()?;
    if let Some((choice, _)) = tuner.confirmed().filter(|(choice, _)| !agrees_with_model(tuner, choice)) {
        backlog::measure(&mut tuner.evaluator, &choice)?;
    }
    Ok(TuningEnd::Complete)
}

/// Whether the model also found `choice` the cheapest of its family, so that its predictions for it are credible.
fn agrees_with_model(tuner: &Tuner<'_>, choice: &SearchPoint) -> bool {
    tuner.proposals.iter().any(|(proposal, _)| proposal == choice)
}

/// The cheapest confirmed setting, or else the model's proposal if no real trial has tested that.
fn choice(tuner: &Tuner<'_>) -> Option<SearchPoint> {
    let is_untried = |point: &&SearchPoint| tuner.evaluator.measured.keys().all(|(tried, _)| tried != *point);
    let proposal = tuner.proposals.first().map(|(point, _)| point).filter(is_untried);
    tuner.confirmed().map(|(point, _)| point).or(proposal.cloned())
}

fn describe(
    tuner: &mut Tuner<'_>,
    choice: Option<&SearchPoint>,
    ending: TuningEnd,
    refusal: Option<String>,
) -> Result<Tuning<Trial>, SearchStop> {
    let failing: Vec<SearchPoint> = match choice {
        Some(choice) => tuner.next_cheaper(choice).into_iter().collect(),
        None => tuner.closest().into_iter().map(|(point, _)| point).collect(),
    };
    let space = &tuner.evaluator.space;
    let chosen = choice.map(|point| space.setting(point));
    let mut proposed: Vec<_> = tuner.proposals.iter().map(|(point, _)| space.setting(point)).collect();
    let overruled =
        proposed.first().filter(|first| Some(*first) != chosen.as_ref() && refusal.is_none()).cloned();
    let mut named: Vec<String> =
        chosen.iter().chain(&overruled).map(|setting| setting.consumer.clone()).collect();
    proposed.retain(|setting| {
        let is_new = !named.contains(&setting.consumer);
        named.push(setting.consumer.clone());
        is_new && refusal.is_none()
    });
    let predicted_settings =
        tuner.evaluator.predicted.keys().filter(|(_, stress)| *stress == LoadVariant::Headroom).count();
    let mut failures = Vec::new();
    for point in &failing {
        let is_modelled = tuner.refusal(point.family, true).is_none();
        let failure = if is_modelled { tuner.predicted_failure(point)? } else { None };
        failures.push(candidate(
            tuner,
            point,
            &[failure.map_or(LoadVariant::Headroom, |(stress, _)| stress)],
        )?);
    }
    let shown = [LoadVariant::AsGiven, LoadVariant::Headroom];
    Ok(Tuning {
        headroom: tuner.evaluator.space.headroom,
        ending,
        choice: choice.map(|point| candidate(tuner, point, &shown)).transpose()?,
        failures,
        alternatives: proposed,
        overruled,
        ranges: tuner.evaluator.space.ranges(),
        predicted_settings,
        max_trials: tuner.evaluator.space.max_trials,
        refusal,
        fixed_load: tuner.evaluator.space.fixed_load,
        coverage: Some(tuner.coverage()),
        most_load: None,
        may_hold_more: false,
        backlog: None,
        as_written: serde_json::Value::Null,
        baseline: Vec::new(),
    })
}

/// Adds the scenario as it is written, and a prediction for the consumer that the choice would replace.
fn add_baseline(tuner: &Tuner<'_>, given: &Case, tuning: &mut Tuning<Trial>) -> Result<(), SearchStop> {
    tuning.as_written = serde_json::to_value(given).unwrap_or_default();
    let spec = baseline(&given.consumers, |spec| &spec.design.name);
    if let Some(spec) = spec.filter(|spec| super::model_refusal(given, &spec.design).is_none()) {
        tuning.baseline =
            tuner.evaluator.predict_case(Case { consumers: vec![spec.clone()], ..given.clone() })?;
    }
    Ok(())
}

/// Adds how much more load the choice holds, and how it clears a backlog.
fn add_margins(
    tuner: &mut Tuner<'_>,
    choice: &SearchPoint,
    tuning: &mut Tuning<Trial>,
) -> Result<(), SearchStop> {
    let Some(given) = tuner.evaluator.space.case(choice) else { return Ok(()) };
    if !agrees_with_model(tuner, choice) {
        tuning.backlog = backlog::measured(&tuner.evaluator, choice, &given);
        return Ok(());
    }
    if given.load.is_paced() && tuning.fixed_load.is_none() && tuner.refusal(choice.family, true).is_none() {
        let highest = headroom::highest_load(&tuner.evaluator, &given)?;
        tuning.most_load = Some(highest.factor);
        tuning.may_hold_more = highest.is_lower_bound;
    }
    tuning.backlog = Some(backlog::predicted(&tuner.evaluator, &given, tuning)?);
    Ok(())
}

/// A setting's real trials, each with its prediction, and its predictions under the `wanted` loads.
fn candidate(
    tuner: &mut Tuner<'_>,
    point: &SearchPoint,
    wanted: &[LoadVariant],
) -> Result<Candidate<Trial>, SearchStop> {
    let mut results = Vec::new();
    for stress in [LoadVariant::AsGiven, LoadVariant::Headroom] {
        let measured =
            tuner.evaluator.measured.get(&(point.clone(), stress)).map(|(_, trials)| trials.clone());
        let is_shown = wanted.contains(&stress) || measured.is_some();
        let Some(case) = tuner.evaluator.case(point, stress).filter(|_| is_shown) else { continue };
        let is_modelled = super::model_refusal(&case, &case.consumers[0].design).is_none();
        let predicted = if is_modelled { tuner.evaluator.predict_case(case)? } else { Vec::new() };
        let result = VariantResult { stress, predicted, measured: measured.unwrap_or_default() };
        results.extend((!result.best_known().is_empty()).then_some(result));
    }
    Ok(Candidate { setting: tuner.evaluator.space.setting(point), results })
}

fn predicted_run(
    scenario: &Scenario,
    tuning: &Tuning<Trial>,
    observer: &dyn RunObserver,
) -> Result<Run, Error> {
    let mut run = provenance::describe_prediction(scenario);
    // The trials are not those of the scenario's own consumers, of which the verdict would miss some.
    run.resolved = serde_json::json!([]);
    let results = tuning.choice.iter().chain(&tuning.failures).flat_map(|candidate| &candidate.results);
    for trial in results.flat_map(|result| &result.predicted) {
        run.trials.push(trial.clone());
        observer.record(&mut run)?;
    }
    Ok(run)
}
