//! Puts consumers that ran under the same load in order, best first.

use std::cmp::Reverse;
use std::rc::Rc;

use crate::analysis::standing::{RankingMetric, Standing};
use crate::analysis::summary::{Pace, Status};

/// Shares done that are this close are equal.
const EQUAL_SHARES: f64 = 0.01;

/// What ranks a consumer before its speed does. Classes are compared field by field, and lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankClass {
    soundness: Soundness,
    /// 0 for the highest share done and those equal to it, 1 for the next, and so on.
    share_tier: usize,
    /// Even one lost message counts, unless `[expect]` allows it.
    lost_messages: bool,
    pace: PaceClass,
}

/// The failures that rank a consumer below all others, most serious first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Soundness {
    invalid: bool,
    missed_expectations: bool,
    stalled_or_crashed: bool,
}

/// A consumer's pace for the purpose of ranking, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PaceClass {
    KeptUp,
    Unknown,
    ShedAsAllowed,
    Shed,
    FellBehind,
}

fn soundness(standing: &Standing<'_>) -> Soundness {
    Soundness {
        invalid: !standing.is_valid(),
        missed_expectations: standing.met() == Some(false),
        stalled_or_crashed: standing.status() >= Status::Stalled,
    }
}

fn share(standing: &Standing<'_>) -> f64 {
    if standing.is_allowed_its_share() { 1.0 } else { standing.done_share().unwrap_or(0.0) }
}

fn class(standing: &Standing<'_>, share_tier: usize) -> RankClass {
    let unallowed_loss = standing.trials.iter().any(|trial| {
        trial.summary.lost.is_some_and(|lost| lost > 0 && !trial.evidence.expect.allows_lost(lost))
    });
    RankClass {
        soundness: soundness(standing),
        share_tier,
        lost_messages: unallowed_loss && !standing.is_allowed_its_share(),
        pace: match standing.pace() {
            Some(Pace::KeptUp) => PaceClass::KeptUp,
            None => PaceClass::Unknown,
            Some(Pace::Shed) if standing.is_allowed_its_share() => PaceClass::ShedAsAllowed,
            Some(Pace::Shed) => PaceClass::Shed,
            Some(Pace::FellBehind) => PaceClass::FellBehind,
        },
    }
}

/// Lower is better.
fn score(standing: &Standing<'_>) -> f64 {
    match standing.measure() {
        RankingMetric::P99 => standing.strict_p99_ms().unwrap_or(f64::INFINITY),
        RankingMetric::Throughput => -standing.throughput().unwrap_or(0.0),
    }
}

/// A standing with what decides its place.
pub struct Ranked<'a> {
    pub standing: Rc<Standing<'a>>,
    pub class: RankClass,
    score: f64,
}

/// The standings, best first. Names break exact ties, so the order in the scenario file never counts.
pub fn rank<'a>(standings: &[Rc<Standing<'a>>]) -> Vec<Ranked<'a>> {
    let mut by_share = standings.to_vec();
    by_share.sort_by_key(|standing| (soundness(standing), Reverse(share(standing).to_bits())));
    let mut ranked = Vec::new();
    let mut tier = 0;
    let mut top = &by_share[0];
    for standing in &by_share {
        if soundness(top) != soundness(standing) || share(top) - share(standing) > EQUAL_SHARES {
            tier += 1;
            top = standing;
        }
        ranked.push(Ranked {
            standing: Rc::clone(standing),
            class: class(standing, tier),
            score: score(standing),
        });
    }
    let name = |row: &Ranked<'a>| (row.standing.name, row.standing.swept);
    ranked
        .sort_by(|a, b| a.class.cmp(&b.class).then(a.score.total_cmp(&b.score)).then(name(a).cmp(&name(b))));
    ranked
}
