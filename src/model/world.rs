//! What all tasks of one predicted trial share.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::clock::{Bell, Clock};
use super::costs;
use super::topic::{Job, Topic};
use crate::analysis::PredictedEviction;
use crate::base::clock::{Nanos, TrialTime, seconds};
use crate::consumer::{Design, Role, Setup};
use crate::journal::Journal;
use crate::journal::event::{Counter, EventKind, MessageId};
use crate::load::Traffic;

pub struct World {
    pub clock: Clock,
    pub start: TrialTime,
    pub setup: Setup,
    pub traffic: Rc<Traffic>,
    /// Of all the consumer's processes together.
    pub journal: Journal,
    pub topic: RefCell<Topic>,
    /// What `[network]` adds.
    pub kafka_round_trip: Nanos,
    pub redis_round_trip: Nanos,
    /// The retry topics, and then the dead-letter queue.
    pub relays: Vec<RelayQueue>,
    pub dead_letters: RefCell<Vec<MessageId>>,
    /// Messages that an instance has taken or passed on, so that no offset shows them to be unfinished.
    pub owed: Cell<i64>,
    pub eviction: Cell<Option<PredictedEviction>>,
}

/// Failed messages, each with when its next attempt is due.
pub struct RelayQueue {
    pub role: Role,
    pub waiting: RefCell<VecDeque<(Job, TrialTime)>>,
    pub news: Bell,
}

impl World {
    pub fn design(&self) -> &Design {
        &self.setup.design
    }

    pub fn record(&self, kind: EventKind) {
        self.journal.record(self.clock.now(), kind);
    }

    pub fn owe(&self, messages: i64) {
        self.owed.set(self.owed.get() + messages);
    }

    /// Lets time pass, and books it.
    pub async fn spend(&self, counter: Counter, length: Nanos) {
        self.clock.sleep(length).await;
        self.journal.add(counter, length);
    }

    pub fn broker_request(&self) -> Nanos {
        costs::BROKER_REQUEST + self.kafka_round_trip
    }

    /// What follows an eviction depends on the moment, so the prediction ends here.
    pub fn evict(&self, at: TrialTime, by_one_call: bool) {
        self.eviction.set(Some(PredictedEviction { time_s: seconds(at - self.start), by_one_call }));
        self.clock.stop();
    }
}
