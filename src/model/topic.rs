//! The partitions: what each holds, and how far it is fetched, finished and committed.

use std::collections::VecDeque;

use super::arrivals::Arrival;
use crate::base::clock::TrialTime;
use crate::journal::event::MessageId;

/// One attempt at one message.
#[derive(Clone, Copy)]
pub struct Job {
    pub id: MessageId,
    pub partition: u16,
    pub offset: u32,
    /// When it was due. It is kept only for a consumer with expiry.
    pub born: TrialTime,
    pub fetched: TrialTime,
    pub attempt: u32,
}

#[derive(Default)]
struct Partition {
    /// From the committed offset on.
    ids: VecDeque<u32>,
    births: VecDeque<TrialTime>,
    committed: u32,
    /// The first offset that is not finished, and the first that is not fetched.
    finished: u32,
    fetched: u32,
}

pub struct Topic {
    partitions: Vec<Partition>,
    keeps_births: bool,
    lag: u64,
}

impl Topic {
    pub fn new(partitions: usize, keeps_births: bool) -> Topic {
        Topic { partitions: (0..partitions).map(|_| Partition::default()).collect(), keeps_births, lag: 0 }
    }

    pub fn lag(&self) -> u64 {
        self.lag
    }

    pub fn append(&mut self, arrival: Arrival) {
        let partition = &mut self.partitions[usize::from(arrival.partition)];
        partition.ids.push_back(arrival.id as u32);
        partition.births.extend(self.keeps_births.then_some(arrival.due));
        self.lag += 1;
    }

    pub fn fetch(&mut self, number: u16, now: TrialTime) -> Job {
        let partition = &mut self.partitions[usize::from(number)];
        let offset = partition.fetched;
        partition.fetched += 1;
        let place = (offset - partition.committed) as usize;
        let born = partition.births.get(place).copied().unwrap_or_default();
        Job { id: partition.ids[place].into(), partition: number, offset, born, fetched: now, attempt: 1 }
    }

    /// All is settled up to and with this offset.
    pub fn finish(&mut self, number: u16, offset: u32) {
        let partition = &mut self.partitions[usize::from(number)];
        partition.finished = partition.finished.max(offset + 1);
    }

    pub fn commit(&mut self, number: u16) {
        let partition = &mut self.partitions[usize::from(number)];
        let count = (partition.finished - partition.committed) as usize;
        partition.ids.drain(..count);
        partition.births.drain(..count.min(partition.births.len()));
        partition.committed = partition.finished;
        self.lag -= count as u64;
    }

    /// A new owner starts from the committed offset. Returns how many messages it finds.
    pub fn rewind(&mut self, number: u16) -> usize {
        let partition = &mut self.partitions[usize::from(number)];
        partition.finished = partition.committed;
        partition.fetched = partition.committed;
        partition.ids.len()
    }

    pub fn is_finished(&self) -> bool {
        self.partitions.iter().all(|it| (it.finished - it.committed) as usize == it.ids.len())
    }
}
