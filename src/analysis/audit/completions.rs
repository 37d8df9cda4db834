//! Counts the messages that were done: their latencies, their waits and their order.

use super::table::{MessageRow, seen};
use super::wait_times::FinishedMessage;
use super::{Audit, CLOCK_SLACK};
use crate::analysis::record::AnomalyKind;
use crate::base::clock::{Nanos, TrialTime};
use crate::journal::event::{HandlerTimings, MessageId};

pub const COMPLETION_BATCH: usize = 256;

/// The first time that a message was done.
#[derive(Clone, Copy)]
pub struct FirstCompletion {
    id: MessageId,
    row: MessageRow,
    at: TrialTime,
    /// When its work ended, which is before `at` if it then waited for a transaction's commit.
    finished: TrialTime,
    timings: Option<HandlerTimings>,
}

impl Audit<'_> {
    pub(super) fn done(
        &mut self,
        id: MessageId,
        at: TrialTime,
        finished: TrialTime,
        planned: Nanos,
        timings: Option<HandlerTimings>,
    ) {
        let history = self.history;
        let beyond_plan = |HandlerTimings { worked, .. }| (worked - planned).clamp(0, self.most_added);
        let added_by_others = timings.filter(|_| self.most_added > 0).map_or(0, beyond_plan);
        let was_retried = !self.tally.retried.is_empty() && self.tally.retried.contains_key(&id);
        let row = self.settle(id, at, finished - added_by_others - planned, seen::DONE);
        if !row.has(seen::ACKED) {
            self.facts.strays += u64::from(self.effects.is_none());
            return;
        }
        if row.has(seen::DONE) {
            return self.duplicate(id, row, at);
        }
        let of_effects = history.effects.as_ref().map_or(0, |effects| effects.view.clock_uncertainty);
        self.facts.premature +=
            u64::from(row.handed - at > CLOCK_SLACK + history.clock_uncertainty + of_effects);
        if let Some(timings) = timings {
            let handed = row.handed.max(history.released);
            self.waits.finished(FinishedMessage {
                partition: row.partition,
                handed,
                finished,
                timings,
                was_retried,
            });
        }
        self.completions.push(FirstCompletion { id, row, at, finished, timings });
        if self.completions.len() == COMPLETION_BATCH {
            self.count_completions();
        }
    }

    /// Each completion touches a random place in the keys and in the histograms. In a short loop over many
    /// completions, the CPU waits for those cache misses at the same time.
    pub(super) fn count_completions(&mut self) {
        let mut completions = std::mem::take(&mut self.completions);
        if !self.history.by_commits {
            self.check_order(&completions);
        }
        completions.drain(..).for_each(|completion| self.record_times(completion));
        self.completions = completions;
    }

    fn record_times(&mut self, FirstCompletion { id, row, at, finished, timings, .. }: FirstCompletion) {
        let history = self.history;
        let measured = self.is_measured(row);
        let latency = at - self.due(row);
        self.flow.done(row.partition, at, measured.then_some(latency));
        let tally = &mut self.tally;
        tally.lowest_latency = Some(tally.lowest_latency.map_or(latency, |lowest| lowest.min(latency)));
        tally.done_in_window += u64::from((history.start + history.warmup..=history.load_end).contains(&at));
        let age = at - row.handed.max(history.released);
        let age_limit = history.expiry.unwrap_or(Nanos::MAX);
        tally.finished_late += u64::from(age > age_limit);
        if let Some(HandlerTimings { queued, worked }) = timings {
            if let Some(backlog) = self.first_backlog.as_mut().filter(|_| id < history.backlog) {
                backlog.worked(worked);
            }
            let age_at_start = age - (at - finished) - worked;
            tally.started_late += u64::from(age_at_start > age_limit);
            if measured {
                tally.kafka_wait.record(age_at_start - queued);
                tally.consumer_wait.record(queued);
                tally.work.record(worked);
            }
        }
    }

    fn check_order(&mut self, completions: &[FirstCompletion]) {
        let lane_of = |FirstCompletion { id, row, .. }: &FirstCompletion| match self.history.messages.key(*id)
        {
            Some(key) => key as usize,
            None => self.key_counts.len() + usize::from(row.partition),
        };
        let lanes: Vec<usize> = completions.iter().map(lane_of).collect();
        for (lane, &FirstCompletion { id, row, at, .. }) in lanes.into_iter().zip(completions) {
            if self.effects.as_mut().is_some_and(|effects| !effects.is_in_sequence(lane, at)) {
                continue;
            }
            let (partition, offset) = self.highest[lane];
            let is_overtaken = offset > row.offset && partition == row.partition;
            let took_effect_in_order = self
                .handler_effects
                .as_mut()
                .is_some_and(|effects| effects.precedes_latest(id, lane, is_overtaken));
            if !is_overtaken {
                self.highest[lane] = (row.partition, row.offset);
            } else if !took_effect_in_order {
                self.tally.reordered += 1;
                self.anomalies.add(AnomalyKind::Reordered, id, row, at);
            }
        }
    }
}
