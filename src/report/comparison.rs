//! A comparison of two runs, for the terminal.

use super::prose::words::{self, counted, label, list, percent};
use super::table::TextTable;
use super::terminal::{grid, wrap};
use crate::analysis::{ChangeOutcome, ComparedFigure, Comparison, FigureChange, FigureValue, RunDifference};
use crate::base::units::{figure, time_figure};

fn value(what: ComparedFigure, value: FigureValue) -> String {
    let number = |number: f64| match what {
        ComparedFigure::DoneShare => percent(number),
        ComparedFigure::P99 => time_figure(number),
        _ if number.fract() == 0.0 && number < 100.0 => number.to_string(),
        _ => figure(number),
    };
    match value {
        FigureValue::Missing => "missing".to_owned(),
        FigureValue::Unknown => "unknown".to_owned(),
        FigureValue::Status(status) => status.to_string(),
        FigureValue::Pace(pace) => words::pace(pace).to_owned(),
        FigureValue::Met(met) => if met { "met" } else { "FAILED" }.to_owned(),
        FigureValue::Number(exact) => number(exact),
        FigureValue::AtLeast(bound) => format!("≥{}", number(bound)),
    }
}

fn table(changes: &[FigureChange]) -> TextTable {
    let row = |change: &FigureChange| {
        let outcome = match change.outcome {
            ChangeOutcome::Same => "the same",
            ChangeOutcome::Better => "better",
            ChangeOutcome::Inconclusive => "inconclusive",
            ChangeOutcome::Worse => "WORSE",
        };
        vec![
            label(&change.consumer, &change.swept).into(),
            change.figure.to_string().into(),
            value(change.figure, change.before).into(),
            value(change.figure, change.after).into(),
            change.ratio.map(|ratio| ratio.to_string()).into(),
            outcome.to_owned().into(),
        ]
    };
    TextTable::new(
        &["consumer", "figure", "before", "after", "ratio (95%)", "change"],
        changes.iter().map(row),
    )
}

fn difference(difference: &RunDifference) -> String {
    match difference {
        RunDifference::Brokers(before, after) => format!("the brokers differ: {before} and {after}"),
        RunDifference::Hosts => "the hosts differ, so speed may differ for that reason alone".to_owned(),
        RunDifference::Scenarios(before, after) => format!("the scenarios differ: {before} and {after}"),
        RunDifference::Settings(key) => format!("the scenarios differ in their settings: {key}"),
        RunDifference::Seeds => "the scenarios differ in their seeds".to_owned(),
    }
}

fn conclusion(comparison: &Comparison) -> String {
    let with = |outcome| comparison.changes.iter().filter(move |change| change.outcome == outcome);
    let (absent, open): (Vec<_>, Vec<_>) =
        with(ChangeOutcome::Inconclusive).partition(|change| change.figure == ComparedFigure::Presence);
    let absent: Vec<String> = absent.iter().map(|change| label(&change.consumer, &change.swept)).collect();
    let mut sentences = vec![match comparison.outcome() {
        ChangeOutcome::Worse => {
            format!("Worse: {}.", counted(with(ChangeOutcome::Worse).count() as u64, "regression"))
        }
        ChangeOutcome::Inconclusive => {
            "Inconclusive: no regression is shown, and none is ruled out.".to_owned()
        }
        ChangeOutcome::Better => "Better, with no regression.".to_owned(),
        ChangeOutcome::Same => "The same, with no regression.".to_owned(),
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
