//! The instances, and what it costs to add or remove one.
//!
//! A rebalance is eager. Each member hears of it at its next heartbeat, ends the calls that it has begun, and gives
//! up all its partitions. Once the last has, and after a fixed pause, each gets a range of them.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use super::costs;
use super::dependency::Server;
use super::handler::Handler;
use super::member::Member;
use super::queues::JobQueues;
use super::world::World;
use super::{poll_loop, pool};
use crate::base::clock::{MILLISECOND, Nanos, TrialTime};
use crate::base::scheduling::{Concurrency, Liveness, Scheduling};
use crate::consumer::{Commit, GroupTimeouts, Role};
use crate::journal::event::EventKind;

/// How often a rebalance looks whether all have given up their partitions.
const LOOK_EVERY: Nanos = 5 * MILLISECOND;

pub struct Group {
    pub world: Rc<World>,
    scheduling: Scheduling,
    timeouts: GroupTimeouts,
    message_bytes: u64,
    dependency: Option<Rc<Server>>,
    pub queues: Option<Rc<JobQueues>>,
    /// Those that the group counts on, even if they are dead.
    members: RefCell<Vec<Rc<Member>>>,
    /// By partition.
    owners: RefCell<Vec<Option<Rc<Member>>>>,
    is_rebalancing: Cell<bool>,
    generation: Cell<i32>,
    /// Every instance that there has been, with when it started and when it was told to end.
    instances: RefCell<Vec<(Rc<Member>, Range<TrialTime>)>>,
}

impl Group {
    /// Its first instances have their partitions.
    pub fn start(world: &Rc<World>, dependency: Option<Rc<Server>>, message_bytes: u64) -> Rc<Group> {
        let design = world.design();
        let scheduling = design.scheduling().expect("the model refuses a program");
        let handler = |role| Handler::new(world, dependency.clone(), role, 1);
        for (number, queue) in world.relays.iter().enumerate() {
            world.clock.spawn(None, handler(queue.role).relay(number));
        }
        let queues = match scheduling.concurrency {
            Concurrency::PerPartitionQueue(each) => Some((world.setup.partitions, each)),
            Concurrency::SharedQueue(all) => Some((1, all)),
            Concurrency::PollLoop | Concurrency::Threads(_) => None,
            Concurrency::Members(_) => unreachable!("the model refuses a share group"),
        };
        let workers = (0..design.process_count(Role::Worker)).map(|_| handler(Role::Worker)).collect();
        let group = Rc::new(Group {
            world: Rc::clone(world),
            scheduling,
            timeouts: design.group_timeouts(),
            message_bytes,
            queues: queues.map(|(count, each)| Rc::new(JobQueues::new(world, count, each, workers))),
            dependency,
            members: RefCell::default(),
            owners: vec![None; world.setup.partitions].into(),
            is_rebalancing: false.into(),
            generation: Cell::default(),
            instances: RefCell::default(),
        });
        for _ in 0..design.instances.0 {
            let member = group.start_process(world.start - costs::PROCESS_START - costs::REBALANCE);
            group.members.borrow_mut().push(member);
        }
        world.journal.record(world.start - 1, EventKind::Assigned { generation: 0 });
        group
    }

    pub fn deliver(&self, partition: u16) {
        if let Some(owner) = &self.owners.borrow()[usize::from(partition)] {
            owner.deliver(partition);
        }
    }

    /// Each member gets a range, and the first ones one partition more.
    pub fn assign(&self) {
        let members = self.members.borrow();
        let partitions = self.world.setup.partitions;
        let mut owners = self.owners.borrow_mut();
        owners.fill(None);
        let mut next = 0;
        for (place, member) in members.iter().enumerate().take(partitions) {
            let count = partitions / members.len() + usize::from(place < partitions % members.len());
            owners[next..next + count].fill(Some(Rc::clone(member)));
            member.assign((next as u16..(next + count) as u16).collect(), self.message_bytes);
            next += count;
        }
    }

    pub fn lifetimes(&self) -> Vec<Range<TrialTime>> {
        self.instances.borrow().iter().map(|(_, lifetime)| lifetime.clone()).collect()
    }

    /// Oldest first.
    pub fn live(&self) -> Vec<Rc<Member>> {
        let instances = self.instances.borrow();
        let live = instances.iter().filter(|(_, lifetime)| lifetime.end == TrialTime::NEVER);
        live.map(|(member, _)| Rc::clone(member)).collect()
    }

    pub fn is_rebalancing(&self) -> bool {
        self.is_rebalancing.get()
    }

    pub fn add(self: &Rc<Self>) {
        let member = self.start_process(self.world.clock.now());
        let group = Rc::clone(self);
        self.world.clock.spawn(Some(member.number), async move {
            group.world.clock.sleep(costs::PROCESS_START).await;
            if !member.is_stopping.get() {
                group.members.borrow_mut().push(member);
                group.begin_rebalance();
            }
        });
    }

    /// As by SIGTERM.
    pub fn stop(&self, member: &Member) {
        self.instances.borrow_mut()[member.number].1.end = self.world.clock.now();
        member.is_stopping.set(true);
        member.revoke(self.world.clock.now());
    }

    /// As by SIGKILL. Its partitions wait until its session has ended.
    pub fn kill(self: &Rc<Self>, member: Rc<Member>) {
        let clock = &self.world.clock;
        self.instances.borrow_mut()[member.number].1.end = clock.now();
        clock.kill(member.number);
        let session_ends = self.next_heartbeat(&member) - self.timeouts.heartbeat + self.timeouts.session;
        let group = Rc::clone(self);
        clock.spawn(None, async move {
            group.world.clock.sleep_until(session_ends).await;
            group.remove(&member);
        });
    }

    fn remove(self: &Rc<Self>, member: &Rc<Member>) {
        self.members.borrow_mut().retain(|other| !Rc::ptr_eq(other, member));
        self.begin_rebalance();
    }

    fn start_process(self: &Rc<Self>, born: TrialTime) -> Rc<Member> {
        let number = self.instances.borrow().len();
        let poll_interval =
            (self.scheduling.liveness != Liveness::Throughout).then_some(self.timeouts.poll_interval);
        let member = Rc::new(Member::new(&self.world, number, born, poll_interval));
        self.instances.borrow_mut().push((Rc::clone(&member), born..TrialTime::NEVER));
        self.world.clock.spawn(Some(number), Rc::clone(self).work(Rc::clone(&member)));
        if self.world.design().commit == Commit::AfterWork {
            self.world.clock.spawn(Some(number), commit_periodically(Rc::clone(&member)));
        }
        member
    }

    async fn work(self: Rc<Self>, member: Rc<Member>) {
        let handler = |threads| Handler::new(&self.world, self.dependency.clone(), Role::Instance, threads);
        match (&self.queues, self.scheduling.concurrency) {
            (Some(queues), _) => Rc::clone(queues).feed(&member, handler(1)).await,
            (None, Concurrency::Threads(threads)) => {
                pool::run(Rc::clone(&member), handler(threads), self.scheduling, threads).await;
            }
            (None, _) => poll_loop::run(&member, handler(1), self.scheduling).await,
        }
        self.remove(&member);
        self.world.clock.kill(member.number);
    }

    fn next_heartbeat(&self, member: &Member) -> TrialTime {
        let now = self.world.clock.now();
        now + (self.timeouts.heartbeat - (now - member.born) % self.timeouts.heartbeat)
    }

    fn begin_rebalance(self: &Rc<Self>) {
        if !self.is_rebalancing.replace(true) {
            self.world.clock.spawn(None, Rc::clone(self).rebalance());
        }
    }

    async fn rebalance(self: Rc<Self>) {
        let world = &self.world;
        let holds_some = |member: &&Rc<Member>| member.partition_count() > 0;
        for member in self.members.borrow().iter().filter(holds_some) {
            member.revoke(self.next_heartbeat(member));
        }
        while self.members.borrow().iter().any(|member| holds_some(&member)) {
            world.clock.sleep(LOOK_EVERY).await;
        }
        world.clock.sleep(costs::REBALANCE + costs::REBALANCE_ROUND_TRIPS * world.kafka_round_trip).await;
        self.assign();
        self.is_rebalancing.set(false);
        self.generation.set(self.generation.get() + 1);
        world.record(EventKind::Assigned { generation: self.generation.get() });
    }
}

async fn commit_periodically(member: Rc<Member>) {
    let interval = member.world.design().commit_interval().nanos();
    for count in 1.. {
        member.world.clock.sleep_until(member.born + count * interval).await;
        member.commit();
    }
}
