//! The stand-in for the trial's topic: what each partition holds, and how far it is fetched, stored and committed.

use std::collections::VecDeque;

use crate::base::clock::{MILLISECOND, TrialTime};
use crate::consumer::engine::{Job, Record};
use crate::journal::event::MessageId;

/// What the model keeps of a message. A backlog may have hundreds of millions, so it is small.
#[derive(Clone, Copy)]
pub struct LogEntry {
    id: u32,
    /// The index of the key stands for its bytes.
    key: [u8; 4],
    timestamp_ms: u32,
}

const NO_KEY: [u8; 4] = [u8::MAX; 4];

impl LogEntry {
    pub fn new(id: MessageId, key: Option<u32>, due: TrialTime) -> LogEntry {
        LogEntry {
            id: id as u32,
            key: key.map_or(NO_KEY, key_bytes),
            timestamp_ms: (due.0 / MILLISECOND) as u32,
        }
    }
}

pub fn key_bytes(index: u32) -> [u8; 4] {
    index.to_le_bytes()
}

/// A message that a simulated client has fetched.
#[derive(Clone, Copy)]
pub struct SimulatedRecord {
    entry: LogEntry,
    partition: u16,
    offset: u32,
}

impl Record for SimulatedRecord {
    fn partition(&self) -> i32 {
        self.partition.into()
    }

    fn offset(&self) -> i64 {
        self.offset.into()
    }

    fn job(&self, fetched: TrialTime) -> Job<'_> {
        Job {
            id: self.entry.id.into(),
            key: (self.entry.key != NO_KEY).then_some(&self.entry.key),
            payload: &[],
            timestamp_ms: self.entry.timestamp_ms.into(),
            partition: self.partition(),
            offset: self.offset(),
            fetched,
            attempt: 1,
        }
    }
}

/// A job that waits in a simulated queue or retry topic.
#[derive(Clone, Copy)]
pub struct StoredJob {
    record: SimulatedRecord,
    fetched: TrialTime,
    attempt: u32,
}

impl StoredJob {
    pub fn new(job: &Job<'_>) -> StoredJob {
        let key = job.key.map_or(NO_KEY, |key| key.try_into().expect("a simulated key has four bytes"));
        let entry = LogEntry { id: job.id as u32, key, timestamp_ms: job.timestamp_ms as u32 };
        let record = SimulatedRecord { entry, partition: job.partition as u16, offset: job.offset as u32 };
        StoredJob { record, fetched: job.fetched, attempt: job.attempt }
    }

    pub fn job(&self) -> Job<'_> {
        Job { attempt: self.attempt, ..self.record.job(self.fetched) }
    }
}

#[derive(Default)]
struct PartitionLog {
    /// From the committed offset on.
    entries: VecDeque<LogEntry>,
    committed: u32,
    /// The offset that its owner will commit next.
    stored: u32,
    /// The first offset that its owner has not fetched.
    position: u32,
}

/// The partitions of the trial's topic, with the group's offsets in them.
pub struct SimulatedTopic {
    partitions: Vec<PartitionLog>,
    lag: u64,
}

impl SimulatedTopic {
    pub fn new(partitions: usize) -> SimulatedTopic {
        SimulatedTopic { partitions: (0..partitions).map(|_| PartitionLog::default()).collect(), lag: 0 }
    }

    pub fn lag(&self) -> u64 {
        self.lag
    }

    pub fn committed_offsets(&self) -> Vec<i64> {
        self.partitions.iter().map(|partition| partition.committed.into()).collect()
    }

    /// Whether the next commits would leave no lag.
    pub fn is_all_stored(&self) -> bool {
        self.partitions.iter().all(|log| (log.stored - log.committed) as usize == log.entries.len())
    }

    pub fn append(&mut self, partition: u16, entry: LogEntry) {
        self.log(partition).entries.push_back(entry);
        self.lag += 1;
    }

    pub fn fetch(&mut self, partition: u16) -> SimulatedRecord {
        let log = self.log(partition);
        let offset = log.position;
        log.position += 1;
        SimulatedRecord { entry: log.entries[(offset - log.committed) as usize], partition, offset }
    }

    /// Lets the next commit pass this offset.
    pub fn store(&mut self, partition: u16, offset: u32) {
        let log = self.log(partition);
        log.stored = log.stored.max(offset + 1);
    }

    pub fn commit_stored(&mut self, partition: u16) {
        let log = self.log(partition);
        let count = log.stored - log.committed;
        log.entries.drain(..count as usize);
        log.committed = log.stored;
        self.lag -= u64::from(count);
    }

    /// A new owner starts from the committed offset. Returns how many messages it finds.
    pub fn rewind(&mut self, partition: u16) -> usize {
        let log = self.log(partition);
        log.stored = log.committed;
        log.position = log.committed;
        log.entries.len()
    }

    fn log(&mut self, partition: u16) -> &mut PartitionLog {
        &mut self.partitions[usize::from(partition)]
    }
}
