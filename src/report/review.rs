//! What the terminal, Markdown and HTML reports all say, before any of them lays it out.

use super::tables::{self, Table};
use super::verdict;
use crate::analysis::{Race, Run, races};

pub struct Review<'a> {
    pub title: String,
    pub sections: Vec<Section<'a>>,
    pub notes: Vec<String>,
}

/// One swept combination, or a capacity search.
pub struct Section<'a> {
    /// Empty without a sweep.
    pub heading: String,
    pub headline: String,
    pub table: Table,
    /// By consumer.
    pub remarks: Vec<(&'a str, Vec<(&'static str, String)>)>,
    pub race: Option<Race<'a>>,
}

impl<'a> Review<'a> {
    pub fn of(run: &'a Run) -> Review<'a> {
        let mut notes = run.notes.clone();
        let sections = if run.capacities.is_empty() {
            notes.push(match run.summaries().map(|summary| summary.repeat).max().unwrap_or(1) {
                1 => "One repeat gives no confidence interval: add --repeats 3 before you decide on a small difference.".to_owned(),
                repeats => format!(
                    "Over {repeats} repeats, rates are means, counts are totals, and backlog is the peak. Brackets hold 95% confidence intervals."
                ),
            });
            let brief = run.summaries().any(|summary| summary.window_s.is_some_and(|seconds| seconds < 1.0));
            notes.extend(brief.then(|| {
                "Some trials lasted under a second, so their rates are rough: send more, or repeat."
                    .to_owned()
            }));
            races(run).into_iter().map(Section::of).collect()
        } else {
            let limits = run.capacities.iter().map(|found| {
                (&*found.consumer, Vec::from_iter(verdict::capacity_limit(found).map(|text| ("Limit", text))))
            });
            let (headline, table) = (verdict::capacity_headline(&run.capacities), tables::capacities(run));
            vec![Section { heading: String::new(), headline, table, remarks: limits.collect(), race: None }]
        };
        notes.extend(
            run.interrupted
                .then(|| "The run was interrupted: these are the trials that had finished.".to_owned()),
        );
        let version = run.versions.get("kafka").map(|version| format!(" {version}")).unwrap_or_default();
        let broker = match run.broker.as_str() {
            "embedded" => "the embedded broker".to_owned(),
            "local" => format!("local Kafka{version}"),
            _ => "an external Kafka".to_owned(),
        };
        Review { title: format!("{} on {broker}", run.scenario), sections, notes }
    }
}

impl<'a> Section<'a> {
    fn of(race: Race<'a>) -> Section<'a> {
        let remarks = race
            .standings
            .iter()
            .map(|standing| (standing.name, verdict::remarks(standing, &race.standings[0])));
        let (heading, remarks) = (tables::swept(race.swept), remarks.collect());
        Section {
            heading,
            headline: verdict::headline(&race),
            table: tables::results(&race),
            remarks,
            race: Some(race),
        }
    }
}

/// The host and versions, in one line.
pub fn provenance(run: &Run) -> String {
    let (host, versions) =
        (&run.host, run.versions.iter().map(|(name, version)| format!("{name} {version}")));
    let versions = versions.collect::<Vec<_>>().join(", ");
    format!(
        "Run at {} with seed {} on {} cores ({}, {} GB, {}). {versions}.",
        run.started, run.seed, host.cores, host.cpu, host.memory_gb, host.system
    )
}
