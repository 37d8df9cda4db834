//! The stand-in for the group coordinator, with the eager rebalance protocol and the range assignor.
//!
//! A member's client learns of a rebalance at its next heartbeat. The engine hears of that at its next poll, and
//! then decides when to release. Only once every member has released does any get partitions again.

use super::world::{RebalanceState, World, with_world};
use super::{ProcessId, START, costs, executor};
use crate::analysis::PredictedEviction;
use crate::base::clock::{TrialTime, seconds};

impl World {
    pub fn join(&mut self, member: ProcessId) {
        self.begin_rebalance();
        self.coordinator.members.push(member);
        self.rejoin(member);
    }

    pub fn rejoin(&mut self, member: ProcessId) {
        let coordinator = &mut self.coordinator;
        coordinator.awaited.remove(&member);
        if coordinator.state == RebalanceState::Preparing && coordinator.awaited.is_empty() {
            coordinator.state = RebalanceState::Completing;
            after(executor::now() + costs::rebalance(self.round_trips.kafka), World::assign);
        }
    }

    pub fn remove_member(&mut self, member: ProcessId) {
        let Some(place) = self.coordinator.members.iter().position(|other| *other == member) else { return };
        self.coordinator.members.remove(place);
        self.drop_partitions(member);
        self.begin_rebalance();
        self.rejoin(member);
    }

    /// A killed member keeps its partitions until its session ends.
    pub fn lose_member(&mut self, member: ProcessId) {
        let session_end =
            self.clients[member].last_heartbeat(self.timeouts.heartbeat) + self.timeouts.session;
        after(session_end, move |world| world.remove_member(member));
    }

    fn begin_rebalance(&mut self) {
        if self.coordinator.state != RebalanceState::Stable {
            return;
        }
        self.coordinator.state = RebalanceState::Preparing;
        self.coordinator.awaited = self.coordinator.members.iter().copied().collect();
        let interval = self.timeouts.heartbeat;
        for member in self.coordinator.members.iter().copied() {
            let next_heartbeat = self.clients[member].last_heartbeat(interval) + interval;
            after(next_heartbeat, move |world| world.clients[member].revoke());
        }
        // The coordinator waits for `max.poll.interval.ms`, even for a member that keeps polling.
        let generation = self.coordinator.generation;
        after(executor::now() + self.timeouts.poll_interval, move |world| {
            let mut awaited = world.coordinator.awaited.iter();
            let is_any_alive = awaited.any(|member| !world.processes[*member].has_exited);
            if world.coordinator.generation == generation && is_any_alive {
                let time_s = seconds(executor::now() - START);
                world.evict(PredictedEviction { time_s, by_one_call: false, in_rebalance: true });
            }
        });
    }

    /// Each member gets a range of partitions, and the first members get one more than the others.
    fn assign(&mut self) {
        let coordinator = &mut self.coordinator;
        coordinator.state = RebalanceState::Stable;
        coordinator.generation += 1;
        // The assignor sorts by member id, which starts with the instance's number.
        coordinator.members.sort_by_key(|member| self.processes[*member].index);
        let partitions = self.owners.len();
        let members = coordinator.members.len();
        let mut next = 0;
        for (place, member) in coordinator.members.iter().enumerate() {
            let count = (partitions / members + usize::from(place < partitions % members)) as u16;
            self.clients[*member].assign(next..next + count, self.timeouts.heartbeat);
            next += count;
        }
    }
}

fn after(time: TrialTime, action: impl FnOnce(&mut World) + 'static) {
    executor::spawn(async move {
        executor::sleep_until(time).await;
        with_world(action);
    });
}
