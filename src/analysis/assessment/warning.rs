//! What a user should know of a trial beside its result.

use serde::{Deserialize, Serialize};

use super::bottleneck::Bottleneck;
use super::calls::busy_share;
use super::effects::{self, EffectWarning};
use super::scaling::{self, ScalingWarning};
use super::share::{self, ShareWarning};
use super::validity::PAUSE_S;
use crate::analysis::evidence::{Disruption, Evidence};
use crate::analysis::expect::{ExpectationCheck, Goal};
use crate::analysis::summary::{Pace, Summary};

/// Simulated waits that take this much longer than asked show in the throughput.
const LONG_WAITS: f64 = 1.05;
/// Above this share of the CPU, threads wait for a core.
pub const BUSY_HOST: f64 = 0.9;
/// With more than this share of its calls busy, a consumer's latency climbs steeply with the load.
const NEARLY_FULL: f64 = 0.9;
/// Fewer jobs than this are in Redis whenever a worker is busy.
const FEW_JOBS: u64 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Warning {
    /// It met a latency only because the load was short. The same load would break it after this long.
    LatencyHoldsFor {
        seconds: f64,
    },
    /// Kafka's lag does not show the backlog.
    BacklogInRedis {
        jobs: u64,
        lag: Option<u64>,
    },
    IdleInstances {
        idle: u64,
        of: u64,
    },
    RedisFull {
        refusals: u64,
    },
    FirstError(String),
    GarbledReport {
        lines: u64,
        example: String,
    },
    NothingReported,
    Strays {
        count: u64,
    },
    SeenByCommits,
    /// It kept up, with this share of its calls at once busy.
    LittleHeadroom {
        busy: f64,
    },
    Effects(EffectWarning),
    Scaling(ScalingWarning),
    Share(ShareWarning),
    PaceUnknown,
    JoinedLate,
    IgnoredSigterm,
    UnsentDuringFault {
        messages: u64,
    },
    WrittenTwice,
    Spared(Vec<String>),
    /// Too briefly to spoil the trial.
    BrokerPaused {
        seconds: f64,
    },
    LongWaits {
        ratio: f64,
    },
    BusyHost {
        load: f64,
    },
    /// From the servers' set-up, or as an earlier format saved it.
    Note(String),
}

pub fn warnings(
    summary: &Summary,
    evidence: &Evidence,
    pace: Option<Pace>,
    bottleneck: Option<Bottleneck>,
    checks: &[ExpectationCheck],
) -> Vec<Warning> {
    let incidents = &evidence.incidents;
    let idle = incidents.idle_instances;
    let over_a_second_of_load = summary.offered_per_s.is_some_and(|rate| summary.peak_backlog as f64 > rate);
    let absorbed_a_burst = pace == Some(Pace::KeptUp) && over_a_second_of_load && incidents.faults.is_empty();
    let of_the_design = [
        latency_holds_for(summary, evidence, checks).filter(|_| pace == Some(Pace::FellBehind)),
        backlog_in_redis(summary).filter(|_| pace == Some(Pace::FellBehind) || absorbed_a_burst),
        busy_share(summary, evidence)
            .filter(|busy| *busy > NEARLY_FULL && pace == Some(Pace::KeptUp))
            .map(|busy| Warning::LittleHeadroom { busy }),
        scaling::warning(summary, evidence, pace, bottleneck).map(Warning::Scaling),
        (idle > 0).then(|| Warning::IdleInstances { idle, of: summary.instances.unwrap_or(idle) }),
    ];
    let mut all: Vec<Warning> = of_the_design.into_iter().flatten().collect();
    all.extend(share::warnings(summary, evidence, bottleneck).into_iter().map(Warning::Share));
    match &evidence.recorded {
        Some(recorded) => all.extend(recorded.warnings.iter().cloned().map(Warning::Note)),
        None => {
            let of_effects = evidence.effects.iter().flat_map(|facts| effects::warnings(summary, facts));
            all.extend(of_effects.map(Warning::Effects));
            all.extend(of_the_consumer(summary, evidence, pace));
            all.extend(of_the_environment(summary, evidence));
            all.extend(incidents.setup_notes.iter().cloned().map(Warning::Note));
        }
    }
    all
}

/// Each message waits longer than the one before by the time that the added backlog takes.
fn latency_holds_for(summary: &Summary, evidence: &Evidence, checks: &[ExpectationCheck]) -> Option<Warning> {
    let latencies = checks.iter().filter(|check| check.goal.is_latency());
    let fails_already = checks.iter().any(|check| check.goal == Goal::KeepsUp);
    // A burst's backlog would not go on growing.
    if fails_already || latencies.clone().any(|check| !check.passed) || evidence.load.had_a_burst() {
        return None;
    }
    let growth = summary.backlog_growth_per_s.filter(|growth| *growth > 0.0)?;
    let added_ms_a_second = 1e3 * growth / summary.done_per_s.filter(|rate| *rate > 0.0)?;
    let spare_ms =
        latencies.filter_map(|check| Some(check.wanted - check.measured?)).min_by(f64::total_cmp)?;
    Some(Warning::LatencyHoldsFor { seconds: evidence.load.load_end_s + spare_ms / added_ms_a_second })
}

fn backlog_in_redis(summary: &Summary) -> Option<Warning> {
    let jobs =
        summary.peak_queue_depth.filter(|jobs| *jobs >= FEW_JOBS && jobs * 2 > summary.peak_backlog)?;
    // A backlog that was there at the start is in Kafka first, whatever the design.
    Some(Warning::BacklogInRedis { jobs, lag: summary.peak_lag.filter(|lag| *lag < jobs) })
}

fn of_the_consumer(
    summary: &Summary,
    evidence: &Evidence,
    pace: Option<Pace>,
) -> impl Iterator<Item = Warning> {
    let incidents = &evidence.incidents;
    let by_commits = evidence.consumer.seen_by_commits;
    let built_in = evidence.consumer.scheduling.is_some();
    let reports = !built_in && !by_commits && evidence.effects.is_none();
    let first_error = incidents.first_error.clone();
    let garbled = Warning::GarbledReport {
        lines: incidents.garbled_report_lines,
        example: first_error.clone().unwrap_or_default(),
    };
    let found = [
        (incidents.refused_when_full > 0)
            .then_some(Warning::RedisFull { refusals: incidents.refused_when_full }),
        first_error.filter(|_| built_in && incidents.refused_when_full == 0).map(Warning::FirstError),
        (reports && incidents.garbled_report_lines > 0).then_some(garbled),
        (reports && summary.done == 0 && summary.lost > Some(0)).then_some(Warning::NothingReported),
        (evidence.load.strays > 0).then_some(Warning::Strays { count: evidence.load.strays }),
        by_commits.then_some(Warning::SeenByCommits),
        (by_commits && evidence.load.paced && summary.sent > 0 && pace.is_none())
            .then_some(Warning::PaceUnknown),
        incidents.joined_late.then_some(Warning::JoinedLate),
        incidents.ignored_sigterm.then_some(Warning::IgnoredSigterm),
        (!incidents.spared.is_empty()).then(|| Warning::Spared(incidents.spared.clone())),
    ];
    found.into_iter().flatten()
}

fn of_the_environment(summary: &Summary, evidence: &Evidence) -> impl Iterator<Item = Warning> {
    let environment = &evidence.environment;
    let silence = environment.broker_silence_s;
    let maybe_frozen = evidence.was_hit(Disruption::InstanceLost) || evidence.was_hit(Disruption::Worker);
    let found = [
        (summary.unsent > 0).then_some(Warning::UnsentDuringFault { messages: summary.unsent }),
        (environment.records_written_twice > 0).then_some(Warning::WrittenTwice),
        (silence > PAUSE_S && !evidence.was_hit(Disruption::Broker))
            .then_some(Warning::BrokerPaused { seconds: silence }),
        environment
            .wait_ratio
            .filter(|ratio| *ratio > LONG_WAITS && !maybe_frozen)
            .map(|ratio| Warning::LongWaits { ratio }),
        busy_host(evidence),
    ];
    found.into_iter().flatten()
}

/// The only warning that an invalid trial gets, as it may be the cause.
pub fn busy_host(evidence: &Evidence) -> Option<Warning> {
    evidence.environment.host_load.filter(|load| *load > BUSY_HOST).map(|load| Warning::BusyHost { load })
}
