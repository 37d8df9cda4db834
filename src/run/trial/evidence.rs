//! Gathers all that is known of a trial that has ended. It judges nothing.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, Result};

use super::processes::{self, EndedProcesses, ProcessKind, TrialProcess};
use super::resources::TrialResources;
use super::watch::TrialTimeline;
use crate::analysis::{
    self, CallHistory, DependencyFacts, Disruption, EffectFacts, EnvironmentFacts, Events, Evidence,
    FinalBrokerState, Incidents, InstanceHistory, LoadFacts, LoadShape, Messages, ProcessExit, Summary,
    Trial, TrialHistory, TrialJournals,
};
use crate::base::clock::{self, MILLISECOND, Nanos, TrialTime};
use crate::consumer::{BeforeStart, Observation, TrialLifecycle, TrialTotals};
use crate::journal::JournalReader;
use crate::journal::event::{Counter, Counters, EventKind};
use crate::kafka::Properties;
use crate::run::effects::EffectJournal;
use crate::run::machine::AgentLost;
use crate::run::{RunObserver, Servers, TrialPlan, facts};
use crate::scenario::dependency_facts;

/// librdkafka's `linger.ms`.
const DEFAULT_LINGER_MS: f64 = 5.0;

/// Everything from which a finished trial's evidence is gathered.
struct EvidenceSources<'a> {
    timeline: TrialTimeline,
    ended: &'a EndedProcesses,
    totals: Counters,
    /// Set for a service that is observed by its effects. Its instances' own reports are then ignored.
    effects: Option<(EffectFacts, EffectJournal)>,
    servers: &'a Servers,
    resources: &'a TrialResources,
    plan: TrialPlan<'a>,
}

pub fn gather(
    timeline: TrialTimeline,
    ended: &EndedProcesses,
    servers: &mut Servers,
    resources: &mut TrialResources,
    lifecycle: &dyn TrialLifecycle,
    plan: TrialPlan<'_>,
    observer: &dyn RunObserver,
) -> Result<Trial> {
    let totals = ended.all.iter().map(|(_, record)| record.state.counters).sum();
    let final_state = resources.final_state(servers, lifecycle, &totals, observer)?;
    let records_in_topic = final_state.records;
    // A service that never started may not have created its table.
    let effects = resources.effects.take().filter(|_| timeline.started.is_some());
    let effects =
        effects.map(|effects| effects.finish(ids_offered(ended), observer.interrupt())).transpose()?;
    let sources = EvidenceSources { timeline, ended, totals, effects, servers, resources, plan };
    let mut audited = sources.audit(final_state).context("cannot read the trial's journals")?;
    sources.audit_calls(&mut audited).context("cannot read the dependency's journal")?;
    sources.audit_instances(&mut audited);
    let public_properties = resources.kafka.public_properties();
    let mut producer = public_properties.clone();
    producer.extend(processes::producer_task(plan, &resources.setup, 0, 1).client_properties());
    let summary = sources.summary(audited.summary);
    let written_twice = records_in_topic.saturating_sub(summary.sent + summary.unsent);
    let started_unix_s = clock::seconds(resources.setup.epoch.to_unix(sources.timeline.start).0);
    let mut trial = Trial {
        summary,
        swept: plan.case.swept.clone(),
        replication: resources.replication,
        evidence: Evidence {
            expect: plan.spec.expect.clone(),
            consumer: facts::consumer(plan),
            load: LoadFacts { started_unix_s, ..audited.evidence.load },
            time: facts::time(&sources.totals),
            incidents: sources.incidents(),
            environment: sources.environment(written_twice, &producer),
            ..audited.evidence
        },
        clients: BTreeMap::from([("producer".to_owned(), producer)]),
        outputs: sources.outputs(),
        ..audited
    };
    let design = &plan.spec.design;
    let partitions = resources.setup.partitions;
    let measured = TrialTotals { design, partitions, totals: &totals, public_properties: &public_properties };
    design.kind().add_measurements(&measured, &mut trial);
    Ok(trial)
}

/// The result of a trial whose journals were lost with an agent.
pub fn without_journals(AgentLost(agent): AgentLost, servers: &Servers, plan: TrialPlan<'_>) -> Trial {
    let environment = EnvironmentFacts { lost_agent: Some(agent), ..EnvironmentFacts::default() };
    Trial {
        summary: facts::named(Summary::default(), servers.kind(), plan),
        swept: plan.case.swept.clone(),
        evidence: Evidence { environment, ..Evidence::default() },
        ..Trial::default()
    }
}

impl EvidenceSources<'_> {
    /// A process that was killed before it made its journal has none.
    fn journals(&self, of: impl Fn(&TrialProcess) -> bool) -> io::Result<Vec<Events<'static>>> {
        let kept = self.ended.all.iter().filter(|(process, record)| of(process) && record.journal.exists());
        kept.map(|(_, record)| Ok(Box::new(JournalReader::open(&record.journal)?) as Events<'_>)).collect()
    }

    fn counts_commits(&self) -> bool {
        matches!(self.plan.spec.design.kind().observation(), Observation::Commits)
    }

    /// The journals that tell what the consumer did.
    fn outcomes(&self) -> io::Result<Vec<Events<'static>>> {
        match &self.effects {
            Some((_, journal)) => Ok(vec![Box::new(JournalReader::open(&journal.path())?)]),
            None if self.counts_commits() => Ok(Vec::new()),
            None => self.journals(TrialProcess::is_consumer),
        }
    }

    /// When work on the backlog began. Instances that do not wait for the clock begin as soon as they have joined.
    fn released(&self) -> io::Result<TrialTime> {
        let start = self.timeline.start;
        let waited =
            self.timeline.started.is_some_and(|started| started.before_start == BeforeStart::Waiting);
        if waited || self.plan.case.load.backlog.0 == 0 {
            return Ok(start);
        }
        let began_work = |events: Events<'_>| {
            events.flatten().find_map(|event| match event.kind {
                EventKind::Done { id, .. } if event.at < start => {
                    Some(event.at - self.resources.workload().planned_time(id))
                }
                EventKind::Done { .. } => Some(start),
                _ => None,
            })
        };
        Ok(self.outcomes()?.into_iter().filter_map(began_work).min().unwrap_or(start))
    }

    fn audit(&self, final_state: FinalBrokerState) -> io::Result<Trial> {
        let timeline = &self.timeline;
        let load = &self.plan.case.load;
        let design = &self.plan.spec.design;
        let journals = TrialJournals { producers: self.journals(is_producer)?, consumers: self.outcomes()? };
        let history = TrialHistory {
            ids: ids_offered(self.ended),
            backlog: load.backlog.0,
            partitions: self.resources.setup.partitions,
            messages: &self.resources.workload(),
            shape: match load.rate {
                _ if load.is_paced() => LoadShape::Paced,
                Some(_) => LoadShape::Flood,
                None => LoadShape::BacklogOnly,
            },
            start: timeline.start,
            released: self.released()?,
            warmup: load.warmup.nanos(),
            load_end: timeline.load_end,
            deadline: timeline.deadline,
            end: timeline.end,
            clock_uncertainty: self.ended.clock_uncertainty.unwrap_or(0),
            expiry: design.expiry.as_ref().map(|expiry| expiry.after.nanos()),
            faults: facts::marks(&timeline.faults),
            samples: timeline.samples.clone(),
            by_commits: self.counts_commits(),
            effects: self.effects.as_ref().map(|(facts, _)| facts.clone()),
            final_state,
        };
        analysis::measure(journals, &history, self.servers.scratch.path())
    }

    fn audit_calls(&self, trial: &mut Trial) -> io::Result<()> {
        let journal = self.journals(|process| process.kind == ProcessKind::Dependency)?.pop();
        let (Some(settings), Some(events)) = (&self.resources.dependency, journal) else { return Ok(()) };
        let timeline = &self.timeline;
        let history = CallHistory {
            events,
            settings: DependencyFacts {
                failed_accepts: self.count(Counter::FailedAccepts),
                ..dependency_facts(settings, &self.plan.spec.design)
            },
            start: timeline.start,
            load_end: timeline.load_end,
            end: timeline.end,
            freezes: facts::windows(&timeline.faults, Disruption::FrozenDependency),
            outages: facts::windows(&timeline.faults, Disruption::Outage),
        };
        analysis::add_calls(trial, history)
    }

    fn audit_instances(&self, trial: &mut Trial) {
        let instances = self.ended.all.iter().filter(|(process, _)| process.kind == ProcessKind::INSTANCE);
        let history = InstanceHistory {
            lifetimes: instances.map(|(process, _)| process.lifetime.clone()).collect(),
            autoscale: self.plan.spec.design.autoscale,
            steps: &self.timeline.scaling,
            start: self.timeline.start,
            end: self.timeline.end,
        };
        if self.timeline.started.is_some() {
            analysis::add_instances(trial, &history);
        }
    }

    fn count(&self, counter: Counter) -> u64 {
        self.totals[counter] as u64
    }

    fn summary(&self, audited: Summary) -> Summary {
        let design = &self.plan.spec.design;
        let readings = self.timeline.started.map(|_| self.timeline.readings);
        let consuming = self.ended.all.iter().filter(|(process, _)| process.is_consumer());
        let cpu: Nanos = consuming.map(|(_, record)| record.state.usage.cpu).sum();
        let summary = Summary {
            cpu_s: readings.map(|readings| clock::seconds(cpu + readings.redis_cpu)),
            peak_rss_mb: readings.map(|readings| readings.peak_memory_bytes as f64 / 1e6),
            pool_wait_s: design.work.sql.as_ref().map(|_| clock::seconds(self.totals[Counter::PoolWait])),
            unsent: self.count(Counter::Unsent),
            clock_uncertainty_ms: self.ended.clock_uncertainty.map(millis),
            ..audited
        };
        facts::named(summary, self.servers.kind(), self.plan)
    }

    fn crashes(&self, of: impl Fn(&TrialProcess) -> bool) -> impl Iterator<Item = ProcessExit> {
        self.ended.all.iter().filter(move |(process, _)| of(process)).filter_map(|(process, _)| {
            let (status, last_output) = process.crash()?.clone();
            Some(ProcessExit { process: process.name(), status, last_output })
        })
    }

    fn first_error(&self, of: impl Fn(&TrialProcess) -> bool) -> Option<String> {
        self.ended.all.iter().filter(|(process, _)| of(process)).find_map(|(_, record)| record.note.clone())
    }

    fn incidents(&self) -> Incidents {
        let timeline = &self.timeline;
        let crashes: Vec<ProcessExit> = self.crashes(TrialProcess::is_consumer).collect();
        let last_output = || {
            let output =
                self.ended.all.iter().find_map(|(_, record)| record.output.as_deref()).unwrap_or_default();
            let lines: Vec<&str> = output.lines().collect();
            lines[lines.len().saturating_sub(20)..].join("\n")
        };
        let started = timeline.started.unwrap_or_default();
        Incidents {
            spared: timeline.spared.clone(),
            never_joined: (timeline.started.is_none() && crashes.is_empty()).then(last_output),
            crashes,
            joined_late: started.joined_late,
            idle_instances: started.idle_instances,
            first_error: self.first_error(TrialProcess::is_consumer),
            calls: self.count(Counter::Calls),
            failed_calls: self.count(Counter::FailedCalls),
            throttled_calls: self.count(Counter::ThrottledCalls),
            refused_when_full: self.count(Counter::RefusedFull),
            garbled_report_lines: self.count(Counter::Garbled),
            ignored_sigterm: self.ended.all.iter().any(|(_, record)| record.ignored_sigterm),
            setup_notes: self.resources.warnings.clone(),
            ..facts::incidents(&self.totals, &timeline.faults)
        }
    }

    fn environment(&self, records_written_twice: u64, producer: &Properties) -> EnvironmentFacts {
        let timeline = &self.timeline;
        let lingers =
            ["linger.ms", "queue.buffering.max.ms"].map(|key| producer.get(key)?.parse::<f64>().ok());
        let linger_ms = lingers.into_iter().flatten().fold(DEFAULT_LINGER_MS, f64::max);
        let asked = self.totals[Counter::WaitAsked];
        EnvironmentFacts {
            lost_agent: None,
            missed_by_signal: None,
            producer_crash: self.crashes(is_producer).next(),
            producer_error: self.first_error(is_producer),
            records_written_twice: if timeline.started.is_some() { records_written_twice } else { 0 },
            usual_ack_ms: linger_ms + millis(self.servers.round_trip),
            dead_server: timeline.dead_server,
            broker_silence_s: clock::seconds(timeline.broker.longest_silence()),
            redis_silence_s: clock::seconds(timeline.redis.longest_silence()),
            redis_failed_a_request: timeline.redis.failed,
            own_pause_s: clock::seconds(timeline.readings.own_pause),
            wait_ratio: (asked > 0).then(|| self.totals[Counter::WaitTaken] as f64 / asked as f64),
            host_load: timeline.readings.host_load.filter(|_| self.ended.clock_uncertainty.is_none()),
            cores: std::thread::available_parallelism().map_or(0, usize::from),
            ..facts::environment(self.plan)
        }
    }

    fn outputs(&self) -> Vec<(String, Vec<u8>)> {
        let instances = self.ended.all.iter().filter(|(process, _)| process.kind == ProcessKind::INSTANCE);
        let named = instances.filter_map(|(process, record)| {
            let output = record.output.clone().filter(|output| !output.is_empty())?;
            Some((format!("instance{}-process{}", process.index + 1, record.id), output.into_bytes()))
        });
        named.collect()
    }
}

/// One more than the highest message id.
fn ids_offered(ended: &EndedProcesses) -> u64 {
    ended.all.iter().map(|(_, record)| record.state.counters[Counter::Ids] as u64).max().unwrap_or(0)
}

fn is_producer(process: &TrialProcess) -> bool {
    process.kind == ProcessKind::Producer
}

fn millis(length: Nanos) -> f64 {
    length as f64 / MILLISECOND as f64
}
