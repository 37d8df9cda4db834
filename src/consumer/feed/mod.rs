//! Hands a strategy its messages, and tells it when partitions must be given up.
//!
//! Invariant: partitions are released only by `release`, which a strategy calls once nothing of
//! theirs is being worked on. So no offset is ever stored for a partition that has moved.

mod member;
mod properties;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;

use super::handler::Job;
use super::{Commit, Context, Role};
use crate::clock::{self, MILLISECOND, Nanos};
use crate::event::{Counter, ID_HEADER, MessageId, What, id_in};
use crate::kafka::{Inbox, Message};
use member::Events;
pub use member::{Member, halt};
pub use properties::client_properties;

/// The longest that an idle feed waits before it looks at the group again.
pub const PATIENCE: Duration = Duration::from_millis(10);
/// Messages taken from librdkafka's own prefetch at once, which spares a lock for each.
const AT_ONCE: usize = 1024;

pub struct Delivery {
    pub id: MessageId,
    pub message: Message,
    pub fetched: Nanos,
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

pub struct Feed {
    pub member: &'static Member,
    context: &'static Context,
    inbox: Inbox<Events>,
    prefetched: VecDeque<Message>,
    holding_back: bool,
    signalled: Nanos,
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
            signalled: 0,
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
            self.member.accept(&self.inbox, self.holding_back)?;
            if self.holding_back && self.context.control.started() {
                self.holding_back = false;
                self.member.resume()?;
            }
        }
        if most == 0 || self.member.must_release() || self.context.control.stopping() {
            std::thread::sleep(patience);
            return Ok(());
        }
        if self.prefetched.is_empty() {
            let fetched = self.inbox.take(AT_ONCE, patience);
            self.prefetched.extend(fetched.filter(|message| self.member.is_record(message)));
            let began = std::mem::replace(&mut now, clock::now());
            self.waited += if self.fetching { now - began } else { 0 };
            if self.prefetched.is_empty() {
                self.member.idle();
                return Ok(());
            }
            self.context.journal.add(Counter::Fetch, std::mem::take(&mut self.waited));
            if !std::mem::replace(&mut self.fetching, true) && self.context.role == Role::Instance {
                self.context.journal.record(now, What::Fetching);
            }
        }
        let first = into.len();
        let headers = self.context.setup.headers || self.context.role != Role::Instance;
        into.extend(self.prefetched.drain(..most.min(self.prefetched.len())).map(|mut message| {
            let id = if headers { message.number(ID_HEADER) } else { id_in(message.payload()) };
            Delivery { id: id.expect("only lagbench writes to a trial's topic"), message, fetched: now }
        }));
        if self.member.commit == Commit::BeforeWork {
            let mut taken = into.split_off(first);
            self.member.commit_ahead(&mut taken);
            into.append(&mut taken);
        }
        Ok(())
    }

    /// Gives up the partitions that the group wants back, if any.
    pub fn release(&mut self) -> Result<()> {
        if self.member.must_release() {
            self.prefetched.retain(|message| !self.member.is_revoked(message.partition()));
            self.member.release()?;
            self.signalled = 0;
        }
        Ok(())
    }
}
