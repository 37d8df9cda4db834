//! The answer to a scenario's question: what to choose, and how the consumers differ.

use std::rc::Rc;

use super::words::{self, duration, list, name, names, percent, rate};
use super::{anomalies, catch_up};
use crate::analysis::{
    Bottleneck, CatchUp, ConsumerChoice, Decision, Judgement, Limit, Pace, Question, Recovery, Run, Standing,
    Status, Summary, Verdict, faster_twin,
};
use crate::base::units::figure;

/// An overhead that costs this factor in throughput is the answer, more than who was fastest.
const DOMINANT: f64 = 5.0;

/// Times within this factor tell consumers no further apart than chance does.
const EQUAL: f64 = 1.1;
/// A p99 that is lower by this factor may be worth the messages that it costs.
const FRESHER: f64 = 2.0;
/// The time for a million messages is projected only from a backlog that is smaller than that.
const MILLION: u64 = 1_000_000;

/// A paragraph for each load, and one on what the consumers did to the messages.
pub fn paragraphs(run: &Run, verdict: &Verdict<'_>) -> Vec<String> {
    let is_loss_test = verdict.decisions.iter().all(|decision| decision.question == Question::Losses);
    let mut paragraphs = Vec::from_iter(dominant_overhead(run, verdict).filter(|_| !is_loss_test));
    // Consumers without the overhead differ only by chance, so naming the fastest would mislead.
    let names_the_bottleneck = !paragraphs.is_empty();
    let adds_nothing = |decision: &&Decision<'_>| {
        names_the_bottleneck && matches!(decision.choice, ConsumerChoice::BestRanked(_))
    };
    for decision in verdict.decisions.iter().filter(|decision| !adds_nothing(decision)) {
        let load = if decision.load.is_empty() {
            String::new()
        } else {
            format!("With {}: ", words::swept(&decision.load))
        };
        paragraphs.push(load + &decide(decision).join(" "));
    }
    let valid: Vec<_> = verdict.standings().filter(|row| has_counts(row)).collect();
    let opened_with_losses = is_loss_test && verdict.decisions.iter().all(Decision::is_decided);
    let effects = [
        anomalies::sentences(&valid, opened_with_losses),
        faults(&valid),
        Vec::from_iter(anomalies::no_proof(&valid)),
    ]
    .concat();
    // The table shows the counts of invalid trials too.
    let all_valid = verdict.standings().all(|row| row.is_valid());
    let scope = if all_valid { "" } else { "In the valid trials: " };
    paragraphs.extend((!effects.is_empty()).then(|| scope.to_owned() + &effects.join(" ")));
    if let Some(first) = paragraphs.first_mut().filter(|_| run.is_predicted()) {
        first.insert_str(0, "Predicted: ");
    }
    paragraphs
}

fn has_counts(row: &Standing<'_>) -> bool {
    row.is_valid() && row.status() != Status::Evicted && row.total(|summary| Some(summary.sent)) > Some(0)
}

/// The slowest consumer of a drain, if it is held back by one thing that another consumer is without.
fn dominant_overhead(run: &Run, verdict: &Verdict<'_>) -> Option<String> {
    let [race] = &verdict.races[..] else { return None };
    let rated =
        race.standings.iter().filter(|row| !row.is_paced()).filter_map(|row| Some((row, row.throughput()?)));
    let overheads = rated.filter_map(|(row, rate)| match row.worst().assessment.bottleneck? {
        Bottleneck::Waiting(limit) => Some((row, rate, limit, faster_twin(run, race, row)?)),
        _ => None,
    });
    let (slow, slow_rate, limit, twin) =
        overheads.max_by(|(.., a), (.., b)| a.times_as_fast.total_cmp(&b.times_as_fast))?;
    let what = match limit {
        Limit::Log => "the log",
        Limit::Commit => "waiting for commits",
        Limit::Retries => "waiting between retries",
        Limit::Pool => "the connection pool",
        Limit::Queue => "the queue",
        Limit::Guard => "a guard",
        _ => return None,
    };
    let change = twin
        .value
        .map_or(format!("Without `{}`", twin.key), |value| format!("With `{} = {value}`", twin.key));
    let time = slow.catch_up().and_then(catch_up::time).map(|time| format!(", so the backlog takes {time}"));
    (twin.times_as_fast > DOMINANT).then(|| {
        format!(
            "The bottleneck is {what}: it holds {} to {}{}. {change} ({}), the same consumer drains {}, {} times as many.",
            slow.name,
            rate(slow_rate),
            time.unwrap_or_default(),
            twin.standing.name,
            rate(slow_rate * twin.times_as_fast),
            figure(twin.times_as_fast)
        )
    })
}

/// The name without the load's swept keys, which open the paragraph.
fn short_name(row: &Standing<'_>, decision: &Decision<'_>) -> String {
    let own: Vec<_> = row.swept.iter().filter(|pair| !decision.load.contains(pair)).cloned().collect();
    words::label(row.name, &own)
}

fn decide(decision: &Decision<'_>) -> Vec<String> {
    let mut sentences = match &decision.choice {
        ConsumerChoice::Undecided => return vec![undecided(decision)],
        ConsumerChoice::NoneHolds => none_holds(decision),
        ConsumerChoice::Cheapest(row) => cheapest(decision, row),
        ConsumerChoice::BestRanked(row) => best_ranked(decision, row),
    };
    let counted: Vec<&Standing<'_>> =
        decision.rows.iter().map(|row| &**row).filter(|row| has_counts(row)).collect();
    if decision.question == Question::Losses && !counted.is_empty() {
        sentences.insert(0, anomalies::losses_and_duplicates(&counted, &|row| short_name(row, decision)));
    }
    let named = decision.chosen().unwrap_or(&decision.rows[0]);
    let says_all = decision.question == Question::Losses && decision.rows.len() == 1;
    let first_on_named = sentences.len();
    sentences.extend(anomalies::blemishes(named).filter(|_| !says_all || gave_up_or_reordered(named)));
    sentences.extend(catch_up::rate_until_then(named).filter(|_| decision.question == Question::CatchUp));
    let has_small_backlog = named.trials[0].evidence.load.backlog < MILLION;
    sentences.extend(named.seconds_for_a_million().filter(|_| has_small_backlog).map(|seconds| {
        let load = if named.is_paced() { " under this load" } else { "" };
        let gives_up = named.total(|summary| Some(summary.given_up())) > Some(0);
        let counted = if gives_up { ", counting those that it gives up" } else { "" };
        format!(
            "Projection: it would clear a backlog of a million messages in {}{load}{counted}.",
            duration(seconds)
        )
    }));
    // After a list of the others' times, "it" would seem to mean the last of those.
    let follows_others = decision.question == Question::CatchUp && decision.rows.len() > 1;
    if let Some(first) = sentences.get_mut(first_on_named).filter(|_| follows_others) {
        let name = short_name(named, decision);
        *first = match first.strip_prefix("It ") {
            Some(rest) => format!("{name} {rest}"),
            None => first.replacen(" it ", &format!(" {name} "), 1),
        };
    }
    sentences.extend(ties(decision));
    sentences.extend(fresher_by_shedding(decision, named));
    sentences.extend(held_back_by_harness(decision));
    sentences
}

fn gave_up_or_reordered(row: &Standing<'_>) -> bool {
    let count = |summary: &Summary| {
        Some(summary.expired + summary.skipped + summary.dead_lettered + summary.reordered.unwrap_or(0))
    };
    row.total(count) > Some(0)
}

/// The names of the rows that are `wanted`.
fn names_of(decision: &Decision<'_>, wanted: impl Fn(&Standing<'_>) -> bool) -> Vec<String> {
    decision.rows.iter().filter(|row| wanted(row)).map(|row| short_name(row, decision)).collect()
}

fn undecided(decision: &Decision<'_>) -> String {
    match &names_of(decision, |row| !row.is_valid())[..] {
        [] => "No winner is named, because not every consumer has run.".to_owned(),
        invalid => format!("No winner is named, because there is no valid trial of {}.", list(invalid)),
    }
}

fn none_holds(decision: &Decision<'_>) -> Vec<String> {
    let best = &decision.rows[0];
    let name = short_name(best, decision);
    let did = performance(best, decision);
    let passing = names_of(decision, |row| row.met() == Some(true));
    let mut sentences = vec![match (decision.rows.len(), &passing[..]) {
        (1, []) => format!("{name} misses the expectations: it {did}."),
        (_, []) => format!("No consumer meets the expectations, and the closest is {name}: it {did}."),
        (1, _) => format!("{name} meets the expectations, but it {did}."),
        (_, [_]) => format!("Only {name} meets the expectations, but it {did}."),
        (_, _) => format!("{} meet the expectations, but the best of them, {name}, {did}.", list(&passing)),
    }];
    if !passing.is_empty() && decision.rows.len() > 1 {
        let coping = if best.is_paced() { "keep up" } else { "finish" };
        sentences.push(format!("None is chosen, because a choice must also {coping}."));
    }
    if !passing.is_empty() && best.pace() == Some(Pace::Shed) {
        sentences.push("To make that a failure, add `keeps_up = true` to [expect].".to_owned());
    }
    sentences
}

fn cheapest(decision: &Decision<'_>, row: &Standing<'_>) -> Vec<String> {
    let name = short_name(row, decision);
    if decision.rows.len() == 1 {
        return vec![format!("{name} meets the expectations: it {}.", performance(row, decision))];
    }
    let which = if names_of(decision, |row| row.holds()).len() == 1 { "only one" } else { "cheapest" };
    let coping = match (row.keeps_up(), row.is_paced()) {
        (false, _) => "sheds no more than `min_done` allows",
        (true, true) => "keeps up",
        (true, false) => "finishes",
    };
    let reason = format!("the {which} that meets the expectations and {coping}");
    match catch_up::outcome(row).filter(|_| decision.question == Question::CatchUp) {
        Some(outcome) => vec![format!("Choose {name}: {reason}; it {outcome}.")],
        None => {
            let speed = speed(row).map(|speed| format!("It did {speed}."));
            [format!("Choose {name}: {reason}.")].into_iter().chain(speed).collect()
        }
    }
}

fn best_ranked(decision: &Decision<'_>, row: &Standing<'_>) -> Vec<String> {
    let name = short_name(row, decision);
    let did = performance(row, decision);
    if decision.rows.len() == 1 {
        return vec![format!("{name} {did}.")];
    }
    if decision.question == Question::CatchUp {
        return vec![format!("{name} ranks first: it {did}{}.", others_catch_up(decision))];
    }
    let first = match speed(row).filter(|_| row.is_paced() && row.keeps_up()) {
        Some(speed) => format!("{name} ranks first, at {speed}."),
        None => format!("{name} ranks first: it {did}."),
    };
    who_kept_up(decision).into_iter().chain([first]).collect()
}

/// The times of all but the best, to follow its own.
fn others_catch_up(decision: &Decision<'_>) -> String {
    let others = &decision.rows[1..];
    let mut timed: Vec<_> =
        others.iter().filter_map(|row| Some((row, row.catch_up()?, row.catch_up()?.seconds()?))).collect();
    timed.sort_by(|a, b| a.2.total_cmp(&b.2));
    let time = |(row, catch_up, _): &(&Rc<Standing<'_>>, CatchUp, f64)| {
        format!("{} for {}", catch_up::time(*catch_up).unwrap_or_default(), short_name(row, decision))
    };
    let against = match &timed[..] {
        [] => String::new(),
        [only] => format!(", against {}", time(only)),
        [first, second] => format!(", against {} and {}", time(first), time(second)),
        [fastest, .., slowest] => {
            format!(", and the others range from {} to {}", time(fastest), time(slowest))
        }
    };
    let never = others.iter().filter(|row| row.catch_up() == Some(CatchUp::Never));
    let never: Vec<String> = never.map(|row| short_name(row, decision)).collect();
    if never.is_empty() { against } else { format!("{against}; {} did not catch up", list(&never)) }
}

fn who_kept_up(decision: &Decision<'_>) -> Option<String> {
    let rows = &decision.rows;
    if !rows[0].is_paced() {
        return None;
    }
    let kept_up = names_of(decision, |row| row.keeps_up());
    let all_known = rows.iter().all(|row| row.worst().assessment.keeps_up.is_some());
    let is_sweep = rows[0].swept.len() > decision.load.len();
    Some(match &decision.cheapest {
        None => all_known.then_some("None kept up.")?.to_owned(),
        Some(cheapest) if is_sweep => {
            format!("The cheapest that kept up is {}.", short_name(cheapest, decision))
        }
        Some(_) if kept_up.len() == rows.len() => "All kept up.".to_owned(),
        Some(_) if all_known => format!("Only {} kept up.", list(&kept_up)),
        Some(_) => format!("{} kept up.", list(&kept_up)),
    })
}

fn ties(decision: &Decision<'_>) -> Vec<String> {
    let ConsumerChoice::BestRanked(best) = &decision.choice else { return Vec::new() };
    let tied: Vec<String> = decision.tied_with_best.iter().map(|row| short_name(row, decision)).collect();
    let is_cleaner = best.repeats_or_reorders() == Some(false)
        && decision.tied_with_best.iter().any(|row| row.repeats_or_reorders() == Some(true));
    let sentences = [
        (!tied.is_empty())
            .then(|| format!("There is no clear difference in speed between it and {}.", list(&tied))),
        is_cleaner
            .then(|| "Among equals, the rank prefers no duplicates and nothing out of order.".to_owned()),
    ];
    sentences.into_iter().flatten().collect()
}

fn held_back_by_harness(decision: &Decision<'_>) -> Option<String> {
    let held_back = names_of(decision, |row| row.judgement() == Judgement::HarnessLimited);
    (!held_back.is_empty()).then(|| {
        format!("The limit for {} was this machine or the broker, and not the design.", list(&held_back))
    })
}

/// The rank prefers finishing everything. A reader who would rather drop old messages needs this too.
fn fresher_by_shedding(decision: &Decision<'_>, named: &Standing<'_>) -> Option<String> {
    let expiring = decision.rows.iter().filter(|row| row.total(|summary| Some(summary.expired)) > Some(0));
    let with_p99 = expiring.filter_map(|row| Some((row, row.latency.at(99.0)?)));
    let (row, p99) =
        with_p99.reduce(|best, next| if EQUAL * next.1.millis < best.1.millis { next } else { best })?;
    let is_fresher = named.is_paced() && FRESHER * p99.millis < named.latency.at(99.0)?.millis;
    let share = percent(row.done_share()?);
    is_fresher.then(|| {
        format!("Expiry holds {} to a p99 of {p99}, but it finishes only {share}.", short_name(row, decision))
    })
}

/// `None` if it finished nothing during the load.
fn speed(row: &Standing<'_>) -> Option<String> {
    let throughput = row.throughput().filter(|per_second| *per_second > 0.0)?;
    let p99 = row.latency.at(99.0).filter(|_| row.is_paced()).map(|p99| format!(" with a p99 of {p99}"));
    Some(rate(throughput) + &p99.unwrap_or_default())
}

/// How a consumer did, to follow its name.
fn performance(row: &Standing<'_>, decision: &Decision<'_>) -> String {
    if row.status() == Status::Evicted {
        return words::what_it_did(row).to_owned();
    }
    if row.done_share().is_none_or(|share| share == 0.0) {
        return "finished nothing".to_owned();
    }
    let result = words::result(row);
    let with_speed = |did: &str| speed(row).map_or(did.to_owned(), |speed| format!("{did}, at {speed}"));
    match catch_up::outcome(row).filter(|_| decision.question == Question::CatchUp) {
        Some(outcome) if row.catch_up() == Some(CatchUp::Never) => {
            format!("{}, and {outcome}", with_speed(result))
        }
        Some(outcome) if row.worst().assessment.keeps_up == Some(false) && row.status() != Status::Behind => {
            format!("{outcome}, but {result}")
        }
        Some(outcome) if row.is_paced() => outcome,
        Some(outcome) => with_speed(&outcome),
        None => match speed(row) {
            Some(speed) if !row.is_paced() && row.keeps_up() => format!("drained {speed}"),
            _ => with_speed(result),
        },
    }
}

fn faults(rows: &[&Standing<'_>]) -> Vec<String> {
    let hit: Vec<_> = rows
        .iter()
        .copied()
        .filter(|row| row.recovery().is_some() && row.status() != Status::Crashed)
        .collect();
    let mut pauses: Vec<_> =
        hit.iter().filter_map(|row| Some((row.mean(|summary| summary.longest_pause_s)?, *row))).collect();
    pauses.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut sentences = Vec::new();
    match (&pauses[..], hit.first().and_then(|row| row.recovery())) {
        ([(pause, _)], Some(recovery @ Recovery::After { .. })) => sentences.push(format!(
            "After the fault a partition paused for {}, and the consumer {}.",
            duration(*pause),
            words::recovery(recovery)
        )),
        ([(shortest, _), .., (longest, _)], _) if *longest < EQUAL * shortest => {
            sentences.push(format!(
                "After the fault, a partition paused for about {} with each.",
                duration(*longest)
            ));
        }
        ([(shortest, quickest), .., (longest, slowest)], _) => sentences.push(format!(
            "After the fault, the longest pause of a partition was from {} for {} to {} for {}.",
            duration(*shortest),
            name(quickest),
            duration(*longest),
            name(slowest)
        )),
        _ => {}
    }
    let (stuck, others): (Vec<_>, Vec<_>) = hit
        .into_iter()
        .partition(|row| row.trials.iter().any(|trial| trial.evidence.never_resumed().is_some()));
    sentences.extend(
        (!stuck.is_empty()).then(|| format!("{} never resumed after a fault on a broker.", names(&stuck))),
    );
    let never: Vec<_> = others.into_iter().filter(|row| row.recovery() == Some(Recovery::Never)).collect();
    sentences
        .extend((!never.is_empty()).then(|| format!("{} did not recover from the fault.", names(&never))));
    sentences
}
