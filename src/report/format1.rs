//! Opens a run that was saved in format 1, which kept conclusions in prose and less evidence.
//!
//! Its counts, percentiles and statuses stay. What its evidence cannot give stays unknown.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::analysis::{
    Activity, Caveat, Disruption, EndBacklog, EnvironmentFacts, Evidence, Expect, Incidents, LoadFacts, Run,
    SavedConclusions, Status, Summary, TimelineMark, Trial,
};
use crate::consumer::Design;
use crate::journal::event::MessageId;
use crate::scenario::consumer_facts;

/// How a warning opens that says why a trial was invalid.
const INVALID: &str = "Invalid: ";
/// Warnings that were advice, which the assessment now gives.
const ADVICE: [&str; 5] = ["Behind: ", "Stalled: ", "Fell behind", "Lost ", "The host's CPU"];

#[derive(Deserialize)]
struct SavedTrial {
    facts: SavedFacts,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct SavedFacts {
    unmeasured: bool,
    paced: bool,
    started_unix_s: f64,
    load_end_s: f64,
    time: Vec<(Activity, f64)>,
    hottest_key_share: Option<f64>,
    instances: u64,
    idle_instances: u64,
    most_retried: Option<(MessageId, u64)>,
    poll_evictions: u64,
    wait_ratio: Option<f64>,
    host_load: Option<f64>,
}

pub fn migrate(mut json: Value) -> serde_json::Result<Run> {
    let saved = Vec::<SavedTrial>::deserialize(&json["trials"])?;
    let notes = Vec::<String>::deserialize(&json["notes"])?;
    json["caveats"] = serde_json::to_value(notes.into_iter().map(Caveat::Recorded).collect::<Vec<_>>())?;
    json["searches_capacity"] = json["capacities"].as_array().is_some_and(|all| !all.is_empty()).into();
    let mut run = Run::deserialize(json)?;
    let trials = std::mem::take(&mut run.trials).into_iter().zip(saved);
    run.trials = trials.map(|(trial, saved)| migrate_trial(trial, saved, &run).assessed()).collect();
    Ok(run)
}

/// A capacity probe's swept values are its case's, and then its rate.
fn case_of<'a>(trial: &Trial, run: &'a Run) -> &'a Value {
    let matches = |case: &&Value| {
        let swept = Vec::<(String, String)>::deserialize(&case["swept"]).unwrap_or_default();
        swept.iter().all(|pair| trial.swept.contains(pair) || run.searches_capacity && pair.0 == "load.rate")
    };
    run.resolved.as_array().into_iter().flatten().find(matches).unwrap_or(&Value::Null)
}

fn migrate_trial(trial: Trial, SavedTrial { facts, warnings }: SavedTrial, run: &Run) -> Trial {
    let case = case_of(&trial, run);
    let consumers = case["consumer"].as_array().into_iter().flatten();
    let mut settings = consumers
        .filter_map(Value::as_object)
        .find(|it| it["name"] == trial.summary.consumer)
        .cloned()
        .unwrap_or_default();
    let mut expect: Expect =
        settings.remove("expect").and_then(|it| Expect::deserialize(it).ok()).unwrap_or_default();
    expect.min_throughput = expect.min_throughput.filter(|_| !run.searches_capacity);
    let design = Design::deserialize(Value::from(settings)).ok();

    let summary = &trial.summary;
    let why_invalid = warnings.iter().filter_map(|text| text.strip_prefix(INVALID));
    let is_note = |text: &&String| {
        !text.starts_with(INVALID) && !ADVICE.iter().any(|opening| text.starts_with(opening))
    };
    let evidence = Evidence {
        expect,
        consumer: design.as_ref().map(|design| consumer_facts(design, &[])).unwrap_or_default(),
        load: LoadFacts {
            paced: facts.paced,
            started_unix_s: facts.started_unix_s,
            load_end_s: facts.load_end_s,
            active_s: trial.timeline.last().map_or(0.0, |last| last.time_s),
            hottest_key_share: facts.hottest_key_share,
            poisoned: design.filter(|design| design.work.poison.is_none()).map(|_| 0),
            end_backlog: end_backlog(summary).filter(|_| facts.paced),
            backlog_back_after_s: summary.recovery_s,
            most_retried: facts.most_retried,
            poll_evictions: facts.poll_evictions,
            ..LoadFacts::default()
        },
        time: BTreeMap::from_iter(facts.time),
        incidents: Incidents {
            faults: trial.marks.iter().filter(|mark| mark.fault).map(disruption).collect(),
            idle_instances: facts.idle_instances,
            ..Incidents::default()
        },
        environment: EnvironmentFacts {
            wait_ratio: facts.wait_ratio,
            host_load: facts.host_load,
            cores: run.host.cores,
            ..EnvironmentFacts::default()
        },
        recorded: Some(SavedConclusions {
            status: summary.status,
            unmeasured: facts.unmeasured,
            why_invalid: why_invalid.map(str::to_owned).collect(),
            warnings: warnings.iter().filter(is_note).cloned().collect(),
        }),
        ..Evidence::default()
    };
    let summary = Summary {
        instances: Some(facts.instances).filter(|count| *count > 0),
        partitions: case["topic"]["partitions"].as_u64(),
        ..trial.summary
    };
    Trial { summary, evidence, ..trial }
}

/// Infers the final backlog from the catch-up time. `None` unless that is clearly short or clearly long.
fn end_backlog(summary: &Summary) -> Option<EndBacklog> {
    /// Beyond the work itself, a consumer without a backlog finishes within this, and one with a backlog after that.
    const PROMPT_S: f64 = 0.1;
    const LATE_S: f64 = 1.0;
    let catch_up_s = summary.catch_up_s.filter(|_| summary.status == Status::Ok)?;
    let beyond_work_s = catch_up_s - summary.work_mean_ms.unwrap_or(0.0) / 1e3;
    if beyond_work_s < PROMPT_S {
        return Some(EndBacklog::default());
    }
    let beyond_slowest_work_s = catch_up_s - summary.work_p99_ms? / 1e3;
    let grew = summary.backlog_growth_per_s? * summary.window_s?;
    (beyond_slowest_work_s > LATE_S && grew > summary.peak_backlog as f64 / 2.0).then_some(EndBacklog {
        waiting: grew as u64,
        least_lately: 0,
        clear_s: Some(beyond_slowest_work_s),
    })
}

fn disruption(mark: &TimelineMark) -> Disruption {
    match mark.text.rsplit_once(' ') {
        Some((_, "broker")) => Disruption::Broker,
        Some((_, "redis")) => Disruption::Redis,
        Some((_, "worker")) => Disruption::Worker,
        Some((_, "producer")) => Disruption::Producer,
        Some(("kill" | "freeze", _)) => Disruption::InstanceLost,
        Some(_) => Disruption::Rebalance,
        None => Disruption::Outage,
    }
}
