//! Finds the table in a CSV file: its separator, its header and the rows below that.

use anyhow::{Context, Result, bail, ensure};

use super::time;
use crate::base::text::{listed, words};

/// The comma is tried last, because it also occurs as a decimal mark and in titles.
const SEPARATORS: [u8; 4] = [b'\t', b';', b'|', b','];

/// The layout is judged by this many rows from the top, so that a long file is never held as cells.
pub const PREVIEW_ROWS: usize = 1000;

/// First cells of a row that a spreadsheet or a load tester computed from the others.
const SUMMARY_LABELS: [&str; 9] =
    ["total", "totals", "grand total", "subtotal", "sum", "average", "avg", "mean", "aggregated"];

/// The cells of one CSV row.
pub type CsvRow = csv::StringRecord;

/// Empty if the row is too short.
pub fn cell(row: &CsvRow, column: usize) -> &str {
    row.get(column).unwrap_or_default().trim()
}

fn filled_cells(row: &CsvRow) -> impl Iterator<Item = &str> {
    row.iter().map(str::trim).filter(|cell| !cell.is_empty())
}

/// Leaves out empty rows, and the lines of dashes that psql and Markdown draw.
fn split(text: &str, separator: u8) -> impl Iterator<Item = CsvRow> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true);
    let rows = reader.from_reader(text.as_bytes()).into_records();
    rows.map(|row| row.expect("UTF-8 in memory, with rows of any length, has no CSV error"))
        .filter(|row| row.as_slice().contains(|c: char| !c.is_whitespace() && !"-+=:|".contains(c)))
}

/// A CSV text with its detected separator and header. Rows are parsed again each time they are needed.
pub struct CsvTable<'a> {
    text: &'a str,
    separator: u8,
    header: Option<CsvRow>,
    /// The rows of the title and the header.
    rows_above: usize,
    /// The first rows of data, and at least one.
    preview: Vec<CsvRow>,
}

impl<'a> CsvTable<'a> {
    /// Takes the first separator that splits both the header and the data. `named` is a column that
    /// the header is known to have.
    pub fn find(text: &'a str, named: Option<&str>) -> Result<CsvTable<'a>> {
        let with = |separator| CsvTable::with_separator(text, separator, named);
        let has_columns = |table: &CsvTable<'_>| table.width() > 1 && table.preview[0].len() > 1;
        let several_columns = SEPARATORS.into_iter().filter_map(with).find(has_columns);
        several_columns.or_else(|| with(b',')).context("the file holds no time")
    }

    fn with_separator(text: &'a str, separator: u8, named: Option<&str>) -> Option<CsvTable<'a>> {
        let mut above: Vec<CsvRow> = split(text, separator).take(PREVIEW_ROWS).collect();
        let has_name =
            |row: &CsvRow| named.is_some_and(|name| row.iter().any(|cell| words(cell) == words(name)));
        let named_row = above.iter().position(has_name);
        let has_number = |row: &usize| filled_cells(&above[*row]).any(time::is_data);
        let first_number = (named_row.map_or(0, |row| row + 1)..above.len()).find(has_number)?;
        let header_row = named_row.or_else(|| header_among(&above[..first_number]));
        // Every row below the header is data, so that none is left out unnoticed.
        let rows_above = header_row.map_or(first_number, |row| row + 1);
        let preview = above.split_off(rows_above);
        let header = header_row.map(|row| above[row].clone());
        Some(CsvTable { text, separator, header, rows_above, preview })
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn width(&self) -> usize {
        self.header.as_ref().unwrap_or(&self.preview[0]).len()
    }

    /// Empty without a header.
    pub fn name(&self, column: usize) -> &str {
        self.header.as_ref().map_or("", |header| cell(header, column))
    }

    /// The column of this name, in any letter case and spacing.
    pub fn column(&self, name: &str) -> Result<usize> {
        let columns = 0..self.width();
        let found: Vec<usize> = columns.clone().filter(|at| words(self.name(*at)) == words(name)).collect();
        match found[..] {
            [only] => Ok(only),
            [] if !self.has_header() => bail!("no column is named `{name}`: the file has no header"),
            [] => {
                bail!("no column is named `{name}`; there are: {}", listed(columns.map(|at| self.name(at))))
            }
            _ => bail!("two columns are named `{name}`: rename one"),
        }
    }

    pub fn first_rows(&self) -> &[CsvRow] {
        &self.preview
    }

    pub fn first_cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.preview.iter().map(move |row| cell(row, column))
    }

    pub fn rows(&self) -> impl Iterator<Item = CsvRow> {
        split(self.text, self.separator).skip(self.rows_above)
    }

    /// From 1. The reader's own count is off after blank lines and with CRLF.
    pub fn line(&self, row: &CsvRow) -> usize {
        let after_previous = row.position().map_or(0, |position| position.byte() as usize);
        crate::base::text::line_of(self.text, self.text[after_previous..].trim_start_matches(['\r', '\n']))
    }

    /// Refuses a row that would give a wrong time unnoticed.
    pub fn check(&self, row: &CsvRow) -> Result<()> {
        ensure!(
            (self.width()..row.len()).all(|column| cell(row, column).is_empty()),
            "line {} has more cells than the header: write decimals with a point, and remove any title that \
             holds a number",
            self.line(row)
        );
        ensure!(
            self.has_header() || row.len() >= self.width(),
            "line {} has fewer cells than line {}: remove any text above the table, or name the times \
             with `column`",
            self.line(row),
            self.line(&self.preview[0])
        );
        let label = filled_cells(row).next().unwrap_or_default().trim_end_matches(':');
        ensure!(
            !SUMMARY_LABELS.iter().any(|summary| label.eq_ignore_ascii_case(summary)),
            "line {} is a total of the others, and would count as a time: remove it",
            self.line(row)
        );
        Ok(())
    }
}

/// Finds the header among the rows above the first number. Of the rows as wide as the last one, it has the most filled
/// cells, and then a name for the times. This skips a title, and data rows whose time is missing or is a word.
fn header_among(rows: &[CsvRow]) -> Option<usize> {
    let worded = || rows.iter().enumerate().filter(|(_, row)| row.as_slice().contains(char::is_alphanumeric));
    let width = worded().next_back()?.1.len();
    let names_times = |name: &str| time::unit_of_column(name).is_some() || time::names_a_duration(name);
    let likeness = |(_, row): &(usize, &CsvRow)| (filled_cells(row).count(), row.iter().any(names_times));
    worded().filter(|(_, row)| row.len() == width).max_by_key(likeness).map(|(index, _)| index)
}
