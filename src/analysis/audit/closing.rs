//! The audit's last pass: gives each message its fate, and sums the trial up.

use super::broker_pauses::{BrokerPauseTracker, PendingMessage};
use super::final_state::DeliveryState;
use super::first_backlog::SentMessage;
use super::table::{MessageRow, seen};
use super::{Audit, FAULT_TAKES_EFFECT, LoadShape, commits};
use crate::analysis::evidence::{EndBacklog, Evidence, HandlerCalls, LoadFacts};
use crate::analysis::latency::Latency;
use crate::analysis::record::{AnomalyKind, TimelineMark, Trial};
use crate::analysis::summary::Summary;
use crate::base::clock::{Nanos, TrialTime, seconds};
use crate::journal::event::MessageId;

impl Audit<'_> {
    /// Counts a message under the first that applies of done, expired, dead-lettered, skipped, pending and lost.
    pub(super) fn close(&mut self, id: MessageId) {
        let history = self.history;
        let mut row = self.table.get(id);
        if !row.has(seen::ACKED) {
            return;
        }
        let partition = usize::from(row.partition);
        // A commit of a message that was passed on to another topic or a queue does not finish it.
        if history.by_commits && !row.has(seen::DEAD) && !row.has(seen::QUEUED) {
            // What was committed only as the program was being stopped was pending at the deadline.
            let commit = commits::of(&history.samples, history.released, partition, row.offset.into());
            row.seen |= if commit.is_some() { seen::DONE } else { seen::QUEUED };
            if let Some(commit) = commit {
                self.done(id, commit.seen, commit.estimated, self.history.messages.planned_time(id), None);
            }
        }
        if self.was_archived_by_shutdown(id, row) {
            row.seen |= seen::QUEUED;
        }
        row = self.close_unpaired(id, self.owed_copy(id, row));
        let is_malformed = self.count_malformed(id);
        if let Some(key) = history.messages.key(id) {
            self.key_counts[key as usize] += 1;
        }
        let ledger = &mut self.tally.ledger;
        ledger.sent += 1;
        if row.has(seen::DONE) {
            ledger.done += 1;
            ledger.recovered += u64::from(row.has(seen::RECOVERED));
            self.facts.archived_after_work += u64::from(row.has(seen::OUT_OF_DELIVERIES));
            return;
        }
        self.poisoned += u64::from(history.messages.is_poisoned(id));
        if row.has(seen::EXPIRED) {
            ledger.expired += 1;
            let stages =
                [&mut ledger.expired_at_fetch, &mut ledger.expired_at_start, &mut ledger.expired_on_retry];
            for (count, stage) in stages.into_iter().zip(seen::EXPIRED_AT) {
                *count += u64::from(row.has(stage));
            }
        } else if row.has(seen::DEAD) {
            ledger.dead_lettered += 1;
            ledger.corrupted += u64::from(row.has(seen::CORRUPTED));
            // BullMQ can fail a job without the consumer recording it.
            self.given_up(id, history.end, AnomalyKind::DeadLettered, 0);
        } else if row.has(seen::SKIPPED) {
            ledger.skipped += 1;
        } else if is_malformed && history.final_state.delivery_state(row) == DeliveryState::Committed {
            self.skipped_malformed(id, row);
        } else if self.effects.is_some() && history.messages.own_id(id).is_none() {
            self.unobservable(id, row);
        } else if history.final_state.delivery_state(row) == DeliveryState::Archived {
            self.archived(id, row);
        } else {
            self.unfinished(id, row);
        }
    }

    /// A share group's members use up the deliveries that they have fetched when they are stopped at the deadline.
    /// Before that, only a fault or an expired lock makes the broker archive a message unrecorded.
    fn was_archived_by_shutdown(&self, id: MessageId, row: MessageRow) -> bool {
        let history = self.history;
        history.end >= history.deadline
            && history.faults.is_empty()
            && !row.has(seen::SETTLED)
            && !self.tally.expired_locks.contains(&id)
            && history.final_state.delivery_state(row) == DeliveryState::Archived
    }

    fn archived(&mut self, id: MessageId, row: MessageRow) {
        self.tally.ledger.skipped += 1;
        self.tally.archived += 1;
        // No member recorded the archiving if the last delivery went to a member that died or never started it.
        if !row.has(seen::SETTLED) {
            self.anomalies.add(AnomalyKind::Archived, id, row, self.due(row));
            self.never_waited(id, row);
        }
        self.table.mark(id, seen::ARCHIVED);
    }

    /// No effect can be matched to a message without an own id, so none is expected of it.
    fn unobservable(&mut self, id: MessageId, row: MessageRow) {
        let history = self.history;
        self.effects.iter_mut().for_each(|effects| effects.facts.messages_without_id += 1);
        self.poisoned += u64::from(!history.messages.is_poisoned(id));
        if history.final_state.delivery_state_in_topic(row) == DeliveryState::Committed {
            self.tally.ledger.skipped += 1;
            self.effects.iter_mut().for_each(|effects| effects.committed_without_id += 1);
            self.never_waited(id, row);
        } else {
            self.facts.poisoned_pending += u64::from(!history.messages.is_poisoned(id));
            self.unfinished(id, row);
        }
    }

    /// Takes a message that left no trace out of the backlog, from the start.
    pub(super) fn never_waited(&mut self, id: MessageId, row: MessageRow) {
        let due = self.due(row);
        self.flow.lost(due);
        self.first_backlog.iter_mut().for_each(|backlog| backlog.left(id, due));
        if let Some(waiting) = &mut self.waiting {
            waiting.lost(due);
        }
    }

    fn unfinished(&mut self, id: MessageId, row: MessageRow) {
        let history = self.history;
        let due = self.due(row);
        let is_dropped = history.final_state.has_dropped(row);
        let is_past_retention = is_dropped && self.retention.explains_removal(row);
        self.facts.dropped += u64::from(is_dropped && !is_past_retention);
        let may_yet_come = self.effects.as_ref().is_some_and(|effects| effects.may_yet_come(row));
        let is_owed = history.final_state.delivery_state(row) == DeliveryState::Owed;
        let can_be_delivered = !is_past_retention || row.has(seen::QUEUED);
        if is_owed && can_be_delivered || may_yet_come {
            self.tally.ledger.pending += 1;
            self.awkward.note_pending(id, row);
            self.facts.pending_elsewhere += u64::from(row.has(seen::QUEUED));
            self.facts.poisoned_pending += u64::from(history.messages.is_poisoned(id));
            self.pause(row, history.end);
            if let Some(pauses) = self.broker_pauses.as_mut().filter(|_| !row.has(seen::SETTLED)) {
                let (planned, is_poisoned) =
                    (history.messages.planned_time(id), history.messages.is_poisoned(id));
                pauses.pending(row.partition, PendingMessage { due, planned, is_poisoned });
            }
            self.anomalies.add(AnomalyKind::Pending, id, row, due);
        } else {
            self.tally.lost += 1;
            self.facts.lost_to_retention +=
                u64::from(is_past_retention && (is_owed || self.retention.explains_skip(row)));
            self.anomalies.add(AnomalyKind::Lost, id, row, due);
            if !row.has(seen::SETTLED) {
                self.never_waited(id, row);
            }
        }
        if self.is_measured(row) {
            self.unfinished.record(history.deadline - due);
        }
    }

    /// For how long a fault may have kept messages waiting.
    fn faults_last(&self) -> Nanos {
        self.tally.resumed_after + FAULT_TAKES_EFFECT
    }

    fn backlog_gone_after(&mut self) -> Option<Nanos> {
        let backlog = self.first_backlog.take()?;
        let lowest_latency = self.tally.lowest_latency;
        let messages = (0..self.table.len).filter_map(|id| {
            let row = self.table.get(id);
            row.has(seen::ACKED).then(|| SentMessage { id, due: self.due(row), acked: row.acked() })
        });
        backlog.gone_after(messages, lowest_latency)
    }

    fn end_backlog(&self) -> Option<EndBacklog> {
        let history = self.history;
        let seen_until = history
            .by_commits
            .then(|| commits::seen_until(&history.samples, history.start, history.load_end));
        let halfway = history.start + (history.load_end - history.start) / 2;
        let waiting = self.waiting.as_ref().filter(|_| seen_until.is_none_or(|until| until >= halfway))?;
        Some(waiting.at_end(history.load_end, seen_until))
    }

    pub(super) fn conclude(mut self) -> Trial {
        // A message that was given up may have been done later, or may never have reached its dead-letter queue.
        for (kind, evidence) in [
            (AnomalyKind::DeadLettered, seen::DEAD),
            (AnomalyKind::Skipped, seen::SKIPPED),
            (AnomalyKind::Archived, seen::ARCHIVED),
            (AnomalyKind::Expired, seen::EXPIRED),
        ] {
            self.anomalies.retain(kind, |id| {
                let row = self.table.get(id);
                row.has(evidence) && !row.has(seen::DONE)
            });
        }
        let end_backlog = self.end_backlog();
        let backlog_gone_s = self.backlog_gone_after().map(seconds);
        let awkward = self.awkward_facts();
        let in_a_replay = self.history.messages.are_replayed().then(|| self.faults_last());
        let Audit { history, flow, tally, .. } = self;
        let paced = history.shape == LoadShape::Paced;
        let partitions = flow.partitions();
        let share = |count: u64| count as f64 / tally.ledger.sent.max(1) as f64;
        let faults: Vec<TrialTime> = history.faults.iter().map(|(at, _)| *at).collect();
        let mid_drain = history.load_end + (history.deadline - history.load_end) / 2;
        let load = LoadFacts {
            paced,
            load_end_s: seconds(history.load_end - history.start),
            active_s: tally
                .busy_until(history)
                .map_or(0.0, |until| seconds(until - tally.first_fetch.unwrap_or(history.released))),
            hottest_key_share: self.key_counts.iter().max().map(|count| share((*count).into())),
            hottest_partition_share: partitions.iter().map(|totals| totals.sent).max().map(share),
            partition_shares: partitions.iter().map(|totals| share(totals.sent)).collect(),
            poisoned: Some(self.poisoned),
            backlog: history.backlog,
            backlog_gone_s,
            end_backlog,
            awkward,
            settled_late_in_drain: tally.last_settled.is_some_and(|at| at >= mid_drain),
            backlog_back_after_s: flow
                .back_after(&faults, in_a_replay)
                .map(|time| seconds(time.max(tally.resumed_after))),
            most_retried: tally.most_retried(history),
            blocked_rebalance: self.rebalances.longest_stop(history.end),
            broker_pauses: self.broker_pauses.map(BrokerPauseTracker::into_pauses),
            ack_p99_ms: tally.ack_delay.millis_at(99.0),
            ..self.facts
        };
        let peak_backlog = flow.backlog.peak();
        let backlog_growth_per_s =
            flow.growth(history.start + history.warmup, history.load_end).filter(|_| paced);
        let (timeline, mut all) = flow.into_timeline(&history.samples);
        all.add(&self.unfinished);
        let latency = Latency { all, unfinished: self.unfinished };
        let fault_marks = history.faults.iter().map(|(at, action)| TimelineMark {
            time_s: seconds(*at - history.start),
            fault: true,
            text: action.clone(),
        });
        let mut marks: Vec<TimelineMark> = self.marks.into_iter().chain(fault_marks).collect();
        marks.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
        let phantoms = (!history.by_commits).then_some(self.awkward.phantoms);
        let summary =
            Summary { peak_backlog, backlog_growth_per_s, phantoms, ..tally.summary(history, &latency) };
        let summary = self.handler_effects.iter().fold(summary, |summary, effects| effects.complete(summary));
        let handler_effects = self.handler_effects.map(|effects| effects.facts);
        Trial {
            summary: self.effects.iter().fold(summary, |summary, effects| effects.complete(summary)),
            latency,
            timeline,
            marks,
            partitions,
            examples: self.anomalies.examples(),
            anomalies: self.anomalies.rows(history),
            evidence: Evidence {
                load,
                waits: self.waits.into_times(),
                calls: HandlerCalls {
                    fast_call_s: tally.work.millis_at(10.0).map(|millis| millis / 1e3),
                    ..HandlerCalls::default()
                },
                effects: self.effects.map(|effects| effects.facts).or(handler_effects),
                ..Evidence::default()
            },
            call_times: Some(tally.work),
            ..Trial::default()
        }
    }
}
