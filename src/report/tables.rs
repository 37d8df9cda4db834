//! The tables that every format shows, as plain text cells.

use crate::analysis::{Change, Race, Run, Standing, Summary};
use crate::units::{figure, grouped, time_figure};

pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

pub fn or_dash(cell: Option<impl ToString>) -> String {
    cell.map_or("-".to_owned(), |cell| cell.to_string())
}

/// Never rounds up to the whole or down to nothing.
pub fn percent(share: f64) -> String {
    match share {
        0.0 | 1.0 => format!("{:.0}%", share * 100.0),
        _ => format!("{:.1}%", (share * 100.0).clamp(0.1, 99.9)),
    }
}

pub fn swept(pairs: &[(String, String)]) -> String {
    pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
}

type Column = (&'static str, fn(&Standing<'_>) -> String);

fn table(race: &Race<'_>, columns: &[Column]) -> Table {
    let row = |standing: &Standing<'_>| {
        let measured = !standing.trials[0].facts.unmeasured;
        let cells = columns
            .iter()
            .map(|(name, cell)| or_dash((measured || *name == "status").then(|| cell(standing))));
        [standing.name.to_owned()].into_iter().chain(cells).collect()
    };
    let header = ["consumer"].into_iter().chain(columns.iter().map(|(name, _)| *name)).collect();
    Table { header, rows: race.standings.iter().map(row).collect() }
}

fn total(standing: &Standing<'_>, count: fn(&Summary) -> Option<u64>) -> String {
    or_dash(standing.total(count).map(grouped))
}

fn mean(standing: &Standing<'_>, value: fn(&Summary) -> Option<f64>, shown: fn(f64) -> String) -> String {
    or_dash(standing.mean(value).map(shown))
}

fn peak(standing: &Standing<'_>, count: fn(&Summary) -> Option<u64>) -> String {
    or_dash(standing.trials.iter().filter_map(|trial| count(&trial.summary)).max().map(grouped))
}

pub fn results(race: &Race<'_>) -> Table {
    table(
        race,
        &[
            ("status", |it| it.status().to_string()),
            ("done/s", |it| mean(it, |summary| summary.done_per_s, figure)),
            ("p50", |it| or_dash(it.latency.at(50.0))),
            ("p99", |it| or_dash(it.latency.at(99.0))),
            ("backlog", |it| peak(it, |summary| Some(summary.peak_backlog))),
            ("done", |it| or_dash(it.done_share().map(percent))),
            ("lost", |it| total(it, |summary| summary.lost)),
            ("dups", |it| total(it, |summary| summary.duplicates)),
            ("reord", |it| total(it, |summary| summary.reordered)),
            ("evict", |it| total(it, |summary| summary.evictions)),
        ],
    )
}

pub fn ledger(race: &Race<'_>) -> Table {
    table(
        race,
        &[
            ("sent", |it| total(it, |summary| Some(summary.sent))),
            ("done", |it| total(it, |summary| Some(summary.done))),
            ("expired", |it| total(it, |summary| Some(summary.expired))),
            ("dead-lettered", |it| total(it, |summary| Some(summary.dead_lettered))),
            ("skipped", |it| total(it, |summary| Some(summary.skipped))),
            ("pending", |it| total(it, |summary| Some(summary.pending))),
            ("lost", |it| total(it, |summary| summary.lost)),
            ("duplicates", |it| total(it, |summary| summary.duplicates)),
            ("reordered", |it| total(it, |summary| summary.reordered)),
            ("retries", |it| total(it, |summary| summary.retries)),
        ],
    )
}

pub fn parts(race: &Race<'_>) -> Table {
    table(
        race,
        &[
            ("producer delay", |it| mean(it, |summary| summary.producer_delay_mean_ms, time_figure)),
            ("in Kafka", |it| mean(it, |summary| summary.kafka_wait_mean_ms, time_figure)),
            ("in the consumer or queue", |it| mean(it, |summary| summary.consumer_wait_mean_ms, time_figure)),
            ("work", |it| mean(it, |summary| summary.work_mean_ms, time_figure)),
            ("peak lag", |it| peak(it, |summary| summary.peak_lag)),
            ("peak queue depth", |it| peak(it, |summary| summary.peak_queue_depth)),
            ("catch-up", |it| mean(it, |summary| Some(summary.catch_up_s? * 1e3), time_figure)),
        ],
    )
}

pub fn capacities(run: &Run) -> Table {
    let row = |found: &crate::analysis::Capacity| {
        let held = found.probes.iter().rfind(|probe| Some(probe.rate_per_s) == found.held_per_s);
        vec![
            format!("{} {}", found.consumer, swept(&found.swept)).trim_end().to_owned(),
            or_dash(
                found
                    .held_per_s
                    .map(|rate| format!("{}{}", if found.harness_limited { "≥" } else { "" }, figure(rate))),
            ),
            or_dash(found.failed_per_s.map(figure)),
            or_dash(held.and_then(|probe| probe.p99_ms).map(time_figure)),
            found.probes.len().to_string(),
        ]
    };
    Table {
        header: vec!["consumer", "holds, msg/s", "fails at", "p99 when held", "probes"],
        rows: run.capacities.iter().map(row).collect(),
    }
}

pub fn changes(changes: &[Change]) -> Table {
    let row = |change: &Change| {
        let judged = change.worse.map_or("within noise", |worse| if worse { "WORSE" } else { "better" });
        let cells =
            [&change.consumer, change.what, &change.before, &change.after, &or_dash(change.ratio), judged];
        cells.map(str::to_owned).into()
    };
    Table {
        header: vec!["consumer", "figure", "before", "after", "ratio (95%)", "change"],
        rows: changes.iter().map(row).collect(),
    }
}
