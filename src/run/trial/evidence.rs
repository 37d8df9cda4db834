//! Gathers all that is known of a trial that has ended. It judges nothing.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, Result};

use super::processes::{self, EndedProcesses, Process, ProcessKind};
use super::resources::TrialResources;
use super::watch::TrialTimeline;
use crate::analysis::{
    self, Activity, Aftermath, CallHistory, ConsumerFacts, DependencyFacts, Disruption, EffectFacts,
    Environment, Events, Evidence, Exit, History, Incidents, InstanceHistory, LoadFacts, Messages, Shape,
    Summary, Trial,
};
use crate::clock::{self, MILLISECOND, Nanos, TrialTime};
use crate::consumer::client_properties;
use crate::event::{Counter, Counters, MessageId, What};
use crate::journal::Reader;
use crate::kafka::Properties;
use crate::run::effects::JournalFile;
use crate::run::machine::AgentLost;
use crate::run::{Observer, Plan, Servers};
use crate::scenario::{consumer_facts, dependency_facts};
use crate::scheduling::Guard;
use crate::units::Span;

const ACTIVITIES: [(Activity, Counter); 8] = [
    (Activity::Fetch, Counter::Fetch),
    (Activity::Parse, Counter::Parse),
    (Activity::Log, Counter::Log),
    (Activity::Work, Counter::Work),
    (Activity::Pool, Counter::PoolWait),
    (Activity::Backoff, Counter::Backoff),
    (Activity::Commit, Counter::Commit),
    (Activity::Queue, Counter::Queue),
];
const GUARDS: [Guard; 4] = [Guard::MaxRate, Guard::RetryBudget, Guard::Breaker, Guard::AdaptiveLimit];
/// librdkafka's `linger.ms`.
const DEFAULT_LINGER_MS: f64 = 5.0;

struct Sources<'a> {
    timeline: TrialTimeline,
    ended: &'a EndedProcesses,
    totals: Counters,
    /// Of a service that is observed by them. Its instances' own reports then do not count.
    effects: Option<(EffectFacts, JournalFile)>,
    servers: &'a Servers,
    resources: &'a TrialResources,
    plan: Plan<'a>,
}

pub fn gather(
    timeline: TrialTimeline,
    ended: &EndedProcesses,
    servers: &mut Servers,
    resources: &mut TrialResources,
    plan: Plan<'_>,
    observer: &dyn Observer,
) -> Result<Trial> {
    let (aftermath, records_in_topic) = resources.aftermath(servers, observer)?;
    let totals = ended.all.iter().map(|(_, record)| record.state.counters).sum();
    // A service that never began may not have made its table.
    let effects = resources.effects.take().filter(|_| timeline.began);
    let effects = effects.map(|effects| effects.finish(ids_offered(ended))).transpose()?;
    let sources = Sources { timeline, ended, totals, effects, servers, resources, plan };
    let mut audited = sources.audit(aftermath).context("cannot read the trial's journals")?;
    sources.audit_calls(&mut audited).context("cannot read the dependency's journal")?;
    sources.audit_instances(&mut audited);
    let clients = sources.client_properties();
    let summary = sources.summary(audited.summary);
    let written_twice = records_in_topic.saturating_sub(summary.sent + summary.unsent);
    let started_unix_s = clock::seconds(resources.setup.epoch.to_unix(sources.timeline.start).0);
    Ok(Trial {
        summary,
        swept: plan.case.swept.clone(),
        replication: resources.replication,
        evidence: Evidence {
            expect: plan.spec.expect.clone(),
            consumer: ConsumerFacts {
                longest_call_s: clock::seconds(plan.case.longest_call(plan.spec)),
                ..consumer_facts(&plan.spec.design, &plan.spec.samples)
            },
            load: LoadFacts { started_unix_s, ..audited.evidence.load },
            time: sources.time(),
            incidents: sources.incidents(),
            environment: sources.environment(written_twice, &clients["producer"]),
            ..audited.evidence
        },
        clients,
        outputs: sources.outputs(),
        ..audited
    })
}

/// All that is known of a trial whose records went with an agent.
pub fn without_journals(AgentLost(agent): AgentLost, servers: &Servers, plan: Plan<'_>) -> Trial {
    let environment = Environment { lost_agent: Some(agent), ..Environment::default() };
    Trial {
        summary: named(Summary::default(), servers, plan),
        swept: plan.case.swept.clone(),
        evidence: Evidence { environment, ..Evidence::default() },
        ..Trial::default()
    }
}

fn named(summary: Summary, servers: &Servers, plan: Plan<'_>) -> Summary {
    let design = &plan.spec.design;
    let partitions = plan.case.partitions();
    let most_instances = design.autoscale.and(summary.peak_instances).unwrap_or(design.instances.0);
    Summary {
        scenario: plan.scenario.name.clone(),
        consumer: design.name.clone(),
        strategy: design.strategy.name(),
        repeat: plan.repeat,
        broker: servers.kind().to_string(),
        instances: Some(design.instances.0),
        partitions: Some(partitions as u64),
        total_concurrency: design.total_concurrency(most_instances, partitions, plan.case.key_count() > 0),
        ..summary
    }
}

impl Messages for TrialResources {
    fn key_count(&self) -> usize {
        self.traffic.key_count()
    }

    fn key(&self, id: MessageId) -> Option<u32> {
        self.traffic.key(id)
    }

    fn key_text(&self, key: u32) -> String {
        let mut bytes = Vec::new();
        self.traffic.write_key(key, &mut bytes);
        String::from_utf8(bytes).unwrap_or_else(|binary| crate::text::escaped(binary.as_bytes()))
    }

    fn own_id(&self, id: MessageId) -> Option<String> {
        Some(self.traffic.own_ids().filter(|_| self.traffic.has_own_id(id))?.own_id(id))
    }

    fn are_replayed(&self) -> bool {
        self.traffic.replayed().is_some()
    }

    fn planned_time(&self, id: MessageId) -> Nanos {
        let setup = &self.setup;
        let work = &setup.design.work;
        let linger = setup.design.batching().map_or(0, |batch| batch.linger.nanos());
        let called = self.dependency.as_ref().filter(|_| work.call.is_some());
        linger
            + work.wait_time(setup, id, 1)
            + work.stall_time(setup, id, 1)
            + work.time_each()
            + called.map_or(0, |dependency| dependency.time_of(setup.seed, id, 1))
    }

    fn most_added_by_others(&self) -> Nanos {
        let design = &self.setup.design;
        let in_its_batch = design.batching().map_or(0, |batch| batch.size - 1);
        let slowdown = self.dependency.as_ref().map_or(0, |dependency| {
            let served_at_once =
                dependency.slots.map(|slots| slots.0).or(design.slots(self.setup.partitions));
            dependency.slowdown.nanos().saturating_mul(served_at_once.unwrap_or(1) as Nanos - 1)
        });
        slowdown.saturating_add(design.work.time_each() * in_its_batch as Nanos)
    }

    fn is_poisoned(&self, id: MessageId) -> bool {
        let work = &self.setup.design.work;
        work.poisons_id(self.setup.seed, id) || self.key(id).is_some_and(|key| key < work.poisoned_keys())
    }
}

impl Sources<'_> {
    /// A process that was killed before it made its journal has none.
    fn journals(&self, of: impl Fn(&Process) -> bool) -> io::Result<Vec<Events<'static>>> {
        let kept = self.ended.all.iter().filter(|(process, record)| of(process) && record.journal.exists());
        kept.map(|(_, record)| Ok(Box::new(Reader::open(&record.journal)?) as Events<'_>)).collect()
    }

    /// The journals that tell what the consumer did.
    fn outcomes(&self) -> io::Result<Vec<Events<'static>>> {
        match &self.effects {
            Some((_, journal)) => Ok(vec![Box::new(Reader::open(&journal.path())?)]),
            None if self.plan.spec.design.is_seen_by_commits() => Ok(Vec::new()),
            None => self.journals(Process::is_consumer),
        }
    }

    /// A program starts on its backlog as soon as it has joined, which is seen a moment later.
    fn released(&self) -> io::Result<TrialTime> {
        let start = self.timeline.start;
        if self.plan.spec.design.is_built_in() || self.plan.case.load.backlog.0 == 0 {
            return Ok(start);
        }
        let began_work = |events: Events<'_>| {
            events.flatten().find_map(|event| match event.what {
                What::Done { id, .. } if event.at < start => Some(event.at - self.resources.planned_time(id)),
                What::Done { .. } => Some(start),
                _ => None,
            })
        };
        Ok(self.outcomes()?.into_iter().filter_map(began_work).min().unwrap_or(start))
    }

    fn audit(&self, aftermath: Aftermath) -> io::Result<Trial> {
        let timeline = &self.timeline;
        let load = &self.plan.case.load;
        let design = &self.plan.spec.design;
        let by_commits = design.is_seen_by_commits();
        let history = History {
            producers: self.journals(is_producer)?,
            consumers: self.outcomes()?,
            ids: ids_offered(self.ended),
            backlog: load.backlog.0,
            partitions: self.resources.setup.partitions,
            messages: self.resources,
            shape: match load.rate {
                _ if load.is_paced() => Shape::Paced,
                Some(_) => Shape::Flood,
                None => Shape::BacklogOnly,
            },
            start: timeline.start,
            released: self.released()?,
            warmup: load.warmup.nanos(),
            load_end: timeline.load_end,
            deadline: timeline.deadline,
            end: timeline.end,
            clock_uncertainty: self.ended.clock_uncertainty.unwrap_or(0),
            expiry: design.expiry.as_ref().map(|expiry| expiry.after.nanos()),
            faults: timeline.faults.iter().map(|fault| (fault.at, fault.text.clone())).collect(),
            samples: timeline.samples.clone(),
            by_commits,
            effects: self.effects.as_ref().map(|(facts, _)| facts.clone()),
            aftermath,
        };
        analysis::measure(history, self.servers.scratch.path())
    }

    fn audit_calls(&self, trial: &mut Trial) -> io::Result<()> {
        let journal = self.journals(|process| process.kind == ProcessKind::Dependency)?.pop();
        let (Some(settings), Some(events)) = (&self.resources.dependency, journal) else { return Ok(()) };
        let timeline = &self.timeline;
        let windows = |of: Disruption| {
            let faults = timeline.faults.iter().filter(|fault| fault.disruption == of);
            faults.map(|fault| fault.at..fault.until).collect()
        };
        let history = CallHistory {
            events,
            settings: DependencyFacts {
                failed_accepts: self.count(Counter::FailedAccepts),
                ..dependency_facts(settings, &self.plan.spec.design)
            },
            start: timeline.start,
            load_end: timeline.load_end,
            end: timeline.end,
            freezes: windows(Disruption::FrozenDependency),
            outages: windows(Disruption::Outage),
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
        if self.timeline.began {
            analysis::add_instances(trial, &history);
        }
    }

    fn count(&self, counter: Counter) -> u64 {
        self.totals[counter] as u64
    }

    fn summary(&self, audited: Summary) -> Summary {
        let design = &self.plan.spec.design;
        let readings = self.timeline.began.then_some(self.timeline.readings);
        let consuming = self.ended.all.iter().filter(|(process, _)| process.is_consumer());
        let cpu: Nanos = consuming.map(|(_, record)| record.state.usage.cpu).sum();
        // A program's silence about retries and evictions proves nothing.
        let built_in = design.is_built_in();
        let summary = Summary {
            retries: audited.retries.filter(|count| built_in || *count > 0),
            evictions: audited
                .evictions
                .filter(|count| built_in || *count > 0 || audited.rebalances.is_some()),
            cpu_s: readings.map(|readings| clock::seconds(cpu + readings.redis_cpu)),
            peak_rss_mb: readings.map(|readings| readings.peak_memory_bytes as f64 / 1e6),
            failed_commits: built_in.then(|| self.count(Counter::FailedCommits)),
            refused_enqueues: (design.workers() > 0).then(|| self.count(Counter::Refused)),
            pool_wait_s: design.work.sql.as_ref().map(|_| clock::seconds(self.totals[Counter::PoolWait])),
            unsent: self.count(Counter::Unsent),
            clock_uncertainty_ms: self.ended.clock_uncertainty.map(millis),
            ..audited
        };
        named(summary, self.servers, self.plan)
    }

    fn time(&self) -> BTreeMap<Activity, f64> {
        let held = GUARDS.into_iter().map(|guard| self.held_by(guard)).sum();
        let all = ACTIVITIES.map(|(activity, counter)| (activity, self.totals[counter]));
        let spent = all.into_iter().chain([(Activity::Guard, held)]).filter(|(_, time)| *time > 0);
        spent.map(|(activity, time)| (activity, clock::seconds(time))).collect()
    }

    fn held_by(&self, guard: Guard) -> Nanos {
        self.totals[Counter::waiting_for(guard)]
    }

    fn crashes(&self, of: impl Fn(&Process) -> bool) -> impl Iterator<Item = Exit> {
        self.ended.all.iter().filter(move |(process, _)| of(process)).filter_map(|(process, _)| {
            let (status, last_output) = process.crash()?.clone();
            Some(Exit { process: process.name(), status, last_output })
        })
    }

    fn first_error(&self, of: impl Fn(&Process) -> bool) -> Option<String> {
        self.ended.all.iter().filter(|(process, _)| of(process)).find_map(|(_, record)| record.note.clone())
    }

    fn incidents(&self) -> Incidents {
        let timeline = &self.timeline;
        let crashes: Vec<Exit> = self.crashes(Process::is_consumer).collect();
        let last_output = || {
            let output =
                self.ended.all.iter().find_map(|(_, record)| record.output.as_deref()).unwrap_or_default();
            let lines: Vec<&str> = output.lines().collect();
            lines[lines.len().saturating_sub(20)..].join("\n")
        };
        Incidents {
            faults: timeline.faults.iter().map(|fault| fault.disruption).collect(),
            spared: timeline.spared.clone(),
            never_joined: (!timeline.began && crashes.is_empty()).then(last_output),
            crashes,
            joined_late: timeline.joined_late,
            idle_instances: timeline.idle_instances,
            first_error: self.first_error(Process::is_consumer),
            calls: self.count(Counter::Calls),
            failed_calls: self.count(Counter::FailedCalls),
            throttled_calls: self.count(Counter::ThrottledCalls),
            refused_when_full: self.count(Counter::RefusedFull),
            garbled_report_lines: self.count(Counter::Garbled),
            ignored_sigterm: self.ended.all.iter().any(|(_, record)| record.ignored_sigterm),
            buffer_full_s: clock::seconds(self.totals[Counter::BufferFull]),
            strictest_guard: GUARDS
                .into_iter()
                .filter(|guard| self.held_by(*guard) > 0)
                .max_by_key(|guard| self.held_by(*guard)),
            setup_notes: self.resources.warnings.clone(),
        }
    }

    fn environment(&self, records_written_twice: u64, producer: &Properties) -> Environment {
        let timeline = &self.timeline;
        let added_ms = |round_trip: Option<Span>| round_trip.map_or(0.0, |span| millis(span.nanos()));
        let lingers =
            ["linger.ms", "queue.buffering.max.ms"].map(|key| producer.get(key)?.parse::<f64>().ok());
        let linger_ms = lingers.into_iter().flatten().fold(DEFAULT_LINGER_MS, f64::max);
        let asked = self.totals[Counter::WaitAsked];
        Environment {
            lost_agent: None,
            producer_crash: self.crashes(is_producer).next(),
            producer_error: self.first_error(is_producer),
            records_written_twice: if timeline.began { records_written_twice } else { 0 },
            usual_ack_ms: linger_ms + millis(self.servers.round_trip),
            added_to_kafka_ms: added_ms(self.plan.case.network.kafka),
            added_to_redis_ms: added_ms(self.plan.case.network.redis),
            dead_server: timeline.dead_server,
            broker_silence_s: clock::seconds(timeline.broker.longest_silence()),
            redis_silence_s: clock::seconds(timeline.redis.longest_silence()),
            redis_failed_a_request: timeline.redis.failed,
            own_pause_s: clock::seconds(timeline.readings.own_pause),
            wait_ratio: (asked > 0).then(|| self.totals[Counter::WaitTaken] as f64 / asked as f64),
            host_load: timeline.readings.host_load.filter(|_| self.ended.clock_uncertainty.is_none()),
            cores: std::thread::available_parallelism().map_or(0, usize::from),
        }
    }

    fn client_properties(&self) -> BTreeMap<String, Properties> {
        let design = &self.plan.spec.design;
        let with_shared =
            |own: Properties| self.resources.kafka.public_properties().into_iter().chain(own).collect();
        let producer = processes::swarm(self.plan, &self.resources.setup, 0, 1).client_properties();
        let mut clients = BTreeMap::from([("producer".to_owned(), with_shared(producer))]);
        if design.is_built_in() {
            clients.insert("consumer".to_owned(), with_shared(client_properties(design, 0)));
        }
        clients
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

/// No message's id reaches this.
fn ids_offered(ended: &EndedProcesses) -> u64 {
    ended.all.iter().map(|(_, record)| record.state.counters[Counter::Ids] as u64).max().unwrap_or(0)
}

fn is_producer(process: &Process) -> bool {
    process.kind == ProcessKind::Producer
}

fn millis(length: Nanos) -> f64 {
    length as f64 / MILLISECOND as f64
}
