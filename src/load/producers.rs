//! Sends one process's share of the load through real clients, and records what the broker took.

use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};

use super::recording::content::{Content, Value};
use super::settings::MAX_MESSAGES;
use super::traffic::Replayed;
use super::{Pace, Schedule, Swarm, Traffic};
use crate::base::clock::{self, MICROSECOND, MILLISECOND, Nanos, SECOND, TrialTime};
use crate::base::control::Control;
use crate::journal::Journal;
use crate::journal::event::{Counter, EventKind, ID_HEADER, MessageId};
use crate::kafka::{BatchProducer, Connection, Receipt, Record, explain};

/// A swarm that is this far behind, or has heard nothing for this long, gives up.
const HOPELESS: Nanos = 45 * SECOND;

/// Clients take turns message by message, up to this rate. A small broker cannot take a request for
/// each message much beyond it, so a turn then lasts `LONG_TURN` of the schedule, one default linger.
const MAX_REQUESTS: f64 = 5000.0;
const LONG_TURN: Nanos = 5 * MILLISECOND;

const RECEIPTS_EVERY: Nanos = 10 * MILLISECOND;

/// Payloads of so many bytes are still in the core's cache when the client copies them.
const HANDED_AT_ONCE: usize = 64 << 10;

const WORK_HEADER: &CStr = c"lagbench-work-us";

/// `work_time` gives the value of a message's `lagbench-work-us` header.
pub fn produce(
    swarm: &Swarm,
    connection: &Connection,
    work_time: &dyn Fn(MessageId) -> Nanos,
    journal: &Journal,
    control: &Control,
) -> Result<()> {
    let load = &swarm.load;
    let own = swarm.client_properties();
    let mine = (0..load.producers.0).filter(|producer| producer % swarm.shares == swarm.share);
    let clients =
        mine.map(|_| BatchProducer::new(connection, &own, &swarm.topic)).collect::<Result<Vec<_>>>()?;
    BatchProducer::connect_all(&clients, swarm.partitions)?;
    let traffic = Traffic::new(load, swarm.payloads.clone(), swarm.seed).with_own_ids(swarm.id_series);
    let mut producers = Producers {
        swarm,
        traffic: &traffic,
        work_time,
        journal,
        clients,
        turn: 0,
        in_flight: 0,
        heard: clock::now(),
        bytes: Vec::new(),
        receipts: Vec::new(),
    };

    let first = load.backlog.0;
    let fitting = |bytes: u64, most: u64| (bytes / load.generated_size() as u64).min(most);
    if traffic.replayed().is_some() {
        producers.send_each(0..first);
    } else {
        // A full batch for each partition costs the broker least.
        let block = fitting(950_000, 8192) * producers.stride().min(8) as u64;
        producers.flood(0..first, block, TrialTime::NEVER);
    }
    producers.await_receipts();
    ensure!(producers.in_flight == 0, "the broker stopped acknowledging the backlog");
    journal.set(Counter::Ready, 1);
    let start = clock::poll(Duration::MAX, Duration::from_millis(1), || control.start()).unwrap_or_default();
    std::thread::sleep(clock::duration(start - clock::now()));
    if let Some(schedule) = Schedule::of(load) {
        let turn = if schedule.peak_rate() > MAX_REQUESTS { LONG_TURN } else { 0 };
        producers.pace((first..).zip(schedule.times(swarm.seed).map(|due| start + due)), turn);
    } else if load.rate == Some(Pace::Max) {
        let end = load.messages.map_or(MAX_MESSAGES, |count| first + count.0);
        let until = load.duration.map_or(TrialTime::NEVER, |lasts| start + lasts.nanos());
        // These are due when their block is handed over, so blocks are small.
        producers.flood(first..end, fitting(256 << 10, 2048), until);
    }
    producers.await_receipts();
    journal.add(Counter::Unsent, producers.in_flight);
    journal.set(Counter::LoadEnded, clock::now().0);
    Ok(())
}

/// Whether this process sends a message that is not part of a block.
fn is_mine(swarm: &Swarm, traffic: &Traffic, id: MessageId) -> bool {
    let turn = || traffic.replayed().map_or(id, |replayed| producer_of(replayed.partition(id), swarm));
    swarm.shares == 1 || turn() % swarm.shares == swarm.share
}

/// A replayed partition has one producer, so that its messages arrive in their recorded order.
fn producer_of(partition: usize, swarm: &Swarm) -> u64 {
    partition as u64 % swarm.load.producers.0
}

/// The recorded headers, and then lagbench's own. They replace those of a trial that was itself recorded.
fn replayed_headers(content: &Content<'_>, own: &[(&CStr, String)]) -> OwnedHeaders {
    let is_own = |name: &str| own.iter().any(|(own, _)| own.to_bytes() == name.as_bytes());
    let mut all = OwnedHeaders::new_with_capacity(content.headers.len() + own.len());
    for (key, value) in content.headers.iter().filter(|(name, _)| !is_own(name)) {
        all = all.insert(Header { key, value: value.map(|value| value.0) });
    }
    for (key, value) in own {
        all = all.insert(Header { key: &key.to_string_lossy(), value: Some(value) });
    }
    all
}

struct Producers<'a> {
    swarm: &'a Swarm,
    traffic: &'a Traffic,
    work_time: &'a dyn Fn(MessageId) -> Nanos,
    journal: &'a Journal,
    clients: Vec<BatchProducer>,
    /// The client whose turn it is.
    turn: usize,
    in_flight: i64,
    /// When the broker last acknowledged, or had nothing to acknowledge.
    heard: TrialTime,
    bytes: Vec<u8>,
    receipts: Vec<Receipt>,
}

impl Producers<'_> {
    /// Open loop: a late message is sent at once, and keeps the time that it was due.
    fn pace(&mut self, schedule: impl Iterator<Item = (MessageId, TrialTime)>, turn: Nanos) {
        let (swarm, traffic) = (self.swarm, self.traffic);
        let mut schedule = schedule.filter(|(id, _)| is_mine(swarm, traffic, *id));
        let mut collected = TrialTime::ORIGIN;
        let mut turn_ends = TrialTime::ORIGIN;
        while let Some((id, due)) = schedule.next() {
            loop {
                let now = clock::now();
                if now - collected > RECEIPTS_EVERY {
                    self.collect(Duration::ZERO);
                    collected = now;
                } else if now < due {
                    std::thread::sleep(clock::duration((due - now).min(RECEIPTS_EVERY)));
                } else {
                    break;
                }
            }
            if due >= turn_ends {
                self.next_client();
                turn_ends = due + turn;
            }
            if self.send(id, Some(due)) - due > HOPELESS {
                self.journal.note("the producers fell too far behind the schedule");
                return self.journal.add(Counter::Unsent, schedule.count() as i64);
            }
        }
    }

    fn next_client(&mut self) {
        self.turn = (self.turn + 1) % self.clients.len();
    }

    /// Hands one message to a client, and returns when that was.
    fn send(&mut self, id: MessageId, due: Option<TrialTime>) -> TrialTime {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        let at = match self.traffic.replayed() {
            Some(replayed) => self.send_replayed(replayed, id, due, &mut bytes),
            None => {
                let record = self.write(id, &mut bytes).record(&bytes);
                let partition = record.key.is_none().then(|| (id % self.swarm.partitions as u64) as i32);
                let headers = self.swarm.headers.then(|| self.own_headers(id));
                let headers = headers.as_ref().map_or(&[][..], |all| all);
                self.offer(id, due, |client, timestamp| client.send(record, partition, timestamp, headers))
            }
        };
        self.bytes = bytes;
        at
    }

    fn send_replayed(
        &mut self,
        replayed: &Replayed,
        id: MessageId,
        due: Option<TrialTime>,
        bytes: &mut Vec<u8>,
    ) -> TrialTime {
        let (replay, message) = (&replayed.replay, replayed.message(id));
        let content = replay.content(message);
        let has_key = replay.write_key_of(message, bytes);
        let key_length = bytes.len();
        self.traffic.write_payload(id, bytes);
        let (key, value) = bytes.split_at(key_length);
        let key = has_key.then_some(key);
        let value = (content.value != Value::Tombstone).then_some(value);
        let partition = replay.partition(message);
        let own_headers = self.own_headers(id);
        self.turn = (producer_of(partition, self.swarm) / self.swarm.shares) as usize;
        self.offer(id, due, |client, timestamp| {
            let headers = replayed_headers(&content, &own_headers);
            client.send_exactly(id, key, value, Some(partition as i32), timestamp, Some(headers))
        })
    }

    fn own_headers(&self, id: MessageId) -> [(&'static CStr, String); 2] {
        [(ID_HEADER, id.to_string()), (WORK_HEADER, ((self.work_time)(id) / MICROSECOND).to_string())]
    }

    /// Has `send` give a message, with its timestamp, to the client whose turn it is, once that has room.
    fn offer(
        &mut self,
        id: MessageId,
        due: Option<TrialTime>,
        send: impl Fn(&BatchProducer, i64) -> Result<(), Code>,
    ) -> TrialTime {
        let (at, outcome) = loop {
            let at = clock::now();
            match send(&self.clients[self.turn], self.swarm.epoch.to_unix(at).millis()) {
                Err(Code::QueueFull) if !self.is_hopeless() => self.collect(Duration::from_millis(1)),
                outcome => break (at, outcome),
            }
        };
        self.journal.record(at, EventKind::Offered { id, count: 1, late: at - due.unwrap_or(at) });
        match outcome {
            Ok(()) => self.in_flight += 1,
            Err(code) => self.refused(code),
        }
        at
    }

    /// Sends this process's share one by one, as fast as the clients take.
    fn send_each(&mut self, ids: Range<MessageId>) {
        let (swarm, traffic) = (self.swarm, self.traffic);
        let mut collected = clock::now();
        for id in ids.filter(|id| is_mine(swarm, traffic, *id)) {
            let now = self.send(id, None);
            if now - collected > RECEIPTS_EVERY {
                self.collect(Duration::ZERO);
                collected = now;
                if self.is_hopeless() {
                    break;
                }
            }
        }
    }

    /// Sends as fast as the clients take, in blocks of up to `fitting` that the processes share out.
    fn flood(&mut self, ids: Range<MessageId>, fitting: u64, until: TrialTime) {
        let swarm = self.swarm;
        let block = fitting.min((ids.end - ids.start) / swarm.load.producers.0).max(1);
        for start in
            ids.clone().step_by(block as usize).skip(swarm.share as usize).step_by(swarm.shares as usize)
        {
            if clock::now() >= until || self.is_hopeless() {
                break;
            }
            let block = start..ids.end.min(start + block);
            self.next_client();
            if swarm.headers || swarm.stamped {
                for id in block {
                    self.send(id, None);
                }
            } else {
                self.send_block(block);
            }
            self.collect(Duration::ZERO);
        }
    }

    /// Without keys, message `id` goes to partition `id % stride`.
    fn stride(&self) -> usize {
        if self.traffic.key_count() == 0 { self.swarm.partitions } else { 1 }
    }

    /// Hands over a block, one partition after another where that is known.
    fn send_block(&mut self, ids: Range<MessageId>) {
        let stride = self.stride();
        let count = (ids.end - ids.start) as u32;
        self.journal.record(clock::now(), EventKind::Offered { id: ids.start, count, late: 0 });
        let at_once = (HANDED_AT_ONCE / self.swarm.load.generated_size()).max(1);
        for first in ids.clone().take(stride) {
            let partition = (self.traffic.key_count() == 0).then_some((first % stride as u64) as i32);
            for start in (first..ids.end).step_by(stride * at_once) {
                self.send_together((start..ids.end).step_by(stride).take(at_once), partition);
            }
        }
    }

    /// In one call to the client, and in more for what it has no room for.
    fn send_together(&mut self, ids: impl Iterator<Item = MessageId>, partition: Option<i32>) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        let mut waiting: Vec<Written> = ids.map(|id| self.write(id, &mut bytes)).collect();
        while !waiting.is_empty() {
            let records = waiting.iter().map(|written| written.record(&bytes));
            let refused = self.clients[self.turn].send_all(records, partition);
            self.in_flight += (waiting.len() - refused.len()) as i64;
            let mut again = Vec::new();
            for (index, code) in refused {
                if code == Code::QueueFull { again.push(waiting[index].clone()) } else { self.refused(code) }
            }
            waiting = again;
            if !waiting.is_empty() {
                self.collect(Duration::from_millis(5));
                if self.is_hopeless() {
                    waiting.drain(..).for_each(|_| self.refused(Code::QueueFull));
                }
            }
        }
        self.bytes = bytes;
    }

    fn write(&self, id: MessageId, bytes: &mut Vec<u8>) -> Written {
        let start = bytes.len();
        let key = self.traffic.key(id).map(|key| {
            self.traffic.write_key(key, bytes);
            start..bytes.len()
        });
        let start = bytes.len();
        self.traffic.write_payload(id, bytes);
        Written { id, key, payload: start..bytes.len() }
    }

    /// Records the receipts that have come. Only the client whose turn it is gets `patience`.
    fn collect(&mut self, patience: Duration) {
        for (index, client) in self.clients.iter().enumerate() {
            let patience = if index == self.turn { patience } else { Duration::ZERO };
            let count_batch = |size: usize| self.journal.add(Counter::BatchSquares, (size * size) as i64);
            client.receipts(patience, &mut self.receipts, count_batch);
        }
        let now = clock::now();
        if self.in_flight == 0 || self.receipts.iter().any(|receipt| receipt.place.is_ok()) {
            self.heard = now;
        }
        self.in_flight -= self.receipts.len() as i64;
        let acked = self.receipts.iter().filter_map(|receipt| {
            let (partition, offset) = receipt.place.ok()?;
            Some(EventKind::Acked { id: receipt.id, partition: partition as u16, offset: offset as u32 })
        });
        self.journal.record_all(now, acked);
        self.receipts.iter().filter_map(|receipt| receipt.place.err()).for_each(|code| self.refused(code));
        self.receipts.clear();
    }

    fn await_receipts(&mut self) {
        while self.in_flight > 0 && !self.is_hopeless() {
            self.collect(Duration::from_millis(1));
        }
    }

    fn is_hopeless(&self) -> bool {
        self.in_flight > 0 && clock::now() - self.heard > HOPELESS
    }

    fn refused(&self, code: Code) {
        self.journal.add(Counter::Unsent, 1);
        self.journal.note(&explain(code));
    }
}

/// Where a message's parts lie in a shared buffer.
#[derive(Clone)]
struct Written {
    id: MessageId,
    key: Option<Range<usize>>,
    payload: Range<usize>,
}

impl Written {
    fn record<'a>(&self, bytes: &'a [u8]) -> Record<'a> {
        Record {
            id: self.id,
            key: self.key.clone().map(|key| &bytes[key]),
            payload: &bytes[self.payload.clone()],
        }
    }
}
