//! `report.md`, to paste into a pull request.

use super::review::{Review, provenance};
use super::tables::{self, Table};
use crate::analysis::Run;
use crate::text::printable;

fn escape(text: &str) -> String {
    let one = |c| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' | '@' => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(one).collect()
}

fn grid(table: &Table) -> String {
    let rule = format!("|---|{}\n", "--:|".repeat(table.header.len() - 1));
    let row = |cells: &Vec<String>| {
        format!("| {} |\n", cells.iter().map(|cell| escape(cell)).collect::<Vec<_>>().join(" | "))
    };
    format!("| {} |\n{rule}{}\n", table.header.join(" | "), table.rows.iter().map(row).collect::<String>())
}

pub fn report(run: &Run) -> String {
    let review = Review::of(run);
    let mut text = format!("# {}\n\n{}\n\n", escape(&review.title), escape(&run.about));
    for section in &review.sections {
        if !section.heading.is_empty() {
            text += &format!("## {}\n\n", escape(&section.heading));
        }
        text += &format!("**{}**\n\n{}", escape(&section.headline), grid(&section.table));
        for (name, remarks) in &section.remarks {
            text += &format!("- **{}**\n", escape(name));
            text.extend(remarks.iter().map(|(label, remark)| format!("  - {label}: {}\n", escape(remark))));
        }
        text += "\n";
        text.extend(section.race.iter().map(|race| grid(&tables::ledger(race))));
    }
    text += "## Method\n\n";
    text.extend(review.notes.iter().chain([&provenance(run)]).map(|note| format!("- {}\n", escape(note))));
    if !run.command.is_empty() {
        text += &format!("\nTo rerun:\n\n    {}\n", printable(&run.command));
    }
    text
}
