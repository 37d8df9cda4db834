//! What is still owed? Once the consumers have gone, each place where a message can wait is asked.

use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::Message;
use rdkafka::error::KafkaResult;
use rdkafka::message::{BorrowedMessage, Headers};

use crate::analysis::{FinalBrokerState, GroupProgress};
use crate::base::clock::{self, Nanos, SECOND, TrialTime};
use crate::consumer::Queues;
use crate::journal::event::{Counter, Counters, ID_HEADER, MessageId};
use crate::kafka::{self, Connection, GroupOffsets, GroupPositions, ShareBacklog};
use crate::run::Observer;
use crate::run::share_group::ShareTimes;

/// After this, the user is told what is being waited for.
const SLOW_ANSWER: Nanos = 5 * SECOND;

pub trait Source {
    /// Adds what it holds.
    fn tell(&mut self, found: &mut FinalBrokerState) -> Result<()>;
}

/// A topic, and the group of its name.
pub struct Topic<'a> {
    pub name: String,
    pub offsets: &'a GroupOffsets,
    pub kafka: &'a Connection,
    /// How long the broker may take to answer again.
    pub patience: Duration,
    pub observer: &'a dyn Observer,
}

/// The trial's own topic, with one committed offset for each partition.
pub struct ConsumerGroup<'a>(pub Topic<'a>);

/// The trial's own topic, of which each message is acknowledged by itself.
pub struct ShareGroup<'a> {
    pub topic: Topic<'a>,
    pub times: ShareTimes,
    /// Of all the trial's processes.
    pub totals: Counters,
    /// When a member may last have taken a lock.
    pub last_busy: TrialTime,
}

pub struct RetryTopic<'a>(pub Topic<'a>);

pub struct DeadLetterTopic<'a>(pub Topic<'a>);

impl Topic<'_> {
    fn ask<T>(&self, question: impl Fn(&GroupOffsets, Duration) -> KafkaResult<T>) -> Result<T> {
        let ask = || match question(self.offsets, self.offsets.timeout()) {
            Ok(answer) => Some(Some(answer)),
            Err(_) => self.observer.is_interrupted().then_some(None),
        };
        clock::poll(self.patience, Duration::from_millis(100), ask)
            .flatten()
            .context("the broker stopped answering, so the trial cannot be audited")
    }

    fn tell_bounds(&self, ends: &[i64], found: &mut FinalBrokerState) -> Result<()> {
        found.starts = self.offsets.starts()?;
        found.records = ends.iter().sum::<i64>() as u64;
        Ok(())
    }

    fn read_ids(&self, from: &[i64], ends: &[i64], into: &mut Vec<MessageId>) -> Result<()> {
        kafka::read_back(self.kafka, &self.name, from, ends, |message| into.extend(id_of(message)))
    }
}

impl Source for ConsumerGroup<'_> {
    fn tell(&mut self, found: &mut FinalBrokerState) -> Result<()> {
        let GroupPositions { committed, ends } = self.0.ask(GroupOffsets::positions)?;
        found.progress = GroupProgress::Committed(committed);
        self.0.tell_bounds(&ends, found)
    }
}

impl Source for ShareGroup<'_> {
    fn tell(&mut self, found: &mut FinalBrokerState) -> Result<()> {
        let topic = &self.topic;
        let ends = topic.ask(GroupOffsets::ends)?;
        topic.tell_bounds(&ends, found)?;
        let unconfirmed = found.records.saturating_sub(self.totals[Counter::Confirmed] as u64);
        if unconfirmed == 0 {
            found.progress = GroupProgress::Deliverable(vec![Vec::new(); ends.len()]);
            return Ok(());
        }
        let at_most = unconfirmed.saturating_sub(self.totals[Counter::LastDeliveries] as u64);
        // A member that was killed may have left locks behind, and now and then so does one that left in good order.
        let began = clock::now();
        let unlocked = self.last_busy + self.times.lock + self.times.assigning;
        let may_be_locked = |count| {
            let may = count < at_most && clock::now() < unlocked;
            if may && clock::now() - began > SLOW_ANSWER {
                let left_s = (unlocked - clock::now()) / SECOND;
                topic.observer.status(&|| {
                    format!("Waiting up to {left_s}s for the share group's last locks to expire")
                });
            }
            may
        };
        let rest = ShareBacklog {
            name: &topic.name,
            ends: &ends,
            session: self.times.session,
            may_be_locked: &may_be_locked,
            is_interrupted: &|| topic.observer.is_interrupted(),
        };
        let runs = rest.take(topic.kafka).context("cannot ask the share group for what is left")?;
        found.progress = GroupProgress::Deliverable(runs);
        Ok(())
    }
}

impl Source for RetryTopic<'_> {
    fn tell(&mut self, found: &mut FinalBrokerState) -> Result<()> {
        let GroupPositions { committed, ends } = self.0.ask(GroupOffsets::positions)?;
        self.0.read_ids(&committed, &ends, &mut found.queued)
    }
}

impl Source for DeadLetterTopic<'_> {
    fn tell(&mut self, found: &mut FinalBrokerState) -> Result<()> {
        self.0.read_ids(&[0], &self.0.ask(GroupOffsets::ends)?, &mut found.dead)
    }
}

impl Source for Queues {
    fn tell(&mut self, found: &mut FinalBrokerState) -> Result<()> {
        self.queued(|id| found.queued.push(id))
            .context("Redis stopped answering, so the trial cannot be audited")?;
        self.dead(|id| found.dead.push(id))
    }
}

fn id_of(message: &BorrowedMessage<'_>) -> Option<MessageId> {
    let header = message.headers()?.iter().find(|header| header.key.as_bytes() == ID_HEADER.to_bytes())?;
    str::from_utf8(header.value?).ok()?.parse().ok()
}
