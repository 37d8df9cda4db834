//! Text for a terminal of 100 columns.

use comfy_table::{CellAlignment, ContentArrangement, presets};

use super::review::Review;
use super::tables::{self, Table};
use crate::analysis::{Change, Run};
use crate::text::printable;

const WIDTH: usize = 100;

pub fn wrap(text: &str, first: &str, later: &str) -> String {
    let text = text.lines().map(printable).collect::<Vec<_>>().join("\n");
    let options = textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(later);
    textwrap::fill(&text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

/// Only the first column is ever broken over lines.
fn grid(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH as u16);
    grid.set_header(&table.header)
        .add_rows(table.rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding(if index == 0 { (0, 0) } else { (2, 0) });
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
    }
    grid.trim_fmt() + "\n"
}

pub fn report(run: &Run) -> String {
    let review = Review::of(run);
    let mut text = wrap(&review.title, "", "");
    if !run.about.is_empty() {
        text += &wrap(&run.about, "", "");
    }
    for section in &review.sections {
        if !section.heading.is_empty() {
            text += &format!("\n{}", wrap(&section.heading, "== ", "   "));
        }
        text += &format!("\n{}\n{}", grid(&section.table), wrap(&section.headline, "", ""));
        for (name, remarks) in section.remarks.iter().filter(|(_, remarks)| !remarks.is_empty()) {
            text += &format!("\n{}", wrap(name, "", ""));
            text.extend(
                remarks.iter().map(|(label, remark)| wrap(remark, &format!("  {label:<9}"), "           ")),
            );
        }
    }
    text += "\n";
    text.extend(review.notes.iter().map(|note| wrap(note, "- ", "  ")));
    text
}

pub fn comparison(changes: &[Change], warnings: &[String]) -> String {
    let mut text = grid(&tables::changes(changes)) + "\n";
    text.extend(warnings.iter().map(|warning| wrap(warning, "warning: ", "  ")));
    match changes.iter().filter(|change| change.worse == Some(true)).count() {
        0 => text + "No regression beyond noise.\n",
        count => text + &format!("{count} regression(s) beyond noise.\n"),
    }
}
