//! A share consumer that counts the messages which its group will not deliver again. The trial ends by that count.

use std::collections::HashMap;
use std::time::Duration;

use crate::base::scheduling::ShareGroup;
use crate::journal::Journal;
use crate::journal::event::Counter;
use crate::kafka::{Ack, Message, Poll, ShareConsumer, ShareError};

/// A share consumer that counts the messages that its group will not deliver again.
pub struct CountingShareConsumer {
    consumer: ShareConsumer,
    group: ShareGroup,
    journal: &'static Journal,
    /// By partition and offset, the acknowledgements on their way whose receipts will close no message.
    not_closing: HashMap<(i32, i64), u32>,
}

impl CountingShareConsumer {
    pub fn new(
        consumer: ShareConsumer,
        group: ShareGroup,
        journal: &'static Journal,
    ) -> CountingShareConsumer {
        CountingShareConsumer { consumer, group, journal, not_closing: HashMap::new() }
    }

    pub fn assignment(&self) -> Result<Vec<i32>, ShareError> {
        self.consumer.assignment()
    }

    /// A last delivery needs no receipt to close its message: the broker archives what is not accepted.
    pub fn poll(&mut self, patience: Duration) -> Result<Poll, ShareError> {
        let poll = self.consumer.poll(patience);
        if let Ok(poll) = &poll {
            let last = poll.messages().filter(|message| self.group.is_last(message.delivery_count()));
            self.journal.add(Counter::Holding, poll.messages().len() as i64);
            self.journal.add(Counter::LastDeliveries, last.count() as i64);
        }
        self.read_receipts();
        poll
    }

    pub fn acknowledge<'a>(&mut self, acks: impl ExactSizeIterator<Item = (&'a Message, Ack)>) {
        let count = acks.len();
        for (message, ack) in acks {
            if ack == Ack::Release || self.group.is_last(message.delivery_count()) {
                *self.not_closing.entry((message.partition(), message.offset())).or_default() += 1;
            }
            self.consumer.acknowledge(message, ack);
        }
        self.journal.add(Counter::Holding, -(count as i64));
    }

    pub fn commit(&mut self) -> Result<(), ShareError> {
        let outcome = self.consumer.commit();
        self.read_receipts();
        outcome
    }

    pub fn leave(&mut self) {
        self.consumer.leave();
        self.read_receipts();
    }

    fn read_receipts(&mut self) {
        for receipt in self.consumer.take_receipts() {
            let closed =
                receipt.offsets.iter().filter(|offset| self.closes((receipt.partition, **offset))).count();
            match receipt.refused {
                true => self.journal.add(Counter::FailedCommits, 1),
                false => self.journal.add(Counter::Confirmed, closed as i64),
            }
        }
    }

    /// Whether the oldest acknowledgement on its way for this place closes its message.
    fn closes(&mut self, place: (i32, i64)) -> bool {
        if self.not_closing.is_empty() {
            return true;
        }
        let Some(count) = self.not_closing.remove(&place) else { return true };
        if count > 1 {
            self.not_closing.insert(place, count - 1);
        }
        false
    }
}
