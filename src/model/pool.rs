//! A pool of threads inside the instance, with the real one's board.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::clock::{Bell, Waiter};
use super::gate::{Claim, LOOK_UP_EVERY};
use super::handler::Handler;
use super::member::Member;
use super::topic::Job;
use crate::base::clock::{MILLISECOND, TrialTime};
use crate::base::scheduling::{Order, Scheduling};
use crate::consumer::{Commit, InFlightTracker, refill_at};
use crate::journal::event::{Counter, Stage};

struct Pool {
    member: Rc<Member>,
    handler: Handler,
    board: RefCell<InFlightTracker<Job>>,
    /// A thread is made when it is first needed.
    unmade_threads: Cell<u64>,
    idle_threads: RefCell<Vec<Waiter>>,
    room: Bell,
    refill_at: usize,
    committing_until: Cell<TrialTime>,
    has_uncommitted: Cell<bool>,
}

pub async fn run(member: Rc<Member>, handler: Handler, scheduling: Scheduling, threads: u64) {
    let world = Rc::clone(&member.world);
    let most = scheduling.buffer.expect("a pool declares its buffer") as usize;
    let pool = Rc::new(Pool {
        member,
        handler,
        board: InFlightTracker::new(world.setup.partitions).into(),
        unmade_threads: threads.into(),
        idle_threads: RefCell::default(),
        room: Bell::default(),
        refill_at: refill_at(most),
        committing_until: Cell::default(),
        has_uncommitted: Cell::default(),
    });
    let mut taken = Vec::new();
    loop {
        if pool.member.must_release() {
            pool.wind_down().await;
            if !pool.member.release() {
                return;
            }
        }
        let held = pool.board.borrow().held();
        if held > pool.refill_at {
            pool.wait_for_room().await;
            continue;
        }
        pool.member.take(most - held, TrialTime::NEVER, &mut taken).await;
        for job in taken.drain(..) {
            pool.add(job, scheduling.order);
        }
        pool.wake_a_thread();
    }
}

impl Pool {
    fn add(&self, job: Job, order: Order) {
        let lane = match order {
            Order::Key => {
                let key = self.member.world.traffic.key(job.id).unwrap_or(u32::MAX);
                Some(u64::from(job.partition) << 32 | u64::from(key))
            }
            Order::Partition => Some(job.partition.into()),
            Order::None => None,
        };
        let expired = self.handler.expires(&job, Stage::Fetch);
        self.board.borrow_mut().add(
            (job.partition.into(), job.offset.into()),
            lane,
            (!expired).then_some(job),
        );
        if expired {
            self.member.let_go(1);
            self.mark_prefix(job.partition);
        }
    }

    /// False if the partition's finished prefix has not grown.
    fn mark_prefix(&self, partition: u16) -> bool {
        let last = self.board.borrow_mut().advance_one(partition.into());
        self.member.mark_finished(last.map(|offset| (partition, offset as u32)));
        last.is_some()
    }

    /// Each thread wakes the next, as in the real pool.
    fn wake_a_thread(self: &Rc<Self>) {
        let clock = &self.member.world.clock;
        if !self.board.borrow().has_ready() {
            return;
        }
        if let Some(idle) = self.idle_threads.borrow_mut().pop() {
            clock.wake(idle, clock.now());
        } else if let Some(left) = self.unmade_threads.get().checked_sub(1) {
            self.unmade_threads.set(left);
            clock.spawn(Some(self.member.number), Rc::clone(self).serve());
        }
    }

    async fn serve(self: Rc<Self>) {
        let member = &*self.member;
        let clock = &member.world.clock;
        let mut jobs = Vec::new();
        loop {
            let next = self.board.borrow_mut().start();
            let Some((ticket, job)) = next else {
                self.idle_threads.borrow_mut().push(clock.waiter());
                clock.sleep_until(TrialTime::NEVER).await;
                continue;
            };
            self.wake_a_thread();
            jobs.clear();
            jobs.push(job);
            let settled = member.is_wanted() && self.handler.process(&mut jobs, member).await;
            member.let_go(1);
            self.board.borrow_mut().end(ticket, settled);
            if self.board.borrow().held() == self.refill_at {
                self.room.ring(clock);
            }
            if member.world.design().commit == Commit::Each {
                self.wake_a_thread();
                self.commit_in_turn(job.partition).await;
            } else {
                self.mark_prefix(job.partition);
            }
        }
    }

    /// One commit is made at a time, by whichever thread finds that a prefix has grown since the last.
    async fn commit_in_turn(&self, partition: u16) {
        let world = &self.member.world;
        if self.mark_prefix(partition) {
            self.has_uncommitted.set(true);
        }
        while world.clock.now() < self.committing_until.get() {
            world.clock.sleep_until(self.committing_until.get()).await;
        }
        if self.has_uncommitted.take() {
            self.committing_until.set(world.clock.now() + world.broker_request());
            self.member.await_commit().await;
        }
    }

    async fn wait_for_room(&self) {
        let world = &self.member.world;
        let began = world.clock.now();
        self.room.wait(&world.clock, (began + LOOK_UP_EVERY).min(self.member.revoked_at())).await;
        let has_idle_threads = self.unmade_threads.get() > 0 || !self.idle_threads.borrow().is_empty();
        if has_idle_threads && !self.board.borrow().has_ready() {
            world.journal.add(Counter::BufferFull, world.clock.now() - began);
        }
    }

    /// What is finished behind an unfinished message is done again by the partition's next owner.
    async fn wind_down(&self) {
        loop {
            self.board.borrow_mut().drop_waiting(|_| true);
            if self.board.borrow().held() == 0 {
                return self.board.borrow_mut().forget(|_| true);
            }
            self.member.world.clock.sleep(MILLISECOND).await;
        }
    }
}
