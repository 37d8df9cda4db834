//! The target, what was measured, predicted or guessed, the risks and the assumptions.

use super::designs::ComparedDesigns;
use super::side_by_side::{instances, threads};
use crate::analysis::{Caveat, Run, Trial, Tuning, Warning};
use crate::base::scheduling::Order;
use crate::base::units::{Share, figure, grouped, time_figure};
use crate::report::prose::words::{counted, duration, list, rate, rough_percent};
use crate::report::prose::{advice, anomalies, design, method, problems, traffic};

/// A titled list beside the table. An item may have a label.
pub struct Panel {
    pub title: &'static str,
    pub items: Vec<(&'static str, String)>,
}

/// A run that names no single design gets what holds for all its trials.
pub fn of(run: &Run, designs: Option<&ComparedDesigns<'_>>) -> Vec<Panel> {
    let trials: Vec<&Trial> = match designs {
        Some(designs) => designs.named.trial().into_iter().collect(),
        None => run.trials.iter().collect(),
    };
    let extra_load = designs.map_or(0.0, |designs| designs.named.extra_load);
    let panels = [
        Panel { title: "Target", items: target(run, &trials) },
        Panel { title: "How sure it is", items: certainty(run, designs) },
        Panel { title: "Risks", items: designs.map(risks).unwrap_or_default() },
        Panel { title: "Assumptions", items: common(&trials, |trial| assumptions(run, trial, extra_load)) },
    ];
    panels.into_iter().filter(|panel| !panel.items.is_empty()).collect()
}

pub fn busy_host(run: &Run) -> Option<String> {
    let load_of =
        |warning: &Warning| if let Warning::BusyHost { load } = warning { Some(*load) } else { None };
    let loads: Vec<f64> =
        run.trials.iter().filter_map(|trial| trial.assessment.warnings.iter().find_map(load_of)).collect();
    let highest = loads.iter().copied().reduce(f64::max)?;
    Some(format!(
        "This machine's CPU was up to {} busy, in {} of {}. On a quiet machine, latencies may be lower and rates higher.",
        rough_percent(highest),
        loads.len(),
        counted(run.trials.len() as u64, "trial")
    ))
}

/// The items that every one of the trials has.
fn common<T: PartialEq>(trials: &[&Trial], items: impl Fn(&Trial) -> Vec<T>) -> Vec<T> {
    let shared = |mut kept: Vec<T>, other: Vec<T>| {
        kept.retain(|item| other.contains(item));
        kept
    };
    trials.iter().map(|trial| items(trial)).reduce(shared).unwrap_or_default()
}

fn target(run: &Run, trials: &[&Trial]) -> Vec<(&'static str, String)> {
    let goals = |trial: &Trial| trial.assessment.checks.iter().filter_map(design::goal).collect();
    let mut sentences: Vec<String> = common(trials, goals);
    if trials.iter().any(|trial| goals(trial).len() > sentences.len()) {
        sentences.push("Some targets differ between the trials.".to_owned());
    }
    let has_target = trials.iter().any(|trial| !trial.assessment.checks.is_empty());
    let coping = if trials.iter().all(|trial| trial.evidence.load.paced) {
        "must keep up"
    } else {
        "must finish the load"
    };
    sentences.push(match run.tuning.as_ref().map(|found| found.headroom) {
        Some(headroom) if headroom > 0.0 => {
            format!("The consumer {coping}, also with {} more load.", Share(headroom))
        }
        _ if has_target || run.searches_capacity => format!("The consumer {coping}."),
        _ => "None was set. To set one, add `[expect]` to the scenario.".to_owned(),
    });
    vec![("", sentences.join(" "))]
}

fn certainty(run: &Run, designs: Option<&ComparedDesigns<'_>>) -> Vec<(&'static str, String)> {
    let (measured, predicted) = if run.is_predicted() {
        let next = if run.tuning.is_some() { "`tune` without `--predict-only`" } else { "`lagbench run`" };
        (
            format!("nothing. To measure, use {next}."),
            Some("every figure, by a model with no server.".to_owned()),
        )
    } else {
        (real_trials(run), predicted_beside_real_trials(run, designs))
    };
    let guessed = run.guess.as_ref().map(|guess| {
        let times: Vec<String> = guess.times_ms.iter().copied().map(time_figure).collect();
        format!("the work time of {}. Every figure depends on it.", list(&times))
    });
    let items = [("Measured", Some(measured)), ("Predicted", predicted), ("Guessed", guessed)];
    items.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

fn real_trials(run: &Run) -> String {
    let trials = counted(run.trials.len() as u64, "real trial");
    let mock = if run.caveats.contains(&Caveat::MockBroker) { ", which is a mock" } else { "" };
    let repeats = match run.summaries().map(|summary| summary.repeat).max().unwrap_or(1) {
        // A search numbers its probes as repeats.
        _ if run.searches_capacity => "Each tried one rate.".to_owned(),
        1 => "None was repeated, so small differences may be chance.".to_owned(),
        repeats => format!("That includes {repeats} repeats."),
    };
    format!("{trials} on {}{mock}. {repeats}", method::broker(run))
}

fn predicted_beside_real_trials(run: &Run, designs: Option<&ComparedDesigns<'_>>) -> Option<String> {
    let Some(found) = &run.tuning else {
        let has_remedies =
            run.trials.iter().flat_map(|trial| &trial.advice).any(|it| !it.remedies().is_empty());
        return has_remedies.then(|| "the results of the changes that the findings suggest.".to_owned());
    };
    let shown = designs.into_iter().flat_map(ComparedDesigns::all);
    let predicted =
        shown.filter(|design| design.trial().is_some_and(|trial| trial.evidence.prediction.is_some()));
    let mut parts: Vec<String> = predicted.map(|design| format!("the column \"{}\"", design.role)).collect();
    parts.extend(searched(found));
    parts.extend(limit_of_load(found));
    (!parts.is_empty()).then(|| format!("{}.", list(&parts)))
}

fn searched(found: &Tuning<Trial>) -> Option<String> {
    let count = found.predicted_settings as u64;
    (count > 0).then(|| format!("the search through {}", counted(count, "setting")))
}

fn limit_of_load(found: &Tuning<Trial>) -> Option<String> {
    let bound = if found.may_hold_more { "at least" } else { "up to" };
    Some(format!("the finding that the proposal holds {bound} {} more load", Share(found.most_load? - 1.0)))
}

fn risks(designs: &ComparedDesigns<'_>) -> Vec<(&'static str, String)> {
    let Some(row) = &designs.named.standing else { return Vec::new() };
    let trial = row.worst();
    let mut risks = Vec::new();
    if let Some(bottleneck) = trial.assessment.bottleneck.filter(|_| !row.holds()) {
        risks.push(("Its limit", format!("{}.", advice::of(bottleneck, trial).cause)));
    }
    if row.holds() && instances(&designs.named) == Some(1) {
        risks.push(("Availability", design::ONE_INSTANCE.to_owned()));
    }
    risks.extend(anomalies::blemishes(row).map(|text| ("Messages", text.replacen("It ", "it ", 1))));
    risks.extend(more_calls_at_once(designs, trial).map(|text| ("Downstream", text)));
    if trial.evidence.consumer.scheduling.is_some_and(|scheduling| scheduling.order == Order::None) {
        risks.push(("Order", "messages with the same key may finish in any order.".to_owned()));
    }
    if trial.evidence.consumer.commits_before_work {
        risks.push(("Losses", "it commits before the work, so a crash can lose messages.".to_owned()));
    }
    let warnings = row.warnings().into_iter().filter(|warning| problems::is_pressing(warning));
    risks.extend(warnings.map(|warning| ("Warning", problems::warning(warning))));
    let has_faults = trial.marks.iter().any(|mark| mark.fault) || !trial.evidence.incidents.faults.is_empty();
    if !has_faults && trial.evidence.is_measured() {
        risks.push(("Not tested", "a crash, a deploy or an outage.".to_owned()));
    }
    risks
}

/// A simulated wait takes as long however many are in progress, which a real database or API may not.
fn more_calls_at_once(designs: &ComparedDesigns<'_>, trial: &Trial) -> Option<String> {
    let (before, after) = (threads(designs.baseline.as_ref()?)?, threads(&designs.named)?);
    let consumer = &trial.evidence.consumer;
    let only_waits = consumer.mean_call_s > consumer.cpu_each_s
        && trial.evidence.dependency.is_none()
        && trial.evidence.incidents.calls == 0;
    (after > before && only_waits).then(|| {
        format!(
            "your database or API gets up to {} calls at once in place of {}. These figures assume that it stays as fast.",
            grouped(after),
            grouped(before)
        )
    })
}

fn assumptions(run: &Run, trial: &Trial, extra_load: f64) -> Vec<(&'static str, String)> {
    let faults = trial.marks.iter().filter(|mark| mark.fault);
    let faults: Vec<String> =
        faults.map(|mark| format!("{} after {}", mark.text, duration(mark.time_s.max(0.0)))).collect();
    let items = [
        ("Load", load(run, trial, extra_load)),
        ("Topic", topic(trial)),
        ("Work", work(run, trial)),
        ("Faults", (!faults.is_empty()).then(|| list(&faults) + ".")),
    ];
    items.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

fn load(run: &Run, trial: &Trial, extra_load: f64) -> Option<String> {
    let facts = &trial.evidence.load;
    let backlog = (facts.backlog > 0).then(|| format!("a backlog of {}", counted(facts.backlog, "message")));
    let with_headroom =
        (extra_load > 0.0).then(|| format!(" That includes the {} of headroom.", Share(extra_load)));
    let (sent, remark) = match (&run.replays[..], trial.summary.offered_per_s) {
        _ if run.searches_capacity => return None,
        ([replay], _) => (Some(format!("a replay of {}", traffic::rates(&replay.shape))), None),
        (_, Some(offered)) if facts.paced => {
            let varies = if facts.has_one_rate { "" } else { " on average" };
            (Some(format!("{}{varies} for {}", rate(offered), duration(facts.load_end_s))), with_headroom)
        }
        _ => {
            let flooded = trial.summary.sent.saturating_sub(facts.backlog);
            let is_flood = !facts.paced && flooded > 0;
            (
                is_flood.then(|| format!("{}, sent as fast as possible", counted(flooded, "message"))),
                with_headroom,
            )
        }
    };
    let parts: Vec<String> = backlog.into_iter().chain(sent).collect();
    (!parts.is_empty()).then(|| format!("{}.{}", parts.join(", then "), remark.unwrap_or_default()))
}

fn topic(trial: &Trial) -> Option<String> {
    let hottest = trial.evidence.load.hottest_key_share.map(traffic::share_figure);
    let key =
        hottest.map(|share| format!(" The busiest key has {share} of the messages.")).unwrap_or_default();
    Some(format!("{}.{key}", counted(trial.summary.partitions?, "partition")))
}

fn work(run: &Run, trial: &Trial) -> Option<String> {
    let (consumer, evidence) = (&trial.evidence.consumer, &trial.evidence);
    let mut sentences = Vec::new();
    if consumer.scheduling.is_some_and(|_| consumer.mean_call_s > 0.0) {
        let guess = if run.guess.is_some() { ", which is a guess" } else { "" };
        let time = duration(consumer.mean_call_s);
        sentences.push(format!("a simulated {time} for a message on average{guess}, and not your own code."));
    }
    if let Some(dependency) = &evidence.dependency {
        let capacity =
            dependency.capacity_per_s.map(|most| format!(" and serves up to {} calls/s", figure(most)));
        let it = if sentences.is_empty() { "it" } else { "It" };
        let time = duration(dependency.own_time_s);
        sentences
            .push(format!("{it} calls a simulated API that takes {time}{}.", capacity.unwrap_or_default()));
    }
    if evidence.incidents.calls > 0 {
        let it = if sentences.is_empty() { "it" } else { "It" };
        sentences.push(format!("{it} makes real calls to your own server."));
    }
    if consumer.batch().is_some() && run.caveats.contains(&Caveat::FreeBatches) {
        sentences.push("A whole batch is assumed to take as long as one message.".to_owned());
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}
