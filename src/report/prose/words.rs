//! The words and figures that sentences and tables share.

use crate::analysis::{Bottleneck, Pace, Recovery, Standing, Status, Trial};
use crate::base::units::{figure, grouped, time_figure};

/// A list of names is cut after this many.
const MAX_NAMES: usize = 4;

pub fn list(items: &[impl AsRef<str>]) -> String {
    let mut items: Vec<String> = items.iter().map(|item| item.as_ref().to_owned()).collect();
    if items.len() > MAX_NAMES + 1 {
        let more = items.split_off(MAX_NAMES).len();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// A count with its noun, whose plural ends in s.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Never rounds up to the whole or down to nothing.
pub fn percent(share: f64) -> String {
    match share {
        0.0 | 1.0 => rough_percent(share),
        _ => format!("{:.1}%", (share * 100.0).clamp(0.1, 99.9)),
    }
}

pub fn rough_percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn rate(per_second: f64) -> String {
    format!("{} msg/s", figure(per_second))
}

/// The throughput to show. It is measured during the load, so there is none if a fault left all the work to the drain.
pub fn throughput(standing: &Standing<'_>) -> Option<f64> {
    let finished_some = standing.done_share() > Some(0.0);
    standing.throughput().filter(|per_second| *per_second > 0.0 || !finished_some)
}

/// A length of time in the unit that reads best.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => time_figure(seconds * 1e3),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

/// A number of calls at once, which need not be whole.
pub fn calls(count: f64) -> String {
    format!("{count:.1}").trim_end_matches(".0").to_owned()
}

/// The last part of each swept key, or all of it where two would be alike.
pub fn short_keys(swept: &[(String, String)]) -> Vec<&str> {
    fn last(key: &str) -> &str {
        key.rsplit('.').next().unwrap_or(key)
    }
    let is_clear = |key: &str| swept.iter().filter(|(other, _)| last(other) == last(key)).count() == 1;
    swept.iter().map(|(key, _)| if is_clear(key) { last(key) } else { key }).collect()
}

pub fn swept(pairs: &[(String, String)]) -> String {
    let named = short_keys(pairs).into_iter().zip(pairs).map(|(key, (_, value))| format!("{key}={value}"));
    named.collect::<Vec<_>>().join(", ")
}

/// A consumer's name, with its swept values. Another consumer's key keeps that one's name.
pub fn label(name: &str, pairs: &[(String, String)]) -> String {
    // A tuned key that this consumer lacks has no value.
    let pairs: &Vec<_> = &pairs.iter().filter(|(_, value)| !value.is_empty()).cloned().collect();
    if pairs.is_empty() {
        return name.to_owned();
    }
    let named = short_keys(pairs).into_iter().zip(pairs).map(|(short, (key, value))| {
        let of_another = key.strip_prefix("consumer.").filter(|rest| !rest.starts_with(&format!("{name}.")));
        format!("{}={value}", of_another.unwrap_or(short))
    });
    format!("{name} ({})", named.collect::<Vec<_>>().join(", "))
}

pub fn name(standing: &Standing<'_>) -> String {
    label(standing.name, standing.swept)
}

pub fn names(rows: &[&Standing<'_>]) -> String {
    list(&rows.iter().map(|row| name(row)).collect::<Vec<_>>())
}

pub fn pace(pace: Pace) -> &'static str {
    match pace {
        Pace::KeptUp => "kept up",
        Pace::Shed => "shed load",
        Pace::FellBehind => "fell behind",
    }
}

/// What a consumer did after a fault, as it follows its name.
pub fn recovery(recovery: Recovery) -> String {
    match recovery {
        Recovery::After { seconds: 0.0 } => "built no new backlog".to_owned(),
        Recovery::After { seconds } => format!("recovered in {}", duration(seconds)),
        Recovery::Never => "did not recover".to_owned(),
    }
}

/// How a consumer did, as it follows its name.
pub fn result(standing: &Standing<'_>) -> &'static str {
    match (standing.status(), standing.pace()) {
        (Status::Invalid, _) => "invalid",
        (Status::Crashed, _) => "crashed",
        (Status::Stalled, _) => "stalled",
        (Status::Evicted, _) => "evicted",
        (Status::Ok | Status::Behind, Some(Pace::Shed)) if has_given_nothing_up(standing) => {
            "would shed load"
        }
        (Status::Ok, _) if matches!(standing.worst().assessment.bottleneck, Some(Bottleneck::Latent(_))) => {
            "would stall"
        }
        (Status::Ok | Status::Behind, Some(Pace::Shed)) => shed_or_lost(standing),
        (Status::Ok | Status::Behind, Some(known)) => pace(known),
        (Status::Behind, None) => "ran out of time",
        (Status::Ok, None) if standing.worst().assessment.keeps_up == Some(false) => shed_or_lost(standing),
        (Status::Ok, None) => "finished",
    }
}

/// Shedding is a choice, so the word would excuse a consumer that mostly lost its messages.
fn shed_or_lost(standing: &Standing<'_>) -> &'static str {
    let lost = standing.total(|summary| summary.lost).unwrap_or(0);
    let unpoisoned = |trial: &&Trial| trial.evidence.load.without_poisoned(trial.summary.given_up());
    let shed: u64 = standing.trials.iter().map(unpoisoned).sum();
    if 2 * lost > shed { "lost messages" } else { pace(Pace::Shed) }
}

fn has_given_nothing_up(standing: &Standing<'_>) -> bool {
    standing.total(|summary| Some(summary.given_up())) == Some(0)
}

/// The same, to follow "it".
pub fn what_it_did(standing: &Standing<'_>) -> &'static str {
    if standing.status() == Status::Evicted { "would be evicted" } else { result(standing) }
}
