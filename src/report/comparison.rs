//! A comparison of two runs, for the terminal.

use super::prose::words::{self, counted, label, list, percent};
use super::table::Table;
use super::terminal::{grid, wrap};
use crate::analysis::{Change, Comparison, Difference, Figure, Outcome, Value};
use crate::base::units::{figure, time_figure};

fn figure_name(what: Figure) -> &'static str {
    match what {
        Figure::Presence => "result",
        Figure::Status => "status",
        Figure::Pace => "pace",
        Figure::Expectations => "expect",
        Figure::DoneShare => "done",
        Figure::Throughput => "msg/s",
        Figure::P99 => "p99",
        Figure::Lost => "lost",
        Figure::Skipped => "skipped",
        Figure::Expired => "expired",
        Figure::DeadLettered => "dead-lettered",
        Figure::Duplicates => "duplicates",
        Figure::Reordered => "reordered",
        Figure::Evictions => "evictions",
        Figure::Capacity => "capacity",
    }
}

fn value(what: Figure, value: Value) -> String {
    let number = |number: f64| match what {
        Figure::DoneShare => percent(number),
        Figure::P99 => time_figure(number),
        _ if number.fract() == 0.0 && number < 100.0 => number.to_string(),
        _ => figure(number),
    };
    match value {
        Value::Missing => "missing".to_owned(),
        Value::Unknown => "unknown".to_owned(),
        Value::Status(status) => status.to_string(),
        Value::Pace(pace) => words::pace(pace).to_owned(),
        Value::Met(met) => if met { "met" } else { "FAILED" }.to_owned(),
        Value::Number(exact) => number(exact),
        Value::AtLeast(bound) => format!("≥{}", number(bound)),
    }
}

fn table(changes: &[Change]) -> Table {
    let row = |change: &Change| {
        let outcome = match change.outcome {
            Outcome::Same => "the same",
            Outcome::Better => "better",
            Outcome::Inconclusive => "inconclusive",
            Outcome::Worse => "WORSE",
        };
        vec![
            label(&change.consumer, &change.swept).into(),
            figure_name(change.figure).to_owned().into(),
            value(change.figure, change.before).into(),
            value(change.figure, change.after).into(),
            change.ratio.map(|ratio| ratio.to_string()).into(),
            outcome.to_owned().into(),
        ]
    };
    Table::new(&["consumer", "figure", "before", "after", "ratio (95%)", "change"], changes.iter().map(row))
}

fn difference(difference: &Difference) -> String {
    match difference {
        Difference::Brokers(before, after) => format!("the brokers differ: {before} and {after}"),
        Difference::Hosts => "the hosts differ, so speed may differ for that reason alone".to_owned(),
        Difference::Scenarios(before, after) => format!("the scenarios differ: {before} and {after}"),
        Difference::Settings(key) => format!("the scenarios differ in their settings: {key}"),
        Difference::Seeds => "the scenarios differ in their seeds".to_owned(),
    }
}

fn conclusion(comparison: &Comparison) -> String {
    let with = |outcome| comparison.changes.iter().filter(move |change| change.outcome == outcome);
    let (absent, open): (Vec<_>, Vec<_>) =
        with(Outcome::Inconclusive).partition(|change| change.figure == Figure::Presence);
    let absent: Vec<String> = absent.iter().map(|change| label(&change.consumer, &change.swept)).collect();
    let mut sentences = vec![match comparison.outcome() {
        Outcome::Worse => format!("Worse: {}.", counted(with(Outcome::Worse).count() as u64, "regression")),
        Outcome::Inconclusive => "Inconclusive: no regression is shown, and none is ruled out.".to_owned(),
        Outcome::Better => "Better, with no regression.".to_owned(),
        Outcome::Same => "The same, with no regression.".to_owned(),
    }];
    sentences.extend(
        (!absent.is_empty()).then(|| format!("One of the runs has no valid result for {}.", list(&absent))),
    );
    sentences.extend((!open.is_empty()).then(|| {
        format!(
            "{} may or may not be worse: run both with more --repeats, and let them finish.",
            counted(open.len() as u64, "figure")
        )
    }));
    sentences.join(" ")
}

pub fn comparison(comparison: &Comparison) -> String {
    let mut text = grid(&table(&comparison.changes)) + "\n";
    let assumed = "with one repeat, only a change of 20% in throughput or a factor of 2 in p99 is certain: use --repeats 3";
    let warnings = comparison
        .differences
        .iter()
        .map(difference)
        .chain(comparison.assumes_noise.then(|| assumed.to_owned()));
    text.extend(warnings.map(|warning| wrap(&warning, "warning: ", "  ")));
    text + &wrap(&conclusion(comparison), "", "")
}
