//! Follows every message from its hand-off to its fate, in three passes: what was sent, what the
//! consumers did, and what is left.

mod anomalies;
mod commits;
mod effects;
mod flow;
mod history;
mod level;
mod surge;
mod table;
mod tally;
#[cfg(test)]
mod tests;
mod waiting;

use std::io;
use std::path::Path;

use super::evidence::{EndBacklog, Evidence, LoadFacts};
use super::latency::{Histogram, Latency};
use super::record::{AnomalyKind, Mark, Trial};
use super::summary::Summary;
use crate::clock::{MILLISECOND, Nanos, SECOND, TrialTime, seconds};
use crate::event::{Event, Eviction, Inside, MessageId, What};
use anomalies::Anomalies;
use effects::EffectAudit;
use flow::Flow;
use history::merge;
pub use history::{Aftermath, Events, History, Messages, Sample, Shape};
use table::{Row, Table, micros, seen};
use tally::Tally;
use waiting::Waiting;

const MOST_EVICTION_MARKS: usize = 200;
/// Retries are counted for at most this many unsettled messages at a time.
const WATCHED: usize = 200_000;
/// A program may round its times to milliseconds, and its wall clock may be slewed.
const CLOCK_SLACK: Nanos = 10 * MILLISECOND;
/// A partition's pause is put down to a fault if it is this long, and began at most that long after it.
const TELLING_PAUSE: Nanos = SECOND / 2;
const FAULT_TAKES_EFFECT: Nanos = SECOND;

/// A trial with all that its journals tell. It has no names, and no assessment yet.
pub fn measure(mut history: History<'_>, scratch: &Path) -> io::Result<Trial> {
    let producers = std::mem::take(&mut history.producers);
    let consumers = std::mem::take(&mut history.consumers);
    let keys = history.messages.key_count();
    let mut audit = Audit {
        table: Table::new(scratch, history.ids)?,
        flow: Flow::new(history.start, history.end, history.partitions),
        waiting: (history.shape == Shape::Paced)
            .then(|| Waiting::new(history.start, history.end, history.ids)),
        tally: Tally::default(),
        facts: LoadFacts::default(),
        poisoned: 0,
        unfinished: Histogram::default(),
        anomalies: Anomalies::default(),
        marks: Vec::new(),
        highest: vec![None; keys + history.partitions],
        key_counts: vec![0; keys],
        last_settled: vec![history.start; history.partitions],
        effects: EffectAudit::of(&history),
        history: &history,
    };
    for event in producers.into_iter().flatten() {
        audit.produced(event?)?;
    }
    merge(consumers, |event| audit.consumed(event))?;
    for (ids, evidence) in [(&history.aftermath.queued, seen::QUEUED), (&history.aftermath.dead, seen::DEAD)]
    {
        for id in ids {
            audit.table.mark(*id, evidence)?;
        }
    }
    for id in 0..audit.table.len {
        audit.close(id)?;
    }
    if history.messages.are_replayed() {
        let faults_last = audit.faults_last();
        audit.facts.surge = surge::measure(&history, &audit.flow, &mut audit.table, faults_last)?;
    }
    Ok(audit.conclude())
}

struct Audit<'a> {
    history: &'a History<'a>,
    table: Table,
    flow: Flow,
    /// Only under a paced load.
    waiting: Option<Waiting>,
    tally: Tally,
    facts: LoadFacts,
    poisoned: u64,
    /// Pending and lost messages, at their age at the deadline.
    unfinished: Histogram,
    anomalies: Anomalies,
    marks: Vec<Mark>,
    /// By key, then by partition for messages without one: the latest place finished.
    highest: Vec<Option<(u16, u32)>>,
    key_counts: Vec<u32>,
    /// By partition.
    last_settled: Vec<TrialTime>,
    effects: Option<EffectAudit>,
}

impl Audit<'_> {
    /// A backlog is due when the consumer may begin on it.
    fn due(&self, row: Row) -> TrialTime {
        (row.handed - row.late()).max(self.history.released)
    }

    /// When the consumer could first have had the message.
    fn arrived(&self, row: Row) -> TrialTime {
        row.acked().max(self.history.released)
    }

    fn is_measured(&self, row: Row) -> bool {
        self.history.warmup == 0 || self.due(row) >= self.history.start + self.history.warmup
    }

    fn produced(&mut self, Event { at, what }: Event) -> io::Result<()> {
        match what {
            What::Offered { id, count, late } => {
                for id in id..id + u64::from(count) {
                    self.table
                        .update(id, |row| *row = Row { handed: at, late_micros: micros(late), ..*row })?;
                }
            }
            What::Acked { id, partition, offset } => {
                let acked = |row: Row| Row {
                    partition,
                    offset,
                    ack_micros: micros(at - row.handed),
                    seen: seen::ACKED,
                    ..row
                };
                let row = acked(self.table.update(id, |row| *row = acked(*row))?);
                self.sent(id, row);
            }
            _ => {}
        }
        Ok(())
    }

    fn sent(&mut self, id: MessageId, row: Row) {
        let history = self.history;
        let arrived = self.arrived(row);
        self.flow.sent(row.partition, self.due(row));
        if let Some(waiting) = &mut self.waiting {
            waiting.arrived(arrived);
        }
        let is_the_load = id >= history.backlog || history.shape == Shape::BacklogOnly;
        if !is_the_load || !self.is_measured(row) {
            return;
        }
        let tally = &mut self.tally;
        tally.offered += 1;
        tally.first_handed = Some(tally.first_handed.map_or(row.handed, |first| first.min(row.handed)));
        tally.last_handed = tally.last_handed.max(row.handed);
        tally.last_acked = tally.last_acked.max(row.acked());
        if history.shape == Shape::Paced {
            tally.producer_delay.record(row.late());
            tally.ack_delay.record(row.acked() - row.handed);
        }
    }

    fn consumed(&mut self, Event { at, what }: Event) -> io::Result<()> {
        if let (Some(effects), What::Done { id, .. }) = (&mut self.effects, what) {
            effects.note(self.table.get(id)?, at, self.history.end);
        }
        match what {
            // A consumer that is being stopped may finish more, but at the deadline it had not.
            What::Done { id, .. } | What::Expired { id, .. } | What::Skipped { id }
                if at > self.history.end =>
            {
                self.table.mark(id, seen::QUEUED)?;
            }
            What::Done { id, inside } => self.done(id, at, at, inside)?,
            What::Expired { id, stage } => {
                let first = !self.table.get(id)?.has(seen::EXPIRED);
                self.given_up(
                    id,
                    at,
                    AnomalyKind::Expired,
                    if first { seen::EXPIRED_AT[stage as usize] } else { 0 },
                )?;
            }
            What::Skipped { id } => self.given_up(id, at, AnomalyKind::Skipped, seen::SKIPPED)?,
            What::DeadLettered { id } => self.given_up(id, at, AnomalyKind::DeadLettered, 0)?,
            What::Recovered { id } => _ = self.table.mark(id, seen::RECOVERED)?,
            What::Corrupted { id } => _ = self.table.mark(id, seen::CORRUPTED)?,
            What::Holding { id } => _ = self.table.mark(id, seen::QUEUED)?,
            What::Retried { id } => {
                self.tally.retries += 1;
                if self.tally.retried.len() < WATCHED || self.tally.retried.contains_key(&id) {
                    *self.tally.retried.entry(id).or_default() += 1;
                }
            }
            What::Fetching => _ = self.tally.first_fetch.get_or_insert(at),
            What::Assigned { generation } if at < self.history.start => {
                self.tally.generations_before_start.insert(generation);
            }
            What::Assigned { generation } => _ = self.tally.generations.insert(generation),
            What::Evicted(cause) => self.evicted(at, cause),
            What::Offered { .. } | What::Acked { .. } => {}
        }
        Ok(())
    }

    fn evicted(&mut self, at: TrialTime, cause: Eviction) {
        self.tally.evictions += 1;
        self.facts.poll_evictions += u64::from(cause == Eviction::PollInterval);
        let text = match cause {
            Eviction::PollInterval => "evicted: no poll in time",
            Eviction::Session => "evicted: no heartbeat in time",
            Eviction::Reported => "evicted",
        };
        if self.marks.len() < MOST_EVICTION_MARKS {
            self.marks.push(Mark {
                time_s: seconds(at - self.history.start),
                fault: false,
                text: text.to_owned(),
            });
        }
    }

    fn given_up(&mut self, id: MessageId, at: TrialTime, kind: AnomalyKind, evidence: u16) -> io::Result<()> {
        let row = self.settle(id, at, at, evidence)?;
        if row.has(seen::ACKED) && !row.has(seen::SETTLED) {
            self.anomalies.add(kind, id, row, at);
        }
        Ok(())
    }

    /// Takes a message off the backlog, the first time. It was seen to settle `at` one time, and most
    /// likely `finished` at another. Returns its row as it was.
    fn settle(
        &mut self,
        id: MessageId,
        at: TrialTime,
        finished: TrialTime,
        evidence: u16,
    ) -> io::Result<Row> {
        let row = self.table.mark(id, evidence | seen::SETTLED)?;
        if row.has(seen::ACKED) && !row.has(seen::SETTLED) {
            let arrived = self.arrived(row);
            if let Some(waiting) = &mut self.waiting {
                waiting.begun(arrived, finished - self.history.messages.planned_time(id));
            }
            self.flow.settled(row.partition, at);
            self.tally.last_settled = self.tally.last_settled.max(Some(at));
            self.pause(row, at);
            self.last_settled[usize::from(row.partition)] = at;
            if !self.tally.retried.is_empty() {
                self.tally.retried.remove(&id);
            }
        }
        Ok(row)
    }

    /// A partition is paused while it has a message waiting and settles none.
    fn pause(&mut self, row: Row, until: TrialTime) {
        let since = self.last_settled[usize::from(row.partition)].max(self.due(row));
        self.tally.longest_pause = self.tally.longest_pause.max(until - since);
        if until - since > TELLING_PAUSE {
            let faults = self.history.faults.iter().map(|(at, _)| *at);
            let cause = faults.filter(|at| (since - FAULT_TAKES_EFFECT..until).contains(at)).max();
            self.tally.resumed_after = self.tally.resumed_after.max(cause.map_or(0, |at| until - at));
        }
    }

    fn done(
        &mut self,
        id: MessageId,
        at: TrialTime,
        finished: TrialTime,
        inside: Option<Inside>,
    ) -> io::Result<()> {
        let history = self.history;
        let row = self.settle(id, at, finished, seen::DONE)?;
        if !row.has(seen::ACKED) {
            self.facts.strays += u64::from(self.effects.is_none());
            return Ok(());
        }
        if row.has(seen::DONE) {
            self.tally.duplicates += 1;
            self.anomalies.add(AnomalyKind::Duplicate, id, row, at);
            return Ok(());
        }
        let of_effects = history.effects.as_ref().map_or(0, |effects| effects.view.clock_uncertainty);
        self.facts.premature +=
            u64::from(row.handed - at > CLOCK_SLACK + history.clock_uncertainty + of_effects);
        if !history.by_commits {
            self.check_order(id, row, at);
        }

        let measured = self.is_measured(row);
        self.flow.done(row.partition, at, measured.then(|| at - self.due(row)));
        let tally = &mut self.tally;
        tally.done_in_window += u64::from((history.start + history.warmup..=history.load_end).contains(&at));
        let age = at - row.handed.max(history.released);
        let age_limit = history.expiry.unwrap_or(Nanos::MAX);
        tally.finished_late += u64::from(age > age_limit);
        if let Some(Inside { queued, worked }) = inside {
            tally.started_late += u64::from(age - worked > age_limit);
            if measured {
                tally.kafka_wait.record(age - worked - queued);
                tally.consumer_wait.record(queued);
                tally.work.record(worked);
            }
        }
        Ok(())
    }

    fn check_order(&mut self, id: MessageId, row: Row, at: TrialTime) {
        let keyless_lane = self.key_counts.len() + usize::from(row.partition);
        let lane = self.history.messages.key(id).map_or(keyless_lane, |key| key as usize);
        if self.effects.as_mut().is_some_and(|effects| !effects.is_in_sequence(lane, at)) {
            return;
        }
        match self.highest[lane] {
            Some((partition, offset)) if partition == row.partition && offset > row.offset => {
                self.tally.reordered += 1;
                self.anomalies.add(AnomalyKind::Reordered, id, row, at);
            }
            _ => self.highest[lane] = Some((row.partition, row.offset)),
        }
    }

    /// Gives a message the first fate that it has evidence for.
    fn close(&mut self, id: MessageId) -> io::Result<()> {
        let history = self.history;
        let mut row = self.table.get(id)?;
        if !row.has(seen::ACKED) {
            return Ok(());
        }
        let partition = usize::from(row.partition);
        if history.by_commits {
            // What was committed only as the program was being stopped was pending at the deadline.
            let commit = commits::of(&history.samples, history.released, partition, row.offset.into());
            row.seen |= if commit.is_some() { seen::DONE } else { seen::QUEUED };
            if let Some(commit) = commit {
                self.done(id, commit.seen, commit.estimated, None)?;
            }
        }
        if let Some(key) = history.messages.key(id) {
            self.key_counts[key as usize] += 1;
        }
        let ledger = &mut self.tally.ledger;
        ledger.sent += 1;
        if row.has(seen::DONE) {
            ledger.done += 1;
            ledger.recovered += u64::from(row.has(seen::RECOVERED));
            return Ok(());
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
            // BullMQ may fail a job without the consumer's word.
            self.given_up(id, history.end, AnomalyKind::DeadLettered, 0)?;
        } else if row.has(seen::SKIPPED) {
            ledger.skipped += 1;
        } else if history.effects.is_some() && history.messages.own_id(id).is_none() {
            self.unobservable(id, row);
        } else {
            self.unfinished(id, row);
        }
        Ok(())
    }

    /// No effect can be matched to a message without an own id, so none is expected of it.
    fn unobservable(&mut self, id: MessageId, row: Row) {
        let history = self.history;
        self.effects.iter_mut().for_each(|effects| effects.facts.messages_without_id += 1);
        self.poisoned += u64::from(!history.messages.is_poisoned(id));
        if i64::from(row.offset) < history.aftermath.committed[usize::from(row.partition)] {
            self.tally.ledger.skipped += 1;
            self.never_waited(row);
        } else {
            self.facts.poisoned_pending += u64::from(!history.messages.is_poisoned(id));
            self.unfinished(id, row);
        }
    }

    /// Takes a message that left no trace out of the backlog, from the start.
    fn never_waited(&mut self, row: Row) {
        let arrived = self.arrived(row);
        self.flow.lost(self.due(row));
        if let Some(waiting) = &mut self.waiting {
            waiting.lost(arrived);
        }
    }

    fn unfinished(&mut self, id: MessageId, row: Row) {
        let history = self.history;
        let partition = usize::from(row.partition);
        let due = self.due(row);
        let committed = i64::from(row.offset) < history.aftermath.committed[partition];
        self.facts.dropped += u64::from(i64::from(row.offset) < history.aftermath.starts[partition]);
        let may_yet_come = self.effects.as_ref().is_some_and(|effects| effects.may_yet_come(row));
        if !committed || row.has(seen::QUEUED) || may_yet_come {
            self.tally.ledger.pending += 1;
            self.facts.poisoned_pending += u64::from(history.messages.is_poisoned(id));
            self.pause(row, history.end);
            self.anomalies.add(AnomalyKind::Pending, id, row, due);
        } else {
            self.tally.lost += 1;
            self.anomalies.add(AnomalyKind::Lost, id, row, due);
            if !row.has(seen::SETTLED) {
                self.never_waited(row);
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

    fn end_backlog(&self) -> Option<EndBacklog> {
        let history = self.history;
        let seen_until = history
            .by_commits
            .then(|| commits::seen_until(&history.samples, history.start, history.load_end));
        let halfway = history.start + (history.load_end - history.start) / 2;
        let waiting = self.waiting.as_ref().filter(|_| seen_until.is_none_or(|until| until >= halfway))?;
        Some(waiting.at_end(history.load_end, seen_until))
    }

    fn conclude(mut self) -> Trial {
        // A message that was given up may have been done after all, or never have reached its queue.
        for (kind, evidence) in [
            (AnomalyKind::DeadLettered, seen::DEAD),
            (AnomalyKind::Skipped, seen::SKIPPED),
            (AnomalyKind::Expired, seen::EXPIRED),
        ] {
            self.anomalies.retain(kind, |id| {
                self.table.get(id).is_ok_and(|row| row.has(evidence) && !row.has(seen::DONE))
            });
        }
        let end_backlog = self.end_backlog();
        let in_a_replay = self.history.messages.are_replayed().then(|| self.faults_last());
        let Audit { history, flow, tally, .. } = self;
        let paced = history.shape == Shape::Paced;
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
            poisoned: Some(self.poisoned),
            backlog: history.backlog,
            backlog_gone_s: flow.gone_after(history.backlog, history.load_end).filter(|_| paced).map(seconds),
            end_backlog,
            settled_late_in_drain: tally.last_settled.is_some_and(|at| at >= mid_drain),
            backlog_back_after_s: flow
                .back_after(&faults, in_a_replay)
                .map(|time| seconds(time.max(tally.resumed_after))),
            most_retried: tally
                .retried
                .iter()
                .map(|(id, count)| (*id, *count))
                .max_by_key(|(id, count)| (*count, !id)),
            ack_p99_ms: tally.ack_delay.millis_at(99.0),
            ..self.facts
        };
        let peak_backlog = flow.peak_backlog();
        let backlog_growth_per_s =
            flow.growth(history.start + history.warmup, history.load_end).filter(|_| paced);
        let (timeline, mut all) = flow.into_timeline(&history.samples);
        all.add(&self.unfinished);
        let latency = Latency { all, unfinished: self.unfinished };
        let fault_marks = history.faults.iter().map(|(at, what)| Mark {
            time_s: seconds(*at - history.start),
            fault: true,
            text: what.clone(),
        });
        let mut marks: Vec<Mark> = self.marks.into_iter().chain(fault_marks).collect();
        marks.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
        let summary = Summary { peak_backlog, backlog_growth_per_s, ..tally.summary(history, &latency) };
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
                effects: self.effects.map(|effects| effects.facts),
                ..Evidence::default()
            },
            ..Trial::default()
        }
    }
}
