//! Follows every message from its hand-off to its fate, in three passes: what was sent, what the
//! consumers did, and what is left.

mod anomalies;
mod awkward;
mod broker_pauses;
mod calls;
mod closing;
mod commits;
mod completions;
mod effects;
mod end_backlog;
mod final_state;
mod first_backlog;
mod flow;
mod handler_effects;
mod history;
mod instances;
mod level;
mod merge;
mod rebalance;
mod retention;
mod table;
mod tally;
#[cfg(test)]
mod tests;
mod usual_wait;
mod wait_times;

use std::io;
use std::path::Path;

use super::evidence::LoadFacts;
use super::latency::Histogram;
use super::record::{AnomalyKind, TimelineMark, Trial};
use crate::base::clock::{MILLISECOND, Nanos, SECOND, TrialTime, seconds};
use crate::journal::event::{Event, EventKind, Eviction, MessageId};
use anomalies::AnomalyLog;
use awkward::AwkwardInput;
use broker_pauses::BrokerPauseTracker;
pub use calls::{CallHistory, add_calls};
use completions::{COMPLETION_BATCH, FirstCompletion};
use effects::EffectAudit;
use end_backlog::EndBacklogTracker;
pub use final_state::{FinalBrokerState, GroupProgress};
use first_backlog::{FirstBacklog, SentMessage};
use flow::BacklogTracker;
use handler_effects::{FinishedWork, HandlerEffects};
pub use history::{BrokerFault, Events, LoadShape, Messages, ServerSample, TrialHistory, TrialJournals};
pub use instances::{InstanceHistory, ScalingStep, add_instances};
use merge::merge;
use rebalance::RebalanceTracker;
pub use retention::Retention;
use retention::RetentionTracker;
use table::{MessageRow, MessageTable, micros, seen};
use tally::AuditTotals;
use usual_wait::UsualWait;
use wait_times::WaitRecorder;

const MAX_EVICTION_MARKS: usize = 200;
/// Retries are counted for at most this many unsettled messages at a time.
const MAX_TRACKED_RETRIES: usize = 200_000;
/// A program may round its times to milliseconds, and its wall clock may be slewed.
const CLOCK_SLACK: Nanos = 10 * MILLISECOND;
/// A pause is attributed to a fault if it lasts `MIN_FAULT_PAUSE` and began within `FAULT_TAKES_EFFECT` of it.
const MIN_FAULT_PAUSE: Nanos = SECOND / 2;
const FAULT_TAKES_EFFECT: Nanos = SECOND;

/// Audits a trial's journals. The caller adds the names, the remaining evidence and the assessment.
pub fn measure(journals: TrialJournals<'_>, history: &TrialHistory<'_>, scratch: &Path) -> io::Result<Trial> {
    let keys = history.messages.key_count();
    let first_fault = history.faults.iter().map(|(at, _)| *at).min();
    let usual_wait = UsualWait::new(history.released, history.ids, first_fault);
    let mut audit = Audit {
        table: MessageTable::new(scratch, history.ids)?,
        first_backlog: FirstBacklog::of(history, scratch)?,
        flow: BacklogTracker::new(history.start, history.end, history.partitions),
        waiting: (history.shape == LoadShape::Paced)
            .then(|| EndBacklogTracker::new(history.start, history.end, usual_wait)),
        waits: WaitRecorder::new(history.partitions, history.faults.iter().map(|(at, _)| *at)),
        rebalances: RebalanceTracker::new(history.partitions),
        broker_pauses: BrokerPauseTracker::of(history),
        retention: RetentionTracker::new(history.final_state.retention, history.partitions),
        tally: AuditTotals::default(),
        facts: LoadFacts::default(),
        poisoned: 0,
        unfinished: Histogram::default(),
        anomalies: AnomalyLog::default(),
        awkward: AwkwardInput::default(),
        marks: Vec::new(),
        highest: vec![(0, 0); keys + history.partitions],
        completions: Vec::with_capacity(COMPLETION_BATCH),
        key_counts: vec![0; keys],
        last_settled: vec![history.start; history.partitions],
        effects: EffectAudit::of(history),
        handler_effects: HandlerEffects::of(history),
        most_added: history.messages.most_added_by_others(),
        history,
    };
    for journal in journals.producers {
        merge(vec![journal], |_| (), |event, ()| audit.produced(event))?;
    }
    audit.retention.all_sent();
    let planned_time = |event: &Event| match event.kind {
        EventKind::Done { id, .. } => history.messages.planned_time(id),
        _ => 0,
    };
    merge(journals.consumers, planned_time, |event, planned| audit.consumed(event, planned))?;
    for id in &history.final_state.queued {
        audit.table.mark(*id, seen::QUEUED);
    }
    for id in &history.final_state.dead {
        audit.table.mark(*id, seen::DEAD);
    }
    for id in 0..audit.table.len {
        audit.close(id);
    }
    audit.count_completions();
    Ok(audit.conclude())
}

/// The state of an audit while it reads a trial's journals.
struct Audit<'a> {
    history: &'a TrialHistory<'a>,
    table: MessageTable,
    flow: BacklogTracker,
    first_backlog: Option<FirstBacklog>,
    /// Only under a paced load.
    waiting: Option<EndBacklogTracker>,
    waits: WaitRecorder,
    rebalances: RebalanceTracker,
    broker_pauses: Option<BrokerPauseTracker>,
    retention: RetentionTracker,
    tally: AuditTotals,
    facts: LoadFacts,
    poisoned: u64,
    /// Pending and lost messages, at their age at the deadline.
    unfinished: Histogram,
    anomalies: AnomalyLog,
    awkward: AwkwardInput,
    marks: Vec<TimelineMark>,
    /// By key, then by partition for messages without one: the partition and offset of the latest message done.
    highest: Vec<(u16, u32)>,
    /// Those that `count_completions` has yet to count.
    completions: Vec<FirstCompletion>,
    key_counts: Vec<u32>,
    /// By partition.
    last_settled: Vec<TrialTime>,
    /// At most one of these is set: the first for a service, and the second for a built-in consumer.
    effects: Option<EffectAudit>,
    handler_effects: Option<HandlerEffects>,
    most_added: Nanos,
}

impl Audit<'_> {
    /// A backlog is due when the consumer may begin on it.
    fn due(&self, row: MessageRow) -> TrialTime {
        (row.handed - row.late()).max(self.history.released)
    }

    fn is_measured(&self, row: MessageRow) -> bool {
        self.history.warmup == 0 || self.due(row) >= self.history.start + self.history.warmup
    }

    fn produced(&mut self, event: &Event) {
        let at = event.at;
        match event.kind {
            EventKind::Offered { id, count, late } => {
                for id in id..id + u64::from(count) {
                    self.table.update(id, |row| {
                        *row = MessageRow { handed: at, late_micros: micros(late), ..*row }
                    });
                }
            }
            EventKind::Acked { id, partition, offset } => {
                let acked = |row: MessageRow| MessageRow {
                    partition,
                    offset,
                    ack_micros: micros(at - row.handed),
                    seen: seen::ACKED,
                    ..row
                };
                let before = self.table.update(id, |row| *row = acked(*row));
                if before.has(seen::ACKED) {
                    self.repeated(id, before, acked(before));
                } else {
                    self.sent(id, acked(before));
                }
            }
            EventKind::Aborted { id, partition, offset } => self.aborted(id, partition, offset),
            _ => {}
        }
    }

    fn sent(&mut self, id: MessageId, row: MessageRow) {
        let history = self.history;
        let due = self.due(row);
        self.flow.sent(row.partition, due);
        self.retention.sent(row);
        if let Some(waiting) = &mut self.waiting {
            waiting.arrived(due);
        }
        let is_the_load = id >= history.backlog || history.shape == LoadShape::BacklogOnly;
        if let Some(backlog) = &mut self.first_backlog {
            backlog.sent(SentMessage { id, due, acked: row.acked() });
        }
        if !is_the_load || !self.is_measured(row) {
            return;
        }
        let tally = &mut self.tally;
        tally.offered += 1;
        tally.first_handed = Some(tally.first_handed.map_or(row.handed, |first| first.min(row.handed)));
        tally.last_handed = tally.last_handed.max(row.handed);
        tally.last_acked = tally.last_acked.max(row.acked());
        if history.shape == LoadShape::Paced {
            tally.producer_delay.record(row.late());
            tally.ack_delay.record(row.acked() - row.handed);
        }
    }

    /// `planned` is the time that the scenario gives the work of a message that is done.
    fn consumed(&mut self, event: &Event, planned: Nanos) {
        let at = event.at;
        if at <= self.history.end {
            self.track_rebalance(event);
        }
        if self.acted_on_aborted(event.kind, at) {
            return;
        }
        if let (Some(effects), EventKind::Done { id, .. }) = (&mut self.effects, &event.kind) {
            effects.note(self.table.get(*id), at, self.history.end);
        }
        match event.kind {
            // A message that finished only during shutdown was still pending at the deadline.
            EventKind::Done { id, .. }
            | EventKind::Expired { id, .. }
            | EventKind::Skipped { id }
            | EventKind::Archived { id }
                if at > self.history.end =>
            {
                self.table.mark(id, seen::QUEUED);
            }
            EventKind::Done { id, timings } => self.worked(id, FinishedWork { at, planned, timings }),
            EventKind::Effect { id } => self.pair_effect(id, at),
            EventKind::Expired { id, stage } => {
                let first = !self.table.get(id).has(seen::EXPIRED);
                let evidence = if first { seen::EXPIRED_AT[stage as usize] } else { 0 };
                self.given_up(id, at, AnomalyKind::Expired, evidence);
            }
            EventKind::Skipped { id } => self.failed(id, at, AnomalyKind::Skipped, seen::SKIPPED),
            EventKind::DeadLettered { id } => self.failed(id, at, AnomalyKind::DeadLettered, 0),
            EventKind::Archived { id } => {
                self.given_up(id, at, AnomalyKind::Archived, seen::OUT_OF_DELIVERIES)
            }
            EventKind::Recovered { id } => _ = self.table.mark(id, seen::RECOVERED),
            EventKind::Corrupted { id } => _ = self.table.mark(id, seen::CORRUPTED),
            EventKind::Holding { id } => _ = self.table.mark(id, seen::QUEUED),
            EventKind::LockExpired { id } => _ = self.tally.expired_locks.insert(id),
            EventKind::Retried { .. } if at > self.history.end => {}
            EventKind::Retried { id } => {
                self.tally.retries += 1;
                if self.tally.retried.len() < MAX_TRACKED_RETRIES || self.tally.retried.contains_key(&id) {
                    *self.tally.retried.entry(id).or_default() += 1;
                }
            }
            EventKind::Fetching => _ = self.tally.first_fetch.get_or_insert(at),
            EventKind::Assigned { generation } if at < self.history.start => {
                self.tally.generations_before_start.insert(generation);
            }
            EventKind::Assigned { generation } => {
                self.tally.generations.insert(generation);
                self.waits.assigned(at);
            }
            EventKind::Revoked { .. } => self.waits.revoked(at),
            EventKind::Evicted(cause) => self.evicted(at, cause),
            EventKind::Offered { .. }
            | EventKind::Acked { .. }
            | EventKind::Aborted { .. }
            | EventKind::CallAccepted
            | EventKind::CallRefused(_)
            | EventKind::CallServed(_) => {}
        }
    }

    fn track_rebalance(&mut self, event: &Event) {
        let at = event.at;
        let rebalances = &mut self.rebalances;
        match event.kind {
            EventKind::Revoked { partition } => rebalances.revoked(partition, at),
            _ if !rebalances.is_rebalancing() => {}
            EventKind::Assigned { .. } => rebalances.assigned(at),
            EventKind::Retried { id } => rebalances.in_progress(id, self.table.get(id).partition),
            EventKind::Done { id, timings } => {
                let worked = timings.map_or(0, |timings| timings.worked);
                rebalances.finished(id, self.table.get(id).partition, at, worked);
            }
            EventKind::Expired { id, .. } | EventKind::Skipped { id } | EventKind::DeadLettered { id } => {
                rebalances.finished(id, self.table.get(id).partition, at, 0);
            }
            _ => {}
        }
    }

    fn evicted(&mut self, at: TrialTime, cause: Eviction) {
        self.tally.evictions += 1;
        self.facts.poll_evictions += u64::from(cause == Eviction::PollInterval);
        let text = match cause {
            Eviction::PollInterval => "evicted: no poll in time",
            Eviction::Session => "evicted: no heartbeat in time",
            Eviction::Reported => "evicted",
        };
        if self.marks.len() < MAX_EVICTION_MARKS {
            self.marks.push(TimelineMark {
                time_s: seconds(at - self.history.start),
                fault: false,
                text: text.to_owned(),
            });
        }
    }

    fn worked(&mut self, id: MessageId, work: FinishedWork) {
        let row = self.table.mark(id, seen::WORKED);
        if row.has(seen::ACKED) && row.has(seen::WORKED) {
            self.tally.redone += 1;
            if self.history.final_state.progress.owes_duplicates() {
                self.tally.last_redone = Some(work.at);
            }
        }
        if self.handler_effects.is_some() {
            self.pair_work(id, work);
        } else {
            self.done(id, work.at, work.at, work.planned, work.timings);
        }
    }

    /// The last attempt at a delivery has failed.
    fn failed(&mut self, id: MessageId, at: TrialTime, kind: AnomalyKind, evidence: u16) {
        if self.table.get(id).has(seen::WORKED) {
            let row = self.table.mark(id, seen::FAILED_AGAIN);
            self.tally.redone += 1;
            self.tally.failed_redeliveries += u64::from(!row.has(seen::FAILED_AGAIN));
        }
        self.given_up(id, at, kind, evidence);
    }

    fn given_up(&mut self, id: MessageId, at: TrialTime, kind: AnomalyKind, evidence: u16) {
        let row = self.settle(id, at, at - self.history.messages.planned_time(id), evidence);
        if row.has(seen::ACKED) && !row.has(seen::SETTLED) {
            self.anomalies.add(kind, id, row, at);
        }
    }

    /// Takes a message off the backlog, the first time. It was seen to settle `at` one time, and its
    /// work most likely `began` at another. Returns its row as it was.
    fn settle(&mut self, id: MessageId, at: TrialTime, began: TrialTime, evidence: u16) -> MessageRow {
        let row = self.table.mark(id, evidence | seen::SETTLED);
        if row.has(seen::ACKED) && !row.has(seen::SETTLED) {
            let due = self.due(row);
            if let Some(waiting) = &mut self.waiting {
                waiting.begun(due, began);
            }
            self.flow.settled(row.partition, at);
            self.first_backlog.iter_mut().for_each(|backlog| backlog.left(id, at));
            self.retention.settled(row, at);
            self.tally.last_settled = self.tally.last_settled.max(Some(at));
            self.pause(row, at);
            if let Some(pauses) = &mut self.broker_pauses {
                // A commit does not show when the work began.
                pauses.settled(row.partition, due, if self.history.by_commits { at } else { began }..at);
            }
            self.last_settled[usize::from(row.partition)] = at;
            if !self.tally.retried.is_empty() {
                self.tally.retried.remove(&id);
            }
        }
        row
    }

    /// A partition is paused while it has a message waiting and settles none.
    fn pause(&mut self, row: MessageRow, until: TrialTime) {
        let since = self.last_settled[usize::from(row.partition)].max(self.due(row));
        self.tally.longest_pause = self.tally.longest_pause.max(until - since);
        if until - since > MIN_FAULT_PAUSE {
            let faults = self.history.faults.iter().map(|(at, _)| *at);
            let cause = faults.filter(|at| (since - FAULT_TAKES_EFFECT..until).contains(at)).max();
            self.tally.resumed_after = self.tally.resumed_after.max(cause.map_or(0, |at| until - at));
        }
    }
}
