//! Chooses what each table shows.

use super::prose::capacity::scale_figure;
use super::prose::words::{self, duration, label, percent};
use super::prose::{catch_up, tuning};
use super::table::{Cell, TextTable, Tone};
use crate::analysis::{
    Activity, Capacity, CountOf, LoadVariant, Question, Recovery, Run, Standing, Summary, Trial, Tuning,
    Verdict,
};
use crate::base::autoscale::can_scale_up;
use crate::base::units::{figure, grouped, time_figure};

/// The columns of the results that a narrow screen does without, in the order that they go.
pub const DISPENSABLE: [&str; 11] = [
    "p50",
    "peak backlog",
    "calls",
    "recovery",
    "at once",
    "1M, projected",
    "evictions",
    "pause",
    "lag threshold",
    "instance-s",
    "lag gone",
];

type ResultColumn<'a> = (&'static str, Box<dyn Fn(&Standing<'a>) -> Cell + 'a>);

fn column<'a, C: Into<Cell>>(name: &'static str, cell: impl Fn(&Standing<'a>) -> C + 'a) -> ResultColumn<'a> {
    let if_measured = move |row: &Standing<'a>| match row.trials[0].evidence.is_measured() {
        true => cell(row).into(),
        false => Cell::from(None),
    };
    (name, Box::new(if_measured))
}

/// A row for each consumer and swept combination.
fn table<'a>(verdict: &Verdict<'a>, columns: Vec<ResultColumn<'a>>) -> TextTable {
    let rows = || verdict.standings();
    let swept = words::short_keys(rows().next().map_or(&[], |row| row.swept));
    let header: Vec<&str> =
        ["consumer"].into_iter().chain(swept).chain(columns.iter().map(|(name, _)| *name)).collect();
    let cells = |row: &Standing<'a>| {
        let names = [row.name].into_iter().chain(row.swept.iter().map(|(_, value)| value.as_str()));
        names.map(|name| name.to_owned().into()).chain(columns.iter().map(|(_, cell)| cell(row))).collect()
    };
    TextTable::new(&header, rows().map(cells))
}

fn total<'a>(name: &'static str, count: CountOf) -> ResultColumn<'a> {
    column(name, move |row| row.total(count).map(grouped))
}

fn peak<'a>(name: &'static str, count: CountOf) -> ResultColumn<'a> {
    column(name, move |row| row.peak(count).map(grouped))
}

fn mean_time<'a>(name: &'static str, millis: fn(&Summary) -> Option<f64>) -> ResultColumn<'a> {
    column(name, move |row| row.mean(millis).map(time_figure))
}

fn result(row: &Standing<'_>) -> Cell {
    let tone = match row.worst().assessment.keeps_up {
        _ if row.keeps_up() => Tone::Good,
        Some(false) => Tone::Bad,
        Some(true) | None => Tone::Unknown,
    };
    Cell { text: words::result(row).to_owned(), tone }
}

fn expectations(row: &Standing<'_>) -> Cell {
    match row.met() {
        Some(true) => Cell { text: "met".to_owned(), tone: Tone::Good },
        Some(false) => Cell { text: "FAILED".to_owned(), tone: Tone::Bad },
        None => None.into(),
    }
}

fn at_once(row: &Standing<'_>) -> Option<String> {
    let trial = row.trials[0];
    let batch = trial.evidence.consumer.batch().map(|batch| format!("×{}", batch.size));
    Some(grouped(trial.summary.total_concurrency?) + &batch.unwrap_or_default())
}

/// With an instance for each partition, no threshold adds one.
fn lag_threshold(row: &Standing<'_>) -> Option<String> {
    let threshold = row.lag_threshold()?;
    if !can_scale_up(threshold.instances, row.peak(|summary| summary.partitions)?) {
        return None;
    }
    Some(match threshold.highest() {
        Some(_) if threshold.conflict().is_some() => "none fits".to_owned(),
        Some(highest) => format!("{} to {}", grouped(threshold.lowest), grouped(highest)),
        None => format!("≥{}", grouped(threshold.lowest)),
    })
}

/// The instances that ran when the load ended, and the peak if that was higher.
fn instances(row: &Standing<'_>) -> Option<String> {
    let peak = row.peak(|summary| summary.peak_instances)?;
    Some(match row.trials.iter().filter_map(|trial| trial.instances_at_load_end()).max() {
        Some(at_end) if at_end < peak => format!("{}, peak {}", grouped(at_end), grouped(peak)),
        _ => grouped(peak),
    })
}

pub fn lag_gone(row: &Standing<'_>) -> Option<String> {
    Some(catch_up::time(row.catch_up()?).unwrap_or("never".to_owned()))
}

fn recovery(row: &Standing<'_>) -> Option<String> {
    Some(match row.recovery()?.seconds() {
        None => "never".to_owned(),
        Some(0.0) => "no new backlog".to_owned(),
        Some(seconds) => duration(seconds),
    })
}

/// Only the columns that tell something of this run.
pub fn results<'a>(verdict: &'a Verdict<'a>) -> TextTable {
    let any = |holds: &dyn Fn(&Standing<'_>) -> bool| verdict.standings().any(holds);
    let paced = any(&|row| row.is_paced());
    let has_latency_goal =
        any(&|row| row.trials[0].assessment.checks.iter().any(|check| check.goal.is_latency()));
    let predicted = any(&|row| row.trials[0].evidence.prediction.is_some());
    let faulted = any(&|row| row.recovery().is_some());
    let first_at_once = at_once(&verdict.races[0].standings[0]);
    let mut columns: Vec<ResultColumn<'a>> =
        vec![(if predicted { "predicted" } else { "result" }, Box::new(result))];
    let mut add = |wanted: bool, column: ResultColumn<'a>| columns.extend(wanted.then_some(column));
    add(any(&|row| row.met().is_some()), column("expect", expectations));
    add(any(&|row| at_once(row) != first_at_once), column("at once", at_once));
    add(true, column("msg/s", |row| words::throughput(row).map(figure)));
    add(paced, column("p50", |row| row.latency.at(50.0).map(|p50| p50.to_string())));
    add(paced || has_latency_goal, column("p99", |row| row.latency.at(99.0).map(|p99| p99.to_string())));
    add(paced, peak("peak backlog", |summary| Some(summary.peak_backlog)));
    add(true, column("done", |row| row.done_share().map(percent)));
    let anomalies: [(&str, CountOf); 5] = [
        ("lost", |summary| summary.lost),
        ("phantoms", |summary| summary.phantoms),
        ("duplicates", |summary| summary.duplicates),
        ("reordered", |summary| summary.reordered),
        ("evictions", |summary| summary.evictions),
    ];
    for (name, count) in anomalies {
        let toned = move |row: &Standing<'_>| {
            let total = row.total(count);
            Cell {
                tone: if total > Some(0) { Tone::Bad } else { Tone::Neutral },
                ..total.map(grouped).into()
            }
        };
        add(any(&|row| row.total(count) > Some(0)), column(name, toned));
    }
    let differs = |row: &Standing<'_>| {
        row.total(|summary| summary.repeated_work()) != row.total(|summary| summary.duplicates)
    };
    add(any(&differs), total("redone", |summary| summary.redone));
    let failed_again: CountOf = |summary| summary.failed_redeliveries;
    add(any(&|row| row.total(failed_again) > Some(0)), total("failed again", failed_again));
    add(any(&|row| row.peak(|summary| summary.calls).is_some()), total("calls", |summary| summary.calls));
    let failed_calls: [(&str, CountOf); 2] =
        [("refused", |summary| summary.calls_refused), ("wasted", |summary| summary.calls_wasted)];
    for (name, count) in failed_calls {
        add(any(&|row| row.total(count) > Some(0)), total(name, count));
    }
    let scaled = any(&|row| row.trials[0].evidence.scaling.is_some());
    add(scaled, column("instances", instances));
    add(scaled, column("instance-s", |row| row.mean(|summary| summary.instance_s).map(figure)));
    add(scaled && any(&|row| row.lag_threshold().is_some()), column("lag threshold", lag_threshold));
    add(faulted, column("pause", |row| row.mean(|summary| summary.longest_pause_s).map(duration)));
    add(any(&|row| matches!(row.recovery(), Some(Recovery::After { .. }))), column("recovery", recovery));
    let asks_catch_up = any(&|row| row.question() == Question::CatchUp && row.catch_up().is_some());
    add(asks_catch_up, column("lag gone", lag_gone));
    add(!paced, column("1M, projected", |row| row.seconds_for_a_million().map(duration)));
    let choice = move |row: &Standing<'a>| match verdict.is_chosen(row) {
        true => Cell { text: "chosen".to_owned(), tone: Tone::Good },
        false => String::new().into(),
    };
    add(verdict.races.len() > 1, ("", Box::new(choice)));
    table(verdict, columns)
}

pub fn ledger(verdict: &Verdict<'_>) -> TextTable {
    let mut columns = vec![
        total("sent", |summary| Some(summary.sent)),
        total("done", |summary| Some(summary.done)),
        total("expired", |summary| Some(summary.expired)),
        total("dead-lettered", |summary| Some(summary.dead_lettered)),
        total("skipped", |summary| Some(summary.skipped)),
        total("pending", |summary| Some(summary.pending)),
        total("lost", |summary| summary.lost),
        total("duplicates", |summary| summary.duplicates),
        total("reordered", |summary| summary.reordered),
        total("retries", |summary| summary.retries),
    ];
    if verdict.standings().flat_map(|row| &row.trials).any(|trial| trial.evidence.load.awkward.aborted > 0) {
        columns.push(total("phantoms", |summary| summary.phantoms));
    }
    table(verdict, columns)
}

pub fn latency_parts(verdict: &Verdict<'_>) -> TextTable {
    let columns = vec![
        mean_time("producer delay", |summary| summary.producer_delay_mean_ms),
        mean_time("in Kafka", |summary| summary.kafka_wait_mean_ms),
        mean_time("in the consumer or queue", |summary| summary.consumer_wait_mean_ms),
        mean_time("work", |summary| summary.work_mean_ms),
        peak("peak Kafka lag", |summary| summary.peak_lag),
        peak("peak in Redis", |summary| summary.peak_queue_depth),
        mean_time("catch-up after the load", |summary| Some(summary.catch_up_s? * 1e3)),
    ];
    table(verdict, columns)
}

pub fn thread_time(verdict: &Verdict<'_>) -> TextTable {
    let activities = [
        ("waiting for messages", Activity::Fetch),
        ("parsing", Activity::Parse),
        ("logging", Activity::Log),
        ("work", Activity::Work),
        ("connection pool", Activity::Pool),
        ("back-off", Activity::Backoff),
        ("guards", Activity::Guard),
        ("commits", Activity::Commit),
        ("enqueuing", Activity::Queue),
    ];
    let share = |(name, activity): (&'static str, Activity)| {
        column(name, move |row| {
            let all: f64 = row.trials.iter().flat_map(|trial| trial.evidence.time.values()).sum();
            let spent: f64 = row.trials.iter().map(|trial| trial.evidence.seconds(activity)).sum();
            (spent > 0.0).then(|| words::rough_percent(spent / all))
        })
    };
    table(verdict, activities.map(share).into())
}

/// Each prediction beside its measurement, for the choice and for what fails.
pub fn tuning(run: &Run, tuning: &Tuning<Trial>) -> TextTable {
    let measured = if run.guess.is_some() { "real, on a guess" } else { "measured" };
    let mut rows = Vec::new();
    for candidate in tuning.choice.iter().chain(&tuning.failures) {
        let mut name = tuning::name(&candidate.setting);
        for under in candidate.results.iter().filter(|result| result.stress != LoadVariant::Backlog) {
            for (source, trials) in [("predicted", &under.predicted), (measured, &under.measured)] {
                let Some(row) = tuning::standing(trials) else { continue };
                rows.push(vec![
                    std::mem::take(&mut name).into(),
                    under.stress.label(tuning.headroom).into(),
                    source.to_owned().into(),
                    result(&row),
                    expectations(&row),
                    words::throughput(&row).map(figure).into(),
                    row.latency.at(99.0).map(|p99| p99.to_string()).into(),
                ]);
            }
        }
    }
    TextTable::new(&["setting", "load", "", "result", "expect", "msg/s", "p99"], rows)
}

pub fn capacities(run: &Run) -> TextTable {
    let row = |found: &Capacity| {
        let bound = if found.harness_limited { "≥" } else { "" };
        let confirmed = found.confirmed_per_s.or(found.held_per_s);
        let held = found.probes.iter().rfind(|probe| Some(probe.rate_per_s) == confirmed);
        vec![
            label(&found.consumer, &found.swept).into(),
            found.held_per_s.map(|rate| format!("{bound}{}", figure(rate))).into(),
            found.held_scale().map(|scale| format!("{bound}{}", scale_figure(scale))).into(),
            found.confirmed_per_s.map(figure).into(),
            held.and_then(|probe| probe.p99_ms).map(time_figure).into(),
            found.failed_per_s.map(figure).into(),
            found.probes.len().to_string().into(),
        ]
    };
    let header =
        ["consumer", "capacity, msg/s", "scale", "long run held", "with a p99 of", "failed at", "trials"];
    let mut table = TextTable::new(&header, run.capacities.iter().map(row));
    if run.replays.is_empty() {
        table.remove_column("scale");
    }
    table
}
