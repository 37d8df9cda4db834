//! Work times from a column of a CSV file, as spreadsheets and monitoring tools save them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::units::Span;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Samples {
    pub samples: PathBuf,
    /// The column's name, unless only one column holds times.
    column: Option<String>,
    /// "ns", "us", "ms" or "s", unless the cells or the column's name say it.
    unit: Option<String>,
}

type Row = (u64, Vec<String>);

impl Samples {
    pub fn read(&self, folder: &Path) -> Result<Vec<Nanos>> {
        let path = folder.join(&self.samples);
        self.parse(&crate::text::read(&path, 64 << 20)?).with_context(|| path.display().to_string())
    }

    fn parse(&self, text: &str) -> Result<Vec<Nanos>> {
        let rows = table(text)?;
        let is_data = |(_, cells): &Row| cells.iter().any(|cell| is_time(cell));
        let is_wanted =
            |cell: &String| self.column.as_ref().is_some_and(|wanted| words(cell) == words(wanted));
        let named = rows.iter().position(|(_, cells)| cells.iter().any(is_wanted));
        let first = (named.map_or(0, |row| row + 1)..rows.len()).find(|row| is_data(&rows[*row]));
        let first = first.context("the file holds no time")?;
        // Unless a name finds it, the header is the row just above the data. Anything higher is a title.
        let header = named.or(first.checked_sub(1)).map(|row| &rows[row].1[..]);
        let column = self.column(header.unwrap_or_default(), &rows[first].1)?;
        let name = header.and_then(|header| header.get(column));
        let unit = match &self.unit {
            Some(given) => Some(unit(given).context("`unit` must be \"ns\", \"us\", \"ms\" or \"s\"")?),
            None => name.and_then(|name| unit_in(name)),
        };
        let mut times = Vec::new();
        for (line, cells) in &rows[first..] {
            let width = header.map_or(rows[first].1.len(), <[String]>::len);
            ensure!(
                cells.iter().skip(width).all(String::is_empty),
                "line {line} has more cells than the header: write decimals with a point"
            );
            let sums_up =
                ["total", "totals", "sum", "average", "mean"].iter().any(|word| words(&cells[0]) == [*word]);
            ensure!(!sums_up, "line {line} sums up the others, and would count as a time: remove it");
            if let Some(cell) = cells.get(column).filter(|cell| !cell.is_empty()) {
                times.push(time(cell, unit).with_context(|| format!("line {line}"))?);
            }
        }
        ensure!(!times.is_empty(), "the column holds no time");
        Ok(times)
    }

    fn column(&self, header: &[String], first: &[String]) -> Result<usize> {
        let names = crate::text::printable(&header.join(", "));
        if let Some(wanted) = &self.column {
            let found: Vec<usize> =
                (0..header.len()).filter(|at| words(&header[*at]) == words(wanted)).collect();
            ensure!(found.len() < 2, "two columns are named `{wanted}`: rename one");
            return found
                .first()
                .copied()
                .with_context(|| format!("no column is named `{wanted}`; there are: {names}"));
        }
        let timed: Vec<usize> = (0..first.len()).filter(|at| is_time(&first[*at])).collect();
        let named: Vec<usize> = (0..header.len()).filter(|at| unit_in(&header[*at]).is_some()).collect();
        match (&named[..], &timed[..]) {
            ([only], _) | ([], [only]) => Ok(*only),
            _ => bail!("several columns could hold the times: name one with `column`. There are: {names}"),
        }
    }
}

/// The rows that are not blank, split at the separator that the last of them uses.
fn table(text: &str) -> Result<Vec<Row>> {
    let last = text.lines().rfind(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let separator =
        [b'\t', b';', b'|'].into_iter().find(|mark| last.as_bytes().contains(mark)).unwrap_or(b',');
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut rows = Vec::new();
    for record in builder.from_reader(text.as_bytes()).records() {
        let record = record?;
        if record.iter().any(|cell| !cell.is_empty()) {
            let line = record.position().map_or(0, csv::Position::line);
            rows.push((line, record.iter().map(str::to_owned).collect()));
        }
    }
    Ok(rows)
}

fn words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn unit(word: &str) -> Option<Nanos> {
    match word.trim().to_lowercase().as_str() {
        "ns" | "nanos" | "nanoseconds" => Some(1),
        "us" | "µs" | "micros" | "microseconds" => Some(MICROSECOND),
        "ms" | "millis" | "milliseconds" => Some(MILLISECOND),
        "s" | "sec" | "secs" | "seconds" => Some(SECOND),
        _ => None,
    }
}

fn unit_in(name: &str) -> Option<Nanos> {
    unit(words(name).last()?)
}

/// A cell's number, with a decimal comma made a point, and its own unit.
fn quantity(cell: &str) -> Option<(f64, Option<Nanos>)> {
    let digits = cell.trim_end_matches(char::is_alphabetic);
    let own = if digits.len() < cell.len() { Some(unit(&cell[digits.len()..])?) } else { None };
    Some((digits.trim().replacen(',', ".", 1).parse().ok()?, own))
}

fn is_time(cell: &str) -> bool {
    quantity(cell).is_some()
}

fn time(cell: &str, unit: Option<Nanos>) -> Result<Nanos> {
    let shown = crate::text::printable(cell);
    let (number, own) = quantity(cell).with_context(|| format!("`{shown}` is not a time"))?;
    let after_comma =
        cell.split_once(',').map(|(_, rest)| rest.chars().take_while(char::is_ascii_digit).count());
    ensure!(
        after_comma != Some(3) || cell.starts_with("0,"),
        "the comma in `{shown}` could mark decimals or thousands: write decimals with a point, and no separators"
    );
    let unit = own
        .or(unit)
        .context("the unit is not given: add `unit = \"ms\"`, or name the column like `time_ms`")?;
    let nanos = (number * unit as f64).round();
    ensure!((0.0..=Span::LONGEST.nanos() as f64).contains(&nanos), "`{shown}` is not from 0s to 24h");
    Ok(nanos as Nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(column: Option<&str>, text: &str) -> Result<Vec<Nanos>> {
        Samples { samples: PathBuf::new(), column: column.map(str::to_owned), unit: None }.parse(text)
    }

    #[test]
    fn files_as_people_save_them_give_the_same_times() {
        for text in [
            "status,time_ms\n200,1.5\n500,20\n",
            "Export of Monday\r\n\r\n Status ; Time (MS) \r\n200;1,5\r\n;\r\n500;20\r\n",
            "time ms\tstatus\n1.5\t200\n20\t500",
            "1500us\n0.02 s\n",
        ] {
            assert_eq!(parse(None, text).unwrap(), [1_500_000, 20_000_000], "{text}");
        }
        assert_eq!(parse(Some("db_ms"), "api_ms,DB ms\n1,2\n").unwrap(), [2_000_000]);
    }

    #[test]
    fn what_is_ambiguous_names_its_cause() {
        let error = |text| format!("{:#}", parse(None, text).unwrap_err());
        assert!(error("call,time_ms\na,5\nTotal,5\n").contains("line 3 sums up"));
        assert!(error("time\n5\n").contains("unit is not given"));
        assert!(error("api_ms,db_ms\n1,2\n").contains("name one with `column`"));
        assert!(error("time_ms\n1,5\n").contains("line 2 has more cells"));
        assert!(error("time_ms\n\"1,500\"\n").contains("decimals or thousands"));
        assert!(error("time_ms\n5\nn/a\n").contains("line 3: `n/a` is not a time"));
    }
}
