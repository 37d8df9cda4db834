//! The `[expect]` table, and whether a trial meets it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Status, Trial};
use crate::units::{Count, Rate, Share, Span, figure, grouped, time_figure};

type Limit = Count<0, { i64::MAX as u64 }>;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    max_p50: Option<Span>,
    max_p99: Option<Span>,
    max_p999: Option<Span>,
    pub min_throughput: Option<Rate>,
    /// The share of sent messages that must be done.
    min_done: Option<Share>,
    max_lost: Option<Limit>,
    max_duplicates: Option<Limit>,
    max_reordered: Option<Limit>,
    max_pending: Option<Limit>,
    max_evictions: Option<Limit>,
}

/// An expectation in words, and what was measured if that meets it (true) or not.
type Outcome = (String, Option<(bool, String)>);

impl Expect {
    pub fn longest_latency(&self) -> Option<Span> {
        self.max_p50.max(self.max_p99).max(self.max_p999)
    }

    /// Fills in what the trial was expected to do and what it missed.
    pub fn judge(&self, trial: &mut Trial) {
        let outcomes = self.outcomes(trial);
        let status = trial.summary.status;
        trial.expected = outcomes.iter().map(|(wanted, _)| wanted.clone()).collect();
        trial.missed = outcomes
            .into_iter()
            .filter_map(|(wanted, measured)| match measured {
                Some((false, shown)) => Some(format!("{wanted}: {shown}")),
                _ if matches!(status, Status::Stalled | Status::Crashed) => {
                    Some(format!("{wanted}: it {status}"))
                }
                None => Some(format!("{wanted}: not measured")),
                Some((true, _)) => None,
            })
            .collect();
    }

    fn outcomes(&self, trial: &Trial) -> Vec<Outcome> {
        let summary = &trial.summary;
        let mut outcomes = Vec::new();
        for (name, percentile, limit) in
            [("p50", 50.0, self.max_p50), ("p99", 99.0, self.max_p99), ("p99.9", 99.9, self.max_p999)]
        {
            outcomes.extend(limit.map(|limit| {
                let most = limit.0.as_secs_f64() * 1e3;
                let measured = trial
                    .latency
                    .at(percentile)
                    .map(|at| (!at.at_least && at.millis <= most, at.to_string()));
                (format!("{name} at most {}", time_figure(most)), measured)
            }));
        }
        outcomes.extend(self.min_throughput.map(|least| {
            let measured =
                summary.done_per_s.map(|rate| (rate >= least.0, format!("{} msg/s", figure(rate))));
            (format!("at least {} msg/s", figure(least.0)), measured)
        }));
        outcomes.extend(self.min_done.map(|least| {
            let shown = format!("{} of {}", grouped(summary.done), grouped(summary.sent));
            (
                format!("at least {least} done"),
                summary.done_share().map(|share| (share >= least.0 - 1e-12, shown)),
            )
        }));
        for (name, limit, count) in [
            ("lost", self.max_lost, summary.lost),
            ("duplicated", self.max_duplicates, summary.duplicates),
            ("reordered", self.max_reordered, summary.reordered),
            ("pending", self.max_pending, Some(summary.pending)),
            ("evicted", self.max_evictions, summary.evictions),
        ] {
            outcomes.extend(limit.map(|Count(most)| {
                let wanted = if most == 0 {
                    format!("nothing {name}")
                } else {
                    format!("at most {} {name}", grouped(most))
                };
                (wanted, count.map(|count| (count <= most, grouped(count))))
            }));
        }
        outcomes
    }
}
