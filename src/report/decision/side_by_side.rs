//! The table that sets today's design beside the proposed one, and the same change in two sentences.

use std::collections::{BTreeMap, BTreeSet};

use super::designs::{ComparedDesigns, ShownDesign};
use super::target::latency_target;
use crate::analysis::{CountOf, Goal, Judgement, LoadVariant, Question, Run, Standing};
use crate::base::text::excerpt;
use crate::base::units::{Share, grouped};
use crate::report::prose::words::{self, counted, list, percent, rate};
use crate::report::prose::{design, tuning};
use crate::report::table::{Cell, Tone};
use crate::report::tables;

/// Settings that other rows already show.
const SHOWN_ELSEWHERE: [&str; 6] = ["strategy", "instances", "workers", "concurrency", "order", "batch_size"];
/// The resolved scenario, further down the page, has the rest.
const MAX_OTHER_SETTINGS: usize = 3;

/// A table with a column for each design.
pub struct SideBySide {
    /// Each design's role and name.
    pub heads: Vec<(&'static str, String)>,
    pub rows: Vec<(String, Vec<Cell>)>,
}

impl SideBySide {
    pub fn of(run: &Run, designs: &ComparedDesigns<'_>) -> SideBySide {
        let heads = designs.all().map(|design| (design.role, design.name.clone())).collect();
        let mut table = SideBySide { heads, rows: Vec::new() };
        table.add_design(designs);
        table.add_results(run, designs);
        table
    }

    /// A row that is unknown for every design is left out.
    fn add<C: Into<Cell>>(
        &mut self,
        label: &str,
        designs: &ComparedDesigns<'_>,
        cell: impl Fn(&ShownDesign<'_>) -> Option<C>,
    ) {
        let cells: Vec<Option<C>> = designs.all().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.map_or(Cell::from(None), Into::into));
            self.rows.push((label.to_owned(), cells.collect()));
        }
    }

    fn add_design(&mut self, designs: &ComparedDesigns<'_>) {
        self.add("How it works", designs, |design| Some(how_it_works(design)));
        self.add("Keeps order", designs, |design| {
            Some(design::order(design.trial()?.evidence.consumer.scheduling?).to_owned())
        });
        self.add("Instances", designs, |design| {
            let is_scaled = design.trial().is_some_and(|trial| trial.evidence.scaling.is_some());
            let count = grouped(instances(design)?);
            Some(if is_scaled { format!("up to {count}, autoscaled") } else { count })
        });
        self.add("Worker processes", designs, |design| workers(design).map(grouped));
        self.add("Threads at work", designs, |design| threads(design).map(grouped));
        if changes(designs, partitions) {
            self.add("Partitions", designs, |design| partitions(design).map(grouped));
        }
        let keys = differing_keys(designs);
        for key in keys.iter().take(MAX_OTHER_SETTINGS) {
            self.add(&format!("`{key}`"), designs, |design| Some(setting(design, key)));
        }
        if keys.len() > MAX_OTHER_SETTINGS {
            let rest: Vec<String> = keys[MAX_OTHER_SETTINGS..].iter().map(|key| format!("`{key}`")).collect();
            self.rows.push((format!("They also differ in {}.", list(&rest)), Vec::new()));
        }
    }

    fn add_results(&mut self, run: &Run, designs: &ComparedDesigns<'_>) {
        self.add("Result", designs, |design| Some(outcome(design.standing.as_ref()?)));
        let (percentile, _) = designs.named.trial().map_or((99.0, None), latency_target);
        self.add(&format!("{percentile}% finish within"), designs, |design| {
            let row = with_figures(design).filter(|row| row.is_paced() || expects(row, Goal::is_latency))?;
            Some(row.latency.at(percentile)?.to_string())
        });
        self.add("Mean throughput", designs, |design| words::throughput(with_figures(design)?).map(rate));
        self.add("Backlog cleared in", designs, |design| {
            tables::lag_gone(with_figures(design).filter(|row| row.question() == Question::CatchUp)?)
        });
        let rows = || designs.all().filter_map(with_figures);
        if rows().any(|row| row.done_share().is_some_and(|share| share < 1.0)) {
            self.add("Finished in the end", designs, |design| {
                with_figures(design)?.done_share().map(percent)
            });
        }
        let anomalies: [(&str, CountOf); 4] = [
            ("Lost", |summary| summary.lost),
            ("Duplicates", |summary| summary.duplicates),
            ("Out of order", |summary| summary.reordered),
            ("Aborted, but acted on", |summary| summary.phantoms),
        ];
        for (label, count) in anomalies {
            if rows().any(|row| row.total(count) > Some(0)) {
                self.add(label, designs, |design| with_figures(design)?.total(count).map(grouped));
            }
        }
        self.add("Figures are", designs, |design| Some(source(run, design)));
        self.add_headroom(run, designs);
    }

    fn add_headroom(&mut self, run: &Run, designs: &ComparedDesigns<'_>) -> Option<()> {
        let found = run.tuning.as_ref().filter(|found| found.headroom > 0.0)?;
        let row = tuning::standing(found.choice.as_ref()?.under(LoadVariant::Headroom)?.best_known())?;
        let Cell { text, tone } = outcome(&row);
        let cell = Cell { text: format!("{text} ({})", design::source(row.worst())), tone };
        self.add(&format!("With {} more load", Share(found.headroom)), designs, |design| {
            std::ptr::eq(design, &designs.named).then(|| cell.clone())
        });
        Some(())
    }
}

/// What the proposal changes, and what it costs. Empty unless it replaces another design.
pub fn change(designs: &ComparedDesigns<'_>) -> Vec<(&'static str, String)> {
    let Some(before) = designs.baseline.as_ref().filter(|_| designs.is_proposal) else { return Vec::new() };
    let after = &designs.named;
    let mut changed = Vec::new();
    if how_it_works(before) != how_it_works(after) && before.standing.is_some() {
        changed.push(format!("from {} to {}", how_it_works(before), how_it_works(after)));
    }
    let keys = differing_keys(designs);
    for key in keys.iter().take(MAX_OTHER_SETTINGS) {
        changed.push(format!("`{key}` from {} to {}", setting(before, key), setting(after, key)));
    }
    if keys.len() > MAX_OTHER_SETTINGS {
        changed.push(counted((keys.len() - MAX_OTHER_SETTINGS) as u64, "more setting"));
    }
    let cost = |noun: &str, suffix: &str, count: fn(&ShownDesign<'_>) -> Option<u64>| {
        let new = count(after)?;
        let against = match count(before) {
            Some(old) if old == new => " (as before)".to_owned(),
            Some(old) => format!(" in place of {}", grouped(old)),
            None => String::new(),
        };
        Some(format!("{}{suffix}{against}", counted(new, noun)))
    };
    let costs = [
        cost("instance", "", instances),
        cost("worker", "", workers),
        cost("thread", " at work", threads),
        cost("partition", "", partitions).filter(|_| changes(designs, partitions)),
    ];
    let costs: Vec<String> = costs.into_iter().flatten().collect();
    let lines = [("Change", changed.join("; ")), ("Cost", costs.join("; "))];
    lines.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| (label, text + ".")).collect()
}

fn how_it_works(design: &ShownDesign<'_>) -> String {
    let scheduling = design.trial().and_then(|trial| trial.evidence.consumer.scheduling);
    let in_words =
        scheduling.map(|scheduling| format!("{} (`{}`)", design::scheduling(scheduling), design.strategy()));
    in_words.unwrap_or(format!("`{}`", design.strategy()))
}

pub fn instances(design: &ShownDesign<'_>) -> Option<u64> {
    match &design.standing {
        Some(row) => row.trials.iter().filter_map(|trial| trial.evidence.instances(&trial.summary)).max(),
        None => design.settings.shared.get("instances")?.parse().ok(),
    }
}

fn workers(design: &ShownDesign<'_>) -> Option<u64> {
    Some(design.trial()?.evidence.consumer.workers).filter(|count| *count > 0)
}

pub fn threads(design: &ShownDesign<'_>) -> Option<u64> {
    design.standing.as_ref()?.peak(|summary| summary.total_concurrency)
}

fn partitions(design: &ShownDesign<'_>) -> Option<u64> {
    design.trial()?.summary.partitions
}

fn changes(designs: &ComparedDesigns<'_>, count: fn(&ShownDesign<'_>) -> Option<u64>) -> bool {
    designs.all().filter_map(count).collect::<BTreeSet<_>>().len() > 1
}

/// The keys in which the two designs differ. Those of a strategy count only if both have that strategy.
fn differing_keys(designs: &ComparedDesigns<'_>) -> Vec<String> {
    let Some(before) = &designs.baseline else { return Vec::new() };
    let after = &designs.named;
    let comparable = |design: &ShownDesign<'_>| -> BTreeMap<String, String> {
        let settings = &design.settings;
        if before.strategy() == after.strategy() { settings.all() } else { settings.shared.clone() }
    };
    let keys: BTreeSet<String> =
        comparable(before).into_keys().chain(comparable(after).into_keys()).collect();
    // A design that was not tried has no row in words for those.
    let is_new =
        |key: &String| before.standing.is_none() && key != "instances" || !SHOWN_ELSEWHERE.contains(&&**key);
    keys.into_iter()
        .filter(|key| is_new(key) && raw_setting(before, key) != raw_setting(after, key))
        .collect()
}

fn raw_setting<'a>(design: &'a ShownDesign<'_>, key: &str) -> Option<&'a str> {
    Some(design.settings.own.get(key).or(design.settings.shared.get(key))?.trim_matches('"'))
}

fn setting(design: &ShownDesign<'_>, key: &str) -> String {
    raw_setting(design, key).map_or("unset".to_owned(), excerpt)
}

fn with_figures<'a, 'b>(design: &'b ShownDesign<'a>) -> Option<&'b Standing<'a>> {
    design.standing.as_deref().filter(|row| row.worst().evidence.is_measured())
}

fn expects(row: &Standing<'_>, is_wanted: fn(Goal) -> bool) -> bool {
    row.worst().assessment.checks.iter().any(|check| is_wanted(check.goal))
}

/// Whether it kept up, and whether it met its target.
fn outcome(row: &Standing<'_>) -> Cell {
    if is_harness_limited(row) {
        return Cell {
            text: "unknown: this machine or the broker was the limit".to_owned(),
            tone: Tone::Unknown,
        };
    }
    let target = match (row.met(), row.keeps_up()) {
        (None, _) => "",
        (Some(true), true) => " and met the target",
        (Some(true), false) => ", but met the target in this trial",
        (Some(false), true) => ", but missed the target",
        (Some(false), false) => " and missed the target",
    };
    Cell { text: format!("{}{target}", words::what_it_did(row)), tone: tone(row) }
}

pub fn is_harness_limited(row: &Standing<'_>) -> bool {
    row.is_valid() && row.judgement() == Judgement::HarnessLimited
}

pub fn tone(row: &Standing<'_>) -> Tone {
    let is_unknown = row.worst().assessment.keeps_up.is_none() && row.met() != Some(false);
    match row.holds() {
        true => Tone::Good,
        false if is_unknown || !row.is_valid() || is_harness_limited(row) => Tone::Unknown,
        false => Tone::Bad,
    }
}

fn source(run: &Run, design: &ShownDesign<'_>) -> String {
    let Some(trial) = design.trial() else { return "not tried".to_owned() };
    let mut text = design::source(trial).to_owned();
    if design.extra_load > 0.0 {
        text += &format!(", with {} more load", Share(design.extra_load));
    }
    if run.guess.is_some() {
        text += ", on a guessed work time";
    }
    text
}
