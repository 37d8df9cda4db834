//! One member of a share group: it polls, works on each message in turn, and acknowledges it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::membership::{Locks, Membership};
use crate::clock::{self, TrialTime};
use crate::consumer::handler::{Claim, Handler, Job, Outcome};
use crate::consumer::{Commit, Context, client_properties};
use crate::event::{Counter, Eviction, ID_HEADER, MessageId, What, id_in};
use crate::kafka::{Ack, Message, Poll, SHARE_GROUPS_ARE_OFF, ShareError};
use crate::scheduling::ShareGroup;

/// Nothing can wake a poll, so this is how long an idle member takes to notice that it must stop.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Member {
    context: &'static Context,
    handler: &'static Handler,
    group: ShareGroup,
    membership: &'static Membership,
    /// By partition and offset, the acknowledgements on their way whose receipts will close no message.
    not_closing: HashMap<(i32, i64), u32>,
}

impl Member {
    pub fn join(context: &'static Context, handler: &'static Handler, group: ShareGroup) -> Result<Member> {
        let setup = &context.setup;
        let mut own = client_properties(&setup.design, context.index);
        own.insert("group.id".to_owned(), setup.name.clone());
        let mut consumer = context.kafka.share_consumer(&own)?;
        consumer.subscribe(&setup.name)?;
        Ok(Member {
            context,
            handler,
            group,
            membership: Membership::new(consumer),
            not_closing: HashMap::new(),
        })
    }

    /// Before the clock starts. Returns its partitions.
    pub fn stand_by(&mut self) -> Result<Vec<i32>> {
        // The broker sets a partition up at the first fetch, which no first message should pay for.
        if !self.context.setup.hold && self.context.control.start().is_none() {
            let poll = self.membership.consumer().poll(Duration::ZERO);
            match poll {
                Ok(poll) => self.work_through(poll)?,
                Err(error) => self.survive(error)?,
            }
        }
        self.membership.consumer().assignment().map_err(explained)
    }

    /// Until SIGTERM.
    pub fn work(mut self) -> Result<()> {
        let Context { control, journal, .. } = self.context;
        std::thread::sleep(clock::duration(control.start().unwrap_or_default() - clock::now()));
        let mut idle_since = None;
        while !control.stopping() {
            let poll = self.membership.consumer().poll(PATIENCE);
            self.read_receipts();
            match poll {
                Ok(poll) if poll.messages().len() == 0 => {}
                Ok(poll) => {
                    match idle_since {
                        Some(since) => journal.add(Counter::Fetch, clock::now() - since),
                        None => journal.record(clock::now(), What::Fetching),
                    }
                    self.work_through(poll)?;
                    idle_since = Some(clock::now());
                }
                Err(error) => self.survive(error)?,
            }
        }
        self.commit()?;
        self.membership.consumer().leave();
        Ok(())
    }

    fn work_through(&mut self, mut poll: Poll) -> Result<()> {
        let journal = self.context.journal;
        let fetched = clock::now();
        let until = fetched + self.group.lock.nanos();
        let ids = self.ids(&mut poll);
        let count = ids.len() as i64;
        self.membership.hold(Locks { ids: ids.clone(), until });
        journal.add(Counter::Holding, count);
        journal.add(Counter::Polled, count);
        journal.add(Counter::PolledSquares, count * count);

        let commits_each = self.context.setup.design.commit == Commit::Each;
        let messages: Vec<_> = ids.into_iter().zip(poll.messages()).collect();
        let mut expired_locks = 0;
        for together in messages.chunks(if commits_each { 1 } else { messages.len().max(1) }) {
            let acks: Vec<Ack> =
                together.iter().map(|(id, message)| self.handle(*id, message, fetched)).collect();
            let is_late = clock::now() > until;
            self.acknowledge(together, &acks, is_late);
            expired_locks += if is_late { together.len() as i64 } else { 0 };
            if commits_each {
                self.commit()?;
            }
        }
        if expired_locks > 0 {
            journal.add(Counter::ExpiredLocks, expired_locks);
            journal.add(Counter::LatePolls, 1);
            journal.add(Counter::LatePolled, count);
            journal.add(Counter::LatePollTime, clock::now() - fetched);
        }
        self.membership.hold(Locks::default());
        journal.add(Counter::Holding, -count);
        Ok(())
    }

    fn ids(&self, poll: &mut Poll) -> Vec<MessageId> {
        let found = match self.context.setup.headers {
            true => poll.numbers(ID_HEADER),
            false => poll.messages().map(|message| id_in(message.payload())).collect(),
        };
        found.into_iter().map(|id| id.expect("only lagbench writes to a trial's topic")).collect()
    }

    /// A member knows only how often a message was delivered, so that is the number of its attempt.
    fn handle(&self, id: MessageId, message: &Message, fetched: TrialTime) -> Ack {
        let context = self.context;
        let job = Job { attempt: message.delivery_count(), ..Job::of(id, message, fetched) };
        let is_wanted = || !context.control.stopping();
        if !is_wanted() {
            return Ack::Release;
        }
        if job.expires_at_fetch(context) {
            return Ack::Reject;
        }
        let claim = Claim { is_wanted: &is_wanted, signal: &|| () };
        match self.handler.deliver(job, claim, self.is_last_delivery(message)) {
            Outcome::Settled => Ack::Accept,
            Outcome::Again => Ack::Release,
            Outcome::GivenUp => Ack::Reject,
        }
    }

    fn is_last_delivery(&self, message: &Message) -> bool {
        u64::from(message.delivery_count()) >= self.group.max_deliveries
    }

    /// No receipt is needed to close a message at its last delivery: the broker archives what is not taken.
    fn acknowledge(&mut self, messages: &[(MessageId, &Message)], acks: &[Ack], is_late: bool) {
        let journal = self.context.journal;
        for ((id, message), ack) in messages.iter().zip(acks) {
            let is_last = self.is_last_delivery(message);
            if is_last || *ack == Ack::Release {
                *self.not_closing.entry((message.partition(), message.offset())).or_default() += 1;
            }
            if is_last && (is_late || *ack == Ack::Release) {
                journal.record(clock::now(), What::Archived { id: *id });
            }
            if is_last {
                journal.add(Counter::LastDeliveries, 1);
            }
        }
        let mut consumer = self.membership.consumer();
        for ((_, message), ack) in messages.iter().zip(acks) {
            consumer.acknowledge(message, *ack);
        }
    }

    fn commit(&mut self) -> Result<()> {
        let began = clock::now();
        let outcome = self.membership.consumer().commit();
        self.context.journal.add(Counter::Commit, clock::now() - began);
        self.read_receipts();
        outcome.or_else(|error| self.survive(error))
    }

    fn read_receipts(&mut self) {
        let receipts = self.membership.consumer().take_receipts();
        for receipt in receipts {
            let closed =
                receipt.offsets.iter().filter(|offset| self.closes((receipt.partition, **offset))).count();
            match receipt.refused {
                true => self.context.journal.add(Counter::FailedCommits, 1),
                false => self.context.journal.add(Counter::Confirmed, closed as i64),
            }
        }
    }

    /// Whether the oldest acknowledgement on its way for this place is its message's last.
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

    /// Fails if the group has refused this member for good.
    fn survive(&self, error: ShareError) -> Result<()> {
        match error.code {
            Code::PollExceeded => {
                self.context.journal.record(clock::now(), What::Evicted(Eviction::PollInterval))
            }
            Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed => return Err(explained(error)),
            _ if error.fatal => return Err(explained(error)),
            _ => self.context.journal.note(&format!("a fetch failed: {error}")),
        }
        Ok(())
    }
}

fn explained(error: ShareError) -> anyhow::Error {
    match error.code {
        Code::UnsupportedVersion | Code::UnsupportedFeature => anyhow!("{SHARE_GROUPS_ARE_OFF} ({error})"),
        _ => error.into(),
    }
}
