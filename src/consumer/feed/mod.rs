//! Hands a strategy its messages, and tells it when partitions must be given up.
//!
//! Invariant: partitions are released only by `release`, which a strategy calls once nothing of
//! theirs is being worked on. So no offset is ever stored for a partition that has moved.

mod assignment;
mod commits;
mod delivery;
mod events;
mod member;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;

use super::{Context, Role};
use crate::base::clock::{self, MILLISECOND, Nanos, TrialTime};
use crate::journal::event::{Counter, EventKind, ID_HEADER, id_in};
use crate::kafka::{FetchQueue, Message};
pub use delivery::Delivery;
use events::GroupEvents;
pub use member::{Member, halt};

/// The longest that an idle feed waits before it looks at the group again.
pub const PATIENCE: Duration = Duration::from_millis(10);
/// Messages taken from librdkafka's own prefetch at once, which spares a lock for each.
const AT_ONCE: usize = 1024;

pub struct Feed {
    pub member: &'static Member,
    context: &'static Context,
    inbox: FetchQueue<GroupEvents>,
    prefetched: VecDeque<Message>,
    holding_back: bool,
    signalled: TrialTime,
    /// Time spent waiting since the last message. It counts only if another comes.
    waited: Nanos,
    fetching: bool,
}

impl Feed {
    pub fn join(context: &'static Context) -> Result<Feed> {
        let member = Member::join(context)?;
        let inbox = member.inbox();
        let holding_back = context.setup.hold && context.role == Role::Instance;
        context.journal.set(Counter::Ready, 1);
        let prefetched = VecDeque::new();
        Ok(Feed {
            member,
            context,
            inbox,
            prefetched,
            holding_back,
            signalled: TrialTime::ORIGIN,
            waited: 0,
            fetching: false,
        })
    }

    /// For a strategy that has nothing in progress between polls. False once it is told to stop.
    pub fn poll(&mut self, most: usize, into: &mut Vec<Delivery>) -> Result<bool> {
        into.clear();
        self.release()?;
        self.take(most, PATIENCE, into)?;
        Ok(!into.is_empty() || !self.context.control.stopping())
    }

    /// Signals liveness and appends up to `most` messages. None come while a release is awaited.
    pub fn take(&mut self, most: usize, patience: Duration, into: &mut Vec<Delivery>) -> Result<()> {
        let mut now = clock::now();
        // Signals under a millisecond apart tell the group nothing new.
        if now - self.signalled > MILLISECOND {
            self.member.signal();
            self.signalled = now;
            self.member.check()?;
            self.member.assignment.accept(&self.inbox, self.holding_back)?;
            if self.holding_back && self.context.control.started() {
                self.holding_back = false;
                self.member.assignment.resume()?;
            }
        }
        if most == 0 || self.member.assignment.must_release() || self.context.control.stopping() {
            std::thread::sleep(patience);
            return Ok(());
        }
        if self.prefetched.is_empty() {
            let fetched = self.inbox.take(AT_ONCE, patience);
            for message in fetched {
                match message.error() {
                    None => self.prefetched.push_back(message),
                    Some(code) => self.context.journal.note(&format!("a fetch failed: {code}")),
                }
            }
            let began = std::mem::replace(&mut now, clock::now());
            self.waited += if self.fetching { now - began } else { 0 };
            if self.prefetched.is_empty() {
                self.member.commits.flush_if_told();
                return Ok(());
            }
            self.context.journal.add(Counter::Fetch, std::mem::take(&mut self.waited));
            if !std::mem::replace(&mut self.fetching, true) && self.context.role == Role::Instance {
                self.context.journal.record(now, EventKind::Fetching);
            }
        }
        let first = into.len();
        let headers = self.context.setup.headers || self.context.role != Role::Instance;
        into.extend(self.prefetched.drain(..most.min(self.prefetched.len())).map(|mut message| {
            let id = if headers { message.number(ID_HEADER) } else { id_in(message.payload()) };
            Delivery { id: id.expect("only lagbench writes to a trial's topic"), message, fetched: now }
        }));
        if self.member.commits.come_before_work() {
            let mut taken = into.split_off(first);
            self.commit_ahead(&mut taken);
            into.append(&mut taken);
        }
        Ok(())
    }

    /// Commits past these messages. Drops those whose partition goes before that succeeds.
    fn commit_ahead(&self, taken: &mut Vec<Delivery>) {
        let member = self.member;
        while !member.commits.try_ahead(taken) {
            std::thread::sleep(Duration::from_millis(50));
            member.signal();
            let gone = |delivery: &mut Delivery| member.assignment.is_revoked(delivery.message.partition());
            member.commits.let_go(&taken.extract_if(.., gone).collect::<Vec<_>>());
        }
    }

    /// Gives up the partitions that the group wants back, if any.
    pub fn release(&mut self) -> Result<()> {
        if self.member.assignment.must_release() {
            self.prefetched.retain(|message| !self.member.assignment.is_revoked(message.partition()));
            self.member.assignment.release()?;
            self.signalled = TrialTime::ORIGIN;
        }
        Ok(())
    }
}
