//! The `[expect]` table, and how a trial's figures stand to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::latency::Latency;
use super::summary::Summary;
use crate::base::units::{Count, Rate, Share, Span};

type MaxCount = Count<0, { i64::MAX as u64 }>;

/// Lets a share that is exactly the expected one pass despite rounding.
const ROUNDING: f64 = 1e-12;

/// What a consumer must achieve. A run exits with 1 if one of these is missed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// The consumer must neither fall behind nor shed load.
    keeps_up: bool,
    max_p50: Option<Span>,
    max_p99: Option<Span>,
    max_p999: Option<Span>,
    pub min_throughput: Option<Rate>,
    /// The share of sent messages that must be done.
    min_done: Option<Share>,
    max_lost: Option<MaxCount>,
    max_duplicates: Option<MaxCount>,
    max_reordered: Option<MaxCount>,
    max_pending: Option<MaxCount>,
    max_evictions: Option<MaxCount>,
}

/// One key of `[expect]`. Its saved name is that key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    KeepsUp,
    MaxP50,
    MaxP99,
    MaxP999,
    MinThroughput,
    MinDone,
    MaxLost,
    MaxDuplicates,
    MaxReordered,
    MaxPending,
    MaxEvictions,
}

impl Goal {
    pub fn is_latency(self) -> bool {
        matches!(self, Goal::MaxP50 | Goal::MaxP99 | Goal::MaxP999)
    }

    pub fn is_speed(self) -> bool {
        self.is_latency() || self == Goal::MinThroughput
    }
}

/// One expectation against its figure. Latencies are in milliseconds, and shares from 0 to 1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ExpectationCheck {
    pub goal: Goal,
    pub wanted: f64,
    pub measured: Option<f64>,
    /// The true figure may be higher than the measured one.
    pub at_least: bool,
    pub passed: bool,
}

impl ExpectationCheck {
    fn at_most(goal: Goal, wanted: f64, measured: Option<f64>, at_least: bool) -> ExpectationCheck {
        let passed = !at_least && measured.is_some_and(|measured| measured <= wanted);
        ExpectationCheck { goal, wanted, measured, at_least, passed }
    }

    fn at_least(goal: Goal, wanted: f64, measured: Option<f64>) -> ExpectationCheck {
        let passed = measured.is_some_and(|measured| measured >= wanted - ROUNDING);
        ExpectationCheck { goal, wanted, measured, at_least: false, passed }
    }
}

impl Expect {
    pub fn is_empty(&self) -> bool {
        self.check(&Summary::default(), &Latency::default(), None).is_empty()
    }

    pub fn longest_latency(&self) -> Option<Span> {
        self.max_p50.max(self.max_p99).max(self.max_p999)
    }

    /// Whether `min_done` is set, and this share passes it.
    pub(super) fn allows_done_share(&self, share: f64) -> bool {
        self.min_done.is_some_and(|least| share >= least.0 - ROUNDING)
    }

    /// Whether `max_lost` is set, and this count passes it.
    pub(super) fn allows_lost(&self, lost: u64) -> bool {
        self.max_lost.is_some_and(|most| lost <= most.0)
    }

    /// A figure that was not measured, or is only a lower bound, passes nothing.
    pub(super) fn check(
        &self,
        summary: &Summary,
        latency: &Latency,
        keeps_up: Option<bool>,
    ) -> Vec<ExpectationCheck> {
        let mut checks = Vec::new();
        if self.keeps_up {
            checks.push(ExpectationCheck::at_least(Goal::KeepsUp, 1.0, keeps_up.map(f64::from)));
        }
        for (goal, percentile, most) in [
            (Goal::MaxP50, 50.0, self.max_p50),
            (Goal::MaxP99, 99.0, self.max_p99),
            (Goal::MaxP999, 99.9, self.max_p999),
        ] {
            let Some(most) = most else { continue };
            let measured = latency.at(percentile);
            let at_least = measured.is_some_and(|value| value.at_least);
            checks.push(ExpectationCheck::at_most(
                goal,
                most.0.as_secs_f64() * 1e3,
                measured.map(|value| value.millis),
                at_least,
            ));
        }
        if let Some(least) = self.min_throughput {
            checks.push(ExpectationCheck::at_least(Goal::MinThroughput, least.0, summary.done_per_s));
        }
        if let Some(least) = self.min_done {
            checks.push(ExpectationCheck::at_least(Goal::MinDone, least.0, summary.done_share()));
        }
        for (goal, most, count) in [
            (Goal::MaxLost, self.max_lost, summary.lost),
            (Goal::MaxDuplicates, self.max_duplicates, summary.duplicates),
            (Goal::MaxReordered, self.max_reordered, summary.reordered),
            (Goal::MaxPending, self.max_pending, Some(summary.pending)),
            (Goal::MaxEvictions, self.max_evictions, summary.evictions),
        ] {
            let Some(most) = most else { continue };
            checks.push(ExpectationCheck::at_most(
                goal,
                most.0 as f64,
                count.map(|count| count as f64),
                false,
            ));
        }
        checks
    }
}
