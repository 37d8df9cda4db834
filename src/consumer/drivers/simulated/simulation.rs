//! The outside of a predicted trial: starting and signalling processes, producing, and reading the servers.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::client_state::ClientState;
use super::relay::RelayTopics;
use super::topic::{SimulatedTopic, key_bytes};
use super::world::{Coordinator, RebalanceState, SimulatedProcess, WORLD, World, with_world};
use super::{
    LogEntry, ProcessId, RoundTrips, START, SimulatedConsumer, SimulatedDependency, SimulatedDriver, costs,
    executor,
};
use crate::analysis::{FinalBrokerState, GroupProgress, PredictedEviction, ServerSample};
use crate::base::clock::{Epoch, MILLISECOND, Nanos, TrialTime};
use crate::base::sync::locked;
use crate::consumer::engine::Handler;
use crate::consumer::{Role, Setup};
use crate::journal::Journal;

/// What a `Simulation` is made from.
pub struct SimulationSettings {
    pub setup: Setup,
    pub consumer: Rc<dyn SimulatedConsumer>,
    pub dependency: Option<SimulatedDependency>,
    /// The mean size of a payload.
    pub message_bytes: u64,
    /// The processor time to fetch and parse one message.
    pub handling_time: Nanos,
    pub round_trips: RoundTrips,
    pub journal: Journal,
}

/// One predicted trial in progress. A thread can have only one at a time.
pub struct Simulation {
    setup: Arc<Setup>,
    consumer: Rc<dyn SimulatedConsumer>,
    journal: Arc<Journal>,
}

impl Simulation {
    /// Starts the design's processes, and runs until `START`, when they have their partitions.
    pub fn start(settings: SimulationSettings) -> Simulation {
        let SimulationSettings {
            setup,
            consumer,
            dependency,
            message_bytes,
            handling_time,
            round_trips,
            journal,
        } = settings;
        let poison_keys = (0..setup.design.work.poisoned_keys()).map(|key| key_bytes(key).to_vec()).collect();
        let setup = Setup { poison_keys, epoch: Epoch::ZERO, ..setup };
        executor::reset(START - costs::PROCESS_START - costs::rebalance(round_trips.kafka) - MILLISECOND);
        let world = World {
            timeouts: setup.design.group_timeouts(),
            round_trips,
            message_bytes: message_bytes.max(1),
            handling_time,
            topic: SimulatedTopic::new(setup.partitions),
            coordinator: Coordinator::default(),
            owners: vec![None; setup.partitions],
            processes: Vec::new(),
            clients: Vec::new(),
            relays: RelayTopics::default(),
            dependency: dependency.map(Rc::new),
            eviction: None,
        };
        WORLD.with(|current| current.replace(Some(world)));
        let simulation =
            Simulation { setup: Arc::new(setup), consumer, journal: Arc::new(journal.for_one_thread()) };
        for (role, index) in simulation.setup.design.processes() {
            simulation.spawn(role, index);
        }
        simulation.run_until(START);
        simulation
    }

    pub fn now(&self) -> TrialTime {
        executor::now()
    }

    pub fn run_until(&self, time: TrialTime) {
        executor::run_until(time);
    }

    /// Adds messages that were in the topic before the clock started.
    pub fn add_backlog(&self, backlog: impl Iterator<Item = (u16, LogEntry)>) {
        with_world(|world| {
            backlog.for_each(|(partition, entry)| world.topic.append(partition, entry));
            (0..world.clients.len()).for_each(|member| world.fetch_backlog(member));
        });
    }

    pub fn produce(&self, partition: u16, entry: LogEntry) {
        with_world(|world| world.produce(partition, entry));
    }

    pub fn spawn(&self, role: Role, index: usize) {
        let driver = SimulatedDriver {
            id: with_world(|world| world.processes.len()),
            role,
            setup: Arc::clone(&self.setup),
            journal: Arc::clone(&self.journal),
            stop: Arc::default(),
        };
        with_world(|world| {
            world.clients.push(ClientState::default());
            world.processes.push(SimulatedProcess {
                role,
                index,
                stop: Arc::clone(&driver.stop),
                lifetime: executor::now()..TrialTime::NEVER,
                has_exited: false,
                core_free_at: TrialTime::ORIGIN,
            });
        });
        match role {
            Role::Instance | Role::Worker => Rc::clone(&self.consumer).start(driver),
            Role::Retry(_) | Role::DeadLetters => driver.start_process(read_relay_topic),
        }
    }

    /// As SIGTERM does.
    pub fn stop(&self, id: ProcessId) {
        with_world(|world| {
            let process = &mut world.processes[id];
            process.lifetime.end = process.lifetime.end.min(executor::now());
            process.stop.store(true, Relaxed);
            world.clients[id].wake();
        });
    }

    /// As SIGKILL does.
    pub fn kill(&self, id: ProcessId) {
        if !self.has_exited(id) {
            self.stop(id);
            World::end_process(id);
            with_world(|world| world.lose_member(id));
        }
    }

    pub fn freeze_dependency(&self, is_frozen: bool) {
        with_world(|world| world.dependency.iter().for_each(|dependency| dependency.set_frozen(is_frozen)));
    }

    pub fn has_exited(&self, id: ProcessId) -> bool {
        with_world(|world| world.processes[id].has_exited)
    }

    /// Every instance that there has been, oldest first.
    pub fn instances(&self) -> Vec<InstanceStatus> {
        with_world(|world| {
            let instances =
                (0..world.processes.len()).filter(|id| world.processes[*id].role == Role::Instance);
            let status = |id: ProcessId| InstanceStatus {
                id,
                index: world.processes[id].index,
                lifetime: world.processes[id].lifetime.clone(),
                partitions: world.clients[id].partitions.len(),
                has_joined: world.clients[id].has_been_assigned,
            };
            instances.map(status).collect()
        })
    }

    pub fn sample(&self) -> ServerSample {
        let lag = Some(with_world(|world| world.topic.lag()));
        ServerSample { at: self.now(), lag, queue_depth: self.consumer.queue_depth(), committed: Vec::new() }
    }

    /// Whether no message is left anywhere. If nothing could repeat a message, finished work need not be committed.
    pub fn is_drained(&self, has_faults: bool) -> bool {
        with_world(|world| {
            let is_undisturbed = !has_faults && world.coordinator.generation == 1;
            let is_topic_done =
                if is_undisturbed { world.topic.is_all_stored() } else { world.topic.lag() == 0 };
            is_topic_done
                && world.coordinator.state == RebalanceState::Stable
                && world.relays.is_empty()
                && self.consumer.queue_depth().unwrap_or(0) == 0
                && committed_early(world).is_empty()
        })
    }

    /// Whether an eviction is known. What follows one depends on the exact moment, so the prediction ends there.
    pub fn has_eviction(&self) -> bool {
        with_world(|world| world.eviction.is_some())
    }

    /// The first eviction, including that of a member that is still in its call.
    pub fn first_eviction(&self) -> Option<PredictedEviction> {
        with_world(|world| {
            (0..world.clients.len()).for_each(|member| world.check_poll_interval(member));
            world.eviction
        })
    }

    pub fn final_state(&self) -> FinalBrokerState {
        with_world(|world| {
            let mut queued = self.consumer.queued();
            queued.extend(world.relays.retrying());
            queued.extend(committed_early(world));
            FinalBrokerState {
                progress: GroupProgress::Committed(world.topic.committed_offsets()),
                starts: vec![0; self.setup.partitions],
                queued,
                dead: std::mem::take(&mut world.relays.dead_letters),
                ..FinalBrokerState::default()
            }
        })
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        // The world goes first, since dropping it may wake tasks.
        drop(WORLD.with(|world| world.take()));
        executor::reset(TrialTime::ORIGIN);
    }
}

/// What can be seen of a simulated instance from outside.
pub struct InstanceStatus {
    pub id: ProcessId,
    pub index: usize,
    /// From when it was started until it was told to exit.
    pub lifetime: Range<TrialTime>,
    pub partitions: usize,
    pub has_joined: bool,
}

async fn read_relay_topic(driver: SimulatedDriver) -> Result<()> {
    let handler = Handler::new(&driver, 1)?;
    loop {
        let Some((stored, due)) = with_world(|world| world.relays.peek(driver.role)) else {
            executor::park_until(TrialTime::NEVER).await;
            continue;
        };
        handler.process_forwarded(stored.job(), due).await;
        with_world(|world| world.relays.finish_first(driver.role));
    }
}

/// The messages that running instances have committed before their work, and not finished.
fn committed_early(world: &World) -> Vec<u64> {
    let running = world.clients.iter().zip(&world.processes).filter(|(_, process)| !process.has_exited);
    running.flat_map(|(client, _)| locked(&client.committed_early).clone()).collect()
}
