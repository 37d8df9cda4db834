//! What the scenario's dependency recorded of a trial. It is saved with the evidence.

use serde::{Deserialize, Serialize};

/// The dependency's limits, and the calls that it received in a trial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DependencyFacts {
    pub capacity_per_s: Option<f64>,
    pub rate_limit_per_s: Option<f64>,
    pub slots: Option<u64>,
    /// The mean time of a call that is served alone.
    pub own_time_s: f64,
    pub slowdown_s: f64,
    /// A built-in consumer's timeout for a call.
    pub timeout_s: Option<f64>,
    pub all: CallCounts,
    /// The same as `all`, unless a fault hit the calls. Then it has only those made after the time to recover.
    pub steady: CallCounts,
    /// The share of calls that was wasted before such a fault. `None` without one.
    pub wasted_before_fault: Option<f64>,
    /// Of the calls that no freeze touched: the mean time asked, and how much longer they took.
    pub asked_s: f64,
    pub late_s: f64,
    pub failed_accepts: u64,
}

impl DependencyFacts {
    /// The same as `most_per_s`, unless calls slow each other. Fewer callers than slots then get less.
    pub fn most_per_s_with(&self, callers: u64) -> Option<f64> {
        let served = self.slots.unwrap_or(callers).min(callers) as f64;
        let slowed = served / (self.own_time_s + (served - 1.0) * self.slowdown_s);
        self.most_per_s().map(|most| {
            if self.slowdown_s > 0.0 { most.min(slowed.max(self.own_time_s.recip())) } else { most }
        })
    }

    /// The lower of the capacity and the rate limit, in calls per second.
    pub fn most_per_s(&self) -> Option<f64> {
        [self.capacity_per_s, self.rate_limit_per_s].into_iter().flatten().reduce(f64::min)
    }

    /// False if the capacity is lower than the rate limit, or is the only limit.
    pub fn is_bound_by_rate_limit(&self) -> bool {
        self.most_per_s() == self.rate_limit_per_s
    }
}

/// The dependency's calls in one period of a trial, by what happened to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallCounts {
    pub seconds: f64,
    pub accepted: u64,
    pub rate_limited: u64,
    pub queue_full: u64,
    pub in_outage: u64,
    pub served: u64,
    /// Those of the served that had to wait for a slot, and those whose caller had given up.
    pub queued: u64,
    pub wasted: u64,
    /// Sums over the served: the wait for a slot, and the time in it.
    pub waited_s: f64,
    pub serving_s: f64,
}

impl CallCounts {
    pub fn refused(&self) -> u64 {
        self.rate_limited + self.queue_full + self.in_outage
    }

    pub fn made(&self) -> u64 {
        self.accepted + self.refused()
    }

    pub fn share_of_made(&self, count: u64) -> f64 {
        count as f64 / self.made().max(1) as f64
    }

    pub fn share_of_served(&self, count: u64) -> f64 {
        count as f64 / self.served.max(1) as f64
    }

    pub fn mean_wait_ms(&self) -> Option<f64> {
        (self.served > 0).then(|| 1e3 * self.waited_s / self.served as f64)
    }
}
