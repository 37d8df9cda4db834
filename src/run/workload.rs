//! What the scenario and its seed decide of a trial, whether it is run or predicted.

use super::TrialPlan;
use crate::analysis::Messages;
use crate::base::clock::{Epoch, Nanos};
use crate::base::seed::Seed;
use crate::consumer::Setup;
use crate::dependency::Dependency;
use crate::journal::event::MessageId;
use crate::load::{Awkwardness, Traffic};
use crate::scenario::{Case, Outage};

pub fn draw(TrialPlan { scenario, case, spec, repeat, .. }: TrialPlan<'_>) -> (Setup, Traffic) {
    let seed = Seed::new(scenario.seed, repeat);
    let (id_series, ..) = uuid::Uuid::new_v4().as_fields();
    let traffic = Traffic::new(&case.load, case.payloads.clone(), seed, id_series);
    let key = |index| {
        let mut key = Vec::new();
        traffic.write_key(index, &mut key);
        key
    };
    let setup = Setup {
        design: spec.design.clone(),
        seed,
        // A real trial puts the servers' prefix before it.
        name: uuid::Uuid::new_v4().simple().to_string()[..12].to_owned(),
        fixed_topic: case.topic.name.clone().filter(|_| spec.design.needs().topic_name),
        partitions: case.partitions(),
        hold: case.load.backlog.0 > 0,
        headers: case.needs_headers(),
        idempotent_load: false,
        id_series,
        poison_keys: (0..spec.design.work.poisoned_keys()).map(key).collect(),
        awkward: traffic.awkward,
        outages: case.outages(Outage::Work),
        dependency_url: None,
        samples: spec.samples.clone(),
        epoch: Epoch::now(),
    };
    (setup, traffic)
}

/// Tells the audit each message's key, planned work time and whether it is poison.
pub struct Workload<'a> {
    pub case: &'a Case,
    pub setup: &'a Setup,
    pub traffic: &'a Traffic,
    pub dependency: Option<&'a Dependency>,
    /// How long a batch waits to fill.
    linger: Nanos,
}

impl<'a> Workload<'a> {
    pub fn new(case: &'a Case, setup: &'a Setup, traffic: &'a Traffic) -> Workload<'a> {
        let linger = setup.design.batching().map_or(0, |batch| batch.linger.nanos());
        Workload { case, setup, traffic, dependency: case.dependency_of(&setup.design), linger }
    }

    /// The dependency, if the consumer's work calls it.
    pub fn called_dependency(&self) -> Option<&'a Dependency> {
        self.dependency.filter(|_| self.setup.design.work.call.is_some())
    }
}

impl Messages for Workload<'_> {
    fn key_count(&self) -> usize {
        self.traffic.key_count()
    }

    fn key(&self, id: MessageId) -> Option<u32> {
        self.traffic.key(id)
    }

    fn key_text(&self, key: u32) -> String {
        let mut bytes = Vec::new();
        self.traffic.write_key(key, &mut bytes);
        String::from_utf8(bytes).unwrap_or_else(|binary| crate::base::text::escaped(binary.as_bytes()))
    }

    fn own_id(&self, id: MessageId) -> Option<String> {
        Some(self.traffic.own_ids().filter(|_| self.traffic.has_own_id(id))?.own_id(id))
    }

    fn are_replayed(&self) -> bool {
        self.traffic.replayed().is_some()
    }

    fn planned_time(&self, id: MessageId) -> Nanos {
        let setup = self.setup;
        let work = &setup.design.work;
        let called = self.called_dependency();
        self.linger
            + work.wait_time(setup, id, 1)
            + work.stall_time(setup, id, 1)
            + work.time_each()
            + called.map_or(0, |dependency| dependency.time_of(setup.seed, id, 1))
    }

    fn most_added_by_others(&self) -> Nanos {
        let design = &self.setup.design;
        let in_its_batch = design.batching().map_or(0, |batch| batch.size - 1);
        let slowdown = self.dependency.map_or(0, |dependency| {
            let served_at_once =
                dependency.slots.map(|slots| slots.0).or(design.slots(self.setup.partitions));
            dependency.slowdown.nanos().saturating_mul(served_at_once.unwrap_or(1) as Nanos - 1)
        });
        slowdown.saturating_add(design.work.time_each() * in_its_batch as Nanos)
    }

    fn is_poisoned(&self, id: MessageId) -> bool {
        let work = &self.setup.design.work;
        let has_poisoned_key = self.key(id).is_some_and(|key| key < work.poisoned_keys());
        work.poisons_id(self.setup.seed, id) || has_poisoned_key || self.is_malformed(id)
    }

    fn is_malformed(&self, id: MessageId) -> bool {
        self.traffic.awkwardness(id) == Some(Awkwardness::Malformed)
    }
}
