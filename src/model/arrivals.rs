//! The messages of a load, in the order that they reach the topic.

use crate::base::clock::{Nanos, TrialTime};
use crate::base::seed::Seed;
use crate::journal::event::{Event, EventKind, MessageId};
use crate::load::{Load, Schedule, Traffic, partition_of};

#[derive(Clone, Copy)]
pub struct Arrival {
    pub id: MessageId,
    pub due: TrialTime,
    pub arrives: TrialTime,
    pub partition: u16,
    pub offset: u32,
}

impl Arrival {
    /// What a producer would have recorded.
    pub fn events(self) -> [Event; 2] {
        let Arrival { id, partition, offset, .. } = self;
        [
            Event { at: self.due, kind: EventKind::Offered { id, count: 1, late: 0 } },
            Event { at: self.arrives, kind: EventKind::Acked { id, partition, offset } },
        ]
    }
}

pub struct Arrivals {
    schedule: Option<Schedule>,
    backlog: u64,
    seed: Seed,
    partitions: usize,
    start: TrialTime,
    /// From when a message is due until it arrives.
    delay: Nanos,
}

impl Arrivals {
    pub fn new(load: &Load, seed: Seed, partitions: usize, start: TrialTime, delay: Nanos) -> Arrivals {
        Arrivals { schedule: Schedule::of(load), backlog: load.backlog.0, seed, partitions, start, delay }
    }

    pub fn load_end(&self) -> TrialTime {
        self.start + self.schedule.as_ref().map_or(0, |schedule| schedule.end(self.seed))
    }

    /// The backlog comes first, and arrives at the start.
    pub fn all<'a>(&'a self, traffic: &'a Traffic) -> impl Iterator<Item = Arrival> + 'a {
        let waiting = (0..self.backlog).map(|_| (self.start, self.start));
        let paced = self.schedule.iter().flat_map(|schedule| schedule.times(self.seed));
        let paced = paced.map(|due| (self.start + due, self.start + due + self.delay));
        let mut offsets = vec![0; self.partitions];
        let mut of_keys: Vec<Option<u16>> = vec![None; traffic.replayed().map_or(traffic.key_count(), |_| 0)];
        let hashed = |key| {
            let mut bytes = Vec::new();
            traffic.write_key(key, &mut bytes);
            partition_of(&bytes, self.partitions) as u16
        };
        (0..).zip(waiting.chain(paced)).map(move |(id, (due, arrives))| {
            let partition = match (traffic.replayed(), traffic.key(id)) {
                (Some(replayed), _) => replayed.partition(id) as u16,
                (None, Some(key)) => *of_keys[key as usize].get_or_insert_with(|| hashed(key)),
                (None, None) => (id % self.partitions as u64) as u16,
            };
            let offset = offsets[usize::from(partition)];
            offsets[usize::from(partition)] += 1;
            Arrival { id, due, arrives, partition, offset }
        })
    }
}
