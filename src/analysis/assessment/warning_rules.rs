//! Decides which warnings a trial gets.

use super::pace::is_steady;
use super::validity::PAUSE_S;
use super::warning::Warning;
use super::{Assessment, effects, kinds, scaling};
use crate::analysis::demand::ResourceLoad;
use crate::analysis::evidence::{Disruption, Evidence};
use crate::analysis::expect::Goal;
use crate::analysis::summary::{Pace, Summary};

/// Simulated waits that take this much longer than asked show in the throughput.
const LONG_WAITS: f64 = 1.05;
/// Above this share of the CPU, threads wait for a core.
pub const BUSY_HOST: f64 = 0.9;
/// Above this utilisation, a consumer's latency climbs steeply with the load.
pub const NEARLY_FULL: f64 = 0.9;
/// A queue shorter than this is normal while a worker is busy.
const FEW_JOBS: u64 = 10;

pub fn warnings(summary: &Summary, evidence: &Evidence, assessment: &Assessment) -> Vec<Warning> {
    let pace = assessment.pace;
    let incidents = &evidence.incidents;
    let idle = incidents.idle_instances;
    let over_a_second_of_load = summary.offered_per_s.is_some_and(|rate| summary.peak_backlog as f64 > rate);
    let absorbed_a_burst = pace == Some(Pace::KeptUp) && over_a_second_of_load && incidents.faults.is_empty();
    let of_the_design = [
        latency_holds_for(summary, evidence, assessment).filter(|_| pace == Some(Pace::FellBehind)),
        Some(evidence.load.lost_to_retention)
            .filter(|messages| *messages > 0)
            .map(|messages| Warning::LostToRetention { messages }),
        backlog_in_redis(summary).filter(|_| pace == Some(Pace::FellBehind) || absorbed_a_burst),
        assessment
            .utilisation()
            .filter(|busy| *busy > NEARLY_FULL && pace == Some(Pace::KeptUp))
            .map(|busy| Warning::LittleHeadroom { busy }),
        (pace.is_none() && super::pace::may_shed_later(summary, evidence, assessment))
            .then_some(Warning::MayShedLater),
        scaling::warning(summary, evidence, assessment).map(Warning::Scaling),
        (idle > 0).then(|| Warning::IdleInstances { idle, of: summary.instances.unwrap_or(idle) }),
    ];
    let mut all: Vec<Warning> = of_the_design.into_iter().flatten().collect();
    match &evidence.recorded {
        Some(recorded) => all.extend(recorded.warnings.iter().cloned().map(Warning::Note)),
        None => {
            all.extend(of_awkward_input(summary, evidence, assessment));
            all.extend(kinds::rules(evidence).warnings(summary, evidence, assessment));
            all.extend(effects::handler_warnings(summary, evidence).into_iter().map(Warning::Effects));
            let failed_again = summary.failed_redeliveries.filter(|messages| *messages > 0);
            all.extend(failed_again.map(|messages| Warning::FailedRedeliveries { messages }));
            all.extend(of_the_processes(evidence));
            all.extend(of_the_environment(summary, evidence));
            all.extend(incidents.setup_notes.iter().cloned().map(Warning::Note));
        }
    }
    all
}

/// Each message waits longer than the one before by the time that the added backlog takes.
fn latency_holds_for(summary: &Summary, evidence: &Evidence, assessment: &Assessment) -> Option<Warning> {
    let checks = &assessment.checks;
    let latencies = checks.iter().filter(|check| check.goal.is_latency());
    let fails_already = assessment.wanted(Goal::KeepsUp).is_some();
    // The backlog of a burst or a fault would not go on growing.
    if fails_already || latencies.clone().any(|check| !check.passed) || !is_steady(summary, evidence) {
        return None;
    }
    let offered_per_s = summary.offered_per_s?;
    let reaches_p99 = |load: &&ResourceLoad| load.is_overloaded() && load.gets_per_s > 0.01 * offered_per_s;
    let overloaded = assessment.resources.iter().filter(reaches_p99);
    let added_s_a_second = match overloaded.map(|load| load.utilisation()).reduce(f64::max) {
        Some(utilisation) => utilisation - 1.0,
        None if assessment.is_overloaded() => return None,
        None => summary.backlog_growth_per_s? / summary.done_per_s?,
    };
    let added_ms_a_second = Some(1e3 * added_s_a_second).filter(|added| added.is_normal() && *added > 0.0)?;
    let spare_ms =
        latencies.filter_map(|check| Some(check.wanted - check.measured?)).min_by(f64::total_cmp)?;
    Some(Warning::LatencyHoldsFor { seconds: evidence.load.load_end_s + spare_ms / added_ms_a_second })
}

fn backlog_in_redis(summary: &Summary) -> Option<Warning> {
    let jobs = summary.peak_queue_depth.filter(|jobs| *jobs >= FEW_JOBS && summary.backlog_was_in_redis())?;
    // A backlog that was there at the start is in Kafka first, whatever the design.
    Some(Warning::BacklogInRedis { jobs, lag: summary.peak_lag.filter(|lag| *lag < jobs) })
}

fn of_awkward_input(
    summary: &Summary,
    evidence: &Evidence,
    assessment: &Assessment,
) -> impl Iterator<Item = Warning> {
    let input = evidence.load.awkward;
    let expects_phantoms = assessment.wanted(Goal::MaxPhantoms).is_some();
    let explained = input.explained_duplicates;
    let found = [
        summary
            .phantoms
            .filter(|count| *count > 0)
            .map(|count| Warning::Phantoms { count, aborted: input.aborted }),
        (expects_phantoms && input.aborted == 0).then_some(Warning::PhantomsUntested),
        input
            .stopped_at_malformed
            .filter(|_| assessment.stalled_or_crashed())
            .map(|id| Warning::StoppedAtMalformed { id }),
        summary
            .duplicates
            .filter(|_| explained > 0)
            .map(|duplicates| Warning::RepeatedInput { explained, duplicates }),
    ];
    found.into_iter().flatten()
}

fn of_the_processes(evidence: &Evidence) -> impl Iterator<Item = Warning> {
    let incidents = &evidence.incidents;
    let found = [
        (evidence.load.strays > 0).then_some(Warning::Strays { count: evidence.load.strays }),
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
        super::validity::tolerated_delay(summary, evidence).map(Warning::Delayed),
        busy_host(evidence),
    ];
    found.into_iter().flatten()
}

/// The only warning that an invalid trial gets, as it may be the cause.
pub fn busy_host(evidence: &Evidence) -> Option<Warning> {
    evidence.environment.host_load.filter(|load| *load > BUSY_HOST).map(|load| Warning::BusyHost { load })
}
