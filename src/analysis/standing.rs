//! One consumer's repeats under one swept combination, taken together.

use std::mem::discriminant;

use super::assessment::{LagThreshold, Recovery, Warning};
use super::catch_up::CatchUp;
use super::judgement::Judgement;
use super::latency::Latency;
use super::question::{Question, faults_that_risk_loss};
use super::ratio::Ratio;
use super::record::Trial;
use super::summary::{Limit, Pace, Status, Summary};

/// A difference in throughput, time to catch up or p99 is clear past the first share if the repeats agree on it, and
/// past the second with one repeat.
const THROUGHPUT_MARGINS: (f64, f64) = (0.02, 0.1);
const P99_MARGINS: (f64, f64) = (0.05, 0.5);

/// The combined result of one consumer's repeats, under one swept combination.
pub struct Standing<'a> {
    pub name: &'a str,
    pub swept: &'a [(String, String)],
    /// The valid repeats, unless none is valid.
    pub trials: Vec<&'a Trial>,
    pub invalid: Vec<&'a Trial>,
    /// Merged over the repeats.
    pub latency: Latency,
}

/// The figure that ranks consumers which are otherwise equal. Where they call for different ones, the earliest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RankingMetric {
    CatchUp,
    P99,
    Throughput,
}

/// How badly a trial went. Severities are compared field by field, and higher is worse.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TrialSeverity {
    missed_expectations: bool,
    status: Status,
    pace: Option<Pace>,
    has_bottleneck: bool,
    given_up: u64,
}

impl<'a> Standing<'a> {
    /// A standing for each consumer and swept combination, in order of first appearance.
    pub fn all(trials: &'a [Trial]) -> Vec<Standing<'a>> {
        let groups = grouped(trials, |trial| (&trial.swept, &trial.summary.consumer));
        groups.into_iter().map(Standing::new).collect()
    }

    fn new(all: Vec<&'a Trial>) -> Standing<'a> {
        let first = all[0];
        let (valid, invalid): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|trial| trial.assessment.is_valid());
        let trials = if valid.is_empty() { invalid.clone() } else { valid };
        let mut latency = Latency::default();
        for trial in &trials {
            latency.add(&trial.latency);
        }
        Standing { name: &first.summary.consumer, swept: &first.swept, trials, invalid, latency }
    }

    pub fn is_valid(&self) -> bool {
        self.status() != Status::Invalid
    }

    /// The worst of the repeats, as are the pace and what was met.
    pub fn status(&self) -> Status {
        self.trials.iter().map(|trial| trial.assessment.status).max().unwrap_or_default()
    }

    pub fn pace(&self) -> Option<Pace> {
        let paces = || self.trials.iter().map(|trial| trial.assessment.pace);
        let worst = paces().flatten().max()?;
        (worst != Pace::KeptUp || paces().all(|pace| pace.is_some())).then_some(worst)
    }

    pub fn met(&self) -> Option<bool> {
        self.trials.iter().filter_map(|trial| trial.assessment.met()).min()
    }

    pub fn keeps_up(&self) -> bool {
        self.trials.iter().all(|trial| trial.assessment.keeps_up == Some(true))
    }

    /// The worst of the repeats.
    pub fn judgement(&self) -> Judgement {
        self.trials.iter().map(|trial| Judgement::of(trial)).max().expect("a standing has a trial")
    }

    pub fn holds(&self) -> bool {
        self.judgement() == Judgement::Holds
    }

    pub fn limit(&self) -> Option<Limit> {
        self.worst().summary.limit
    }

    /// The mean time, if every repeat recovered.
    pub fn recovery(&self) -> Option<Recovery> {
        let all: Vec<Recovery> = self.trials.iter().filter_map(|trial| trial.assessment.recovery).collect();
        let total: Option<f64> = all.iter().map(|recovery| recovery.seconds()).sum();
        let mean =
            total.map_or(Recovery::Never, |total| Recovery::After { seconds: total / all.len() as f64 });
        (!all.is_empty()).then_some(mean)
    }

    pub fn is_paced(&self) -> bool {
        self.trials[0].evidence.load.paced
    }

    /// The repeat that did worst, which the report describes. Of equally bad ones, it is the first.
    pub fn worst(&self) -> &'a Trial {
        let badness = |trial: &&Trial| TrialSeverity {
            missed_expectations: trial.assessment.met() == Some(false),
            status: trial.assessment.status,
            pace: trial.assessment.pace,
            has_bottleneck: trial.assessment.bottleneck.is_some(),
            given_up: trial.summary.given_up(),
        };
        self.trials.iter().copied().rev().max_by_key(badness).expect("a standing has a trial")
    }

    pub fn values(&self, figure: impl Fn(&Summary) -> Option<f64>) -> Vec<f64> {
        self.trials.iter().filter_map(|trial| figure(&trial.summary)).collect()
    }

    pub fn mean(&self, figure: impl Fn(&Summary) -> Option<f64>) -> Option<f64> {
        let values = self.values(figure);
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }

    pub fn total(&self, count: impl Fn(&Summary) -> Option<u64>) -> Option<u64> {
        self.trials.iter().map(|trial| count(&trial.summary)).sum()
    }

    pub fn peak(&self, count: impl Fn(&Summary) -> Option<u64>) -> Option<u64> {
        self.trials.iter().filter_map(|trial| count(&trial.summary)).max()
    }

    /// The range that suits every repeat, if each has one.
    pub fn lag_threshold(&self) -> Option<LagThreshold> {
        let all: Option<Vec<_>> = self.trials.iter().map(|trial| trial.assessment.lag_threshold).collect();
        all?.into_iter().reduce(LagThreshold::intersection)
    }

    pub fn throughput(&self) -> Option<f64> {
        self.mean(|summary| summary.done_per_s)
    }

    pub fn done_share(&self) -> Option<f64> {
        let sent = self.total(|summary| Some(summary.observable())).filter(|sent| *sent > 0)?;
        Some(self.total(|summary| Some(summary.done))? as f64 / sent as f64)
    }

    /// When the backlog that a paced load began with was gone, if it was in every repeat before the load ended.
    pub fn backlog_gone_s(&self) -> Option<f64> {
        let total: Option<f64> = self.trials.iter().map(|trial| trial.evidence.load.backlog_gone_s).sum();
        Some(total? / self.trials.len() as f64)
    }

    pub fn question(&self) -> Question {
        self.trials.iter().map(|trial| Question::of(trial)).min().expect("a standing has a trial")
    }

    /// Over all repeats.
    pub fn faults_that_risk_loss(&self) -> usize {
        self.trials.iter().map(|trial| faults_that_risk_loss(trial)).sum()
    }

    /// The mean, if it is known for every repeat.
    pub fn catch_up(&self) -> Option<CatchUp> {
        let repeats: Option<Vec<_>> = self.trials.iter().map(|trial| CatchUp::of(trial)).collect();
        Some(CatchUp::mean(&repeats?))
    }

    /// Until the backlog that a paced load began with was gone, if it was in every repeat.
    pub fn throughput_while_catching_up(&self) -> Option<f64> {
        let of_one = |trial: &&Trial| {
            let gone_s = trial.evidence.load.backlog_gone_s?;
            let before = &trial.timeline[..trial.timeline.partition_point(|it| it.time_s <= gone_s)];
            Some(before.iter().map(|interval| interval.done).sum::<u64>() as f64 / before.last()?.time_s)
        };
        Some(self.trials.iter().map(of_one).sum::<Option<f64>>()? / self.trials.len() as f64)
    }

    /// The share done of the messages that could be done, which leaves out the poison messages that it gave up.
    pub fn done_share_of_possible(&self) -> Option<f64> {
        let poisoned =
            |trial: &&Trial| trial.evidence.load.poisoned.unwrap_or(0) - trial.evidence.load.poisoned_pending;
        let impossible: u64 = self.trials.iter().map(poisoned).sum();
        let possible =
            self.total(|summary| Some(summary.sent))?.checked_sub(impossible).filter(|count| *count > 0)?;
        Some(self.total(|summary| Some(summary.done))? as f64 / possible as f64)
    }

    /// A projection from the backlog that it drained, of the time for one of a million messages.
    pub fn seconds_for_a_million(&self) -> Option<f64> {
        let trial = self.trials[0];
        if self.status() > Status::Behind || self.recovery().is_some() || self.done_share() <= Some(0.0) {
            return None;
        }
        let cleared_per_s = match self.is_paced() {
            true => trial.evidence.load.backlog as f64 / self.backlog_gone_s()?,
            false => self.mean(|summary| Some(summary.sent as f64))? / self.catch_up()?.seconds()?,
        };
        Some(1e6 / cleared_per_s)
    }

    /// All repeats, valid or not.
    pub fn every_trial(&self) -> impl Iterator<Item = &'a Trial> {
        self.trials.iter().filter(|trial| trial.assessment.is_valid()).chain(&self.invalid).copied()
    }

    /// Repeats give the same warning with other figures, and one of each kind is enough.
    pub fn warnings(&self) -> Vec<&'a Warning> {
        let worst_first = [self.worst()].into_iter().chain(self.trials.iter().copied());
        let all = worst_first.flat_map(|trial| &trial.assessment.warnings);
        let kind = |warning: &&Warning| match warning {
            Warning::Note(text) => (discriminant(*warning), text.replace(|c: char| c.is_ascii_digit(), "")),
            Warning::Effects(kind) => (discriminant(*warning), format!("{:?}", discriminant(kind))),
            Warning::Scaling(kind) => (discriminant(*warning), format!("{:?}", discriminant(kind))),
            Warning::Share(kind) => (discriminant(*warning), format!("{:?}", discriminant(kind))),
            other => (discriminant(*other), String::new()),
        };
        grouped(all, kind).into_iter().map(|same| same[0]).collect()
    }

    /// Under a paced load, throughput says nothing of a consumer that finishes all that is offered. Nor does it show
    /// how long a fault's effect lasts beyond the load.
    pub fn measure(&self) -> RankingMetric {
        let catches_up =
            self.question() == Question::CatchUp && self.catch_up().and_then(CatchUp::seconds).is_some();
        match self.pace() {
            _ if !self.is_paced() => RankingMetric::Throughput,
            None | Some(Pace::KeptUp | Pace::FellBehind) if catches_up => RankingMetric::CatchUp,
            None | Some(Pace::KeptUp) => RankingMetric::P99,
            Some(Pace::Shed) if self.is_allowed_its_share() => RankingMetric::P99,
            Some(Pace::FellBehind) if self.recovery().is_some() => RankingMetric::P99,
            Some(Pace::Shed | Pace::FellBehind) => RankingMetric::Throughput,
        }
    }

    /// Whether `min_done` allows the share that it did.
    pub(super) fn is_allowed_its_share(&self) -> bool {
        self.done_share().is_some_and(|share| self.trials[0].evidence.expect.allows_done_share(share))
    }

    /// Whether it made duplicates or broke order. `None` if neither was seen, but one of them cannot be.
    pub fn repeats_or_reorders(&self) -> Option<bool> {
        match [self.total(|summary| summary.duplicates), self.total(|summary| summary.reordered)] {
            [Some(0), Some(0)] => Some(false),
            counts => counts.iter().any(|count| *count > Some(0)).then_some(true),
        }
    }

    /// The p99 with messages that it gave up counted as the slowest, so that giving up gains nothing.
    pub(super) fn strict_p99_ms(&self) -> Option<f64> {
        if self.is_allowed_its_share() {
            return self.latency.all.millis_at(99.0);
        }
        let unmeasured = |trial: &&Trial| {
            let summary = &trial.summary;
            trial.evidence.load.without_poisoned(summary.expired + summary.skipped + summary.dead_lettered)
        };
        let all = self.latency.all.0.len() + self.trials.iter().map(unmeasured).sum::<u64>();
        self.latency.all.millis_at_rank((all * 99).div_ceil(100))
    }

    /// How many times better it did than `other`, from the repeats that both have.
    pub fn advantage_over(&self, other: &Standing<'_>, measure: RankingMetric) -> Option<Ratio> {
        let pair = |ours: &&Trial| {
            let theirs = other.trials.iter().find(|theirs| theirs.summary.repeat == ours.summary.repeat)?;
            match measure {
                RankingMetric::CatchUp => CatchUp::of(theirs)?.seconds().zip(CatchUp::of(ours)?.seconds()),
                RankingMetric::Throughput => ours.summary.done_per_s.zip(theirs.summary.done_per_s),
                RankingMetric::P99 => theirs.summary.p99_ms.zip(ours.summary.p99_ms),
            }
        };
        Ratio::paired(&self.trials.iter().filter_map(pair).collect::<Vec<_>>())
    }

    pub fn clearly_differs_from(&self, other: &Standing<'_>, measure: RankingMetric) -> bool {
        let (matters, noise) = match measure {
            RankingMetric::CatchUp | RankingMetric::Throughput => THROUGHPUT_MARGINS,
            RankingMetric::P99 => P99_MARGINS,
        };
        self.advantage_over(other, measure).is_none_or(|ratio| ratio.is_clear(matters, noise))
    }
}

/// The items with equal keys together, in order of first appearance.
pub fn grouped<T, K: PartialEq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| key(&group[0]) == key(&item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
