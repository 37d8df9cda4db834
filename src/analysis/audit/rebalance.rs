//! Finds a rebalance that stopped the whole group, because it waited for a member that was still busy.
//!
//! A rebalance lasts from the first `Revoked` event to the next `Assigned`. A partition that has not been revoked
//! in that time belongs to a member that has not rejoined. If no message finishes anywhere while work goes on in
//! such a partition, that work is what the group is waiting for.

use crate::analysis::evidence::BlockedRebalance;
use crate::base::clock::{Nanos, SECOND, TrialTime, seconds};
use crate::journal::event::MessageId;

/// A member learns of a rebalance from its next heartbeat, which by default is up to 5 s away.
/// A shorter stop may be only that delay.
const MIN_STOP: Nanos = 5 * SECOND;

/// Follows the group's rebalances through the journals, and keeps the longest stop that a busy member caused.
pub struct RebalanceTracker {
    /// By partition, whether it was revoked in the present rebalance.
    revoked: Vec<bool>,
    /// During a rebalance, when it began or a message last finished.
    stopped_since: Option<TrialTime>,
    /// The message that was last seen in progress during this stop, and its partition.
    busy: Option<(MessageId, u16)>,
    longest: Option<BlockedRebalance>,
}

impl RebalanceTracker {
    pub fn new(partitions: usize) -> RebalanceTracker {
        RebalanceTracker { revoked: vec![false; partitions], stopped_since: None, busy: None, longest: None }
    }

    pub fn is_rebalancing(&self) -> bool {
        self.stopped_since.is_some()
    }

    pub fn revoked(&mut self, partition: u16, at: TrialTime) {
        self.revoked[usize::from(partition)] = true;
        let busy_member_rejoined = self.busy.is_some_and(|(_, busy)| busy == partition);
        if busy_member_rejoined || !self.is_rebalancing() {
            self.restart_stop(at);
        }
    }

    pub fn assigned(&mut self, at: TrialTime) {
        if self.is_rebalancing() {
            self.restart_stop(at);
            self.stopped_since = None;
            self.revoked.fill(false);
        }
    }

    pub fn in_progress(&mut self, id: MessageId, partition: u16) {
        if self.is_rebalancing() && !self.revoked[usize::from(partition)] {
            self.busy = Some((id, partition));
        }
    }

    /// A message was done or given up. Its last attempt took `worked`, which is 0 if unknown.
    pub fn finished(&mut self, id: MessageId, partition: u16, at: TrialTime, worked: Nanos) {
        let Some(since) = self.stopped_since else { return };
        let filled_most_of_stop = 2 * worked > at - since;
        if filled_most_of_stop {
            self.in_progress(id, partition);
        }
        self.restart_stop(at);
    }

    pub fn longest_stop(mut self, end: TrialTime) -> Option<BlockedRebalance> {
        self.restart_stop(end);
        self.longest
    }

    fn restart_stop(&mut self, at: TrialTime) {
        let length = self.stopped_since.replace(at).map_or(0, |since| at - since);
        let Some((id, _)) = self.busy.take() else { return };
        let is_longest = self.longest.is_none_or(|longest| seconds(length) > longest.seconds);
        if length > MIN_STOP && is_longest {
            self.longest = Some(BlockedRebalance { seconds: seconds(length), id });
        }
    }
}
