//! Chooses what each chart shows.

use super::chart::{Chart, Plot, Scale, Series};
use super::tables::swept;
use crate::analysis::{Interval, Race, Run, Standing, Trial};

fn plot<'a>(title: &str, x: (&'a str, Scale), y: (&'a str, Scale), series: Vec<Series>) -> Plot<'a> {
    Plot { title: title.to_owned(), x, y, series, marks: &[], small: false }
}

pub fn latency(race: &Race<'_>) -> Chart {
    let nines = |percentile: f64| -(1.0 - percentile / 100.0).log10();
    let line = |standing: &Standing<'_>| {
        let spectrum = standing
            .latency
            .spectrum()
            .into_iter()
            .filter(|(percentile, _)| (10.0..100.0).contains(percentile));
        let bound = if standing.latency.unfinished.0.is_empty() { "" } else { " (at least)" };
        Series {
            name: format!("{}{bound}", standing.name),
            points: spectrum.map(|(at, value)| (nines(at), value.millis)).collect(),
        }
    };
    let series: Vec<Series> = race.standings.iter().map(line).collect();
    let last = series.iter().flat_map(|series| &series.points).map(|point| point.0).fold(1.0, f64::max);
    let ticks = [0.0, 50.0, 90.0, 99.0, 99.9, 99.99, 99.999, 99.9999, 99.99999]
        .map(|at| (nines(at), format!("{at}%")));
    let ticks = ticks.into_iter().filter(|(at, _)| *at < last + 0.999).collect();
    plot("Latency by percentile", ("percentile", Scale::Named(ticks)), ("milliseconds", Scale::Log), series)
        .lay_out()
}

fn over_time(name: &str, trial: &Trial, value: impl Fn(&Interval) -> Option<f64>) -> Series {
    let points = trial.timeline.iter().filter_map(|interval| Some((interval.time_s, value(interval)?)));
    Series { name: name.to_owned(), points: points.collect() }
}

pub fn backlogs(race: &Race<'_>) -> Chart {
    let line = |standing: &Standing<'_>| {
        over_time(standing.name, standing.typical(), |interval| Some(interval.backlog as f64))
    };
    let faults: Vec<_> =
        race.standings[0].typical().marks.iter().filter(|mark| mark.fault).cloned().collect();
    let series = race.standings.iter().map(line).collect();
    Plot {
        marks: &faults,
        ..plot("Backlog over time", ("seconds", Scale::Linear), ("messages", Scale::Linear), series)
    }
    .lay_out()
}

/// One consumer's throughput and backlog.
pub fn timelines(standing: &Standing<'_>) -> [Chart; 2] {
    let trial = standing.typical();
    // The last interval may be too short for a rate.
    let full = trial.timeline.first().map_or(0.0, |first| first.interval_s / 2.0);
    let rate = |count: u64, interval: &Interval| {
        (interval.interval_s >= full).then(|| count as f64 / interval.interval_s)
    };
    let rates = vec![
        over_time("done", trial, |interval| rate(interval.done, interval)),
        over_time("offered", trial, |interval| {
            rate(interval.offered, interval).filter(|_| trial.facts.paced)
        }),
    ];
    let levels = vec![
        over_time("backlog", trial, |interval| Some(interval.backlog as f64)),
        over_time("Kafka lag", trial, |interval| Some(interval.lag? as f64)),
        over_time("in Redis", trial, |interval| Some(interval.queue_depth? as f64)),
    ];
    [("throughput", "messages a second", rates), ("backlog", "messages", levels)].map(
        |(what, unit, series)| {
            let whole = plot(
                &format!("{}: {what}", standing.name),
                ("seconds", Scale::Linear),
                (unit, Scale::Linear),
                series,
            );
            Plot { marks: &trial.marks, small: true, ..whole }.lay_out()
        },
    )
}

fn add_point(all: &mut Vec<Series>, name: String, point: (f64, f64)) {
    match all.iter_mut().find(|series| series.name == name) {
        Some(series) => series.points.push(point),
        None => all.push(Series { name, points: vec![point] }),
    }
}

/// Throughput and p99 against each swept key, with a line for each consumer and other value.
pub fn sweeps(races: &[&Race<'_>]) -> Vec<Chart> {
    type Measure = fn(&Standing<'_>) -> Option<f64>;
    let mut charts = Vec::new();
    for (key, _) in races.first().map_or(&[][..], |race| race.swept) {
        let measures: [(&str, &str, Scale, Measure); 2] = [
            ("Throughput", "messages a second", Scale::Linear, |standing| {
                standing.mean(|summary| summary.done_per_s)
            }),
            ("p99 latency", "milliseconds", Scale::Log, |standing| Some(standing.latency.at(99.0)?.millis)),
        ];
        for (title, unit, scale, measure) in measures {
            let (mut ticks, mut series): (Vec<(f64, String)>, _) = (Vec::new(), Vec::new());
            for race in races {
                let (own, others): (Vec<_>, Vec<_>) =
                    race.swept.iter().cloned().partition(|(name, _)| name == key);
                let value = own.into_iter().next().unwrap_or_default().1;
                if !ticks.iter().any(|(_, known)| *known == value) {
                    ticks.push((ticks.len() as f64, value.clone()));
                }
                let at = ticks.iter().position(|(_, known)| *known == value).unwrap_or(0) as f64;
                for (standing, value) in
                    race.standings.iter().filter_map(|standing| Some((standing, measure(standing)?)))
                {
                    add_point(&mut series, format!("{} {}", standing.name, swept(&others)), (at, value));
                }
            }
            series.sort_by(|a, b| a.name.cmp(&b.name));
            charts.push(
                plot(&format!("{title} by {key}"), (key, Scale::Named(ticks)), (unit, scale), series)
                    .lay_out(),
            );
        }
    }
    charts
}

pub fn capacity(run: &Run) -> Chart {
    let line = |found: &crate::analysis::Capacity| {
        let mut points: Vec<_> =
            found.probes.iter().filter_map(|probe| Some((probe.rate_per_s, probe.p99_ms?))).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Series { name: format!("{} {}", found.consumer, swept(&found.swept)), points }
    };
    let series = run.capacities.iter().map(line).collect();
    plot(
        "p99 latency against rate",
        ("offered messages a second", Scale::Log),
        ("milliseconds", Scale::Log),
        series,
    )
    .lay_out()
}
