//! What is said of the setting that `tune` chose, and of those that fail.

use super::words::{self, counted, duration, label, list, rate, rough_percent};
use super::{advice, anomalies, design, problems, recipe, scaling};
use crate::analysis::{
    BacklogClearing, Candidate, ClearingOutcome, FixedLoad, Impossibility, LoadVariant, Run, SearchCoverage,
    SearchDirection, Standing, Trial, TunedSetting, Tuning, TuningEnd, VariantResult,
};
use crate::base::units::{Share, figure, grouped, time_figure};

const NOT_TIMED: &str = "the time to clear one was not measured. To measure it, run tuned.toml with `load.backlog` and a long load.";

pub fn name(setting: &TunedSetting) -> String {
    label(&setting.consumer, &setting.values)
}

pub fn standing(trials: &[Trial]) -> Option<Standing<'_>> {
    Standing::all(trials).into_iter().next()
}

/// Where a figure comes from. A real trial of a guessed work time is not simply a measurement.
fn source(run: &Run, is_measured: bool) -> &'static str {
    match (is_measured, &run.guess) {
        (false, _) => "predicted",
        (true, None) => "measured",
        (true, Some(_)) => "in a real trial of the guess",
    }
}

fn goal(tuning: &Tuning<Trial>) -> String {
    match tuning.headroom {
        0.0 => "meets the expectations and keeps up".to_owned(),
        share => format!("meets the expectations and keeps up with {} more load", Share(share)),
    }
}

pub fn answer(tuning: &Tuning<Trial>) -> String {
    let is_whole = matches!(tuning.ending, TuningEnd::Complete | TuningEnd::PredictedOnly);
    let mut sentences = vec![match (&tuning.choice, is_whole) {
        (Some(choice), true) if choice.is_measured() => {
            format!("Choose {}: the cheapest that {}.", name(&choice.setting), goal(tuning))
        }
        (Some(choice), false) if choice.is_measured() => {
            format!("The best so far is {}: it {}.", name(&choice.setting), goal(tuning))
        }
        (Some(choice), _) => {
            format!("Predicted: {} is the cheapest that {}.", name(&choice.setting), goal(tuning))
        }
        (None, true) => none_holds(tuning),
        (None, false) => format!("No setting was found so far that {}.", goal(tuning)),
    }];
    sentences.extend(match &tuning.ending {
        TuningEnd::Complete => None,
        TuningEnd::PredictedOnly => {
            Some("No real trial was made: leave out --predict-only to confirm it.".to_owned())
        }
        TuningEnd::Interrupted => Some("The search was interrupted.".to_owned()),
        TuningEnd::OutOfTrials => Some(format!(
            "The search used up its {}: raise `tune.max_trials`, or narrow [tune].",
            counted(tuning.max_trials, "real trial")
        )),
        TuningEnd::InvalidTrial => Some(
            "The search ended at a real trial that was invalid or limited by this machine or its servers."
                .to_owned(),
        ),
        TuningEnd::TooLarge(reason) => {
            Some(format!("The search ended at a setting that cannot be run: {reason}."))
        }
    });
    let given = tuning.choice.as_ref().and_then(|choice| standing(choice.results.first()?.best_known()));
    sentences.extend(given.and_then(|standing| anomalies::blemishes(&standing)));
    if let Some(first) = &tuning.overruled {
        sentences.push(format!("The model had chosen {}, and real trials overruled it.", name(first)));
    }
    sentences.join(" ")
}

/// "No setting" is said only if every one was played.
fn none_holds(tuning: &Tuning<Trial>) -> String {
    let (which, count) = match tuning.coverage {
        Some(SearchCoverage { failed, all }) if failed == all => ("", String::new()),
        Some(SearchCoverage { failed, all }) => (
            " that was tried",
            format!(" The search tried {} of {}.", grouped(failed), counted(all, "setting")),
        ),
        None => (" that was tried", String::new()),
    };
    format!("No setting{which} {}.{count}{}", goal(tuning), ranges(tuning))
}

fn ranges(tuning: &Tuning<Trial>) -> String {
    let range = |(key, from, to): &(String, u64, u64)| {
        format!("{} from {} to {}", key.rsplit('.').next().unwrap_or(key), grouped(*from), grouped(*to))
    };
    match &tuning.ranges.iter().map(range).collect::<Vec<_>>()[..] {
        [] => String::new(),
        all => format!(" The range was {}, which [tune] changes.", list(all)),
    }
}

/// Each with its subject.
pub fn advice_on_choice(
    run: &Run,
    tuning: &Tuning<Trial>,
    choice: &Candidate<Trial>,
) -> Vec<(String, String)> {
    let threshold = choice.results.first().and_then(|result| {
        let threshold = scaling::threshold(&standing(result.best_known())?)?;
        Some(format!("{threshold} ({}).", source(run, result.is_measured())))
    });
    let trial = choice.results.first().and_then(|result| result.best_known().first());
    let others: Vec<String> = tuning.alternatives.iter().map(name).collect();
    let lines = [
        ("Headroom", headroom(run, tuning, choice)),
        ("Availability", has_one_instance(choice).then(|| design::ONE_INSTANCE.to_owned())),
        ("A backlog", Some(tuning.backlog.map_or(NOT_TIMED.to_owned(), |clearing| backlog(run, clearing)))),
        ("An autoscaler", threshold),
        ("Your client", trial.and_then(|trial| recipe::advice(&trial.evidence.consumer))),
        (
            "Other consumers",
            (!others.is_empty())
                .then(|| format!("the cheapest predicted setting of each is {}.", list(&others))),
        ),
    ];
    lines.into_iter().filter_map(|(subject, text)| Some((subject.to_owned(), text?))).collect()
}

fn has_one_instance(choice: &Candidate<Trial>) -> bool {
    let mut trials = choice.results.iter().flat_map(VariantResult::best_known);
    trials.all(|trial| trial.evidence.instances(&trial.summary) == Some(1))
}

fn headroom(run: &Run, tuning: &Tuning<Trial>, choice: &Candidate<Trial>) -> Option<String> {
    if let Some(fixed) = tuning.fixed_load {
        let reason = match fixed {
            FixedLoad::MaxRate => {
                "`load.rate = \"max\"` cannot be raised. Raise `expect.min_throughput` instead"
            }
            FixedLoad::ReplayAtItsLimits => {
                "a larger replay would have too many messages or keys. Shorten it with `load.busiest`"
            }
        };
        return Some(format!("none was applied, because {reason}."));
    }
    let was_measured = choice.under(LoadVariant::Headroom).is_some_and(VariantResult::is_measured);
    let measured = (tuning.headroom > 0.0 && was_measured)
        .then(|| format!("held {} more load ({})", Share(tuning.headroom), source(run, true)));
    let bound = if tuning.may_hold_more { "at least" } else { "up to" };
    let predicted =
        tuning.most_load.map(|times| format!("holds {bound} {} more load (predicted)", Share(times - 1.0)));
    let figures: Vec<String> = measured.into_iter().chain(predicted).collect();
    let keys = match run.replays.first() {
        Some(replay) if replay.shape.keys > 0 => {
            " The extra load has new keys, so no key gets hotter. To test hotter keys, raise `load.speed`."
        }
        _ => "",
    };
    (!figures.is_empty()).then(|| format!("it {}.{keys}", figures.join(", and ")))
}

fn backlog(run: &Run, clearing: BacklogClearing) -> String {
    let is_a_million = clearing.messages == BacklogClearing::MILLION;
    let messages =
        if is_a_million { "a million messages".to_owned() } else { counted(clearing.messages, "message") };
    let load = if clearing.under_load { " while the load continues" } else { "" };
    let outcome = match clearing.outcome {
        ClearingOutcome::Cleared { seconds } => {
            format!("it clears {messages} in {}{load}", duration(seconds))
        }
        ClearingOutcome::Shed { seconds, given_up } => format!(
            "it gets rid of {messages} in {}{load}, but only by giving up on {}",
            duration(seconds),
            grouped(given_up)
        ),
        ClearingOutcome::Remained { after_s } => {
            format!("it does not clear {messages} within {}{load}", duration(after_s))
        }
        ClearingOutcome::Evicted => format!("with {messages} waiting, it would be evicted"),
    };
    let projection = clearing.million_s.filter(|_| !is_a_million).map(|seconds| {
        format!(" At that speed, a million messages would take {} (projected).", duration(seconds))
    });
    format!("{outcome} ({}).{}", source(run, clearing.is_measured), projection.unwrap_or_default())
}

/// Why a setting does not hold. `None` if that was not found out.
pub fn failure(run: &Run, tuning: &Tuning<Trial>, candidate: &Candidate<Trial>) -> Option<(String, String)> {
    let failed = |result: &&VariantResult<Trial>| standing(result.best_known()).is_some_and(|it| !it.holds());
    let result = candidate.results.iter().filter(failed).min_by_key(|result| result.measured.is_empty())?;
    let standing = standing(result.best_known())?;
    let trial = standing.worst();
    let load = format!(
        "With the load at {} ({})",
        result.stress.label(tuning.headroom),
        source(run, result.is_measured())
    );
    let missed = trial.assessment.checks.iter().find(|check| !check.passed && check.measured.is_some());
    let what = match missed.filter(|_| standing.keeps_up()) {
        Some(check) => format!("missed {}, as {}", problems::expectation(check), problems::shortfall(check)),
        None => words::what_it_did(&standing).to_owned(),
    };
    if let (SearchDirection::Impossible(why), None) = (trial.search_direction(), &tuning.choice) {
        let text = format!("{}. {load} it {what}: {}", name(&candidate.setting), impossible(why));
        return Some(("The closest".to_owned(), text));
    }
    let why = trial.assessment.bottleneck.map(|bottleneck| {
        let advice = advice::of(bottleneck, trial);
        let remedy =
            if tuning.choice.is_none() { format!(" Untried: {}", advice.remedy) } else { String::new() };
        format!(": {} (limit: {}).{remedy}", advice.cause, bottleneck.limit())
    });
    let subject = if tuning.choice.is_some() { "The next cheaper setting" } else { "The closest" };
    let text = format!("{}. {load} it {what}{}", name(&candidate.setting), why.unwrap_or(".".to_owned()));
    Some((subject.to_owned(), text))
}

fn impossible(why: Impossibility) -> String {
    match why {
        Impossibility::HotKey { share, gets, can_do } => format!(
            "one key carries {} of the load, which is {}, and its messages run one at a time, which does {} (limit: key). \
             Split that key, give up its order, or batch the calls.",
            rough_percent(share),
            rate(gets),
            rate(can_do)
        ),
        Impossibility::Dependency { needs, serves } => format!(
            "it needs {} calls/s, and the dependency's capacity is {} (limit: dependency). Enlarge it, or make fewer \
             calls, as with batches.",
            figure(needs),
            figure(serves)
        ),
        Impossibility::SlowCall { p99_ms } => format!(
            "even with no queue, delivery through Kafka and the call together have a p99 of {} (limit: work). Make the call faster, or raise `max_p99`.",
            time_figure(p99_ms)
        ),
    }
}

pub fn method(tuning: &Tuning<Trial>, real_trials: usize) -> String {
    let real =
        if real_trials == 0 { "no real trial".to_owned() } else { counted(real_trials as u64, "real trial") };
    let predicted = counted(tuning.predicted_settings as u64, "setting");
    match (&tuning.refusal, tuning.predicted_settings) {
        (Some(what), 0) => format!("The model does not cover {what}, so the search made {real} alone."),
        (Some(what), _) => format!("The search predicted {predicted} without {what}, and made {real}."),
        (None, _) => format!("The search predicted {predicted}, and made {real}."),
    }
}
