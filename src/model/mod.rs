//! A trial in virtual time. It talks to no server, and writes the journals that real processes would.
//!
//! It takes the real schedule, keys, partitioner and seeded work, and shares with the real consumers all that reads
//! no clock: the order of keys, back-off, expiry, the guards, the dependency's slots and the autoscaler's rule.

mod arrivals;
mod clock;
mod conductor;
mod costs;
mod dependency;
mod gate;
mod group;
mod handler;
mod member;
mod poll_loop;
mod pool;
mod queues;
mod topic;
mod world;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;

use crate::analysis::{Events, PredictedEviction, ScalingStep, ServerSample};
use crate::base::clock::{MILLISECOND, Nanos, SECOND, TrialTime};
use crate::base::units::Span;
use crate::consumer::{Role, Setup};
use crate::dependency::Dependency;
use crate::journal::Journal;
use crate::journal::event::MessageId;
use crate::load::{Load, Traffic};
use crate::servers::Network;
use arrivals::Arrivals;
use conductor::Conductor;
pub use conductor::{Change, GroupFault};
pub use costs::REBALANCE;
use group::Group;
use world::{RelayQueue, World};

/// When the clock starts. The first instances have joined before that.
pub const START: TrialTime = TrialTime(10 * SECOND);

pub struct Experiment<'a> {
    pub setup: &'a Setup,
    pub load: &'a Load,
    pub traffic: Rc<Traffic>,
    pub message_bytes: u64,
    pub network: Network,
    pub dependency: Option<&'a Dependency>,
    /// Of the dependency, from the start of the clock.
    pub outages: Vec<(Nanos, Nanos)>,
    pub freezes: Vec<(Nanos, Nanos)>,
    pub group_faults: Vec<GroupFault>,
    /// Where the consumer's journal and the dependency's are to be.
    pub journal: &'a Path,
    pub dependency_journal: &'a Path,
}

/// What the journals do not hold.
pub struct Outcome {
    pub sent: u64,
    /// From when a message is due until it is in its partition.
    pub delivery: Nanos,
    pub load_end: TrialTime,
    pub deadline: TrialTime,
    pub end: TrialTime,
    pub samples: Vec<ServerSample>,
    pub scaling: Vec<ScalingStep>,
    pub lifetimes: Vec<Range<TrialTime>>,
    pub dead_letters: Vec<MessageId>,
    /// What waited in retry topics at the end.
    pub relayed: Vec<MessageId>,
    /// The trial ended with it.
    pub eviction: Option<PredictedEviction>,
    arrivals: Rc<Arrivals>,
}

impl Outcome {
    /// The producers' journal, which is derived again and so takes no room.
    pub fn sending<'a>(&'a self, traffic: &'a Traffic) -> Events<'a> {
        Box::new(self.arrivals.all(traffic).flat_map(|arrival| arrival.events().map(Ok)))
    }
}

pub fn play(experiment: Experiment<'_>, interrupt: &AtomicBool) -> io::Result<Outcome> {
    let Experiment { setup, load, .. } = experiment;
    let design = &setup.design;
    let linger = load.linger_ms().map_or(costs::LINGER, |millis| (millis * MILLISECOND as f64) as Nanos);
    let delivery = linger + costs::DELIVERY;
    let arrivals = Rc::new(Arrivals::new(load, setup.seed, setup.partitions, START, delivery));
    let load_end = arrivals.load_end();
    let deadline = load_end + load.drain.nanos();
    let relays = (1..=design.retry_topics())
        .map(Role::Retry)
        .chain(design.dead_letters().then_some(Role::DeadLetters));
    let world = Rc::new(World {
        clock: clock::Clock::starting_at(START),
        start: START,
        setup: setup.clone(),
        traffic: experiment.traffic,
        journal: Journal::create(experiment.journal)?,
        topic: topic::Topic::new(setup.partitions, design.expiry.is_some()).into(),
        kafka_round_trip: experiment.network.kafka.map_or(0, Span::nanos),
        redis_round_trip: experiment.network.redis.map_or(0, Span::nanos),
        relays: relays
            .map(|role| RelayQueue { role, waiting: Default::default(), news: Default::default() })
            .collect(),
        dead_letters: Default::default(),
        owed: Default::default(),
        eviction: Default::default(),
    });
    let mut server = None;
    if let Some(settings) = experiment.dependency {
        let journal = Journal::create(experiment.dependency_journal)?;
        server =
            Some(Rc::new(dependency::Server::new(settings, experiment.outages, experiment.freezes, journal)));
    }
    let conductor = Rc::new(Conductor::new(Group::start(&world, server, experiment.message_bytes.max(1))));
    let clock = &world.clock;
    clock.spawn(None, Rc::clone(&conductor).send(Rc::clone(&arrivals)));
    clock.spawn(None, Rc::clone(&conductor).watch(load_end, deadline));
    if let Some(settings) = design.autoscale {
        clock.spawn(None, Rc::clone(&conductor).scale(settings));
    }
    for fault in experiment.group_faults {
        clock.spawn(None, Rc::clone(&conductor).hit(fault));
    }
    clock.run(interrupt);
    let retry_topics = world.relays.iter().filter(|queue| queue.role != Role::DeadLetters);
    Ok(Outcome {
        delivery,
        sent: conductor.sent.get(),
        load_end,
        deadline,
        end: clock.now(),
        samples: conductor.samples.take(),
        scaling: conductor.steps.take(),
        lifetimes: conductor.group.lifetimes(),
        dead_letters: world.dead_letters.take(),
        relayed: retry_topics.flat_map(|queue| queue.waiting.take()).map(|(job, _)| job.id).collect(),
        eviction: world.eviction.get(),
        arrivals,
    })
}
