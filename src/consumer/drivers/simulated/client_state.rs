//! What a simulated Kafka client holds: its assignment, its fetch queue and its timers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::executor::{self, TaskId};
use crate::base::clock::{Nanos, TrialTime};
use crate::consumer::engine::CommittedEarly;

/// What one process's client knows.
#[derive(Default)]
pub struct ClientState {
    pub partitions: Range<u16>,
    pub has_been_assigned: bool,
    pub committed_early: Arc<CommittedEarly>,
    /// Partitions that the group has assigned, and that the engine has not accepted yet.
    pub assigned: Option<Range<u16>>,
    pub revocation: Revocation,
    /// Heartbeats are sent at whole intervals after this.
    pub heartbeat_origin: TrialTime,
    /// The partition of each message in the fetch queue.
    pub fetch_queue: VecDeque<u16>,
    /// When each of the last messages in the fetch queue arrives from a distant broker.
    pub in_transit: VecDeque<TrialTime>,
    /// When the broker last answered a fetch, or is going to.
    pub answered_at: TrialTime,
    /// `None` while the poll timer does not run: inside a fetch, and outside the group.
    pub polled_at: Option<TrialTime>,
    /// When the handler last began a message or a batch.
    pub call_began: TrialTime,
    pub fetching_task: Option<TaskId>,
    pub idle_task: Option<TaskId>,
}

/// How far the news of a rebalance has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Revocation {
    #[default]
    None,
    /// A heartbeat has brought it, and the engine has not polled since.
    Queued,
    /// The engine knows, and has not released yet.
    Delivered,
}

impl ClientState {
    pub fn last_heartbeat(&self, interval: Nanos) -> TrialTime {
        let now = executor::now();
        now - (now - self.heartbeat_origin) % interval
    }

    pub fn revoke(&mut self) {
        self.revocation = Revocation::Queued;
        self.wake();
    }

    pub fn assign(&mut self, partitions: Range<u16>, heartbeat_interval: Nanos) {
        // No heartbeat is sent while the member waits to rejoin, so an overdue one is sent now.
        if executor::now() - self.heartbeat_origin >= heartbeat_interval {
            self.heartbeat_origin = executor::now();
        }
        self.assigned = Some(partitions);
        self.wake();
    }

    pub fn wake(&mut self) {
        self.fetching_task.take().into_iter().chain(self.idle_task.take()).for_each(executor::wake);
    }

    /// The messages in the fetch queue that have arrived.
    pub fn count_arrived(&mut self) -> usize {
        while self.in_transit.front().is_some_and(|arrival| *arrival <= executor::now()) {
            self.in_transit.pop_front();
        }
        self.fetch_queue.len() - self.in_transit.len()
    }
}
