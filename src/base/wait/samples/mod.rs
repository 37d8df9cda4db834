//! Work times from a column of a CSV file, as spreadsheets and monitoring tools save them.
//!
//! A column, a unit or a set of rows is inferred only if it is unambiguous. Otherwise the error lists the choices.

mod column;
mod table;
#[cfg(test)]
mod tests;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::unit;
use crate::base::clock::Nanos;
use crate::base::text::{self, has_word, listed, words};
use column::{only_column_of_times, require_one_call_per_row, states_unit};
use table::{CsvRow, CsvTable, PREVIEW_ROWS, cell};
use time::TimeCell;

/// Words in the name of a column that says what each row measures, as in k6's and InfluxDB's exports.
const METRIC_WORDS: [&str; 7] = ["metric", "measurement", "field", "variable", "stat", "name", "unit"];

/// How many of a column's values are gathered, to be named as choices.
const MAX_CHOICES: usize = 100;

/// A time drawn from the measured times in a column of a CSV file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Samples {
    /// Draws times from the measurements in this CSV file.
    pub samples: PathBuf,
    /// The column's name. Needed if several columns hold times.
    column: Option<String>,
    /// `"ns"`, `"us"`, `"ms"` or `"s"`. Needed if neither the cells nor the column's name have a unit.
    unit: Option<String>,
    /// Uses only the rows that match, such as `{ status = 200 }`. A list matches any of its values.
    #[serde(default, rename = "where", skip_serializing_if = "BTreeMap::is_empty")]
    conditions: BTreeMap<String, Value>,
}

/// One entry of `where`.
struct Condition {
    column: usize,
    values: Vec<String>,
}

impl Condition {
    fn new(table: &CsvTable<'_>, name: &str, wanted: &Value) -> Result<Condition> {
        let spelled = |value: &Value| text::unquoted(value).trim().to_owned();
        let values = wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice);
        let condition =
            Condition { column: table.column(name)?, values: values.iter().map(spelled).collect() };
        if !table.rows().any(|row| condition.holds(&row)) {
            let present = listed(distinct(table.rows(), condition.column));
            bail!("no row has {name} = {wanted}, as `where` asks; there are: {present}");
        }
        Ok(condition)
    }

    fn holds(&self, row: &CsvRow) -> bool {
        self.values.iter().any(|value| value.eq_ignore_ascii_case(cell(row, self.column)))
    }
}

impl Samples {
    pub fn read(&self, folder: &Path) -> Result<Vec<Nanos>> {
        let path = folder.join(&self.samples);
        self.parse(&text::read(&path, 64 << 20)?).with_context(|| path.display().to_string())
    }

    fn parse(&self, text: &str) -> Result<Vec<Nanos>> {
        ensure!(
            !text.lines().any(|line| line.contains("_bucket{") && line.contains("le=\"")),
            "it is a Prometheus histogram: write `histogram` in place of `samples`"
        );
        let table = CsvTable::find(text, self.column.as_deref())?;
        let column = match &self.column {
            Some(name) => table.column(name)?,
            None => only_column_of_times(&table)?,
        };
        let conditions = self.conditions.iter().map(|(name, wanted)| Condition::new(&table, name, wanted));
        let conditions = conditions.collect::<Result<Vec<_>>>()?;
        let first_rows: Vec<CsvRow> = chosen_rows(&table, &conditions).take(PREVIEW_ROWS).collect();
        require_one_call_per_row(&table, column, &first_rows)?;
        if !states_unit(&table, column) {
            require_one_metric(&table, column, &conditions)?;
        }
        let mut unit = match &self.unit {
            Some(given) => Some(unit::of_setting(given)?),
            None => time::unit_of_column(table.name(column)),
        };

        let of_column = match table.name(column) {
            "" => String::new(),
            name => format!("column `{}`, ", text::excerpt(name)),
        };
        let mut times = Vec::new();
        let mut decimal_mark = None;
        for row in chosen_rows(&table, &conditions) {
            table.check(&row)?;
            let written = cell(&row, column);
            // Some exports have a row of units below the header.
            let stated = unit::parse(written).filter(|stated| unit.is_none_or(|unit| unit == *stated));
            if times.is_empty() && stated.is_some() {
                unit = stated;
            } else if !written.is_empty() {
                let nanos = time::read(written, unit, &mut decimal_mark);
                times.push(nanos.with_context(|| format!("{of_column}line {}", table.line(&row)))?);
            }
        }
        ensure!(!times.is_empty(), "the column holds no time in the chosen rows");
        Ok(times)
    }
}

fn chosen_rows(table: &CsvTable<'_>, conditions: &[Condition]) -> impl Iterator<Item = CsvRow> {
    table.rows().filter(|row| conditions.iter().all(|condition| condition.holds(row)))
}

/// A column of bare values may hold counters and byte counts beside the times, a row for each.
fn require_one_metric(table: &CsvTable<'_>, times: usize, conditions: &[Condition]) -> Result<()> {
    if time::names_a_duration(table.name(times)) && table.column("unit").is_err() {
        return Ok(());
    }
    let names_metrics = |column: &usize| {
        has_word(table.name(*column), &METRIC_WORDS)
            && table.first_cells(*column).all(|cell| TimeCell::parse(cell).is_none())
    };
    let candidates: Vec<usize> = (0..table.width()).filter(names_metrics).collect();
    if conditions.iter().any(|condition| candidates.contains(&condition.column)) {
        return Ok(());
    }
    for column in candidates {
        let metrics = distinct(chosen_rows(table, conditions), column);
        ensure!(
            metrics.len() < 2,
            "the rows may measure different things: choose those that are times with \
             `where = {{ {} = \"..\" }}`, which also takes a list. There are: {}",
            words(table.name(column)).join("_"),
            listed(metrics)
        );
    }
    Ok(())
}

fn distinct(rows: impl Iterator<Item = CsvRow>, column: usize) -> BTreeSet<String> {
    let mut values = BTreeSet::new();
    for row in rows.filter(|row| !cell(row, column).is_empty()) {
        values.insert(cell(&row, column).to_owned());
        if values.len() == MAX_CHOICES {
            break;
        }
    }
    values
}
