//! Follows every message from its hand-off to its fate, in three passes: what was sent, what the
//! consumers did, and what is left.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;

use super::flow::Flow;
use super::history::{History, Shape, merge};
use super::latency::Histogram;
use super::record::{Mark, Trial};
use super::summary::Status;
use super::table::{Row, Table, seen};
use crate::clock::{MICROSECOND, Nanos, SECOND, seconds};
use crate::event::{Event, Eviction, Inside, MessageId, What};

const EXAMPLES: usize = 5;
const MARKS: usize = 200;
/// Retries are counted for at most this many unsettled messages at a time.
const WATCHED: usize = 200_000;

/// The trial's measurements. Its names, resources and warnings are the caller's to add.
pub fn measure(mut history: History<'_>, scratch: &Path) -> io::Result<Trial> {
    let (producers, consumers) =
        (std::mem::take(&mut history.producers), std::mem::take(&mut history.consumers));
    let mut audit = Audit {
        table: Table::new(scratch, history.ids)?,
        flow: Flow::new(history.start, history.end),
        trial: Trial::default(),
        tally: Tally::default(),
        highest: vec![None; history.keys + history.partitions],
        key_counts: vec![0; history.keys],
        last_settled: vec![history.start; history.partitions],
        history: &history,
    };
    for event in producers.into_iter().flatten() {
        audit.produced(event?)?;
    }
    merge(consumers, |event| audit.consumed(event))?;
    for (ids, evidence) in [(&history.aftermath.queued, seen::QUEUED), (&history.aftermath.dead, seen::DEAD)]
    {
        ids.iter().try_for_each(|id| audit.table.mark(*id, evidence).map(drop))?;
    }
    (0..audit.table.len).try_for_each(|id| audit.close(id))?;
    Ok(audit.conclude())
}

struct Audit<'a> {
    history: &'a History<'a>,
    table: Table,
    flow: Flow,
    trial: Trial,
    tally: Tally,
    /// By key, then by partition for messages without one: the latest place finished.
    highest: Vec<Option<(u16, u32)>>,
    key_counts: Vec<u32>,
    last_settled: Vec<Nanos>,
}

#[derive(Default)]
struct Tally {
    /// The messages that `offered_per_s` counts, their first and last hand-off and their last receipt.
    offered: u64,
    first_handed: Option<Nanos>,
    last_handed: Nanos,
    last_acked: Nanos,
    first_fetch: Option<Nanos>,
    last_done: Option<Nanos>,
    last_settled: Option<Nanos>,
    done_in_window: u64,
    lost: u64,
    duplicates: u64,
    reordered: u64,
    retries: u64,
    evictions: u64,
    started_late: u64,
    finished_late: u64,
    longest_pause: Nanos,
    /// The longest time from a fault to the end of a pause that began with it.
    resumed_after: Nanos,
    retried: HashMap<MessageId, u64>,
    generations: [BTreeSet<i32>; 2],
    producer_delay: Histogram,
    kafka_wait: Histogram,
    consumer_wait: Histogram,
    work: Histogram,
}

impl Audit<'_> {
    /// A backlog is due when the clock starts.
    fn due(&self, row: Row) -> Nanos {
        (row.handed - row.late()).max(self.history.start)
    }

    fn is_measured(&self, row: Row) -> bool {
        self.due(row) >= self.history.start + self.history.warmup
    }

    fn example(&mut self, anomaly: &str, id: MessageId) {
        match self.trial.examples.get_mut(anomaly) {
            Some(ids) if ids.len() == EXAMPLES || ids.contains(&id) => {}
            Some(ids) => ids.push(id),
            None => _ = self.trial.examples.insert(anomaly.to_owned(), vec![id]),
        }
    }

    fn produced(&mut self, event: Event) -> io::Result<()> {
        match event.what {
            What::Offered { id, count, late } => {
                // Rounded down, so that no message seems due before it was.
                let late_micros = (late / MICROSECOND).clamp(0, u32::MAX.into()) as u32;
                for id in id..id + u64::from(count) {
                    self.table.update(id, |row| (row.handed, row.late_micros) = (event.at.0, late_micros))?;
                }
            }
            What::Acked { id, partition, offset } => {
                let row = self
                    .table
                    .update(id, |row| *row = Row { partition, offset, seen: seen::ACKED, ..*row })?;
                self.flow.sent(self.due(row));
                if (id >= self.history.backlog || self.history.shape == Shape::BacklogOnly)
                    && self.is_measured(row)
                {
                    let tally = &mut self.tally;
                    tally.offered += 1;
                    tally.first_handed =
                        Some(tally.first_handed.map_or(row.handed, |first| first.min(row.handed)));
                    tally.last_handed = tally.last_handed.max(row.handed);
                    tally.last_acked = tally.last_acked.max(event.at.0);
                    if self.history.shape == Shape::Paced {
                        tally.producer_delay.record(row.late());
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn consumed(&mut self, Event { at, what }: Event) -> io::Result<()> {
        let at = at.0;
        match what {
            // A program that is being stopped may finish more, but at the deadline it had not.
            What::Done { id, .. } | What::Expired { id, .. } | What::Skipped { id }
                if at > self.history.end =>
            {
                self.table.mark(id, seen::QUEUED)?;
            }
            What::Done { id, inside } => self.done(id, at, inside)?,
            What::Expired { id, stage } => {
                let first = !self.table.get(id)?.has(seen::EXPIRED);
                self.settle(id, at, if first { seen::EXPIRED_AT[stage as usize] } else { 0 })?;
            }
            What::Skipped { id } => _ = self.settle(id, at, seen::SKIPPED)?,
            What::DeadLettered { id } => _ = self.settle(id, at, 0)?,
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
            What::Assigned { generation } => {
                _ = self.tally.generations[usize::from(at >= self.history.start)].insert(generation)
            }
            What::Evicted(cause) => self.evicted(at, cause),
            What::Offered { .. } | What::Acked { .. } => {}
        }
        Ok(())
    }

    fn evicted(&mut self, at: Nanos, cause: Eviction) {
        self.tally.evictions += 1;
        self.trial.facts.poll_evictions += u64::from(cause == Eviction::PollInterval);
        let text = match cause {
            Eviction::PollInterval => "evicted: no poll in time",
            Eviction::Session => "evicted: no heartbeat in time",
            Eviction::Reported => "evicted",
        };
        if self.trial.marks.len() < MARKS {
            self.trial.marks.push(Mark {
                time_s: seconds(at - self.history.start),
                fault: false,
                text: text.to_owned(),
            });
        }
    }

    /// Takes a message off the backlog, the first time. Returns its row as it was.
    fn settle(&mut self, id: MessageId, at: Nanos, evidence: u16) -> io::Result<Row> {
        let row = self.table.mark(id, evidence | seen::SETTLED)?;
        if row.has(seen::ACKED) && !row.has(seen::SETTLED) {
            self.flow.settled(at);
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
    fn pause(&mut self, row: Row, until: Nanos) {
        let since = self.last_settled[usize::from(row.partition)].max(self.due(row));
        self.tally.longest_pause = self.tally.longest_pause.max(until - since);
        if until - since > SECOND / 2 {
            let caused = self.history.faults.iter().filter(|fault| (since - SECOND..until).contains(fault));
            self.tally.resumed_after =
                self.tally.resumed_after.max(caused.max().map_or(0, |fault| until - fault));
        }
    }

    fn done(&mut self, id: MessageId, at: Nanos, inside: Option<Inside>) -> io::Result<()> {
        let (history, row) = (self.history, self.settle(id, at, seen::DONE)?);
        if !row.has(seen::ACKED) {
            self.trial.facts.strays += 1;
            return Ok(());
        }
        if row.has(seen::DONE) {
            self.tally.duplicates += 1;
            self.example("duplicates", id);
            return Ok(());
        }
        let lane = (history.key_of)(id).map_or(history.keys + usize::from(row.partition), |key| key as usize);
        match self.highest[lane] {
            Some((partition, offset))
                if partition == row.partition && offset > row.offset && !history.by_commits =>
            {
                self.tally.reordered += 1;
                self.example("reordered", id);
            }
            _ => self.highest[lane] = Some((row.partition, row.offset)),
        }

        let measured = self.is_measured(row);
        self.flow.done(at, measured.then(|| at - self.due(row)));
        let tally = &mut self.tally;
        tally.last_done = tally.last_done.max(Some(at));
        tally.done_in_window += u64::from((history.start + history.warmup..=history.load_end).contains(&at));
        let (limit, born) = (history.expiry.unwrap_or(Nanos::MAX), row.handed.max(history.start));
        tally.finished_late += u64::from(at - born > limit);
        if let Some(Inside { queued, worked }) = inside {
            tally.started_late += u64::from(at - worked - born > limit);
            if measured {
                tally.kafka_wait.record(at - worked - queued - born);
                tally.consumer_wait.record(queued);
                tally.work.record(worked);
            }
        }
        Ok(())
    }

    /// Gives a message the first fate that it has evidence for.
    fn close(&mut self, id: MessageId) -> io::Result<()> {
        let (history, mut row) = (self.history, self.table.get(id)?);
        if !row.has(seen::ACKED) {
            return Ok(());
        }
        let (partition, offset) = (usize::from(row.partition), i64::from(row.offset));
        let committed = offset < history.aftermath.committed[partition];
        if history.by_commits {
            // What was committed only as the program was being stopped was pending at the deadline.
            let first = history.samples.partition_point(|sample| sample.committed[partition] <= offset);
            let seen_at = history.samples.get(first).map(|sample| sample.at);
            seen_at.map_or(Ok(()), |at| self.done(id, at, None))?;
            row.seen |= if seen_at.is_some() { seen::DONE } else { seen::QUEUED };
        }
        if let Some(key) = (history.key_of)(id) {
            self.key_counts[key as usize] += 1;
        }
        let summary = &mut self.trial.summary;
        summary.sent += 1;
        if row.has(seen::DONE) {
            summary.done += 1;
            summary.recovered += u64::from(row.has(seen::RECOVERED));
        } else if row.has(seen::EXPIRED) {
            summary.expired += 1;
            let stages =
                [&mut summary.expired_at_fetch, &mut summary.expired_at_start, &mut summary.expired_on_retry];
            stages
                .into_iter()
                .zip(seen::EXPIRED_AT)
                .for_each(|(count, stage)| *count += u64::from(row.has(stage)));
        } else if row.has(seen::DEAD) {
            summary.dead_lettered += 1;
            summary.corrupted += u64::from(row.has(seen::CORRUPTED));
            self.example("dead_lettered", id);
            // BullMQ may fail a job without the consumer's word.
            self.settle(id, history.end, 0)?;
        } else if row.has(seen::SKIPPED) {
            summary.skipped += 1;
            self.example("skipped", id);
        } else {
            self.unfinished(id, row, !committed || row.has(seen::QUEUED));
        }
        Ok(())
    }

    fn unfinished(&mut self, id: MessageId, row: Row, pending: bool) {
        let (history, due) = (self.history, self.due(row));
        self.trial.facts.dropped +=
            u64::from(i64::from(row.offset) < history.aftermath.starts[usize::from(row.partition)]);
        if pending {
            self.trial.summary.pending += 1;
            self.pause(row, history.end);
        } else {
            self.tally.lost += 1;
            if !row.has(seen::SETTLED) {
                self.flow.lost(due);
            }
        }
        self.example(if pending { "pending" } else { "lost" }, id);
        if self.is_measured(row) {
            self.trial.latency.unfinished.record(history.deadline - due);
        }
    }

    fn conclude(self) -> Trial {
        let Audit { history, flow, mut trial, tally, key_counts, .. } = self;
        let (summary, facts) = (&mut trial.summary, &mut trial.facts);
        let seen = |count| (!history.by_commits).then_some(count);
        (summary.lost, summary.duplicates, summary.reordered) =
            (seen(tally.lost), seen(tally.duplicates), seen(tally.reordered));
        (summary.retries, summary.evictions) = (Some(tally.retries), Some(tally.evictions));
        let [before, after] = &tally.generations;
        summary.rebalances =
            (before.len() + after.len() > 0).then(|| after.difference(before).count() as u64);
        summary.started_late = history.expiry.map(|_| tally.started_late);
        summary.finished_late = history.expiry.map(|_| tally.finished_late);
        tally.rates(history, summary);

        let halfway = history.load_end + (history.deadline - history.load_end) / 2;
        summary.status = match summary.pending {
            0 => Status::Ok,
            _ if tally.last_settled.is_some_and(|at| at >= halfway) => Status::Behind,
            _ => Status::Stalled,
        };
        let cleared = tally.last_settled.filter(|_| summary.pending + tally.lost == 0);
        summary.catch_up_s = cleared.map(|at| seconds((at - history.load_end).max(0)));
        summary.peak_backlog = flow.peak_backlog();
        summary.peak_lag = history.samples.iter().filter_map(|sample| sample.lag).max();
        summary.peak_queue_depth = history.samples.iter().filter_map(|sample| sample.queue_depth).max();
        summary.recovery_s =
            flow.recovery(&history.faults).map(|time| seconds(time.max(tally.resumed_after)));
        summary.longest_pause_s = (summary.sent > 0).then(|| seconds(tally.longest_pause));
        facts.paced = history.shape == Shape::Paced;
        summary.backlog_growth_per_s =
            flow.growth(history.start + history.warmup, history.load_end).filter(|_| facts.paced);
        facts.load_end_s = seconds(history.load_end - history.start);
        facts.hottest_key_share =
            key_counts.iter().max().map(|count| f64::from(*count) / summary.sent.max(1) as f64);
        facts.most_retried =
            tally.retried.iter().map(|(id, count)| (*id, *count)).max_by_key(|(id, count)| (*count, !id));

        let both = |histogram: &Histogram| (histogram.mean_millis(), histogram.millis_at(99.0));
        (summary.producer_delay_mean_ms, summary.producer_delay_p99_ms) = both(&tally.producer_delay);
        (summary.kafka_wait_mean_ms, summary.kafka_wait_p99_ms) = both(&tally.kafka_wait);
        (summary.consumer_wait_mean_ms, summary.consumer_wait_p99_ms) = both(&tally.consumer_wait);
        (summary.work_mean_ms, summary.work_p99_ms) = both(&tally.work);
        let latency = &mut trial.latency;
        (trial.timeline, latency.all) = flow.into_timeline(&history.samples);
        latency.all.add(&latency.unfinished);
        let shown = [50.0, 90.0, 99.0, 99.9, 100.0];
        [summary.p50_ms, summary.p90_ms, summary.p99_ms, summary.p999_ms, summary.max_ms] =
            shown.map(|percentile| latency.all.millis_at(percentile));
        summary.mean_ms = latency.all.mean_millis();
        summary.at_least_from_pct =
            shown.into_iter().find(|at| latency.at(*at).is_some_and(|value| value.at_least));
        trial
    }
}

impl Tally {
    fn rates(&self, history: &History<'_>, summary: &mut super::Summary) {
        let rate = |count: u64, over: Nanos| (over > 0).then(|| count as f64 / seconds(over));
        let warm = history.start + history.warmup;
        let (done, window, offering) = if history.shape == Shape::Paced {
            (self.done_in_window, history.load_end - warm, self.last_handed.max(history.load_end) - warm)
        } else {
            let last = if summary.pending > 0 { Some(history.deadline) } else { self.last_done };
            let first = self.first_fetch.unwrap_or(history.start);
            let offering = self.first_handed.map_or(0, |first| self.last_acked - first);
            (summary.done, last.map_or(0, |last| last.max(self.last_done.unwrap_or(last)) - first), offering)
        };
        summary.offered_per_s = rate(self.offered, offering);
        summary.done_per_s = rate(done, window);
        summary.window_s = (window > 0).then(|| seconds(window));
    }
}
