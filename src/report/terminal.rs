//! Text for a terminal of 100 columns.

use comfy_table::{CellAlignment, ContentArrangement, presets};

use super::prose::method::GLOSSARY;
use super::prose::replay::{self, ReplayDescription};
use super::prose::words;
use super::review::ReportContent;
use super::table::TextTable;
use super::tables::DISPENSABLE;
use crate::analysis::{Run, Standing, Trial};
use crate::base::text::printable;
use crate::load::recording::info::ReplayInfo;

const WIDTH: usize = 100;
/// These stay on the line of their figure.
const UNITS: [&str; 7] = ["ms", "s", "min", "h", "msg/s", "MB", "days"];
const NO_BREAK: &str = "\u{a0}";

/// How much of a report the terminal shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    OneScreen,
    Verbose,
}

pub fn wrap(text: &str, first: &str, later: &str) -> String {
    let text = text.lines().map(|line| keep_units(&printable(line))).collect::<Vec<_>>().join("\n");
    let options = textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(later);
    textwrap::fill(&text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)).replace(NO_BREAK, " ")
        + "\n"
}

fn keep_units(line: &str) -> String {
    let is_unit = |word: &str| UNITS.contains(&word.trim_end_matches(['.', ',', ';', ':', ')']));
    let mut words = line.split(' ');
    let mut kept = words.next().unwrap_or_default().to_owned();
    for word in words {
        kept += if is_unit(word) || kept.ends_with("--set") { NO_BREAK } else { " " };
        kept += word;
    }
    kept
}

/// Only the first column is ever broken over lines.
pub(super) fn grid(table: &TextTable) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH as u16);
    grid.set_header(table.header.iter().map(|name| printable(name)));
    grid.add_rows(table.rows.iter().map(|row| row.iter().map(|cell| printable(&cell.text))));
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding(if index == 0 { (0, 0) } else { (2, 0) });
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
    }
    grid.trim_fmt() + "\n"
}

fn narrowed(mut table: TextTable) -> TextTable {
    for name in DISPENSABLE {
        if table.width() > WIDTH {
            table.remove_column(name);
        }
    }
    table
}

pub fn report(run: &Run, detail: Detail) -> String {
    let review = ReportContent::of(run);
    let mut heading = wrap(&review.title, "", "");
    if !run.about.is_empty() {
        heading += &wrap(&run.about, "", "");
    }
    let findings = review
        .findings
        .iter()
        .map(|finding| wrap(&format!("{}: {}", finding.subject, finding.text), "- ", "  "));
    let mut blocks = vec![
        heading,
        grid(&narrowed(review.table.clone())),
        review.pauses.iter().map(|pauses| wrap(&pauses.caption, "", "") + &grid(&pauses.table)).collect(),
        review.answer.iter().map(|paragraph| wrap(paragraph, "", "")).collect(),
        findings.collect(),
    ];
    match detail {
        Detail::OneScreen => blocks.push(wrap(&review.pressing_notes(), "", "")),
        Detail::Verbose => {
            blocks.extend(review.replays.iter().map(replay));
            for (name, lines) in &review.details {
                let lines = lines.iter().map(|(label, text)| labelled(label, text, 11));
                blocks.push(wrap(name, "", "") + &lines.collect::<String>());
            }
            blocks.push(review.notes.iter().map(|note| wrap(&note.text, "- ", "  ")).collect());
            blocks.push(GLOSSARY.iter().map(|(word, meaning)| labelled(word, meaning, 17)).collect());
        }
    }
    blocks.retain(|block| !block.trim().is_empty());
    blocks.join("\n")
}

/// What a replay has read, and what it sends.
pub fn replay(facts: &ReplayInfo) -> String {
    let ReplayDescription { heading, shape, remarks } = replay::described(facts);
    let shape: String = shape.iter().map(|(label, text)| labelled(label, text, 12)).collect();
    let remarks: String = remarks.iter().map(|remark| wrap(remark, "  - ", "    ")).collect();
    wrap(&heading, "replay: ", "  ") + &shape + &remarks
}

/// One trial, as it ends.
pub fn trial_line(trial: &Trial) -> String {
    let summary = &trial.summary;
    let standing = &Standing::all(std::slice::from_ref(trial))[0];
    let rate = words::throughput(standing).map(|rate| format!(", {}", words::rate(rate))).unwrap_or_default();
    let p99 = trial.latency.at(99.0).map(|p99| format!(", p99 {p99}")).unwrap_or_default();
    format!("{}, repeat {}: {}{rate}{p99}", words::name(standing), summary.repeat, words::result(standing))
}

pub(super) fn labelled(label: &str, text: &str, width: usize) -> String {
    wrap(text, &format!("  {label:<width$}"), &" ".repeat(width + 2))
}
