//! A message as a strategy gets it.

use crate::base::clock::TrialTime;
use crate::consumer::handler::Job;
use crate::journal::event::MessageId;
use crate::kafka::Message;

pub struct Delivery {
    pub id: MessageId,
    pub message: Message,
    pub fetched: TrialTime,
}

impl Delivery {
    /// Its partition and offset.
    pub fn place(&self) -> (i32, i64) {
        (self.message.partition(), self.message.offset())
    }

    pub fn job(&self) -> Job<'_> {
        Job::of(self.id, &self.message, self.fetched)
    }
}
