//! The lines on trials that something other than the consumer spoiled.

use std::mem::discriminant;

use super::{Finding, finding};
use crate::analysis::{InvalidReason, Standing, Trial, Warning, group_by};
use crate::report::prose::{problems, words};
use crate::report::table::Tone;

/// What came of an invalid trial.
#[derive(Clone, Copy, PartialEq)]
enum RetryResult {
    ValidSecondTry,
    InvalidAgain,
    NotRetried,
}

/// One invalid trial, with its likeliest cause.
struct InvalidTrial<'a> {
    row: &'a Standing<'a>,
    retry: RetryResult,
    invalid_reason: &'a InvalidReason,
    /// That of the first try, if it was of another kind.
    earlier: Option<&'a InvalidReason>,
    busy_host: Option<f64>,
}

impl<'a> InvalidTrial<'a> {
    fn of(row: &'a Standing<'a>, trial: &'a Trial) -> Option<InvalidTrial<'a>> {
        let first = trial.discarded.as_ref().and_then(|first| first.invalid_reasons.first());
        let (retry, invalid_reason) = match (first, trial.assessment.invalid_reasons.first()) {
            (None, None) => return None,
            (Some(invalid_reason), None) => (RetryResult::ValidSecondTry, invalid_reason),
            (Some(_), Some(invalid_reason)) => (RetryResult::InvalidAgain, invalid_reason),
            (None, Some(invalid_reason)) => (RetryResult::NotRetried, invalid_reason),
        };
        let earlier = first.filter(|first| discriminant(*first) != discriminant(invalid_reason));
        let may_be_the_host =
            retry != RetryResult::ValidSecondTry && !matches!(invalid_reason, InvalidReason::SignalMissed(_));
        let busy_host = trial.assessment.warnings.iter().find_map(|warning| match warning {
            Warning::BusyHost { load } if may_be_the_host => Some(*load),
            _ => None,
        });
        Some(InvalidTrial { row, retry, invalid_reason, earlier, busy_host })
    }
}

/// Trials that were invalid for the same reason share a line, which has the figures of the first.
pub fn trials(all: &[&Standing<'_>]) -> Vec<Finding> {
    let spoiled =
        all.iter().flat_map(|row| row.every_trial().filter_map(|trial| InvalidTrial::of(row, trial)));
    let line = |group: Vec<InvalidTrial<'_>>| {
        let InvalidTrial { retry, invalid_reason, earlier, busy_host, .. } = group[0];
        let (what, tone) = match retry {
            RetryResult::ValidSecondTry => ("a trial was invalid and was tried once more", Tone::Neutral),
            RetryResult::InvalidAgain => ("INVALID, also when tried once more", Tone::Unknown),
            RetryResult::NotRetried => ("INVALID", Tone::Unknown),
        };
        let which = if group.len() > 1 { "in one of them, " } else { "" };
        let mut text = format!("{what}: {which}{}", problems::invalid_reason(invalid_reason));
        text.extend(earlier.map(|first| format!(" The first time, {}", problems::invalid_reason(first))));
        text.extend(busy_host.map(|load| {
            format!(" This machine's CPU was {} busy, which may be the cause.", words::rough_percent(load))
        }));
        let mut rows: Vec<_> = group.iter().map(|spoiled| spoiled.row).collect();
        rows.dedup_by(|a, b| std::ptr::eq(*a, *b));
        finding(words::names(&rows), text, tone)
    };
    group_by(spoiled, |it| (it.retry, discriminant(it.invalid_reason))).into_iter().map(line).collect()
}
