//! `report.html`: one file with no script, which asks the network for nothing.

use anyhow::Result;
use askama::Template;

use super::chart::Chart;
use super::plots;
use super::review::{Review, provenance};
use super::tables::{self, Table};
use crate::analysis::{Race, Run, Standing, races};

const ACTIVITIES: [&str; 8] = ["fetch", "parse", "log", "work", "pool", "backoff", "commit", "queue"];

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    run: &'a Run,
    review: &'a Review<'a>,
    curves: Vec<Chart>,
    details: Vec<Detail<'a>>,
    provenance: String,
    resolved: String,
}

struct Detail<'a> {
    heading: &'a str,
    latency: Chart,
    backlogs: Chart,
    timelines: Vec<Chart>,
    /// By consumer, the percentage of each activity.
    breakdown: Vec<(&'a str, Vec<Option<f64>>)>,
    parts: Table,
    ledger: Table,
    examples: Vec<String>,
}

impl<'a> Detail<'a> {
    fn of(heading: &'a str, race: &Race<'a>) -> Detail<'a> {
        let examples = |standing: &Standing<'_>| {
            let trial = standing.trials.iter().max_by_key(|trial| trial.examples.len())?;
            let lists =
                trial.examples.iter().map(|(anomaly, ids)| format!("{} {ids:?}", anomaly.replace('_', "-")));
            (!trial.examples.is_empty()).then(|| {
                format!(
                    "{}, repeat {}: {}",
                    standing.name,
                    trial.summary.repeat,
                    lists.collect::<Vec<_>>().join("; ")
                )
            })
        };
        Detail {
            heading,
            latency: plots::latency(race),
            backlogs: plots::backlogs(race),
            timelines: race.standings.iter().flat_map(plots::timelines).collect(),
            breakdown: race.standings.iter().map(|standing| (standing.name, breakdown(standing))).collect(),
            parts: tables::parts(race),
            ledger: tables::ledger(race),
            examples: race.standings.iter().filter_map(examples).collect(),
        }
    }
}

fn breakdown(standing: &Standing<'_>) -> Vec<Option<f64>> {
    let time = || standing.trials.iter().flat_map(|trial| &trial.facts.time);
    let total: f64 = time().map(|(_, seconds)| seconds).sum();
    let spent =
        |wanted| time().filter(|(activity, _)| activity == wanted).map(|(_, seconds)| seconds).sum::<f64>();
    ACTIVITIES
        .iter()
        .map(|activity| {
            Some(spent(activity)).filter(|spent| *spent > 0.0).map(|spent| (100.0 * spent / total).round())
        })
        .collect()
}

pub fn report(run: &Run) -> Result<String> {
    let review = Review::of(run);
    let raced: Vec<_> = review
        .sections
        .iter()
        .filter_map(|section| Some((&*section.heading, section.race.as_ref()?)))
        .collect();
    let mut curves = plots::sweeps(&raced.iter().map(|(_, race)| *race).collect::<Vec<_>>());
    curves.extend((!run.capacities.is_empty()).then(|| plots::capacity(run)));
    let details = raced.iter().map(|(heading, race)| Detail::of(heading, race)).collect();
    let resolved = serde_json::to_string_pretty(&run.resolved)?;
    Ok(Page { run, review: &review, curves, details, provenance: provenance(run), resolved }.render()?)
}

/// The one chart that says most, as a file of its own.
pub fn chart(run: &Run) -> Result<String> {
    let chart = match races(run).first() {
        Some(race) if run.capacities.is_empty() => plots::backlogs(race),
        _ => plots::capacity(run),
    };
    Ok(chart.render()?)
}
