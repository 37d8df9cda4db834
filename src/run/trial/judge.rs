//! Has a finished trial audited, and adds what only the conductor knows.

use std::io;

use anyhow::{Context, Result};

use super::crew::{self, Roster};
use super::ground::Ground;
use super::warning::{self, Evidence};
use super::watch::Course;
use crate::analysis::{self, Events, History, Shape, Trial};
use crate::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::consumer::{Observe, Role, client_properties};
use crate::event::{Counter, Counters, Event, What};
use crate::journal::Reader;
use crate::run::{Plan, Venue};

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
    mut course: Course,
    roster: Roster,
    venue: &mut Venue,
    ground: &mut Ground,
    plan: Plan<'_>,
) -> Result<Trial> {
    let (load, design) = (&plan.case.load, &plan.entrant.design);
    let external = design.strategy.external();
    let by_commits = external.is_some_and(|external| external.observe == Observe::Commits);
    let (aftermath, records) = ground.aftermath(venue)?;
    // A process that was killed before it made its journal has none.
    let journals = |producers: bool| -> io::Result<Vec<Events<'_>>> {
        let kept = roster
            .hands
            .iter()
            .filter(|(hand, remains)| hand.role.is_none() == producers && remains.journal.exists());
        kept.map(|(_, remains)| Ok(Box::new(Reader::open(&remains.journal)?) as Events<'_>)).collect()
    };
    if external.is_some() && !load.is_paced() {
        // A program starts on its backlog as soon as it has joined, which is seen a moment later.
        let first_done = |events: Events<'_>| {
            events.flatten().find(|Event { what, .. }| matches!(what, What::Done { .. }))
        };
        let first = journals(false)?.into_iter().filter_map(first_done).map(|event| event.at).min();
        course.start = first.map_or(course.start, |first| first.min(course.start));
    }
    let counters = || roster.hands.iter().map(|(_, remains)| remains.state.counters);
    let history = History {
        producers: journals(true)?,
        consumers: if by_commits { Vec::new() } else { journals(false)? },
        ids: counters().map(|counters| counters[Counter::Ids]).max().unwrap_or(0) as u64,
        backlog: load.backlog.0,
        partitions: ground.setup.partitions,
        keys: ground.traffic.key_count(),
        key_of: &|id| ground.traffic.key(id),
        shape: match load.rate {
            _ if load.is_paced() => Shape::Paced,
            Some(_) => Shape::Flood,
            None => Shape::BacklogOnly,
        },
        start: course.start,
        warmup: load.warmup.nanos(),
        load_end: course.load_end,
        deadline: course.deadline,
        end: course.end,
        expiry: design.expiry.as_ref().map(|expiry| expiry.after.nanos()),
        faults: course
            .marks
            .iter()
            .map(|mark| course.start + (mark.time_s * SECOND as f64) as Nanos)
            .collect(),
        samples: std::mem::take(&mut course.samples),
        by_commits,
        aftermath,
    };
    let mut trial =
        analysis::measure(history, venue.scratch.path()).context("cannot read the trial's journals")?;

    let totals: Counters = counters().sum();
    add_resources(&mut trial, &course, &roster, &totals);
    let (summary, facts) = (&mut trial.summary, &mut trial.facts);
    if external.is_some() {
        // A program's silence about retries and evictions proves nothing.
        summary.retries = summary.retries.filter(|count| *count > 0);
        summary.evictions = summary.evictions.filter(|count| *count > 0 || summary.rebalances.is_some());
    }
    summary.failed_commits = external.is_none().then_some(totals[Counter::FailedCommits] as u64);
    summary.refused_enqueues = design.strategy.offload().map(|_| totals[Counter::Refused] as u64);
    summary.pool_wait_s = design.work.sql.as_ref().map(|_| clock::seconds(totals[Counter::PoolWait]));
    facts.serialises_keys = design.strategy.serialises_keys();
    facts.instances = design.instances.0;
    facts.started_unix_s = clock::seconds(course.start + ground.setup.epoch);
    trial.marks.append(&mut course.marks);
    trial.marks.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));

    let shared = ground.kafka.public_properties();
    let own = [
        ("producer", Some(crew::swarm(plan, &ground.setup, 0, 1).client_properties())),
        ("consumer", external.is_none().then(|| client_properties(design, 0))),
    ];
    for (client, own) in own {
        trial
            .clients
            .extend(own.map(|own| (client.to_owned(), shared.clone().into_iter().chain(own).collect())));
    }
    trial.warnings = std::mem::take(&mut ground.warnings);
    warning::review(
        &mut trial,
        &Evidence { plan, course: &course, roster: &roster, totals, records, by_commits },
    );
    Ok(trial)
}

fn add_resources(trial: &mut Trial, course: &Course, roster: &Roster, totals: &Counters) {
    let consuming = roster.hands.iter().filter(|(hand, _)| hand.role.is_some());
    let cpu: Nanos = consuming.map(|(_, remains)| remains.state.usage.cpu).sum();
    let (summary, facts) = (&mut trial.summary, &mut trial.facts);
    summary.cpu_s = course.began.then(|| clock::seconds(cpu + course.redis_cpu));
    summary.peak_rss_mb = course.began.then_some(course.peak_resident_bytes as f64 / 1e6);
    summary.unsent = totals[Counter::Unsent] as u64;
    summary.clock_uncertainty_ms = roster.clock_uncertainty.map(|nanos| nanos as f64 / MILLISECOND as f64);
    let spent = ACTIVITIES.iter().filter(|(_, counter)| totals[*counter] > 0);
    facts.time =
        spent.map(|(name, counter)| ((*name).to_owned(), clock::seconds(totals[*counter]))).collect();
    facts.wait_ratio = (totals[Counter::WaitAsked] > 0)
        .then(|| totals[Counter::WaitTaken] as f64 / totals[Counter::WaitAsked] as f64);
    (facts.idle_instances, facts.host_load) = (course.idle_instances, course.host_load);
    for (hand, remains) in roster.hands.iter().filter(|(hand, _)| hand.role == Some(Role::Instance)) {
        let output = remains.output.clone().filter(|output| !output.is_empty());
        trial.outputs.extend(output.map(|output| {
            (format!("instance{}-process{}", hand.index + 1, remains.id), output.into_bytes())
        }));
    }
}
