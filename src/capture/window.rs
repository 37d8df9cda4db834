//! The stretch of a topic's past that a capture covers, and times as users type them.

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveTime, Offset, TimeZone, Utc};

use crate::base::text::{excerpt, normalized};
use crate::base::units;

const DEFAULT_LENGTH_MS: i64 = 3_600_000;
const EXAMPLES: &str = "write it like 2026-03-01T09:00:00Z, \"2026-03-01 09:00 +02:00\" or \"2h ago\"";

/// The time range that a capture covers, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CaptureWindow {
    pub from: i64,
    /// The first millisecond after it.
    pub to: i64,
    /// When the capture was started.
    pub now: i64,
}

impl CaptureWindow {
    /// From the flags of those names. `now` is in the machine's time zone.
    pub fn of_flags<Zone: TimeZone>(
        last: Option<&str>,
        from: Option<&str>,
        to: Option<&str>,
        now: &DateTime<Zone>,
    ) -> Result<CaptureWindow> {
        let flag = |name: &str, text: &str| format!("{name} `{}`", excerpt(text));
        let instant = |name, text| instant(text, now).with_context(|| flag(name, text));
        let now = now.timestamp_millis();
        let to = to.map_or(Ok(now), |text| instant("--to", text))?;
        let from = match (from, last) {
            (Some(text), _) => instant("--from", text)?,
            (None, Some(text)) => to.saturating_sub(length(text).with_context(|| flag("--last", text))?),
            (None, None) => to - DEFAULT_LENGTH_MS,
        };
        let from = from.max(0);
        ensure!(from < to, "the window must end after it starts, and runs from {} to {}", utc(from), utc(to));
        Ok(CaptureWindow { from, to, now })
    }

    /// Whether it goes on until now, and so to the end of every partition.
    pub fn is_open(&self) -> bool {
        self.to >= self.now
    }

    pub fn holds(&self, millis: i64) -> bool {
        (self.from..self.to).contains(&millis)
    }
}

/// To the second, in a spelling that `--from` takes.
pub fn utc(millis: i64) -> String {
    match DateTime::from_timestamp_millis(millis) {
        Some(time) => time.format("%Y-%m-%dT%H:%M:%SZ").to_string(),
        None => format!("{millis} ms after 1970"),
    }
}

/// In milliseconds.
fn length(text: &str) -> Result<i64> {
    let length = units::duration(&normalized(text))
        .context("write a length with its unit, like 90s, 15m, 1h or 7d")?;
    Ok(length.as_millis().try_into().unwrap_or(i64::MAX))
}

fn instant<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<i64> {
    let text = text.trim().to_lowercase();
    let now_ms = now.timestamp_millis();
    let past = text.strip_suffix("ago").or(text.strip_prefix("now-")).or(text.strip_prefix('-'));
    if let Some(past) = past {
        return Ok(now_ms.saturating_sub(length(past)?).max(0));
    }
    if text == "now" {
        return Ok(now_ms);
    }
    if let Some(millis) = since_1970(text.trim_start_matches('@')) {
        return Ok(millis);
    }
    let TimeParts { date, time, zone } = TimeParts::of(&text)?;
    let day = day(&date, now.with_timezone(&zone.unwrap_or(Utc.fix())).date_naive())?;
    let written = day.and_time(time);
    let local = now.timezone().offset_from_utc_datetime(&written).fix();
    let zone = zone.or((local == Utc.fix()).then_some(local)).with_context(|| {
        format!("is that in UTC, or in this machine's time zone? Add UTC or {local} to it")
    })?;
    Ok((written - zone).and_utc().timestamp_millis())
}

/// Seconds and milliseconds since 1970 have these many digits from 2001 to 2286.
fn since_1970(text: &str) -> Option<i64> {
    let number: f64 = text.parse().ok()?;
    match text.bytes().take_while(u8::is_ascii_digit).count() {
        10 => Some((number * 1e3).round() as i64),
        13 => Some(number as i64),
        _ => (number == 0.0).then_some(0),
    }
}

/// A written time, taken apart.
struct TimeParts {
    /// The words that are neither the time of day nor the zone.
    date: Vec<String>,
    time: NaiveTime,
    zone: Option<FixedOffset>,
}

impl TimeParts {
    fn of(text: &str) -> Result<TimeParts> {
        let mut parts = TimeParts { date: Vec::new(), time: NaiveTime::MIN, zone: None };
        let spaced = spaced(text);
        let mut words = spaced.split_whitespace().peekable();
        while let Some(word) = words.next() {
            if matches!(word, "z" | "utc" | "gmt") {
                parts.zone.get_or_insert(Utc.fix());
            } else if let Some(zone) = zone(word) {
                parts.zone = Some(zone);
            } else if let Some(half) = words.next_if(|next| matches!(*next, "am" | "pm")) {
                let minutes = if word.contains(':') { "" } else { ":00" };
                parts.time = time_of_day(&format!("{word}{minutes} {half}"), ["%I:%M %p", "%I:%M:%S%.f %p"])?;
            } else if word.contains(':') {
                parts.time = time_of_day(word, ["%H:%M", "%H:%M:%S%.f"])?;
            } else {
                parts.date.push(word.to_owned());
            }
        }
        ensure!(!spaced.trim().is_empty(), EXAMPLES);
        Ok(parts)
    }
}

/// Puts spaces between the date, the time of day and the zone, and between numbers and words.
fn spaced(text: &str) -> String {
    let mut spaced = String::new();
    let letters: Vec<char> = text.chars().collect();
    for (index, &letter) in letters.iter().enumerate() {
        let follows_digit = spaced.ends_with(|last: char| last.is_ascii_digit());
        let between_digits = follows_digit && letters.get(index + 1).is_some_and(char::is_ascii_digit);
        let word = spaced.rsplit(' ').next().unwrap_or_default();
        let in_time = word.contains(':');
        let ends_time = in_time || matches!(word, "utc" | "gmt");
        match letter {
            't' if between_digits => spaced.push(' '),
            // Log4j writes a comma before the milliseconds.
            ',' if between_digits && in_time => spaced.push('.'),
            ',' | '@' => spaced.push(' '),
            '+' => spaced += " +",
            '-' if ends_time => spaced += " -",
            'a'..='z' if follows_digit => spaced.extend([' ', letter]),
            _ => spaced.push(letter),
        }
    }
    spaced
}

/// `+2`, `+02`, `+0200` or `+02:00`.
fn zone(word: &str) -> Option<FixedOffset> {
    let digits = word.strip_prefix(['+', '-'])?.replace(':', "");
    let number: u16 = digits.parse().ok()?;
    let (hours, minutes) = if digits.len() <= 2 { (number, 0) } else { (number / 100, number % 100) };
    let sign = if word.starts_with('-') { -1 } else { 1 };
    FixedOffset::east_opt(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60)).filter(|_| minutes < 60)
}

fn time_of_day(text: &str, formats: [&str; 2]) -> Result<NaiveTime> {
    let time = formats.iter().find_map(|format| NaiveTime::parse_from_str(text, format).ok());
    time.with_context(|| format!("`{}` is not a time of day: {EXAMPLES}", excerpt(text)))
}

fn day(words: &[String], today: NaiveDate) -> Result<NaiveDate> {
    let text = words.join(" ").replace(['-', '/', '.'], " ");
    let read = |format: &str| NaiveDate::parse_from_str(&text, format).ok().filter(|day| day.year() >= 1970);
    let plain = ["%Y %m %d", "%Y%m%d", "%d %B %Y", "%B %d %Y", "%A %d %B %Y", "%A %B %d %Y"];
    match (text.as_str(), read("%d %m %Y"), read("%m %d %Y")) {
        ("" | "today", ..) => Ok(today),
        ("yesterday", ..) => today.pred_opt().context(EXAMPLES),
        (_, Some(one), Some(other)) if one != other => {
            bail!("is that {one} or {other}? Write the year first")
        }
        (_, Some(day), _) | (_, _, Some(day)) => Ok(day),
        _ => plain.into_iter().find_map(read).with_context(|| {
            format!("a time needs a four-digit year, and UTC or an offset as its zone: {EXAMPLES}")
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Noon in UTC on Monday, 2 March 2026, on a machine this many hours ahead.
    fn now(hours_ahead: i32) -> DateTime<FixedOffset> {
        let zone = FixedOffset::east_opt(hours_ahead * 3600).unwrap();
        Utc.with_ymd_and_hms(2026, 3, 2, 12, 0, 0).unwrap().with_timezone(&zone)
    }

    fn error(text: &str, hours_ahead: i32) -> String {
        format!("{:#}", CaptureWindow::of_flags(None, Some(text), None, &now(hours_ahead)).unwrap_err())
    }

    #[test]
    fn many_spellings_give_one_instant() {
        let spellings = "2026-03-01T09:00:00Z | 2026-03-01t09:00z | 2026-03-01 09:00 | 2026/3/1 9:00:00 UTC |
            2026-03-01T11:00:00.000+02:00 | 2026-03-01 04:00-0500 | 2026-03-01 14:30 +05:30 | 20260301 09:00 |
            2026-03-01 11:00 UTC+2 | 2026-03-01 09:00:00,000 | 1 Mar 2026 9am | March 1, 2026 9:00 AM |
            Mar 1, 2026 @ 09:00:00.000 | Sun Mar  1 09:00:00 UTC 2026 | Sun, 01 Mar 2026 09:00:00 GMT |
            01-Mar-2026 09:00 | yesterday 09:00 | 27h ago | 1 day 3 hours ago | -27H | now-27h | 1772355600 |
            @1772355600 | 1772355600000 | 2026-02-28 11:00 pm -10 | 28.02.2026 23:00 -10:00";
        for text in spellings.split('|') {
            assert_eq!(utc(instant(text, &now(0)).expect(text)), "2026-03-01T09:00:00Z", "{text}");
        }
        assert_eq!(instant("1772355600.25", &now(0)).unwrap(), 1_772_355_600_250);
        assert_eq!(instant("2026-03-01T09:00:00.25Z", &now(5)).unwrap(), 1_772_355_600_250);
    }

    #[test]
    fn today_is_the_day_in_the_zone_that_is_given() {
        assert_eq!(utc(instant("00:30 +13:00", &now(0)).unwrap()), "2026-03-02T11:30:00Z");
    }

    #[test]
    fn what_could_mean_two_times_is_asked_about() {
        assert!(error("2026-03-01 09:00", 2).contains("Add UTC or +02:00"));
        assert!(error("01/02/2026 09:00Z", 0).contains("2026-02-01 or 2026-01-02"));
        for text in ["2026-03-01 09:00 IST", "01/02/26", "2026-02-30", "25:00", "90", "", "1e9", "é9t9"] {
            assert!(error(text, 0).contains("write it like"), "{text}");
        }
    }

    #[test]
    fn the_window_is_the_last_hour_unless_flags_say_otherwise() {
        let window = |last, from, to| CaptureWindow::of_flags(last, from, to, &now(0));
        let minutes =
            |window: CaptureWindow| ((window.to - window.from) / 60_000, (window.now - window.to) / 60_000);
        assert_eq!(minutes(window(None, None, None).unwrap()), (60, 0));
        assert_eq!(minutes(window(Some("2 Days"), None, None).unwrap()), (2880, 0));
        assert_eq!(minutes(window(Some("15m"), None, Some("11:00")).unwrap()), (15, 60));
        assert_eq!(window(Some("99999999999y"), None, None).unwrap().from, 0);
        assert!(format!("{:#}", window(Some("15"), None, None).unwrap_err()).contains("with its unit"));
        assert!(
            window(None, Some("10:00"), Some("09:00")).unwrap_err().to_string().contains("must end after")
        );
    }
}
