//! The audit's running totals, and the figures that follow from them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::history::{LoadShape, TrialHistory};
use crate::analysis::latency::{Histogram, Latency};
use crate::analysis::summary::Summary;
use crate::base::clock::{Nanos, TrialTime, seconds};
use crate::journal::event::MessageId;

const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 100.0];

/// The audit's running counts and histograms, from which the summary is made.
#[derive(Default)]
pub struct AuditTotals {
    /// The fates that have a plain count in the summary.
    pub ledger: Summary,
    /// The messages that `offered_per_s` counts, their first and last hand-off and their last receipt.
    pub offered: u64,
    pub first_handed: Option<TrialTime>,
    pub last_handed: TrialTime,
    pub last_acked: TrialTime,
    pub first_fetch: Option<TrialTime>,
    pub last_settled: Option<TrialTime>,
    /// In a share group, when a message was last done again. Until then the group still owed it.
    pub last_redone: Option<TrialTime>,
    pub done_in_window: u64,
    pub lost: u64,
    pub archived: u64,
    /// The messages that a share group's members still had at the deadline, with expired locks.
    pub expired_locks: BTreeSet<MessageId>,
    pub duplicates: u64,
    pub redone: u64,
    pub failed_redeliveries: u64,
    pub reordered: u64,
    pub retries: u64,
    pub evictions: u64,
    pub started_late: u64,
    pub finished_late: u64,
    pub lowest_latency: Option<Nanos>,
    pub longest_pause: Nanos,
    /// The longest time from a fault to the end of a pause that began with it.
    pub resumed_after: Nanos,
    pub retried: HashMap<MessageId, u64>,
    pub generations_before_start: BTreeSet<i32>,
    pub generations: BTreeSet<i32>,
    pub producer_delay: Histogram,
    pub ack_delay: Histogram,
    pub kafka_wait: Histogram,
    pub consumer_wait: Histogram,
    pub work: Histogram,
}

impl AuditTotals {
    /// When the consumer had nothing more to do, or ran out of time.
    pub fn busy_until(&self, history: &TrialHistory<'_>) -> Option<TrialTime> {
        if self.ledger.pending > 0 { Some(history.deadline) } else { self.last_settled.max(self.last_redone) }
    }

    /// The unfinished message with the most retries. A poisoned one comes first, and the lowest id breaks a tie.
    pub fn most_retried(&self, history: &TrialHistory<'_>) -> Option<(MessageId, u64)> {
        let retried = self.retried.iter().map(|(id, retries)| (*id, *retries));
        retried.max_by_key(|(id, retries)| (history.messages.is_poisoned(*id), *retries, Reverse(*id)))
    }

    pub fn summary(&self, history: &TrialHistory<'_>, latency: &Latency) -> Summary {
        let if_seen = |count| (!history.by_commits).then_some(count);
        let rate = |count: u64, over: Nanos| (over > 0).then(|| count as f64 / seconds(over));
        let (done, window) = self.done_in_window(history);
        let cleared = self.last_settled.filter(|_| self.ledger.pending + self.lost == 0);
        let saw_rebalances = !self.generations.is_empty() || !self.generations_before_start.is_empty();
        let [p50_ms, p90_ms, p99_ms, p999_ms, max_ms] =
            PERCENTILES.map(|percentile| latency.all.millis_at(percentile));
        Summary {
            lost: if_seen(self.lost),
            archived: Some(self.archived),
            duplicates: if_seen(self.duplicates),
            redone: if_seen(self.redone),
            failed_redeliveries: if_seen(self.failed_redeliveries),
            reordered: if_seen(self.reordered),
            retries: Some(self.retries),
            evictions: Some(self.evictions),
            rebalances: saw_rebalances
                .then(|| self.generations.difference(&self.generations_before_start).count() as u64),
            started_late: history.expiry.map(|_| self.started_late),
            finished_late: history.expiry.map(|_| self.finished_late),
            offered_per_s: rate(self.offered, self.time_offering(history)),
            done_per_s: rate(done, window),
            window_s: (window > 0).then(|| seconds(window)),
            catch_up_s: cleared.map(|at| seconds((at - history.load_end).max(0))),
            peak_lag: history.samples.iter().filter_map(|sample| sample.lag).max(),
            peak_queue_depth: history.samples.iter().filter_map(|sample| sample.queue_depth).max(),
            longest_pause_s: (self.ledger.sent > 0).then(|| seconds(self.longest_pause)),
            p50_ms,
            p90_ms,
            p99_ms,
            p999_ms,
            max_ms,
            mean_ms: latency.all.mean_millis(),
            at_least_from_pct: PERCENTILES
                .into_iter()
                .find(|at| latency.at(*at).is_some_and(|value| value.at_least)),
            producer_delay_mean_ms: self.producer_delay.mean_millis(),
            producer_delay_p99_ms: self.producer_delay.millis_at(99.0),
            kafka_wait_mean_ms: self.kafka_wait.mean_millis(),
            kafka_wait_p99_ms: self.kafka_wait.millis_at(99.0),
            consumer_wait_mean_ms: self.consumer_wait.mean_millis(),
            consumer_wait_p99_ms: self.consumer_wait.millis_at(99.0),
            work_mean_ms: self.work.mean_millis(),
            work_p99_ms: self.work.millis_at(99.0),
            ..self.ledger.clone()
        }
    }

    /// The completions that `done_per_s` counts, and the time that it covers.
    fn done_in_window(&self, history: &TrialHistory<'_>) -> (u64, Nanos) {
        if history.shape == LoadShape::Paced {
            return (self.done_in_window, history.load_end - (history.start + history.warmup));
        }
        let first = self.first_fetch.unwrap_or(history.released);
        (self.ledger.done, self.busy_until(history).map_or(0, |last| last - first))
    }

    fn time_offering(&self, history: &TrialHistory<'_>) -> Nanos {
        match history.shape {
            LoadShape::Paced => self.last_handed.max(history.load_end) - (history.start + history.warmup),
            LoadShape::Flood | LoadShape::BacklogOnly => {
                self.first_handed.map_or(0, |first| self.last_acked - first)
            }
        }
    }
}
