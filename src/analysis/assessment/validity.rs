//! Whether something other than the consumer spoiled a trial.

use serde::{Deserialize, Serialize};

use super::effects::{self, InvalidEffectsReason};
use crate::analysis::evidence::{Disruption, Evidence, ProcessExit, ServerKind};
use crate::analysis::summary::{Limit, Status, Summary};

/// A delay outside the consumer makes a trial invalid once it is this share of the p99 latency.
const SHARE_OF_P99: f64 = 0.1;
/// A busy host makes the producers this late now and then.
const LATE_PRODUCERS_MS: f64 = 50.0;
/// A healthy broker acknowledges within this, beyond the producers' linger and the round trip.
const SLOW_ACK_MS: f64 = 250.0;
/// The dependency must keep to its times within this share, or within this much where they are very short.
const LATE_DEPENDENCY: f64 = 0.05;
const TIMER_ERROR_MS: f64 = 0.25;
/// A server or lagbench itself has paused if it does nothing for this long. A garbage collection is shorter.
pub const PAUSE_S: f64 = 1.0;
/// A test of counts tolerates a longer pause. It is far too short to be taken for a stall.
const PAUSE_IN_COUNT_TEST_S: f64 = 5.0;
/// A pause that is a smaller share of a trial cannot reach the p99, or move a drain's rate by more than noise.
const SHARE_OF_PACED_TRIAL: f64 = 0.01;
const SHARE_OF_DRAIN: f64 = 0.05;

/// A problem outside the consumer that makes a trial's figures unusable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InvalidReason {
    AgentLost(String),
    LagbenchPaused {
        seconds: f64,
    },
    /// This instance's service went on working after it was killed, stopped or frozen.
    SignalMissed(String),
    ServerDied(ServerKind),
    ServerPaused {
        server: ServerKind,
        seconds: f64,
    },
    /// Redis broke off, and jobs were lost with it.
    RedisFailed,
    SlowAcks {
        p99_ms: f64,
    },
    BrokerDropped {
        messages: u64,
    },
    Unsent {
        messages: u64,
        error: Option<String>,
    },
    ProducerCrashed(ProcessExit),
    LateProducers {
        p99_ms: f64,
    },
    /// The dependency took this much longer than the mean time that was asked of it.
    LateDependency {
        late_ms: f64,
        asked_ms: f64,
    },
    /// It could not take every connection.
    DependencyOutOfSockets,
    /// The program's times cannot be true.
    PrematureCompletions {
        count: u64,
    },
    Effects(InvalidEffectsReason),
    /// The events that these faults waited for never came.
    FaultsNeverFired(Vec<String>),
    /// As an earlier format saved it.
    Recorded(String),
}

impl InvalidReason {
    /// Whether it only adds to the latencies, and leaves every count true.
    fn is_only_a_delay(&self) -> bool {
        use InvalidReason::{LateDependency, LateProducers, SlowAcks};
        matches!(self, SlowAcks { .. } | LateProducers { .. } | LateDependency { .. })
    }

    pub fn limit(&self) -> Option<Limit> {
        match self {
            InvalidReason::ServerDied(ServerKind::Redis)
            | InvalidReason::ServerPaused { server: ServerKind::Redis, .. }
            | InvalidReason::RedisFailed => Some(Limit::Queue),
            InvalidReason::ServerDied(ServerKind::Broker)
            | InvalidReason::ServerPaused { server: ServerKind::Broker, .. }
            | InvalidReason::SlowAcks { .. }
            | InvalidReason::BrokerDropped { .. }
            | InvalidReason::Unsent { .. } => Some(Limit::Broker),
            InvalidReason::AgentLost(_)
            | InvalidReason::LagbenchPaused { .. }
            | InvalidReason::ProducerCrashed(_)
            | InvalidReason::ServerDied(ServerKind::Dependency)
            | InvalidReason::ServerPaused { server: ServerKind::Dependency, .. }
            | InvalidReason::LateDependency { .. }
            | InvalidReason::DependencyOutOfSockets
            | InvalidReason::LateProducers { .. } => Some(Limit::Host),
            InvalidReason::PrematureCompletions { .. }
            | InvalidReason::SignalMissed(_)
            | InvalidReason::Effects(_)
            | InvalidReason::FaultsNeverFired(_)
            | InvalidReason::Recorded(_) => None,
        }
    }
}

/// The first reason is the most likely cause of the others.
pub fn invalid_reasons(summary: &Summary, evidence: &Evidence) -> Vec<InvalidReason> {
    let mut reasons = problems(summary, evidence);
    reasons.retain(|reason| !(evidence.tests_only_counts && reason.is_only_a_delay()));
    reasons
}

/// A delay or a pause that would have made this valid trial invalid, if it had tested speed.
pub fn tolerated_delay(summary: &Summary, evidence: &Evidence) -> Option<InvalidReason> {
    let of_speed =
        evidence.tests_only_counts.then(|| Evidence { tests_only_counts: false, ..evidence.clone() })?;
    problems(summary, &of_speed).into_iter().next()
}

fn problems(summary: &Summary, evidence: &Evidence) -> Vec<InvalidReason> {
    let environment = &evidence.environment;
    if let Some(recorded) = &evidence.recorded {
        let why = InvalidReason::Recorded(recorded.why_invalid.join(" "));
        return Vec::from_iter((recorded.status == Status::Invalid).then_some(why));
    }
    if let Some(agent) = &environment.lost_agent {
        return vec![InvalidReason::AgentLost(agent.clone())];
    }
    // While lagbench is paused it applies no fault and samples no server, so no other evidence is reliable.
    if environment.own_pause_s > max_pause_s(evidence) {
        return vec![InvalidReason::LagbenchPaused { seconds: environment.own_pause_s }];
    }
    if let Some(server) = environment.dead_server {
        return vec![InvalidReason::ServerDied(server)];
    }
    let broker_hit = evidence.was_hit(Disruption::Broker);
    let unsent =
        InvalidReason::Unsent { messages: summary.unsent, error: environment.producer_error.clone() };

    let found = [
        environment.missed_by_signal.clone().map(InvalidReason::SignalMissed),
        environment.producer_crash.clone().map(InvalidReason::ProducerCrashed),
        (!broker_hit).then(|| slow_delivery(summary, evidence)).flatten(),
        (!evidence.was_hit(Disruption::Redis)).then(|| redis_trouble(summary, evidence)).flatten(),
        dependency_trouble(evidence),
        (evidence.load.dropped > 0)
            .then_some(InvalidReason::BrokerDropped { messages: evidence.load.dropped }),
        (summary.unsent > 0 && !broker_hit).then_some(unsent),
        untrue_completions(evidence),
        unfired_faults(evidence),
    ];
    found.into_iter().flatten().collect()
}

/// A consumer that crashed before a fault's event has failed without that fault.
fn unfired_faults(evidence: &Evidence) -> Option<InvalidReason> {
    let incidents = &evidence.incidents;
    (!incidents.never_fired.is_empty() && incidents.crashes.is_empty())
        .then(|| InvalidReason::FaultsNeverFired(incidents.never_fired.clone()))
}

fn untrue_completions(evidence: &Evidence) -> Option<InvalidReason> {
    if let Some(reason) = effects::invalid_reason(evidence) {
        return Some(InvalidReason::Effects(reason));
    }
    let count = evidence.load.premature;
    (count > 0).then_some(InvalidReason::PrematureCompletions { count })
}

fn shows_in_p99(delay_ms: f64, summary: &Summary) -> bool {
    delay_ms > SHARE_OF_P99 * summary.p99_ms.unwrap_or(0.0)
}

fn max_pause_s(evidence: &Evidence) -> f64 {
    if evidence.tests_only_counts { PAUSE_IN_COUNT_TEST_S } else { PAUSE_S }
}

fn paused(server: ServerKind, seconds: f64, evidence: &Evidence) -> Option<InvalidReason> {
    let share = if evidence.load.paced { SHARE_OF_PACED_TRIAL } else { SHARE_OF_DRAIN };
    (seconds > max_pause_s(evidence).max(share * evidence.load.active_s))
        .then_some(InvalidReason::ServerPaused { server, seconds })
}

/// A slow broker fills the producers' queues and makes them late too, so it is looked for first.
fn slow_delivery(summary: &Summary, evidence: &Evidence) -> Option<InvalidReason> {
    let environment = &evidence.environment;
    if let Some(paused) = paused(ServerKind::Broker, environment.broker_silence_s, evidence) {
        return Some(paused);
    }
    let late_ms = summary.producer_delay_p99_ms.unwrap_or(0.0);
    let ack_ms = evidence.load.ack_p99_ms.unwrap_or(0.0);
    // A frozen producer hears its last acknowledgements late, through no fault of the broker's.
    let slow_acks =
        ack_ms > SLOW_ACK_MS + environment.usual_ack_ms && !evidence.was_hit(Disruption::Producer);
    if slow_acks && shows_in_p99(ack_ms + late_ms, summary) {
        return Some(InvalidReason::SlowAcks { p99_ms: ack_ms });
    }
    (late_ms > LATE_PRODUCERS_MS && shows_in_p99(late_ms, summary))
        .then_some(InvalidReason::LateProducers { p99_ms: late_ms })
}

fn redis_trouble(summary: &Summary, evidence: &Evidence) -> Option<InvalidReason> {
    let environment = &evidence.environment;
    let lost_with_it = environment.redis_failed_a_request && summary.lost > Some(0);
    paused(ServerKind::Redis, environment.redis_silence_s, evidence)
        .or(lost_with_it.then_some(InvalidReason::RedisFailed))
}

fn dependency_trouble(evidence: &Evidence) -> Option<InvalidReason> {
    let facts = evidence.dependency?;
    if facts.failed_accepts > 0 {
        return Some(InvalidReason::DependencyOutOfSockets);
    }
    let late_ms = facts.late_s * 1e3;
    let asked_ms = facts.asked_s * 1e3;
    (late_ms > TIMER_ERROR_MS.max(LATE_DEPENDENCY * asked_ms))
        .then_some(InvalidReason::LateDependency { late_ms, asked_ms })
}
