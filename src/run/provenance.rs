//! What a run records about itself: its scenario, versions, host and method.

use std::time::SystemTime;

use sysinfo::{CpuRefreshKind, System};

use super::servers::Servers;
use crate::analysis::{Host, Run};
use crate::clock::{MILLISECOND, Nanos};
use crate::scenario::Scenario;
use crate::units::time_figure;

pub fn describe(scenario: &Scenario, servers: &Servers) -> Run {
    let versions = [
        ("lagbench", Some(env!("CARGO_PKG_VERSION").to_owned())),
        ("librdkafka", Some(rdkafka::util::get_rdkafka_version().1)),
        ("kafka", servers.local.as_ref().and_then(|local| local.version.clone())),
    ];
    Run {
        format: Run::FORMAT,
        scenario: scenario.name.clone(),
        about: scenario.about.clone(),
        seed: scenario.seed,
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        resolved: serde_json::to_value(&scenario.cases).unwrap_or_default(),
        broker: servers.kind().to_owned(),
        versions: versions
            .into_iter()
            .filter_map(|(name, version)| Some((name.to_owned(), version?)))
            .collect(),
        host: host(),
        notes: notes(scenario, servers),
        ..Run::default()
    }
}

fn host() -> Host {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.refresh_memory();
    Host {
        system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).unwrap_or_default(),
        cores: std::thread::available_parallelism().map_or(0, usize::from),
        memory_gb: (system.total_memory() as f64 / 1e9).round(),
    }
}

fn round_trip(server: &str, nanos: Nanos) -> String {
    let flattering =
        if nanos < MILLISECOND / 2 { ", which flatters designs that wait for it often" } else { "" };
    format!("A round trip to {server} takes {}{flattering}.", time_figure(nanos as f64 / MILLISECOND as f64))
}

/// A private Redis is first seen in a trial.
pub fn note_redis(run: &mut Run, servers: &Servers) {
    if let Some(nanos) =
        servers.redis_round_trip.filter(|_| !run.notes.iter().any(|note| note.contains("trip to Redis")))
    {
        run.notes.push(round_trip("Redis", nanos));
    }
}

fn notes(scenario: &Scenario, servers: &Servers) -> Vec<String> {
    let designs = || scenario.specs().map(|(_, spec)| &spec.design);
    let signals = designs().any(|design| design.timeout.is_some() && design.is_built_in());
    let notes = [
        (cfg!(debug_assertions), "This is a debug build, several times slower: build with --release."),
        (
            servers.kind() == "embedded",
            "The broker is librdkafka's mock, not Kafka: confirm a decision with --kafka local.",
        ),
        (designs().any(|design| design.work.is_simulated()), "Work times and failures are simulated inputs."),
        (
            designs().any(|design| design.log.as_ref().is_some_and(|log| log.reader.is_some())),
            "A log reader's speed is an input. The blocked writes are real.",
        ),
        (
            signals,
            "Heartbeats are emulated by polls: `timeout` limits the time between two, and evictions are real.",
        ),
        (
            scenario.cases.iter().any(|case| !case.load.is_paced()),
            "The load is not paced, so latency is drain time.",
        ),
        (
            servers.has_own_redis() && designs().any(|design| design.needs_redis()),
            "CPU and memory leave out your own Redis.",
        ),
    ];
    let notes = notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned());
    notes.chain([round_trip("the broker", servers.round_trip)]).collect()
}
