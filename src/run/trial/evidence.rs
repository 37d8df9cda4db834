//! Gathers all that is known of a trial that has ended. It judges nothing.

use std::collections::BTreeMap;

use anyhow::Result;

use super::processes::{self, EndedProcesses, ProcessKind, TrialProcess};
use super::resources::TrialResources;
use super::service::ServiceMonitor;
use super::watch::WatchedTrial;
use crate::analysis::{
    DoneAt, EnvironmentFacts, Events, Incidents, Messages, ProcessExit, Trial, TrialJournals,
};
use crate::base::clock::{self, Nanos, TrialTime};
use crate::consumer::{BeforeStart, Observe, Started, TrialLifecycle};
use crate::journal::event::{Counter, Counters, Event, EventKind, MessageId};
use crate::kafka::Properties;
use crate::load::Load;
use crate::run::facts::{self, TrialTimeline};
use crate::run::machine::ProcessRecord;
use crate::run::workload::Workload;

/// librdkafka's `linger.ms`.
const DEFAULT_LINGER_MS: f64 = 5.0;

pub fn gather(
    watched: WatchedTrial,
    ended: &EndedProcesses,
    resources: &mut TrialResources<'_>,
    lifecycle: &dyn TrialLifecycle,
) -> Result<Trial> {
    let WatchedTrial { started, timeline, environment, peak_memory_bytes, redis_cpu, trace } = watched;
    let totals: Counters = ended.all.iter().map(|(_, record)| record.state.counters).sum();
    let survivor = resources.monitor.as_mut().map(|monitor| monitor.find_survivor(ended, timeline.start));
    let missed_by_signal = survivor.transpose()?.flatten();
    let mut final_state = resources.final_state(lifecycle, &totals)?;
    let ids =
        ended.all.iter().map(|(_, record)| record.state.counters[Counter::Ids] as u64).max().unwrap_or(0);
    let own_topics = resources.search_own_topics(ids)?;
    let is_retrying = !own_topics.waiting.is_empty();
    final_state.queued.extend(&own_topics.waiting);
    final_state.dead.extend(own_topics.dead.keys());
    let dead_letters = dead_letter_events(&own_topics.dead, timeline.end);
    let (start, records_in_topic) = (timeline.start, final_state.records);
    let timeline = TrialTimeline { ids, final_state, ..timeline };
    let mut trial = audit(timeline, started, ended, dead_letters, &totals, resources)?;
    let setup = &resources.setup;

    let cpu: Nanos = ended.of(TrialProcess::is_consumer).map(|(_, record)| record.state.usage.cpu).sum();
    let summary = &mut trial.summary;
    summary.cpu_s = started.map(|_| clock::seconds(cpu + redis_cpu));
    summary.peak_rss_mb = started.map(|_| peak_memory_bytes as f64 / 1e6);
    summary.pool_wait_s = setup.design.work.sql.as_ref().map(|_| clock::seconds(totals[Counter::PoolWait]));
    summary.unsent = totals[Counter::Unsent] as u64;
    summary.clock_uncertainty_ms = ended.clock_uncertainty.map(clock::millis);
    let written_twice = records_in_topic.saturating_sub(totals[Counter::Acked] as u64 + summary.unsent);
    // Transaction markers take offsets too. Under `load.aborted` the producers are idempotent.
    let can_tell_written_twice = started.is_some() && !setup.awkward.has_aborted();

    let mut producer = resources.kafka.public_properties();
    producer.extend(
        processes::producer_task(resources.plan, setup, 0, 1).client_properties(&resources.kafka.properties),
    );
    let wait_asked = totals[Counter::WaitAsked];
    trial.evidence.environment = EnvironmentFacts {
        missed_by_signal,
        producer_crash: ended.crashes(is_producer).next(),
        producer_error: ended.first_error(is_producer),
        records_written_twice: if can_tell_written_twice { written_twice } else { 0 },
        usual_ack_ms: linger_ms(&producer) + clock::millis(resources.servers.round_trip),
        wait_ratio: (wait_asked > 0).then(|| totals[Counter::WaitTaken] as f64 / wait_asked as f64),
        cores: std::thread::available_parallelism().map_or(0, usize::from),
        ..environment
    };
    // A service may hold a message that it has committed in a retry topic until its back-off is over.
    trial.evidence.effects.iter_mut().for_each(|effects| effects.still_at_work |= is_retrying);
    let crashes: Vec<ProcessExit> = ended.crashes(TrialProcess::is_consumer).collect();
    trial.evidence.incidents = Incidents {
        never_joined: (started.is_none() && crashes.is_empty()).then(|| ended.last_output()),
        crashes,
        joined_late: started.unwrap_or_default().joined_late,
        idle_instances: started.unwrap_or_default().idle_instances,
        first_error: ended.first_error(TrialProcess::is_consumer),
        calls: totals[Counter::Calls] as u64,
        failed_calls: totals[Counter::FailedCalls] as u64,
        throttled_calls: totals[Counter::ThrottledCalls] as u64,
        refused_when_full: totals[Counter::RefusedFull] as u64,
        garbled_report_lines: totals[Counter::Garbled] as u64,
        ignored_sigterm: ended.all.iter().any(|(_, record)| record.ignored_sigterm),
        setup_notes: resources.warnings.clone(),
        open_transaction: resources.monitor.as_ref().and_then(ServiceMonitor::longest_open_transaction),
        service_topics: own_topics.topics,
        ..trial.evidence.incidents
    };
    trial.evidence.load.started_unix_s = clock::seconds(setup.epoch.to_unix(start).0);
    trial.replication = resources.replication;
    trial.clients.insert("producer".to_owned(), producer);
    trial.outputs = ended.outputs();
    trial.trace = trace;
    facts::add_settings(&mut trial, resources.plan);
    setup.design.kind().add_measurements(setup, &resources.kafka, &totals, &mut trial);
    Ok(trial)
}

fn audit(
    mut timeline: TrialTimeline,
    started: Option<Started>,
    ended: &EndedProcesses,
    dead_letters: Events<'static>,
    totals: &Counters,
    resources: &mut TrialResources<'_>,
) -> Result<Trial> {
    timeline.clock_uncertainty = ended.clock_uncertainty.unwrap_or(0);
    timeline.lifetimes =
        started.map(|_| ended.of(is_instance).map(|(process, _)| process.lifetime.clone()).collect());
    // A service that never started may not have created its table.
    let effects = resources.effects.take().filter(|_| started.is_some());
    let effects =
        effects.map(|effects| effects.finish(timeline.ids, resources.observer.interrupt())).transpose()?;
    timeline.effects = effects.as_ref().map(|(facts, _)| facts.clone());
    // The instances' own reports are ignored for a service that is observed in another way.
    let outcomes = || match (&effects, resources.setup.design.observe()) {
        (Some((found, journal)), _) => {
            let mut journals = vec![facts::events(&journal.path())?];
            if found.done_at != DoneAt::Effect {
                journals.extend(ended.journals(TrialProcess::is_consumer)?);
            }
            Ok(journals)
        }
        (None, Observe::Commits) => Ok(Vec::new()),
        (None, _) => ended.journals(TrialProcess::is_consumer),
    };

    let workload = Workload::new(resources.plan.case, &resources.setup, &resources.traffic);
    let waited = started.is_some_and(|started| started.before_start == BeforeStart::Waiting);
    timeline.released = if waited || workload.case.load.backlog.0 == 0 {
        timeline.start
    } else {
        began_work(outcomes()?, timeline.start, &workload)
    };
    let mut journals = TrialJournals { producers: ended.journals(is_producer)?, consumers: outcomes()? };
    journals.consumers.push(dead_letters);
    let calls = ended.journals(|process| process.kind == ProcessKind::Dependency)?.pop();
    facts::audit(timeline, journals, calls, totals, &workload, resources.servers.scratch.path())
}

/// A service's dead letters as a journal, so that each leaves the backlog when it was written.
fn dead_letter_events(dead: &BTreeMap<MessageId, TrialTime>, end: TrialTime) -> Events<'static> {
    let event = |(id, at): (&MessageId, &TrialTime)| Event {
        at: end.min(*at),
        kind: EventKind::DeadLettered { id: *id },
    };
    let mut events: Vec<Event> = dead.iter().map(event).collect();
    events.sort_by_key(|event| event.at);
    Box::new(events.into_iter().map(Ok))
}

/// Instances that do not wait for the clock begin on the backlog as soon as they have joined.
fn began_work(outcomes: Vec<Events<'_>>, start: TrialTime, workload: &Workload<'_>) -> TrialTime {
    let of_one = |events: Events<'_>| {
        events.flatten().find_map(|event| match event.kind {
            EventKind::Done { id, .. } if event.at < start => Some(event.at - workload.planned_time(id)),
            EventKind::Done { .. } => Some(start),
            _ => None,
        })
    };
    outcomes.into_iter().filter_map(of_one).min().unwrap_or(start)
}

fn linger_ms(producer: &Properties) -> f64 {
    let lingers = Load::LINGER_KEYS.map(|key| producer.get(key)?.parse::<f64>().ok());
    lingers.into_iter().flatten().fold(DEFAULT_LINGER_MS, f64::max)
}

impl EndedProcesses {
    fn of(&self, kind: fn(&TrialProcess) -> bool) -> impl Iterator<Item = &(TrialProcess, ProcessRecord)> {
        self.all.iter().filter(move |(process, _)| kind(process))
    }

    /// A process that was killed before it made its journal has none.
    fn journals(&self, kind: fn(&TrialProcess) -> bool) -> Result<Vec<Events<'static>>> {
        let kept = self.of(kind).filter(|(_, record)| record.journal.exists());
        kept.map(|(_, record)| facts::events(&record.journal)).collect()
    }

    fn crashes(&self, kind: fn(&TrialProcess) -> bool) -> impl Iterator<Item = ProcessExit> {
        self.of(kind).filter_map(|(process, _)| {
            let (status, last_output) = process.crash()?.clone();
            Some(ProcessExit { process: process.name(), status, last_output })
        })
    }

    fn first_error(&self, kind: fn(&TrialProcess) -> bool) -> Option<String> {
        self.of(kind).find_map(|(_, record)| record.note.clone())
    }

    /// Of the instance that was started last, since the earlier ones had joined by then.
    fn last_output(&self) -> String {
        self.all.iter().rev().find_map(|(_, record)| record.last_output.clone()).unwrap_or_default()
    }

    fn outputs(&self) -> Vec<(String, Vec<u8>)> {
        let named = self.of(is_instance).filter_map(|(process, record)| {
            let output = record.output.clone().filter(|output| !output.is_empty())?;
            Some((format!("instance{}-process{}", process.index + 1, record.id), output.into_bytes()))
        });
        named.collect()
    }
}

fn is_producer(process: &TrialProcess) -> bool {
    process.kind == ProcessKind::Producer
}

fn is_instance(process: &TrialProcess) -> bool {
    process.kind == ProcessKind::INSTANCE
}
