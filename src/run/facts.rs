//! The evidence that a real trial and a predicted one gather alike.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{TrialPlan, empty_group};
use crate::analysis::{
    Activity, BrokerKind, ConsumerFacts, Disruption, EnvironmentFacts, Incidents, Summary,
};
use crate::base::clock::{self, MILLISECOND, TrialTime};
use crate::base::scheduling::Guard;
use crate::base::units::Span;
use crate::journal::event::{Counter, Counters};
use crate::scenario::{Fault, consumer_facts};

const ACTIVITIES: [(Activity, Counter); 8] = [
    (Activity::Fetch, Counter::Fetch),
    (Activity::Parse, Counter::Parse),
    (Activity::Log, Counter::Log),
    (Activity::Work, Counter::Work),
    (Activity::Pool, Counter::PoolWait),
    (Activity::Backoff, Counter::Backoff),
    (Activity::Commit, Counter::Commit),
    (Activity::Queue, Counter::Queue),
];
const GUARDS: [Guard; 4] = [Guard::MaxRate, Guard::RetryBudget, Guard::Breaker, Guard::AdaptiveLimit];

/// A fault of the scenario that took place, with its times.
pub struct FiredFault {
    pub at: TrialTime,
    /// When the fault ends, according to the scenario.
    pub until: TrialTime,
    pub text: String,
    pub disruption: Disruption,
}

impl FiredFault {
    pub fn new(fault: &Fault, at: TrialTime) -> FiredFault {
        let until = at + fault.length().unwrap_or(Span::MAX).nanos();
        FiredFault { at, until, text: fault.to_string(), disruption: fault.disruption() }
    }
}

/// Describes a fault that did not take place.
pub fn spared(fault: &Fault) -> String {
    format!("{fault} at {}", fault.at)
}

pub fn windows(faults: &[FiredFault], of: Disruption) -> Vec<Range<TrialTime>> {
    faults.iter().filter(|fault| fault.disruption == of).map(|fault| fault.at..fault.until).collect()
}

pub fn marks(faults: &[FiredFault]) -> Vec<(TrialTime, String)> {
    faults.iter().map(|fault| (fault.at, fault.text.clone())).collect()
}

pub fn named(summary: Summary, broker: BrokerKind, plan: TrialPlan<'_>) -> Summary {
    let design = &plan.spec.design;
    let partitions = plan.case.partitions();
    let max_instances = design.autoscale.and(summary.peak_instances).unwrap_or(design.instances.0);
    Summary {
        scenario: plan.scenario.name.clone(),
        consumer: design.name.clone(),
        strategy: design.strategy.name().to_owned(),
        repeat: plan.repeat,
        broker: broker.to_string(),
        instances: Some(design.instances.0),
        partitions: Some(partitions as u64),
        total_concurrency: design.total_concurrency(max_instances, partitions, plan.case.key_count() > 0),
        ..summary
    }
}

pub fn consumer(plan: TrialPlan<'_>) -> ConsumerFacts {
    let longest_call_s = clock::seconds(plan.case.longest_call(plan.spec));
    let classic_group = empty_group::facts(&plan.spec.design, &plan.case.faults);
    ConsumerFacts { longest_call_s, classic_group, ..consumer_facts(&plan.spec.design, &plan.spec.samples) }
}

pub fn time(totals: &Counters) -> BTreeMap<Activity, f64> {
    let held = GUARDS.into_iter().map(|guard| totals[Counter::waiting_for(guard)]).sum();
    let all = ACTIVITIES.map(|(activity, counter)| (activity, totals[counter]));
    let spent = all.into_iter().chain([(Activity::Guard, held)]).filter(|(_, time)| *time > 0);
    spent.map(|(activity, time)| (activity, clock::seconds(time))).collect()
}

pub fn incidents(totals: &Counters, faults: &[FiredFault]) -> Incidents {
    let held_by = |guard: &Guard| totals[Counter::waiting_for(*guard)];
    let calls_hit =
        [Disruption::Outage, Disruption::FrozenDependency].map(|kind| windows(faults, kind)).concat();
    Incidents {
        calls_hit_s: calls_hit.iter().map(|window| clock::seconds(window.end - window.start)).sum(),
        faults: faults.iter().map(|fault| fault.disruption).collect(),
        buffer_full_s: clock::seconds(totals[Counter::BufferFull]),
        strictest_guard: GUARDS.into_iter().filter(|guard| held_by(guard) > 0).max_by_key(held_by),
        ..Incidents::default()
    }
}

pub fn environment(plan: TrialPlan<'_>) -> EnvironmentFacts {
    let millis = |round_trip: Option<Span>| round_trip.map_or(0, Span::nanos) as f64 / MILLISECOND as f64;
    let network = plan.case.network;
    EnvironmentFacts {
        added_to_kafka_ms: millis(network.kafka),
        added_to_redis_ms: millis(network.redis),
        ..EnvironmentFacts::default()
    }
}
