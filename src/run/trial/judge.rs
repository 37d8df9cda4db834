//! Has a finished trial audited, and adds what only the runner knows.

use std::io;

use anyhow::{Context, Result};

use super::processes::{self, EndedProcesses};
use super::resources::TrialResources;
use super::warning::{self, Evidence};
use super::watch::TrialTimeline;
use crate::analysis::{self, Events, History, Shape, Trial};
use crate::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::consumer::{Role, client_properties};
use crate::event::{Counter, Counters, Event, What};
use crate::journal::Reader;
use crate::run::{Plan, Servers};

const ACTIVITIES: [(&str, Counter); 8] = [
    ("fetch", Counter::Fetch),
    ("parse", Counter::Parse),
    ("log", Counter::Log),
    ("work", Counter::Work),
    ("pool", Counter::PoolWait),
    ("backoff", Counter::Backoff),
    ("commit", Counter::Commit),
    ("queue", Counter::Queue),
];

pub fn judge(
    mut timeline: TrialTimeline,
    ended: EndedProcesses,
    servers: &mut Servers,
    resources: &mut TrialResources,
    plan: Plan<'_>,
) -> Result<Trial> {
    let (load, design) = (&plan.case.load, &plan.spec.design);
    let external = design.program();
    let by_commits = design.is_seen_by_commits();
    let (aftermath, records) = resources.aftermath(servers)?;
    // A process that was killed before it made its journal has none.
    let journals = |producers: bool| -> io::Result<Vec<Events<'_>>> {
        let kept = ended
            .all
            .iter()
            .filter(|(process, record)| process.role.is_none() == producers && record.journal.exists());
        kept.map(|(_, record)| Ok(Box::new(Reader::open(&record.journal)?) as Events<'_>)).collect()
    };
    if external.is_some() && !load.is_paced() {
        // A program starts on its backlog as soon as it has joined, which is seen a moment later.
        let first_done = |events: Events<'_>| {
            events.flatten().find(|Event { what, .. }| matches!(what, What::Done { .. }))
        };
        let first = journals(false)?.into_iter().filter_map(first_done).map(|event| event.at.0).min();
        timeline.start = first.map_or(timeline.start, |first| first.min(timeline.start));
    }
    let counters = || ended.all.iter().map(|(_, record)| record.state.counters);
    let history = History {
        producers: journals(true)?,
        consumers: if by_commits { Vec::new() } else { journals(false)? },
        ids: counters().map(|counters| counters[Counter::Ids]).max().unwrap_or(0) as u64,
        backlog: load.backlog.0,
        partitions: resources.setup.partitions,
        keys: resources.traffic.key_count(),
        key_of: &|id| resources.traffic.key(id),
        shape: match load.rate {
            _ if load.is_paced() => Shape::Paced,
            Some(_) => Shape::Flood,
            None => Shape::BacklogOnly,
        },
        start: timeline.start,
        warmup: load.warmup.nanos(),
        load_end: timeline.load_end,
        deadline: timeline.deadline,
        end: timeline.end,
        expiry: design.expiry.as_ref().map(|expiry| expiry.after.nanos()),
        faults: timeline
            .marks
            .iter()
            .map(|mark| timeline.start + (mark.time_s * SECOND as f64) as Nanos)
            .collect(),
        samples: std::mem::take(&mut timeline.samples),
        by_commits,
        aftermath,
    };
    let mut trial =
        analysis::measure(history, servers.scratch.path()).context("cannot read the trial's journals")?;

    let totals: Counters = counters().sum();
    add_resources(&mut trial, &timeline, &ended, &totals);
    let (summary, facts) = (&mut trial.summary, &mut trial.facts);
    if external.is_some() {
        // A program's silence about retries and evictions proves nothing.
        summary.retries = summary.retries.filter(|count| *count > 0);
        summary.evictions = summary.evictions.filter(|count| *count > 0 || summary.rebalances.is_some());
    }
    summary.failed_commits = external.is_none().then_some(totals[Counter::FailedCommits] as u64);
    summary.refused_enqueues = (design.workers() > 0).then_some(totals[Counter::Refused] as u64);
    summary.pool_wait_s = design.work.sql.as_ref().map(|_| clock::seconds(totals[Counter::PoolWait]));
    facts.serialises_keys = design
        .scheduling()
        .is_some_and(|it| it.order != crate::scheduling::Order::None && it.batch.is_none());
    facts.instances = design.instances.0;
    facts.started_unix_s = clock::seconds(resources.setup.epoch.to_unix(clock::TrialTime(timeline.start)).0);
    trial.marks.append(&mut timeline.marks);
    trial.marks.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));

    let shared = resources.kafka.public_properties();
    let own = [
        ("producer", Some(processes::swarm(plan, &resources.setup, 0, 1).client_properties())),
        ("consumer", external.is_none().then(|| client_properties(design, 0))),
    ];
    for (client, own) in own {
        trial
            .clients
            .extend(own.map(|own| (client.to_owned(), shared.clone().into_iter().chain(own).collect())));
    }
    trial.warnings = std::mem::take(&mut resources.warnings);
    warning::review(
        &mut trial,
        &Evidence { plan, timeline: &timeline, ended: &ended, totals, records, by_commits },
    );
    Ok(trial)
}

fn add_resources(trial: &mut Trial, timeline: &TrialTimeline, ended: &EndedProcesses, totals: &Counters) {
    let consuming = ended.all.iter().filter(|(process, _)| process.role.is_some());
    let cpu: Nanos = consuming.map(|(_, record)| record.state.usage.cpu).sum();
    let (summary, facts) = (&mut trial.summary, &mut trial.facts);
    summary.cpu_s = timeline.began.then(|| clock::seconds(cpu + timeline.redis_cpu));
    summary.peak_rss_mb = timeline.began.then_some(timeline.peak_resident_bytes as f64 / 1e6);
    summary.unsent = totals[Counter::Unsent] as u64;
    summary.clock_uncertainty_ms = ended.clock_uncertainty.map(|nanos| nanos as f64 / MILLISECOND as f64);
    let spent = ACTIVITIES.iter().filter(|(_, counter)| totals[*counter] > 0);
    facts.time =
        spent.map(|(name, counter)| ((*name).to_owned(), clock::seconds(totals[*counter]))).collect();
    facts.wait_ratio = (totals[Counter::WaitAsked] > 0)
        .then(|| totals[Counter::WaitTaken] as f64 / totals[Counter::WaitAsked] as f64);
    (facts.idle_instances, facts.host_load) = (timeline.idle_instances, timeline.host_load);
    for (process, record) in ended.all.iter().filter(|(process, _)| process.role == Some(Role::Instance)) {
        let output = record.output.clone().filter(|output| !output.is_empty());
        trial.outputs.extend(output.map(|output| {
            (format!("instance{}-process{}", process.index + 1, record.id), output.into_bytes())
        }));
    }
}
