//! The servers and processes of the prediction that runs on this thread.
//!
//! The engine's handles must be `Send`, as the real driver moves them between threads. So the simulated handles
//! hold only a process's number, and find the rest here. No borrow is held across an `await`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::client_state::ClientState;
use super::dependency::SimulatedDependency;
use super::relay::RelayTopics;
use super::topic::SimulatedTopic;
use super::{ProcessId, START, costs, executor};
use crate::analysis::PredictedEviction;
use crate::base::clock::{Nanos, TrialTime, seconds};
use crate::consumer::{GroupTimeouts, Role};

thread_local! {
    /// `Simulation` empties it. Without a destructor, it is faster to reach.
    pub static WORLD: ManuallyDrop<RefCell<Option<World>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

#[inline]
pub fn with_world<T>(action: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with(|world| action(world.borrow_mut().as_mut().expect("a simulation is running on this thread")))
}

/// Everything that the tasks of one prediction share.
pub struct World {
    pub timeouts: GroupTimeouts,
    pub round_trips: RoundTrips,
    pub message_bytes: u64,
    /// The processor time to fetch and parse one message.
    pub handling_time: Nanos,
    pub topic: SimulatedTopic,
    pub coordinator: Coordinator,
    /// By partition, the member that fetches it.
    pub owners: Vec<Option<ProcessId>>,
    /// Every process that there has been, and its client, by `ProcessId`.
    pub processes: Vec<SimulatedProcess>,
    pub clients: Vec<ClientState>,
    pub relays: RelayTopics,
    pub dependency: Option<Rc<SimulatedDependency>>,
    /// The earliest that is known.
    pub eviction: Option<PredictedEviction>,
}

/// The members of the consumer group, and the state of its rebalance.
#[derive(Default)]
pub struct Coordinator {
    /// Those that the group counts on, even if they are dead.
    pub members: Vec<ProcessId>,
    pub state: RebalanceState,
    /// The members that have yet to rejoin.
    pub awaited: BTreeSet<ProcessId>,
    pub generation: i32,
}

/// The states that Kafka itself reports for a group.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum RebalanceState {
    #[default]
    Stable,
    Preparing,
    Completing,
}

/// What `[network]` adds to each request.
#[derive(Clone, Copy)]
pub struct RoundTrips {
    pub kafka: Nanos,
    pub redis: Nanos,
}

/// A consumer process of a prediction.
pub struct SimulatedProcess {
    pub role: Role,
    /// Which of the processes in its role it is. A restarted one keeps its number.
    pub index: usize,
    /// Set by SIGTERM.
    pub stop: Arc<AtomicBool>,
    /// From when it was started until it was told to exit.
    pub lifetime: Range<TrialTime>,
    pub has_exited: bool,
    /// It has one core, which its threads get in turn.
    pub core_free_at: TrialTime,
}

impl SimulatedProcess {
    pub fn is_stopping(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

impl World {
    /// The time for one request to the broker that is awaited.
    pub fn broker_request(&self) -> Nanos {
        costs::BROKER_REQUEST + self.round_trips.kafka
    }

    /// Notes an eviction if this member has not polled for longer than `max.poll.interval.ms`.
    pub fn check_poll_interval(&mut self, member: ProcessId) {
        let client = &self.clients[member];
        let Some(polled_at) = client.polled_at else { return };
        let allowed = self.timeouts.poll_interval;
        if executor::now() - polled_at > allowed {
            let by_one_call = executor::now() - client.call_began > allowed;
            let time_s = seconds(polled_at + allowed - START);
            self.evict(PredictedEviction { time_s, by_one_call, in_rebalance: false });
        }
    }

    pub fn evict(&mut self, eviction: PredictedEviction) {
        if self.eviction.is_none_or(|earlier| eviction.time_s < earlier.time_s) {
            self.eviction = Some(eviction);
        }
    }

    /// Ends a process's tasks. The caller must not hold the world, which a dropped task may need.
    pub fn end_process(id: ProcessId) {
        with_world(|world| {
            world.check_poll_interval(id);
            world.clients[id].polled_at = None;
            world.processes[id].has_exited = true;
        });
        executor::kill(id);
    }
}
