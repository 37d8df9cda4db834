//! One member of a share group: it polls, works on each message in turn, and acknowledges it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::CountingShareConsumer;
use super::membership::{Locks, POLL, ShareMembership};
use crate::base::clock::{self, TrialTime};
use crate::base::scheduling::ShareGroup;
use crate::consumer::drivers::real::{block_on, first_attempt};
use crate::consumer::engine::{Claim, DeliveryOutcome, Handler, Job};
use crate::consumer::{Commit, RealDriver};
use crate::journal::event::{Counter, EventKind, Eviction, ID_HEADER, MessageId, id_in};
use crate::kafka::{Ack, Message, Poll, SHARE_GROUPS_ARE_OFF, ShareError};

/// One member of a share group, with a thread of its own.
pub struct ShareMember {
    driver: &'static RealDriver,
    handler: &'static Handler<&'static RealDriver>,
    group: ShareGroup,
    membership: &'static ShareMembership,
}

impl ShareMember {
    pub fn join(
        driver: &'static RealDriver,
        handler: &'static Handler<&'static RealDriver>,
        group: ShareGroup,
    ) -> Result<ShareMember> {
        let setup = &driver.setup;
        let mut own = setup.design.client_properties(driver.index);
        own.insert("group.id".to_owned(), setup.name.clone());
        let mut consumer = driver.kafka.share_consumer(&own)?;
        consumer.subscribe(&setup.name)?;
        let membership = ShareMembership::new(CountingShareConsumer::new(consumer, group, driver.journal));
        Ok(ShareMember { driver, handler, group, membership })
    }

    /// Before the clock starts. Returns its partitions.
    pub fn stand_by(&self) -> Result<Vec<i32>> {
        // The broker sets a partition up at the first fetch, which no first message should pay for.
        if !self.driver.setup.hold && self.driver.control.start().is_none() {
            let poll = self.membership.client().poll(Duration::ZERO);
            match poll {
                Ok(poll) => self.work_through(poll)?,
                Err(error) => self.survive(error)?,
            }
        }
        self.membership.client().assignment().map_err(explained)
    }

    /// Until SIGTERM.
    pub fn work(self) -> Result<()> {
        let RealDriver { control, journal, .. } = self.driver;
        std::thread::sleep(clock::duration(control.start().unwrap_or_default() - clock::now()));
        let mut idle_since = None;
        while !control.stopping() {
            let poll = self.membership.client().poll(POLL);
            match poll {
                Ok(poll) if poll.messages().len() == 0 => {}
                Ok(poll) => {
                    match idle_since {
                        Some(since) => journal.add(Counter::Fetch, clock::now() - since),
                        None => journal.record(clock::now(), EventKind::Fetching),
                    }
                    self.work_through(poll)?;
                    idle_since = Some(clock::now());
                }
                Err(error) => self.survive(error)?,
            }
        }
        self.commit()?;
        self.membership.client().leave();
        Ok(())
    }

    fn work_through(&self, mut poll: Poll) -> Result<()> {
        let journal = self.driver.journal;
        let fetched = clock::now();
        let until = fetched + self.group.lock.nanos();
        let ids = self.ids(&mut poll);
        let count = ids.len() as i64;
        self.membership.hold(Locks { ids: ids.clone(), until });
        journal.add(Counter::Polled, count);
        journal.add(Counter::PolledSquares, count * count);

        let commits_each = self.driver.setup.design.commit == Commit::Each;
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
        Ok(())
    }

    fn ids(&self, poll: &mut Poll) -> Vec<MessageId> {
        let found = match self.driver.setup.headers {
            true => poll.numbers(ID_HEADER),
            false => poll.messages().map(|message| id_in(message.payload())).collect(),
        };
        found.into_iter().map(|id| id.expect("only lagbench writes to a trial's topic")).collect()
    }

    /// A member knows only how often a message was delivered, so that is the number of its attempt.
    fn handle(&self, id: MessageId, message: &Message, fetched: TrialTime) -> Ack {
        let driver = self.driver;
        let job = Job { attempt: message.delivery_count(), ..first_attempt(id, message, fetched) };
        let is_wanted = || !driver.control.stopping();
        if !is_wanted() {
            return Ack::Release;
        }
        if job.expires_at_fetch(&driver) {
            return Ack::Reject;
        }
        let claim = Claim { is_wanted: &is_wanted, signal: &|| () };
        match block_on(self.handler.deliver(job, claim, self.group.is_last(job.attempt))) {
            DeliveryOutcome::Settled => Ack::Accept,
            DeliveryOutcome::Redeliver => Ack::Release,
            DeliveryOutcome::GivenUp => Ack::Reject,
        }
    }

    fn acknowledge(&self, messages: &[(MessageId, &Message)], acks: &[Ack], is_late: bool) {
        let all = messages.iter().zip(acks);
        for ((id, message), ack) in all.clone() {
            if (is_late || *ack == Ack::Release) && self.group.is_last(message.delivery_count()) {
                self.driver.journal.record(clock::now(), EventKind::Archived { id: *id });
            }
        }
        self.membership.client().acknowledge(all.map(|((_, message), ack)| (*message, *ack)));
    }

    fn commit(&self) -> Result<()> {
        let began = clock::now();
        let outcome = self.membership.client().commit();
        self.driver.journal.add(Counter::Commit, clock::now() - began);
        outcome.or_else(|error| self.survive(error))
    }

    /// Fails if the group has refused this member for good.
    fn survive(&self, error: ShareError) -> Result<()> {
        match error.code {
            Code::PollExceeded => {
                self.driver.journal.record(clock::now(), EventKind::Evicted(Eviction::PollInterval))
            }
            Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed => return Err(explained(error)),
            _ if error.fatal => return Err(explained(error)),
            _ => self.driver.journal.note(&format!("a fetch failed: {error}")),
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
