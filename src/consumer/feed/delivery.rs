//! A message as a strategy gets it.

use crate::clock::TrialTime;
use crate::consumer::handler::Job;
use crate::event::MessageId;
use crate::kafka::Message;

pub struct Delivery {
    pub id: MessageId,
    pub message: Message,
    pub fetched: TrialTime,
}

impl Delivery {
    pub fn job(&self) -> Job<'_> {
        Job::of(self.id, &self.message, self.fetched)
    }
}
