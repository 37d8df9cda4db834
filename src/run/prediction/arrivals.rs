//! The messages of a load, in the order that they reach the topic.

use std::sync::mpsc::sync_channel;
use std::thread::Scope;

use crate::base::clock::{MILLISECOND, Nanos, TrialTime};
use crate::base::seed::Seed;
use crate::consumer::simulated::{LogEntry, START, costs};
use crate::journal::event::{Event, EventKind, MessageId};
use crate::load::{Schedule, Traffic, partition_of};
use crate::scenario::Case;

const BATCH_SIZE: usize = 4096;
const MAX_QUEUED_BATCHES: usize = 4;

/// One message on its way into the simulated topic.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub id: MessageId,
    pub key: Option<u32>,
    pub due: TrialTime,
    pub arrives: TrialTime,
    pub partition: u16,
    pub offset: u32,
}

impl Arrival {
    pub fn entry(self) -> LogEntry {
        LogEntry::new(self.id, self.key, self.due)
    }

    /// What a producer would have recorded.
    pub fn events(self) -> [Event; 2] {
        let Arrival { id, partition, offset, .. } = self;
        [
            Event { at: self.due, kind: EventKind::Offered { id, count: 1, late: 0 } },
            Event { at: self.arrives, kind: EventKind::Acked { id, partition, offset } },
        ]
    }
}

/// The stand-in for the producers. It can be iterated again and again, so it needs no journal.
pub struct Arrivals<'a> {
    traffic: &'a Traffic,
    schedule: Option<Schedule>,
    backlog: u64,
    seed: Seed,
    partitions: usize,
    /// From when a message is due until it is in its partition.
    pub delay: Nanos,
}

impl<'a> Arrivals<'a> {
    pub fn new(case: &Case, traffic: &'a Traffic, seed: Seed) -> Arrivals<'a> {
        let load = &case.load;
        let linger = load.linger_ms().map_or(costs::LINGER, |millis| (millis * MILLISECOND as f64) as Nanos);
        Arrivals {
            traffic,
            schedule: Schedule::of(load),
            backlog: load.backlog.0,
            seed,
            partitions: case.partitions(),
            delay: costs::delivery(linger, case.message_bytes()),
        }
    }

    pub fn load_end(&self) -> TrialTime {
        START + self.schedule.as_ref().map_or(0, |schedule| schedule.end(self.seed))
    }

    /// The same as `all`, but computed ahead on another thread.
    pub fn all_ahead<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
    ) -> impl Iterator<Item = Arrival> {
        let (sender, batches) = sync_channel::<Vec<Arrival>>(MAX_QUEUED_BATCHES);
        scope.spawn(move || {
            let mut all = self.all();
            loop {
                let batch: Vec<Arrival> = all.by_ref().take(BATCH_SIZE).collect();
                if batch.is_empty() || sender.send(batch).is_err() {
                    return;
                }
            }
        });
        batches.into_iter().flatten()
    }

    /// The backlog comes first, and arrives at the start.
    pub fn all(&self) -> impl Iterator<Item = Arrival> {
        let traffic = self.traffic;
        let waiting = (0..self.backlog).map(|_| (START, START));
        let paced = self.schedule.iter().flat_map(|schedule| schedule.times(self.seed));
        let paced = paced.map(|due| (START + due, START + due + self.delay));
        let mut offsets = vec![0; self.partitions];
        let mut partition_of_key: Vec<Option<u16>> =
            vec![None; traffic.replayed().map_or(traffic.key_count(), |_| 0)];
        let hashed = |key| {
            let mut bytes = Vec::new();
            traffic.write_key(key, &mut bytes);
            partition_of(&bytes, self.partitions) as u16
        };
        (0..).zip(waiting.chain(paced)).map(move |(id, (due, arrives))| {
            let key = traffic.key(id);
            let partition = match (traffic.replayed(), key) {
                (Some(replayed), _) => replayed.partition(id) as u16,
                (None, Some(key)) => *partition_of_key[key as usize].get_or_insert_with(|| hashed(key)),
                (None, None) => (id % self.partitions as u64) as u16,
            };
            let offset = offsets[usize::from(partition)];
            offsets[usize::from(partition)] += 1;
            Arrival { id, key, due, arrives, partition, offset }
        })
    }
}
