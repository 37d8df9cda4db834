//! A consumer group whose own instances do the work, and commit one offset for each partition.
//!
//! The other kinds differ from this one only in part, so `ConsumerKind`'s default methods call these functions.

mod properties;
pub(super) mod trial;

use super::{ConsumerKind, RemovalDelays};
use crate::analysis::{BrokerKind, Caveat, Trial};
use crate::base::clock::{MILLISECOND, Nanos};
use crate::base::units::Problems;
use crate::consumer::{Commit, Design, GroupTimeouts, Role, Setup};
use crate::journal::event::{Counter, Counters};
use crate::kafka::{self, ClientKind, Connection, Properties, layered};
pub use properties::{instance_properties, relay_properties};
pub(super) use trial::{has_joined, set_up};

/// The highest `concurrency` that `tune` tries without a `[tune]` table.
const MAX_TUNED_CONCURRENCY: u64 = 1024;

/// The kind of every strategy that works inside the members of a consumer group.
pub struct ConsumerGroup;

impl ConsumerKind for ConsumerGroup {}

pub(super) fn roles(design: &Design) -> Vec<(Role, u64)> {
    let mut roles = vec![(Role::Instance, design.instances.0)];
    roles.extend(relays(design).into_iter().map(|role| (role, 1)));
    roles
}

pub(super) fn relays(design: &Design) -> Vec<Role> {
    let retries = (1..=design.retry_topics()).map(Role::Retry);
    retries.chain(design.dead_letters().then_some(Role::DeadLetters)).collect()
}

pub(super) fn periodic_commit_interval(design: &Design) -> Option<Nanos> {
    (design.commit == Commit::AfterWork).then(|| design.commit_interval().nanos())
}

/// An instance without a partition would do nothing, and an autoscaler chooses the instances itself.
pub(super) fn tuning_limits(design: &Design, partitions: u64) -> Vec<(&'static str, u64)> {
    let instances = design.autoscale.is_none().then_some(("instances", partitions));
    instances.into_iter().chain([("concurrency", MAX_TUNED_CONCURRENCY)]).collect()
}

/// A static member does not leave its group, so it stays until its session expires even after a graceful stop.
pub(super) fn removal_delays(design: &Design) -> Option<RemovalDelays> {
    let session = design.group_timeouts().session;
    let when_stopped = if design.kafka.contains_key("group.instance.id") { session } else { 0 };
    (!design.has_broker_session()).then_some(RemovalDelays { when_stopped, when_lost: session })
}

pub(super) fn check_session(design: &Design, problems: &mut Problems) {
    if design.has_broker_session() {
        for key in ["session.timeout.ms", "heartbeat.interval.ms", "partition.assignment.strategy"] {
            let text = "belongs to the broker under group.protocol=consumer: remove it, and use `timeout`";
            problems.add_if(design.kafka.contains_key(key), &format!("kafka.{key}"), text);
        }
        return;
    }
    let GroupTimeouts { session, poll_interval, .. } = design.group_timeouts();
    problems.add_if(
        poll_interval < session,
        "kafka",
        format!("leaves max.poll.interval.ms under session.timeout.ms ({}): raise it", session / MILLISECOND),
    );
}

pub(super) fn client_error(design: &Design, shared: &Properties) -> Option<String> {
    kafka::client_error(ClientKind::Consumer, &layered([shared, &instance_properties(design, 0)]))
}

pub(super) fn add_measurements(setup: &Setup, kafka: &Connection, totals: &Counters, trial: &mut Trial) {
    trial.summary.failed_commits = Some(totals[Counter::FailedCommits] as u64);
    let mut properties = kafka.public_properties();
    properties.extend(setup.design.client_properties(0));
    trial.clients.insert("consumer".to_owned(), properties);
}

pub(super) fn caveats(design: &Design, broker: BrokerKind) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    if design.timeout.is_some() {
        caveats.push(Caveat::EmulatedHeartbeats);
    }
    if broker == BrokerKind::Local && design.has_broker_session() {
        caveats.push(Caveat::QuickHeartbeats);
    }
    caveats
}
