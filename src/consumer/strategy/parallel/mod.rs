//! A pool of threads inside the instance, which commits only the finished prefix of each partition.

mod board;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Declaration;
use crate::base::clock;
use crate::base::scheduling::{Concurrency, Liveness, Order, Scheduling};
use crate::base::sync::locked;
use crate::base::units::Count;
use crate::consumer::feed::{Delivery, Feed, Member, PATIENCE};
use crate::consumer::handler::{Claim, Handler};
use crate::consumer::{Commit, Context};
use crate::journal::event::Counter;
pub use board::InFlightTracker;
use board::Place;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Parallel {
    /// Threads of each instance.
    concurrency: Count<1, 5000>,
    order: Order,
    /// Unfinished messages that an instance may hold. Unset, 100 for each thread and at least 1,000.
    max_buffered: Option<Count<1, 10_000_000>>,
    /// Each instance finds its own limit on calls at once, up to `concurrency`.
    adaptive: bool,
}

impl Default for Parallel {
    fn default() -> Parallel {
        Parallel { concurrency: Count(16), order: Order::Key, max_buffered: None, adaptive: false }
    }
}

/// A pool that may hold `most` messages takes more once it holds no more than this.
pub fn refill_at(most: usize) -> usize {
    most - (most / 16).max(1)
}

struct Pool {
    board: Mutex<InFlightTracker<Delivery>>,
    /// Wakes a worker when there is work, and the feed when there is room.
    work: Condvar,
    room: Condvar,
    /// The feed sleeps until no more than this many messages are held.
    refill_at: usize,
    /// Keeps commits of the prefix in order.
    committing: Mutex<()>,
    member: &'static Member,
}

impl Parallel {
    pub fn declare(&self) -> Declaration<'static> {
        Declaration::in_instances(
            self.buffer() as u64,
            Scheduling {
                concurrency: Concurrency::Threads(self.concurrency.0),
                order: self.order,
                batch: None,
                buffer: Some(self.buffer() as u64),
                liveness: Liveness::Throughout,
                adaptive: self.adaptive,
            },
        )
    }

    fn buffer(&self) -> usize {
        self.max_buffered.map_or((100 * self.concurrency.get()).max(1000), Count::get)
    }

    pub fn run(&self, context: &'static Context) -> Result<()> {
        let threads = self.concurrency.get();
        let most = self.buffer();
        let handler = Handler::new(context, threads)?;
        let mut feed = Feed::join(context)?;
        let member = feed.member;
        let pool: &Pool = Box::leak(Box::new(Pool {
            board: Mutex::new(InFlightTracker::new(context.setup.partitions)),
            work: Condvar::new(),
            room: Condvar::new(),
            refill_at: refill_at(most),
            committing: Mutex::new(()),
            member,
        }));
        for _ in 0..threads {
            std::thread::Builder::new().stack_size(512 << 10).spawn(move || pool.serve(context, handler))?;
        }

        let (hasher, mut taken) = (RandomState::new(), Vec::new());
        loop {
            let stopping = context.control.stopping();
            if stopping || member.assignment.must_release() {
                let leaving = |partition| stopping || member.assignment.is_revoked(partition);
                if pool.wind_down(leaving) {
                    if stopping {
                        return super::close(&feed, Some(handler));
                    }
                    feed.release()?;
                }
                feed.take(0, Duration::from_millis(1), &mut taken)?;
                continue;
            }
            let room = pool.wait_for_room(most, context);
            pool.commit_prefix();
            feed.take(room, if room > 0 { PATIENCE } else { Duration::ZERO }, &mut taken)?;
            if taken.is_empty() {
                continue;
            }
            let entries: Vec<_> =
                taken.drain(..).map(|delivery| self.entry(context, member, &hasher, delivery)).collect();
            let mut board = locked(&pool.board);
            entries.into_iter().for_each(|(place, lane, delivery)| board.add(place, lane, delivery));
            drop(board);
            pool.work.notify_one();
        }
    }

    /// A message's place and lane, and the message itself unless it has expired.
    fn entry(
        &self,
        context: &Context,
        member: &Member,
        hasher: &RandomState,
        delivery: Delivery,
    ) -> (Place, Option<u64>, Option<Delivery>) {
        let job = delivery.job();
        let place = (job.partition, job.offset);
        let lane = match self.order {
            Order::Key => Some(hasher.hash_one((job.partition, job.key))),
            Order::Partition => Some(job.partition as u64),
            Order::None => None,
        };
        if job.expires_at_fetch(context) {
            member.commits.let_go(&[delivery]);
            return (place, lane, None);
        }
        (place, lane, Some(delivery))
    }
}

impl Pool {
    fn serve(&self, context: &Context, handler: &Handler) {
        let each = context.setup.design.commit == Commit::Each;
        let mut board = locked(&self.board);
        loop {
            let Some((ticket, delivery)) = board.start() else {
                board.idle += 1;
                board = self.work.wait(board).expect("a panic ends the process");
                board.idle -= 1;
                continue;
            };
            // Each worker wakes the next, so that no more wake than there is work for.
            let wake = board.idle > 0 && board.has_ready() && !handler.never_blocks();
            drop(board);
            if wake {
                self.work.notify_one();
            }
            let job = delivery.job();
            let is_wanted = || self.member.wants(job.partition);
            // The feed's own thread does the signalling.
            let settled =
                is_wanted() && handler.process(&[job], Claim { is_wanted: &is_wanted, signal: &|| () });
            self.member.commits.let_go(&[delivery]);
            board = locked(&self.board);
            board.end(ticket, settled);
            if board.held() == self.refill_at {
                self.room.notify_one();
            }
            if each {
                drop(board);
                self.commit_prefix();
                board = locked(&self.board);
            }
        }
    }

    fn wait_for_room(&self, most: usize, context: &Context) -> usize {
        let began = clock::now();
        let full = |board: &mut InFlightTracker<Delivery>| board.held() > self.refill_at;
        let (board, _) = self
            .room
            .wait_timeout_while(locked(&self.board), PATIENCE, full)
            .expect("a panic ends the process");
        if board.idle > 0 && !board.has_ready() && board.held() >= self.refill_at {
            context.journal.add(Counter::BufferFull, clock::now() - began);
        }
        most - board.held()
    }

    fn commit_prefix(&self) {
        let _in_order = locked(&self.committing);
        let advanced = locked(&self.board).advance();
        if !advanced.is_empty() {
            self.member.commits.reached(advanced.into_iter());
        }
    }

    /// True once nothing of the `leaving` partitions is in progress and their prefix is committed.
    fn wind_down(&self, leaving: impl Fn(i32) -> bool) -> bool {
        locked(&self.board).drop_waiting(|partition| !self.member.wants(partition));
        self.work.notify_one();
        let clear = locked(&self.board).is_clear(&leaving);
        if clear {
            self.commit_prefix();
            locked(&self.board).forget(&leaving);
        }
        clear
    }
}
