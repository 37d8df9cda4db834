//! A time as a cell spells it, and what a column's name says about its cells.

use anyhow::{Context, Result, ensure};

use crate::base::clock::{Nanos, SECOND};
use crate::base::text::{excerpt, words};
use crate::base::units::Span;
use crate::base::wait::unit;

const DURATION_WORDS: [&str; 7] = ["latency", "duration", "elapsed", "took", "wait", "rt", "rtt"];

/// What is counted in the name of a rate that has lost its slash, such as `req_s`.
const COUNTED_WORDS: [&str; 12] =
    ["req", "reqs", "requests", "msg", "msgs", "messages", "records", "ops", "calls", "bytes", "kb", "mb"];

/// A CSV cell parsed as a number with an optional unit of time.
pub struct TimeCell {
    pub number: f64,
    /// The unit written in the cell, if any.
    pub unit: Option<Nanos>,
}

impl TimeCell {
    pub fn parse(cell: &str) -> Option<TimeCell> {
        let digits = cell.trim_end_matches(char::is_alphabetic);
        let suffix = &cell[digits.len()..];
        let unit = if suffix.is_empty() { None } else { Some(unit::parse(suffix)?) };
        let number = digits.trim().replacen(',', ".", 1).parse().ok()?;
        Some(TimeCell { number, unit })
    }
}

/// Whether a cell looks like a time, even in an unsupported spelling such as `1m30s` or `1:30`. Otherwise its row
/// would be mistaken for a title, and skipped silently.
pub fn is_data(cell: &str) -> bool {
    let is_clock = cell.split(':').all(|part| part.parse::<f64>().is_ok());
    is_number(cell) || is_clock || humantime::parse_duration(cell).is_ok()
}

/// Whether a cell is a number with any unit of time, even if it is a bound or has separators, as `<5` or `1,050.5` has.
pub fn is_number(cell: &str) -> bool {
    let bare = cell.trim_start_matches(['<', '>', '=', '~']).replace([',', '.', '\'', '_'], "");
    TimeCell::parse(&bare.split_whitespace().collect::<String>()).is_some()
}

/// `decimal_mark` is the one that the column has used so far.
pub fn read(cell: &str, column_unit: Option<Nanos>, decimal_mark: &mut Option<char>) -> Result<Nanos> {
    let shown = || excerpt(cell);
    let time = TimeCell::parse(cell).with_context(|| {
        let hint = if is_number(cell) { ": write a plain number, with a point for decimals" } else { "" };
        format!("`{}` is not a time{hint}", shown())
    })?;
    let digits_after_comma =
        cell.split_once(',').map(|(_, rest)| rest.chars().take_while(char::is_ascii_digit).count());
    let mark = cell.chars().find(|c| matches!(c, ',' | '.'));
    let marks_agree = mark.is_none_or(|mark| *decimal_mark.get_or_insert(mark) == mark);
    ensure!(
        marks_agree && (digits_after_comma != Some(3) || cell.starts_with("0,")),
        "the separator in `{}` could be for decimals or thousands: write decimals with a point, and no separators",
        shown()
    );
    let unit =
        (time.unit.or(column_unit)).with_context(|| format!("the unit is not given. {}", unit::QUESTION))?;
    let nanos = (time.number * unit as f64).round();
    ensure!((0.0..=Span::MAX.nanos() as f64).contains(&nanos), "`{}` is not from 0s to 24h", shown());
    Ok(nanos as Nanos)
}

/// The unit that ends a column's name, unless the name is that of a rate.
pub fn unit_of_column(name: &str) -> Option<Nanos> {
    unit::parse(words(name).last()?).filter(|_| !names_a_rate(name))
}

/// Whether a name is like `req/s` or `Requests per sec`.
pub fn names_a_rate(name: &str) -> bool {
    let words = words(name);
    let [.., previous, last] = &words[..] else { return false };
    let Some(unit) = unit::parse(last) else { return false };
    let after_slash = name.rsplit_once('/').is_some_and(|(_, end)| self::words(end).len() == 1);
    // `time/s` is how science writes a unit.
    let divides = after_slash && !matches!(previous.as_str(), "time" | "t") && !names_a_duration(previous);
    previous == "per" || divides || (unit == SECOND && COUNTED_WORDS.contains(&previous.as_str()))
}

/// Whether a name is that of a length of time. `time` alone is as often the time of day.
pub fn names_a_duration(name: &str) -> bool {
    let words = words(name);
    words.iter().any(|word| DURATION_WORDS.contains(&word.as_str()))
        || words.windows(2).any(|pair| matches!(&*pair[0], "response" | "processing") && pair[1] == "time")
}
