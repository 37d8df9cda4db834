//! The lines under the answer. Consumers that failed alike, or have the same warning, share one.

mod invalid;

use std::mem::discriminant;

use super::prose::method::BRIEF_S;
use super::prose::words::{self, name, names};
use super::prose::{advice, problems};
use super::table::Tone;
use crate::analysis::{
    Bottleneck, ExpectationCheck, Goal, Limit, RaceResult, Standing, Verdict, group_by, grouped_alike,
};

/// In a drain that several ran, one that is within this factor of the fastest needs no advice.
const NEARLY_AS_FAST: f64 = 1.5;
/// Consumers whose calls take times this close failed alike.
const ALIKE: f64 = 1.25;

/// One bullet under the report's answer: a missed expectation, a bottleneck or a warning.
pub struct Finding {
    /// Whom or what it is about.
    pub subject: String,
    pub text: String,
    pub tone: Tone,
}

fn finding(subject: String, text: String, tone: Tone) -> Finding {
    Finding { subject, text, tone }
}

pub fn of(verdict: &Verdict<'_>) -> Vec<Finding> {
    let all: Vec<&Standing<'_>> = verdict.standings().collect();
    let needing_advice =
        verdict.races.iter().flat_map(|race| race.standings.iter().filter(|row| needs_advice(row, race)));
    let mut findings = invalid::trials(&all);
    findings.extend(missed_expectations(&all));
    findings.extend(limits(needing_advice.map(|row| &**row)));
    findings.extend(warnings(&all));
    findings
}

/// Only those on trials that were invalid, or that this machine's cores held back.
pub fn of_invalid(verdict: &Verdict<'_>) -> Vec<Finding> {
    let all: Vec<&Standing<'_>> = verdict.standings().collect();
    let short_of_cores =
        all.iter().copied().filter(|row| row.is_valid() && !row.holds() && row.limit() == Some(Limit::Host));
    invalid::trials(&all).into_iter().chain(limits(short_of_cores)).collect()
}

/// A line for each expectation. The table has each consumer's own figure.
fn missed_expectations(all: &[&Standing<'_>]) -> Vec<Finding> {
    let mut missed = Vec::new();
    let mut broke_down = Vec::new();
    for row in all.iter().filter(|row| row.met() == Some(false)) {
        let checks = row.trials.iter().flat_map(|trial| &trial.assessment.checks);
        let failed = group_by(checks.filter(|check| !check.passed), |check| check.goal);
        missed.extend(failed.iter().map(|repeats| (*row, repeats[0])));
        if failed.is_empty() {
            let text = format!("it {}.", words::result(row));
            broke_down.push(finding(format!("{} FAILED [expect]", name(row)), text, Tone::Bad));
        }
    }
    let alike = group_by(missed, |(_, check)| problems::expectation(check));
    alike.iter().map(|group| missed_expectation(group)).chain(broke_down).collect()
}

fn missed_expectation(group: &[(&Standing<'_>, &ExpectationCheck)]) -> Finding {
    let gap = |check: &ExpectationCheck| {
        check.measured.map_or(f64::INFINITY, |measured| (measured - check.wanted).abs())
    };
    let (rows, mut checks): (Vec<&Standing<'_>>, Vec<&ExpectationCheck>) = group.iter().copied().unzip();
    checks.sort_by(|a, b| gap(a).total_cmp(&gap(b)));
    let closest = checks[0];
    let text = match (rows.len(), closest.goal) {
        (1, _) => problems::shortfall(closest),
        (_, Goal::KeepsUp) => "they did not keep up".to_owned(),
        (..) => format!("at best, {}", problems::shortfall(closest)),
    };
    finding(format!("{} FAILED {}", names(&rows), problems::expectation(closest)), text + ".", Tone::Bad)
}

fn needs_advice(row: &Standing<'_>, race: &RaceResult<'_>) -> bool {
    let assessment = &row.worst().assessment;
    if assessment.keeps_up == Some(false) {
        return true;
    }
    let fastest = race.standings.iter().filter_map(|other| other.throughput()).fold(0.0, f64::max);
    let nearly_fastest = row.throughput().is_some_and(|rate| rate * NEARLY_AS_FAST > fastest);
    let repeats_work = assessment.bottleneck.is_some_and(Bottleneck::repeats_work);
    let merely_drains = !row.is_paced() && row.holds() && !repeats_work;
    // Parsing is what remains when nothing else costs time.
    let without_overhead = row.limit() == Some(Limit::Parse);
    let rests_on_timing = matches!(assessment.bottleneck, Some(Bottleneck::Overhead { .. }));
    let too_brief =
        rests_on_timing && row.mean(|summary| summary.window_s).is_some_and(|seconds| seconds < BRIEF_S);
    let among_several = race.standings.len() > 2;
    let needless = merely_drains && among_several && (nearly_fastest || without_overhead || too_brief);
    assessment.bottleneck.is_some() && !needless
}

/// Whether two bottlenecks are close enough to be described by one sentence.
fn are_alike(a: Bottleneck, b: Bottleneck) -> bool {
    let close = |a: f64, b: f64| a.max(b) <= ALIKE * a.min(b);
    match (a, b) {
        (
            Bottleneck::Calls { each_ms: a, needs: needs_a, .. },
            Bottleneck::Calls { each_ms: b, needs: needs_b, .. },
        ) => close(a, b) && close(needs_a.unwrap_or(0.0), needs_b.unwrap_or(0.0)),
        (Bottleneck::Overhead { share: a, .. }, Bottleneck::Overhead { share: b, .. })
        | (Bottleneck::HotKey { share: a }, Bottleneck::HotKey { share: b })
        | (Bottleneck::HotPartition { share: a, .. }, Bottleneck::HotPartition { share: b, .. })
        | (Bottleneck::Dependency { share: a, .. }, Bottleneck::Dependency { share: b, .. }) => close(a, b),
        (Bottleneck::OwnDependency(a), Bottleneck::OwnDependency(b)) => {
            discriminant(&a) == discriminant(&b)
                && a.outlasted_a_fault() == b.outlasted_a_fault()
                && close(a.failed_share(), b.failed_share())
        }
        _ => a == b,
    }
}

fn failed_alike(a: &Standing<'_>, b: &Standing<'_>) -> bool {
    let [ours, theirs] = [a, b].map(Standing::worst);
    let (Some(one), Some(other)) = (ours.assessment.bottleneck, theirs.assessment.bottleneck) else {
        return false;
    };
    let [our_advice, their_advice] = [advice::of(one, ours), advice::of(other, theirs)];
    let same_log =
        ours.evidence.consumer.log.map(|log| log.fsync) == theirs.evidence.consumer.log.map(|log| log.fsync);
    let same_cause =
        our_advice.cause == their_advice.cause || one != other && are_alike(one, other) && same_log;
    one.limit() == other.limit() && our_advice.remedy == their_advice.remedy && same_cause
}

fn limits<'a>(rows: impl Iterator<Item = &'a Standing<'a>>) -> Vec<Finding> {
    let line = |group: Vec<&Standing<'_>>| {
        let trial = group[0].worst();
        let text = match (problems::breakdown(trial), trial.assessment.bottleneck) {
            (Some(breakdown), _) => breakdown,
            (None, Some(bottleneck)) => {
                let advice = advice::of(bottleneck, trial);
                format!("{} (limit: {}). {}", advice.cause, bottleneck.limit(), advice.remedy)
            }
            (None, None) => format!("{}. {}", words::result(group[0]), advice::without_cause(trial)),
        };
        let tone = if group.iter().all(|row| row.holds()) { Tone::Neutral } else { Tone::Bad };
        finding(names(&group), text, tone)
    };
    grouped_alike(rows, |a, b| failed_alike(a, b)).into_iter().map(line).collect()
}

fn warnings(all: &[&Standing<'_>]) -> Vec<Finding> {
    let own = all.iter().flat_map(|row| {
        let pressing = row.warnings().into_iter().filter(|warning| problems::is_pressing(warning));
        pressing.map(move |warning| (problems::warning(warning), *row))
    });
    let line = |group: Vec<(String, &Standing<'_>)>| {
        let rows: Vec<_> = group.iter().map(|(_, row)| *row).collect();
        finding(names(&rows), group[0].0.clone(), Tone::Neutral)
    };
    group_by(own, |(text, _)| text.clone()).into_iter().map(line).collect()
}
