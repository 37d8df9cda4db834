//! What the embedded broker can serve without inventing results.

use super::estimate::{self, RECORD_BYTES};
use crate::consumer::{Commit, Design};
use crate::kafka::MockBroker;
use crate::load::{AwkwardShares, Schedule};
use crate::scenario::{Case, Scenario, Target};

/// The mock broker returns one produced batch for each partition and fetch, about 3,000 a second in all.
const MAX_BATCHES: f64 = 3000.0;
const MAX_RATE: f64 = 5000.0;
const BATCH_BYTES: f64 = 61.0;

/// Why the scenario needs real Kafka, if it does.
pub fn needs_real_kafka(scenario: &Scenario) -> Option<String> {
    scenario.cases.iter().find_map(case_needs_real_kafka)
}

pub fn case_needs_real_kafka(case: &Case) -> Option<String> {
    let by_design = case.consumers.iter().find_map(|spec| {
        design_needs_real_kafka(&spec.design).map(|reason| format!("`{}` {reason}", spec.design.name))
    });
    let hits = |target| case.hits(target);
    let by_case = [
        (
            hits(Target::Consumer),
            "a fault hits a consumer, and the embedded broker causes false stalls and duplicates in a rebalance",
        ),
        (
            !case.cluster.is_unset(),
            "`cluster.brokers` asks for three brokers, and the embedded broker is a single one",
        ),
        (case.needs_proxy(), "a fault waits for an event, and only a local broker's requests can be held"),
        (hits(Target::Broker), "a fault hits the broker, and the embedded one is not a process"),
        (
            case.network.kafka.is_some(),
            "`network.kafka` needs a second listener, which the embedded broker lacks",
        ),
        (
            AwkwardShares::of(&case.load).has_aborted(),
            "`load.aborted` needs the transactions of a real broker",
        ),
        (!case.topic.kafka.is_empty(), "the topic has settings, which the embedded broker ignores"),
    ];
    by_design.or_else(|| first(by_case).map(str::to_owned)).or_else(|| load_needs_real_kafka(case))
}

fn first<const N: usize>(reasons: [(bool, &'static str); N]) -> Option<&'static str> {
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

fn design_needs_real_kafka(design: &Design) -> Option<&'static str> {
    design.needs().real_kafka.or(first([
        (
            design.instances.0 > 1,
            "has several instances, and the embedded broker causes false stalls and duplicates in a rebalance",
        ),
        (
            design.autoscale.is_some(),
            "is autoscaled, and the embedded broker causes false stalls and duplicates in a rebalance",
        ),
        (
            !design.relays().is_empty(),
            "needs retry or dead-letter topics, and the embedded broker has one topic",
        ),
        (design.commit != Commit::AfterWork, "waits for commits, which cost the embedded broker nothing"),
        (
            design.kafka.keys().any(|key| key.starts_with("group.") || key.starts_with("fetch.")),
            "sets group or fetch properties, which the embedded broker does not honour as Kafka does",
        ),
    ]))
}

fn load_needs_real_kafka(case: &Case) -> Option<String> {
    let (load, partitions) = (&case.load, case.partitions() as f64);
    let schedule = Schedule::of(load);
    let rate = schedule.as_ref().map_or(0.0, Schedule::peak_rate);
    // A client sends each partition a batch at most every 5 ms, unless it is told otherwise.
    let tuned = load
        .kafka
        .keys()
        .any(|key| key.contains("linger") || key.contains("batch") || key.contains("buffering"));
    let most_batches = if tuned { f64::INFINITY } else { 200.0 * partitions * load.producers.0 as f64 };
    if rate > MAX_RATE || rate.min(most_batches) > MAX_BATCHES || tuned && schedule.is_none() {
        return Some("the load has more batches a second than the embedded broker can serve".to_owned());
    }
    let batches = schedule.map_or(0.0, |schedule| {
        schedule.expected().min(most_batches * crate::base::clock::seconds(schedule.length()))
    });
    let headers = if case.needs_headers() { 50 } else { 0 };
    let records = estimate::messages(case) as f64 * (1.0 + AwkwardShares::of(load).repeated);
    let bytes = records * (case.message_bytes() + RECORD_BYTES + headers) as f64 + batches * BATCH_BYTES;
    let evenly = case.key_count() == 0
        || load
            .key_spread()
            .is_some_and(|(count, skew)| skew == 0.0 && f64::from(count) >= 100.0 * partitions);
    // A replay's partitions are as uneven as they were recorded, in messages and in their sizes.
    let share = if evenly && load.replay.is_none() { (1.3 / partitions).min(1.0) } else { 1.0 };
    (bytes * share > 0.95 * MockBroker::PARTITION_BYTES as f64).then(|| {
        let most = bytesize::ByteSize((bytes * share) as u64);
        format!("a partition may get {most}, and the embedded broker silently drops what passes 5 MiB")
    })
}
