//! What changed between two runs, and whether by more than noise.

mod outcome;
#[cfg(test)]
mod tests;

use serde_json::Value as Json;

use super::ratio::Ratio;
use super::record::{BrokerKind, Capacity, Run};
use super::standing::Standing;
use super::summary::{Pace, Status, Summary};
use outcome::Margins;
pub use outcome::Outcome;

const THROUGHPUT: Margins = Margins { matters: 0.05, noise: 0.2 };
const P99: Margins = Margins { matters: 0.1, noise: 1.0 };
/// Duplicates, evictions and the like depend on the moment of a rebalance.
const COUNTS: Margins = Margins { matters: 0.5, noise: 2.0 };
/// Failures follow from the seed, so the share that is done hardly varies once nothing is pending.
const FINAL_SHARE: Margins = Margins { matters: 0.01, noise: 0.01 };
/// A search stops within 6% of the capacity.
const CAPACITY: Margins = Margins { matters: 0.1, noise: 0.1 };
/// So many milliseconds of p99 come and go with the host.
const FELT_MS: f64 = 5.0;

pub struct Comparison {
    pub changes: Vec<Change>,
    pub differences: Vec<Difference>,
    /// Whether a consumer has only one repeat, so that its noise is assumed.
    pub assumes_noise: bool,
}

/// One figure of one consumer.
pub struct Change {
    pub consumer: String,
    pub swept: Vec<(String, String)>,
    pub figure: Figure,
    pub before: Value,
    pub after: Value,
    /// `after` over `before`.
    pub ratio: Option<Ratio>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    /// One of the runs has no valid result for the consumer.
    Presence,
    Status,
    Pace,
    Expectations,
    DoneShare,
    Throughput,
    P99,
    Lost,
    Skipped,
    Expired,
    DeadLettered,
    Duplicates,
    Reordered,
    Evictions,
    Capacity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Missing,
    Unknown,
    Status(Status),
    Pace(Pace),
    Met(bool),
    Number(f64),
    AtLeast(f64),
}

/// What else differs, and may be the cause of a change.
#[derive(Debug, PartialEq)]
pub enum Difference {
    Brokers(BrokerKind, BrokerKind),
    Hosts,
    Scenarios(String, String),
    /// The first key that differs.
    Settings(String),
    Seeds,
}

impl Comparison {
    pub fn outcome(&self) -> Outcome {
        self.changes.iter().map(|change| change.outcome).max().unwrap_or(Outcome::Inconclusive)
    }

    pub fn has_a_consumer_in_common(&self) -> bool {
        self.changes.iter().any(|change| change.figure != Figure::Presence)
    }
}

/// The figure, its two values, their ratio and the outcome.
type Row = (Figure, [Value; 2], Option<Ratio>, Outcome);

/// A consumer's result in one run.
enum Entry<'a> {
    Trials(Box<Standing<'a>>),
    Capacity(&'a Capacity),
}

impl Entry<'_> {
    fn all(run: &Run) -> Vec<Entry<'_>> {
        match run.searches_capacity {
            true => run.capacities.iter().map(Entry::Capacity).collect(),
            false => Standing::all(&run.trials)
                .into_iter()
                .map(|standing| Entry::Trials(Box::new(standing)))
                .collect(),
        }
    }

    fn name(&self) -> (&str, &[(String, String)]) {
        match self {
            Entry::Trials(standing) => (standing.name, standing.swept),
            Entry::Capacity(found) => (&found.consumer, &found.swept),
        }
    }

    fn presence(&self) -> Value {
        match self {
            Entry::Trials(standing) => Value::Status(standing.status()),
            Entry::Capacity(found) => capacity_value(found),
        }
    }
}

pub fn compare(before: &Run, after: &Run) -> Comparison {
    let [old, new] = [before, after].map(Entry::all);
    let mut changes = Vec::new();
    let added = new.iter().filter(|entry| old.iter().all(|other| other.name() != entry.name()));
    for (consumer, swept) in old.iter().chain(added).map(Entry::name) {
        let pair = [&old, &new].map(|entries| entries.iter().find(|entry| entry.name() == (consumer, swept)));
        let rows = match pair {
            [Some(Entry::Trials(a)), Some(Entry::Trials(b))] if a.is_valid() && b.is_valid() => {
                trial_rows([a, b])
            }
            [Some(Entry::Capacity(a)), Some(Entry::Capacity(b))] => vec![capacity_row(a, b)],
            _ => vec![(
                Figure::Presence,
                pair.map(|entry| entry.map_or(Value::Missing, Entry::presence)),
                None,
                Outcome::Inconclusive,
            )],
        };
        changes.extend(rows.into_iter().map(|(figure, [before, after], ratio, outcome)| Change {
            consumer: consumer.to_owned(),
            swept: swept.to_vec(),
            figure,
            before,
            after,
            ratio,
            outcome,
        }));
    }
    let assumes_noise = old
        .iter()
        .chain(&new)
        .any(|entry| matches!(entry, Entry::Trials(standing) if standing.trials.len() < 2));
    Comparison { changes, differences: differences(before, after), assumes_noise }
}

fn differences(before: &Run, after: &Run) -> Vec<Difference> {
    let same_scenario = before.scenario == after.scenario;
    let setting = first_difference(&before.resolved, &after.resolved).filter(|_| same_scenario);
    let found = [
        (before.broker != after.broker).then_some(Difference::Brokers(before.broker, after.broker)),
        (before.host != after.host).then_some(Difference::Hosts),
        (!same_scenario).then(|| Difference::Scenarios(before.scenario.clone(), after.scenario.clone())),
        setting.map(|path| Difference::Settings(path.trim_matches('.').to_owned())),
        (same_scenario && before.seed != after.seed).then_some(Difference::Seeds),
    ];
    found.into_iter().flatten().collect()
}

/// The path of the first setting at which two resolved scenarios differ. A key that only one release
/// knows is none, while it is unset.
fn first_difference(a: &Json, b: &Json) -> Option<String> {
    let inside = |name: &str, a, b| Some(format!("{name}.{}", first_difference(a, b)?.trim_matches('.')));
    match (a, b) {
        (Json::Object(ours), Json::Object(theirs)) => {
            ours.keys().chain(theirs.keys()).find_map(|key| inside(key, &a[key], &b[key]))
        }
        (Json::Array(ours), Json::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).find_map(|(a, b)| inside(a["name"].as_str().unwrap_or_default(), a, b))
        }
        (Json::Null, Json::Bool(false)) | (Json::Bool(false), Json::Null) => None,
        _ => (a != b).then(String::new),
    }
}

fn trial_rows(both: [&Standing<'_>; 2]) -> Vec<Row> {
    let mut rows = Vec::new();
    rows.extend(kind_row(Figure::Status, both.map(|side| Some(side.status())), Value::Status));
    rows.extend(kind_row(Figure::Pace, both.map(Standing::pace), Value::Pace));
    rows.extend(kind_row(Figure::Expectations, both.map(|side| side.met().map(|met| !met)), |missed| {
        Value::Met(!missed)
    }));
    let share = share_row(both);
    // What was left undone cannot be slow or repeated.
    let did_less = share.3 >= Outcome::Inconclusive;
    let mut figures = vec![throughput_row(both), p99_row(both)];
    type Count = fn(&Summary) -> Option<u64>;
    let counts: [(Figure, Count); 7] = [
        (Figure::Lost, |summary| summary.lost),
        (Figure::Skipped, |summary| Some(summary.skipped)),
        (Figure::Expired, |summary| Some(summary.expired)),
        (Figure::DeadLettered, |summary| Some(summary.dead_lettered)),
        (Figure::Duplicates, |summary| summary.duplicates),
        (Figure::Reordered, |summary| summary.reordered),
        (Figure::Evictions, |summary| summary.evictions),
    ];
    figures.extend(counts.into_iter().filter_map(|(figure, count)| count_row(figure, both, count)));
    for (.., outcome) in rows.iter_mut().chain(&mut figures) {
        if did_less && *outcome == Outcome::Better {
            *outcome = Outcome::Inconclusive;
        }
    }
    [rows, vec![share], figures].concat()
}

/// Only a change is a row.
fn kind_row<T: Ord + Copy>(figure: Figure, both: [Option<T>; 2], value: impl Fn(T) -> Value) -> Option<Row> {
    let [Some(before), Some(after)] = both else { return None };
    (before != after).then(|| (figure, [value(before), value(after)], None, Outcome::of_order(before, after)))
}

/// Each side's figure and their ratio, which agree. They are geometric means, unless a repeat has a 0.
fn measured(both: [&Standing<'_>; 2], figure: impl Fn(&Summary) -> Option<f64>) -> Option<([f64; 2], Ratio)> {
    let [before, after] = both.map(|side| side.values(&figure));
    if let Some(ratio) = Ratio::independent(&after, &before) {
        let geometric_mean = (before.iter().map(|value| value.ln()).sum::<f64>() / before.len() as f64).exp();
        return Some(([geometric_mean, geometric_mean * ratio.value], ratio));
    }
    let means = [both[0].mean(&figure)?, both[1].mean(&figure)?];
    let value = if means[0] == means[1] { 1.0 } else { means[1] / means[0] };
    Some((means, Ratio { value, interval: None }))
}

fn unknown_row(figure: Figure, both: [&Standing<'_>; 2], of: impl Fn(&Summary) -> Option<f64>) -> Row {
    (
        figure,
        both.map(|side| side.mean(&of).map_or(Value::Unknown, Value::Number)),
        None,
        Outcome::Inconclusive,
    )
}

fn shown(ratio: Ratio) -> Option<Ratio> {
    ratio.value.is_finite().then_some(ratio)
}

fn share_row(both: [&Standing<'_>; 2]) -> Row {
    let Some((shares, ratio)) = measured(both, Summary::done_share) else {
        return unknown_row(Figure::DoneShare, both, Summary::done_share);
    };
    // What an overloaded consumer has done by the deadline varies as its throughput does.
    let cut_short = both.iter().all(|side| side.total(|summary| Some(summary.pending)) > Some(0));
    let outcome = Outcome::of_ratio(ratio.inverse(), if cut_short { THROUGHPUT } else { FINAL_SHARE });
    (Figure::DoneShare, shares.map(Value::Number), shown(ratio), outcome)
}

fn throughput_row(both: [&Standing<'_>; 2]) -> Row {
    let rate = |summary: &Summary| summary.done_per_s;
    let Some((rates, ratio)) = measured(both, rate) else {
        return unknown_row(Figure::Throughput, both, rate);
    };
    (
        Figure::Throughput,
        rates.map(Value::Number),
        shown(ratio),
        Outcome::of_ratio(ratio.inverse(), THROUGHPUT),
    )
}

fn p99_row(both: [&Standing<'_>; 2]) -> Row {
    let p99 = |summary: &Summary| summary.p99_ms;
    let Some(([before, after], ratio)) = measured(both, p99) else {
        return unknown_row(Figure::P99, both, p99);
    };
    let [before_bounded, after_bounded] = both
        .map(|side| side.trials.iter().any(|trial| trial.latency.at(99.0).is_some_and(|p99| p99.at_least)));
    let at_worst_ms = before * ratio.interval.map_or(ratio.value, |(_, high)| high);
    let outcome = match Outcome::of_ratio(ratio, P99) {
        // A lower bound may hide any amount more.
        Outcome::Worse if before_bounded => Outcome::Inconclusive,
        Outcome::Better | Outcome::Same if after_bounded => Outcome::Inconclusive,
        Outcome::Worse | Outcome::Inconclusive if at_worst_ms - before <= FELT_MS && !after_bounded => {
            Outcome::Same
        }
        Outcome::Worse if after - before <= FELT_MS => Outcome::Inconclusive,
        Outcome::Better if before - after <= FELT_MS => Outcome::Same,
        outcome => outcome,
    };
    let value = |millis, bounded| if bounded { Value::AtLeast(millis) } else { Value::Number(millis) };
    (Figure::P99, [value(before, before_bounded), value(after, after_bounded)], shown(ratio), outcome)
}

/// The mean of a trial. A count that is 0 or unseen in both runs is no row.
fn count_row(figure: Figure, both: [&Standing<'_>; 2], count: fn(&Summary) -> Option<u64>) -> Option<Row> {
    let count = |summary: &Summary| Some(count(summary)? as f64);
    let [before, after] = match both.map(|side| side.mean(count)) {
        [None, None] | [Some(0.0), Some(0.0)] => return None,
        [Some(before), Some(after)] => [before, after],
        _ => return Some(unknown_row(figure, both, count)),
    };
    let in_every_repeat = |side: &Standing<'_>| side.values(count).iter().all(|count| *count > 0.0);
    let ratio = Ratio { value: after / before, interval: None };
    let outcome = match (before, after) {
        // One loss is a regression. The other counts must appear or vanish in every repeat.
        (0.0, _) if figure == Figure::Lost || in_every_repeat(both[1]) => Outcome::Worse,
        (0.0, _) => Outcome::Inconclusive,
        (_, 0.0) if in_every_repeat(both[0]) => Outcome::Better,
        (_, 0.0) => Outcome::Same,
        _ => match Outcome::of_ratio(ratio, COUNTS) {
            // Repeats that agree can settle what the means alone leave open.
            Outcome::Inconclusive => {
                Outcome::of_ratio(measured(both, count)?.1, COUNTS).max(Outcome::Inconclusive)
            }
            outcome => outcome,
        },
    };
    Some((figure, [before, after].map(Value::Number), shown(ratio), outcome))
}

fn capacity_value(found: &Capacity) -> Value {
    let rate = found.held_per_s.unwrap_or(0.0);
    if found.harness_limited { Value::AtLeast(rate) } else { Value::Number(rate) }
}

fn capacity_row(before: &Capacity, after: &Capacity) -> Row {
    let [old, new] = [before, after].map(|found| found.held_per_s.unwrap_or(0.0));
    let ratio = Ratio { value: if old == new { 1.0 } else { new / old }, interval: None };
    // Where the harness gave out first, the true capacity may be any amount higher.
    let outcome = match Outcome::of_ratio(ratio.inverse(), CAPACITY) {
        Outcome::Worse if after.harness_limited => Outcome::Inconclusive,
        Outcome::Better | Outcome::Same if before.harness_limited => Outcome::Inconclusive,
        outcome => outcome,
    };
    (Figure::Capacity, [before, after].map(capacity_value), shown(ratio), outcome)
}
