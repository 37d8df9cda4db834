//! The lines on trials that something other than the consumer spoiled.

use std::mem::discriminant;

use super::{Finding, finding, names};
use crate::analysis::{InvalidReason, Standing, Trial, Warning, group_by};
use crate::report::prose::{problems, words};
use crate::report::table::Tone;

/// What came of an invalid trial.
#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    ValidSecondTry,
    InvalidAgain,
    NotRetried,
}

/// One invalid trial, with its likeliest cause.
struct Spoiled<'a> {
    row: &'a Standing<'a>,
    sequel: Sequel,
    spoiler: &'a InvalidReason,
    /// That of the first try, if it was of another kind.
    earlier: Option<&'a InvalidReason>,
    busy_host: Option<f64>,
}

impl<'a> Spoiled<'a> {
    fn of(row: &'a Standing<'a>, trial: &'a Trial) -> Option<Spoiled<'a>> {
        let first = trial.discarded.as_ref().and_then(|first| first.spoilers.first());
        let (sequel, spoiler) = match (first, trial.assessment.spoilers.first()) {
            (None, None) => return None,
            (Some(spoiler), None) => (Sequel::ValidSecondTry, spoiler),
            (Some(_), Some(spoiler)) => (Sequel::InvalidAgain, spoiler),
            (None, Some(spoiler)) => (Sequel::NotRetried, spoiler),
        };
        let earlier = first.filter(|first| discriminant(*first) != discriminant(spoiler));
        let busy_host = trial.assessment.warnings.iter().find_map(|warning| match warning {
            Warning::BusyHost { load } if sequel != Sequel::ValidSecondTry => Some(*load),
            _ => None,
        });
        Some(Spoiled { row, sequel, spoiler, earlier, busy_host })
    }
}

/// Trials that were spoiled alike share a line, with the figures of the first.
pub fn trials(all: &[&Standing<'_>]) -> Vec<Finding> {
    let spoiled = all.iter().flat_map(|row| row.every_trial().filter_map(|trial| Spoiled::of(row, trial)));
    let line = |group: Vec<Spoiled<'_>>| {
        let Spoiled { sequel, spoiler, earlier, busy_host, .. } = group[0];
        let (what, tone) = match sequel {
            Sequel::ValidSecondTry => ("a trial was invalid and was tried once more", Tone::Neutral),
            Sequel::InvalidAgain => ("INVALID, also when tried once more", Tone::Unknown),
            Sequel::NotRetried => ("INVALID", Tone::Unknown),
        };
        let which = if group.len() > 1 { "in one of them, " } else { "" };
        let mut text = format!("{what}: {which}{}", problems::spoiler(spoiler));
        text.extend(earlier.map(|first| format!(" The first time, {}", problems::spoiler(first))));
        text.extend(busy_host.map(|load| {
            format!(" This machine's CPU was {} busy, which may be the cause.", words::rough_percent(load))
        }));
        let mut rows: Vec<_> = group.iter().map(|spoiled| spoiled.row).collect();
        rows.dedup_by(|a, b| std::ptr::eq(*a, *b));
        finding(names(&rows), text, tone)
    };
    group_by(spoiled, |it| (it.sequel, discriminant(it.spoiler))).into_iter().map(line).collect()
}
