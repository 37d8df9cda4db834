//! Finds the column of times, if a table has exactly one reading, and refuses tables whose rows are not single calls.

use anyhow::{Result, bail, ensure};

use super::table::{CsvRow, CsvTable, cell};
use super::time::{self, TimeCell};
use crate::base::text::{excerpt, has_word, listed, words};

/// Words in the name of a column of numbers that describes a call, and so holds neither its time nor a count of calls.
const ATTRIBUTE_WORDS: [&str; 14] = [
    "status",
    "code",
    "id",
    "index",
    "timestamp",
    "ts",
    "date",
    "partition",
    "offset",
    "key",
    "size",
    "bytes",
    "attempt",
    "thread",
];

/// Words in the name of a histogram's column of counts.
const COUNT_WORDS: [&str; 9] =
    ["count", "frequency", "weight", "requests", "calls", "messages", "samples", "hits", "n"];

/// Cells that name a statistic, without their punctuation.
const STATISTICS: [&str; 12] =
    ["min", "median", "med", "max", "p25", "p50", "p75", "p90", "p95", "p99", "p999", "p9999"];

/// As a count of seconds since 1970, this was in 2001.
const MIN_TIMESTAMP: f64 = 1e9;

const INSTEAD: &str =
    "Give a file with a row for each call, or write `wait = { p50 = \"..\", p99 = \"..\" }`";

/// Whether the column's name or its cells say that it holds times, by giving a unit.
pub fn states_unit(table: &CsvTable<'_>, column: usize) -> bool {
    time::unit_of_column(table.name(column)).is_some()
        || table.first_cells(column).filter_map(TimeCell::parse).any(|time| time.unit.is_some())
}

/// The one column of numbers that may hold the times. Any other could be the times too, or could count the calls.
pub fn only_column_of_times(table: &CsvTable<'_>) -> Result<usize> {
    let numeric = numeric_columns(table);
    let may_be_meant =
        |column: &usize| states_unit(table, *column) || time::names_a_duration(table.name(*column));
    if let [only] = numeric[..] {
        // Where the times are missing, a status beside them must not take their place.
        if let Some(meant) = (0..table.width()).find(may_be_meant).filter(|_| !may_be_meant(&only)) {
            let [meant, only] = [meant, only].map(|column| excerpt(table.name(column)));
            bail!("column `{meant}` holds no time: if `{only}` is meant, name it with `column`");
        }
        return Ok(only);
    }
    ensure!(
        table.has_header(),
        "several columns hold numbers, and none has a name: add a header and name one with `column`, \
         write decimals with a point, or remove a title that holds a number"
    );
    let candidates: Vec<usize> =
        numeric.iter().copied().filter(|column| !describes_calls(table, *column)).collect();
    if let [only] = candidates[..]
        && may_be_meant(&only)
    {
        return Ok(only);
    }
    let first_rows = table.first_rows();
    candidates.iter().try_for_each(|column| require_one_call_per_row(table, *column, first_rows))?;
    bail!(
        "several columns could hold the times: name one with `column`. There are: {}. Each row must be one call, so a \
         histogram cannot be used",
        listed(numeric.iter().map(|column| table.name(*column)))
    )
}

/// A histogram or a table of percentiles would give each of its rows the same weight. `rows` are the first chosen ones.
pub fn require_one_call_per_row(table: &CsvTable<'_>, times: usize, rows: &[CsvRow]) -> Result<()> {
    let is_named = |column: usize, known: &[&str]| has_word(table.name(column), known);
    let names_statistics = |column: usize| {
        let statistics = rows.iter().filter(|row| is_statistic(cell(row, column))).count();
        is_named(column, &["percentile", "quantile"]) || 2 * statistics > rows.len()
    };
    ensure!(
        !(0..table.width()).any(|column| column != times && names_statistics(column)),
        "it is a table of percentiles, and each row would count as one call. {INSTEAD}"
    );

    let values: Vec<f64> = rows.iter().filter_map(|row| number(cell(row, times))).collect();
    let are_bounds =
        values.len() > 1 && (values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b));
    let holds_counts = |column: &usize| {
        is_named(*column, &COUNT_WORDS) && !states_unit(table, *column) && !describes_calls(table, *column)
    };
    if let Some(counts) = numeric_columns(table).into_iter().find(holds_counts) {
        ensure!(
            counts != times && !are_bounds,
            "it is a histogram, in which `{}` counts the calls, and each row would count as one call. {INSTEAD}",
            excerpt(table.name(counts))
        );
    }
    Ok(())
}

fn number(cell: &str) -> Option<f64> {
    TimeCell::parse(cell).map(|time| time.number)
}

fn numeric_columns(table: &CsvTable<'_>) -> Vec<usize> {
    (0..table.width()).filter(|column| table.first_cells(*column).any(time::is_number)).collect()
}

/// Whether a column holds an attribute, a rate, timestamps or row numbers.
fn describes_calls(table: &CsvTable<'_>, column: usize) -> bool {
    let name = table.name(column);
    let values: Vec<f64> = table.first_cells(column).filter_map(number).collect();
    let are_timestamps = !values.is_empty() && values.iter().all(|value| *value >= MIN_TIMESTAMP);
    let are_row_numbers =
        matches!(values[..], [0.0 | 1.0, _, ..]) && values.is_sorted_by(|a, b| a + 1.0 == *b);
    let is_other = has_word(name, &ATTRIBUTE_WORDS) || time::names_a_rate(name) || are_row_numbers;
    !time::names_a_duration(name) && (are_timestamps || is_other && !states_unit(table, column))
}

/// Takes `p99`, `P(99.9)`, `99%` and `99th` alike.
fn is_statistic(cell: &str) -> bool {
    let joined = words(cell).concat();
    let percent = joined.strip_suffix("th").or(cell.ends_with('%').then_some(joined.as_str()));
    STATISTICS.contains(&percent.map_or(joined.clone(), |number| format!("p{number}")).as_str())
}
