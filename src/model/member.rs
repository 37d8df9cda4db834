//! An instance as its group sees it: the messages that it is sent, its commits, and its signs of life.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::clock::Bell;
use super::costs;
use super::gate::Claim;
use super::topic::Job;
use super::world::World;
use crate::base::clock::{Nanos, TrialTime};
use crate::consumer::Commit;
use crate::journal::event::{Counter, EventKind};

pub struct Member {
    pub world: Rc<World>,
    /// No other process has had it.
    pub number: usize,
    /// Its commits and heartbeats count from here.
    pub born: TrialTime,
    partitions: RefCell<Vec<u16>>,
    /// The partition of each message that it is yet to take, and when each of the last ones gets here.
    inbox: RefCell<VecDeque<u16>>,
    on_their_way: RefCell<VecDeque<TrialTime>>,
    /// When the broker last answered its fetch, or will.
    answered: Cell<TrialTime>,
    pub news: Bell,
    /// When it hears that it must give up its partitions.
    revoked_at: Cell<TrialTime>,
    pub is_stopping: Cell<bool>,
    has_fetched: Cell<bool>,
    /// The longest allowed between two signals, unless it signals throughout.
    poll_interval: Option<Nanos>,
    /// `None` while it waits for messages.
    silent_since: Cell<Option<TrialTime>>,
    call_began: Cell<TrialTime>,
}

impl Member {
    pub fn new(world: &Rc<World>, number: usize, born: TrialTime, poll_interval: Option<Nanos>) -> Member {
        Member {
            world: Rc::clone(world),
            number,
            born,
            partitions: RefCell::default(),
            inbox: RefCell::default(),
            on_their_way: RefCell::default(),
            answered: Cell::default(),
            news: Bell::default(),
            revoked_at: TrialTime::NEVER.into(),
            is_stopping: false.into(),
            has_fetched: false.into(),
            poll_interval,
            silent_since: None.into(),
            call_began: Cell::default(),
        }
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.borrow().len()
    }

    pub fn assign(&self, partitions: Vec<u16>, message_bytes: u64) {
        let mut topic = self.world.topic.borrow_mut();
        let mut left: Vec<(u16, usize)> =
            partitions.iter().map(|number| (*number, topic.rewind(*number))).collect();
        let fetched_at_once = (costs::FETCH_BYTES / message_bytes).max(1) as usize;
        while !left.is_empty() {
            for (number, count) in &mut left {
                let part = fetched_at_once.min(*count);
                self.inbox.borrow_mut().extend(std::iter::repeat_n(*number, part));
                *count -= part;
            }
            left.retain(|(_, count)| *count > 0);
        }
        self.partitions.replace(partitions);
        self.news.ring(&self.world.clock);
    }

    /// A message has reached one of its partitions. A far broker can answer only once in each round trip.
    pub fn deliver(&self, partition: u16) {
        if self.partitions.borrow().is_empty() {
            return;
        }
        let now = self.world.clock.now();
        let round_trip = self.world.kafka_round_trip;
        self.inbox.borrow_mut().push_back(partition);
        if round_trip > 0 {
            if self.answered.get() < now {
                self.answered.set(now.max(self.answered.get() + round_trip));
            }
            self.count_ready();
            self.on_their_way.borrow_mut().push_back(self.answered.get() + round_trip / 2);
        }
        self.news.ring(&self.world.clock);
    }

    fn count_ready(&self) -> usize {
        let mut on_their_way = self.on_their_way.borrow_mut();
        while on_their_way.front().is_some_and(|at| *at <= self.world.clock.now()) {
            on_their_way.pop_front();
        }
        self.inbox.borrow().len() - on_their_way.len()
    }

    /// Appends up to `most` messages as soon as there are any. None come after `until`, or while it must release.
    pub async fn take(&self, most: usize, until: TrialTime, into: &mut Vec<Job>) {
        let world = &self.world;
        self.signal();
        self.silent_since.set(None);
        let began = world.clock.now();
        while self.count_ready() == 0 && !self.must_release() && world.clock.now() < until {
            let next = self.on_their_way.borrow().front().copied().unwrap_or(TrialTime::NEVER);
            self.news.wait(&world.clock, until.min(next).min(self.revoked_at.get())).await;
        }
        let now = world.clock.now();
        let count = if self.must_release() { 0 } else { most.min(self.count_ready()) };
        if count == 0 {
            return;
        }
        if self.has_fetched.replace(true) {
            world.journal.add(Counter::Fetch, now - began);
        } else {
            world.record(EventKind::Fetching);
        }
        let first = into.len();
        for partition in self.inbox.borrow_mut().drain(..count) {
            into.push(world.topic.borrow_mut().fetch(partition, now));
        }
        world.owe(self.committed_ahead(count));
        if world.design().commit == Commit::BeforeWork {
            self.mark_finished(into[first..].iter().map(|job| (job.partition, job.offset)));
            self.await_commit().await;
        }
    }

    fn committed_ahead(&self, taken: usize) -> i64 {
        if self.world.design().commit == Commit::BeforeWork { taken as i64 } else { 0 }
    }

    /// So many of the messages that it took are settled.
    pub fn let_go(&self, count: usize) {
        self.world.owe(-self.committed_ahead(count));
    }

    pub fn mark_finished(&self, places: impl IntoIterator<Item = (u16, u32)>) {
        let mut topic = self.world.topic.borrow_mut();
        for (partition, offset) in places {
            topic.finish(partition, offset);
        }
    }

    /// These messages are settled, and so is all before them in their partitions.
    pub async fn finished(&self, jobs: &[Job]) {
        self.let_go(jobs.len());
        self.mark_finished(jobs.iter().map(|job| (job.partition, job.offset)));
        if self.world.design().commit == Commit::Each {
            self.await_commit().await;
        }
    }

    pub async fn await_commit(&self) {
        self.world.spend(Counter::Commit, self.world.broker_request()).await;
        self.commit();
    }

    pub fn commit(&self) {
        let mut topic = self.world.topic.borrow_mut();
        for partition in self.partitions.borrow().iter() {
            topic.commit(*partition);
        }
    }

    pub fn revoke(&self, at: TrialTime) {
        self.revoked_at.set(at.min(self.revoked_at.get()));
        self.news.ring(&self.world.clock);
    }

    pub fn revoked_at(&self) -> TrialTime {
        self.revoked_at.get()
    }

    pub fn must_release(&self) -> bool {
        self.world.clock.now() >= self.revoked_at.get()
    }

    /// Commits what is finished, and gives up all partitions. False if it is to stop too.
    pub fn release(&self) -> bool {
        self.commit();
        self.partitions.take();
        self.inbox.take();
        self.on_their_way.take();
        self.revoked_at.set(TrialTime::NEVER);
        !self.is_stopping.get()
    }

    /// A call begins, with all its retries.
    pub fn begin_call(&self) {
        let now = self.world.clock.now();
        self.call_began.set(now);
        self.silent_since.set(self.silent_since.get().or(Some(now)));
    }

    /// Ends the prediction if it has been silent for too long.
    pub fn check_silence(&self) {
        let (Some(since), Some(allowed)) = (self.silent_since.get(), self.poll_interval) else { return };
        let now = self.world.clock.now();
        if now - since > allowed {
            let by_one_call = now - self.call_began.get().max(since) > allowed;
            self.world.evict(since + allowed, by_one_call);
        }
    }
}

impl Claim for Member {
    fn is_wanted(&self) -> bool {
        !self.must_release()
    }

    fn signal(&self) {
        self.check_silence();
        self.silent_since.set(self.silent_since.get().map(|_| self.world.clock.now()));
    }
}
