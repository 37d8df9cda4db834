//! Gathers each consumer's repeats, and ranks the consumers that ran under the same load.

use super::{Latency, Ratio, Run, Status, Summary, Trial};

/// The consumers of one swept combination, best first.
pub struct Race<'a> {
    pub swept: &'a [(String, String)],
    pub standings: Vec<Standing<'a>>,
}

/// One consumer's repeats.
pub struct Standing<'a> {
    pub name: &'a str,
    /// The valid repeats, unless none is valid.
    pub trials: Vec<&'a Trial>,
    pub invalid: Vec<&'a Trial>,
    /// Merged over the repeats.
    pub latency: Latency,
}

/// How one consumer did against another.
pub struct Gap {
    /// Otherwise it is p99 latency.
    pub by_throughput: bool,
    /// How many times better the first was. `None` if one of them finished nothing.
    pub ratio: Option<Ratio>,
    pub clear: bool,
}

pub fn races(run: &Run) -> Vec<Race<'_>> {
    let mut races = Vec::new();
    for (swept, trials) in grouped(run.trials.iter(), |trial| &trial.swept[..]) {
        let consumers = grouped(trials.into_iter(), |trial| trial.summary.consumer.as_str());
        let mut standings: Vec<Standing<'_>> =
            consumers.into_iter().map(|(name, all)| Standing::new(name, all)).collect();
        standings.sort_by(|a, b| a.rank().partial_cmp(&b.rank()).expect("no figure is NaN"));
        races.push(Race { swept, standings });
    }
    races
}

/// In order of first appearance.
fn grouped<'a, K: PartialEq>(
    trials: impl Iterator<Item = &'a Trial>,
    key: impl Fn(&'a Trial) -> K,
) -> Vec<(K, Vec<&'a Trial>)> {
    let mut groups: Vec<(K, Vec<&Trial>)> = Vec::new();
    for trial in trials {
        match groups.iter_mut().find(|(known, _)| *known == key(trial)) {
            Some((_, group)) => group.push(trial),
            None => groups.push((key(trial), vec![trial])),
        }
    }
    groups
}

impl<'a> Standing<'a> {
    fn new(name: &'a str, all: Vec<&'a Trial>) -> Standing<'a> {
        let (valid, invalid): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|trial| trial.summary.status != Status::Invalid);
        let trials = if valid.is_empty() { invalid.clone() } else { valid };
        let mut latency = Latency::default();
        trials.iter().for_each(|trial| latency.add(&trial.latency));
        Standing { name, trials, invalid, latency }
    }

    /// The worst of the repeats.
    pub fn status(&self) -> Status {
        self.trials.iter().map(|trial| trial.summary.status).max().unwrap_or_default()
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

    pub fn done_share(&self) -> Option<f64> {
        let sent = self.total(|summary| Some(summary.sent)).filter(|sent| *sent > 0)?;
        Some(self.total(|summary| Some(summary.done))? as f64 / sent as f64)
    }

    /// Whether every repeat met the expectations, if there are any.
    pub fn meets(&self) -> Option<bool> {
        let met = self.status() != Status::Invalid && self.trials.iter().all(|trial| trial.missed.is_empty());
        (!self.trials[0].expected.is_empty()).then_some(met)
    }

    pub fn is_paced(&self) -> bool {
        self.trials[0].facts.paced
    }

    pub fn fell_behind(&self) -> bool {
        self.is_paced() && self.trials.iter().any(|trial| trial.summary.fell_behind())
    }

    /// Throughput says nothing of a consumer that finishes all that a paced load offers.
    fn is_ranked_by_throughput(&self) -> bool {
        !self.is_paced() || self.fell_behind()
    }

    fn rank(&self) -> (bool, bool, bool, bool, f64) {
        let score = match self.is_ranked_by_throughput() {
            true => -self.mean(|summary| summary.done_per_s).unwrap_or(0.0),
            false => self.latency.at(99.0).map_or(f64::INFINITY, |p99| p99.millis),
        };
        let status = self.status();
        (
            status == Status::Invalid,
            self.meets() == Some(false),
            status >= Status::Stalled || self.total(|summary| summary.lost) > Some(0),
            self.is_ranked_by_throughput(),
            score,
        )
    }

    /// The repeat of middle throughput, to stand for all where only one can be shown.
    pub fn typical(&self) -> &'a Trial {
        let mut trials = self.trials.clone();
        let key = |trial: &Trial| (trial.summary.status, -trial.summary.done_per_s.unwrap_or(0.0));
        trials.sort_by(|a, b| key(a).partial_cmp(&key(b)).expect("no figure is NaN"));
        trials[trials.len() / 2]
    }

    pub fn against(&self, other: &Standing<'_>, by_throughput: bool) -> Gap {
        let figure =
            |trial: &Trial| if by_throughput { trial.summary.done_per_s } else { trial.summary.p99_ms };
        let pair = |ours: &&Trial| {
            let theirs = other.trials.iter().find(|theirs| theirs.summary.repeat == ours.summary.repeat)?;
            figure(ours).zip(figure(theirs))
        };
        let ratio = Ratio::paired(&self.trials.iter().filter_map(pair).collect::<Vec<_>>());
        let (ratio, matters, noise) =
            if by_throughput { (ratio, 0.02, 0.1) } else { (ratio.map(Ratio::inverse), 0.05, 0.5) };
        Gap { by_throughput, ratio, clear: ratio.is_some_and(|ratio| ratio.is_clear(matters, noise)) }
    }

    /// By throughput where that is a limit and tells them apart, or else by latency.
    pub fn gap(&self, other: &Standing<'_>) -> Gap {
        let throughput = self.against(other, true);
        let limited = self.is_ranked_by_throughput() || other.is_ranked_by_throughput();
        let both = self.is_ranked_by_throughput() && other.is_ranked_by_throughput();
        if both || limited && (throughput.clear || throughput.ratio.is_none()) {
            throughput
        } else {
            self.against(other, false)
        }
    }
}
