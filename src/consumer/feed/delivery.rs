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
        let message = &self.message;
        Job {
            id: self.id,
            key: message.key(),
            payload: message.payload(),
            timestamp_ms: message.timestamp(),
            partition: message.partition(),
            offset: message.offset(),
            fetched: self.fetched,
            attempt: 1,
        }
    }
}
