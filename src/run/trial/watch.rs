//! Starts a trial's processes, starts the clock, and decides when the trial is over.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sysinfo::System;

use super::faults::{Injector, StartedServers};
use super::processes::{Process, ProcessSet};
use super::resources::TrialResources;
use super::sampler::Sampler;
use crate::analysis::{Mark, Sample};
use crate::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::consumer::Role;
use crate::control::Instruction;
use crate::event::Counter;
use crate::load::Schedule;
use crate::run::machine::Meter;
use crate::run::{Observer, Plan, Progress, Servers, TimeRange};

const TICK: Duration = Duration::from_millis(10);
const JOINING: Nanos = 90 * SECOND;

/// What the runner saw of a trial.
#[derive(Default)]
pub struct TrialTimeline {
    /// False if an external program ended or gave up before it joined.
    pub began: bool,
    pub start: Nanos,
    pub load_end: Nanos,
    pub deadline: Nanos,
    pub end: Nanos,
    pub samples: Vec<Sample>,
    pub marks: Vec<Mark>,
    pub unfired: Vec<String>,
    pub idle_instances: u64,
    pub peak_resident_bytes: u64,
    pub redis_cpu: Nanos,
    pub host_load: Option<f64>,
}

struct Watch<'a, 'b> {
    processes: &'a mut ProcessSet<'b>,
    plan: Plan<'a>,
    observer: &'a dyn Observer,
}

/// `None` if it was interrupted.
pub fn watch(
    processes: &mut ProcessSet<'_>,
    servers: &mut Servers,
    resources: &mut TrialResources,
    plan: Plan<'_>,
    observer: &dyn Observer,
) -> Result<Option<TrialTimeline>> {
    let mut watch = Watch { processes, plan, observer };
    let timeline = match watch.assemble(servers, resources)? {
        Some(idle_instances) => TrialTimeline { idle_instances, ..watch.follow(servers, resources)? },
        None => {
            let now = clock::now().0;
            TrialTimeline { start: now, load_end: now, deadline: now, end: now, ..TrialTimeline::default() }
        }
    };
    Ok(Some(timeline).filter(|_| !observer.is_interrupted()))
}

impl Watch<'_, '_> {
    /// False once the run is interrupted.
    fn tick(&mut self, phase: &'static str, own: TimeRange) -> Result<bool> {
        std::thread::sleep(TICK);
        self.processes.refresh()?;
        let totals = self.processes.totals();
        let (sent, settled) = (totals[Counter::Acked] as u64, totals[Counter::Settled] as u64);
        let left = self.plan.later.map(|later| [later, own].into_iter().sum());
        self.observer.progress(&Progress { label: self.plan.label, phase, sent, settled, left });
        Ok(!self.observer.is_interrupted())
    }

    /// Waits until all are connected and every partition has its instance. Returns how many
    /// instances have none, or `None` if the trial cannot begin.
    fn assemble(&mut self, servers: &Servers, resources: &TrialResources) -> Result<Option<u64>> {
        let (design, whole) = (&self.plan.spec.design, TimeRange::of(self.plan.case));
        let external = design.program();
        let ready = |process: &Process| {
            process.state.counters[Counter::Ready] > 0 || external.is_some() && process.role.is_some()
        };
        self.processes.spawn_producers()?;
        // A program cannot be held back, so its backlog must be there before it starts.
        let mut cast = Some(design.processes());
        let mut waiting_since = clock::now().0;
        while self.tick("starting", whole)? {
            let filled = self.processes.in_role(None).all(|(_, process)| ready(process));
            for (role, index) in cast.take_if(|_| filled || external.is_none()).into_iter().flatten() {
                self.processes.spawn(role, index)?;
            }
            if let Some((process, (status, words))) =
                self.processes.all.iter().find_map(|process| Some((process, process.crash()?)))
            {
                if external.is_some() && process.role.is_some() {
                    return Ok(None);
                }
                bail!(
                    "`{}` cannot start: {} ended ({status}).\n{}",
                    design.name,
                    process.name(),
                    words.trim_start_matches("error: ")
                );
            }
            if !filled {
                waiting_since = clock::now().0;
                continue;
            }
            let shares =
                self.shares(servers, resources).filter(|shares| shares.len() == design.instances.get());
            let whole_and_even = |shares: &Vec<usize>| {
                shares.iter().sum::<usize>() == resources.setup.partitions
                    && shares.iter().max() <= shares.iter().min().map(|least| least + 1).as_ref()
            };
            let working = external.is_some()
                && (self.processes.totals()[Counter::Settled] > 0 || has_committed(resources));
            let relays_joined = self.processes.all.iter().all(|process| {
                !process.role.is_some_and(|role| design.relays().contains(&role))
                    || process.state.counters[Counter::Held] > 0
            });
            if working
                || shares.as_ref().is_some_and(whole_and_even)
                    && relays_joined
                    && self.processes.all.iter().all(ready)
            {
                return Ok(Some(shares.into_iter().flatten().filter(|held| *held == 0).count() as u64));
            }
            let waited = clock::now().0 - waiting_since;
            if external.is_some_and(|external| waited > external.join_within.nanos()) {
                return Ok(None);
            }
            ensure!(
                external.is_some() || waited < JOINING,
                "`{}` was given no partitions in 90 s. Check its `kafka` properties, and that the broker supports them",
                design.name
            );
        }
        Ok(None)
    }

    /// The partitions of each instance that has joined.
    fn shares(&self, servers: &Servers, resources: &TrialResources) -> Option<Vec<usize>> {
        let design = &self.plan.spec.design;
        let by_broker = || servers.cluster.as_ref()?.admin.shares(&resources.setup.name);
        if design.program().is_some() {
            return by_broker();
        }
        // Under the consumer protocol, a member that gets no partition is not told so.
        let silent_ones_joined = design.has_broker_session() && by_broker()?.len() == design.instances.get();
        let counters =
            self.processes.in_role(Some(Role::Instance)).map(|(_, process)| process.state.counters);
        let joined = counters.filter(|counters| silent_ones_joined || counters[Counter::Assignments] > 0);
        Some(joined.map(|counters| counters[Counter::Held] as usize).collect())
    }

    fn follow(&mut self, servers: &mut Servers, resources: &mut TrialResources) -> Result<TrialTimeline> {
        let (case, design) = (self.plan.case, &self.plan.spec.design);
        let external = design.program();
        let by_commits = design.is_seen_by_commits();
        let scheduled = Schedule::of(&case.load).map(|schedule| schedule.end(resources.setup.seed));
        let (mut redis, mut host) = (Meter::default(), System::new());
        let redis_id =
            |resources: &TrialResources| resources.private_redis.as_ref().and_then(|redis| redis.server.id());
        redis.read(redis_id(resources), None);
        redis.start();
        host.refresh_cpu_usage();
        let mut sampler = Sampler::start(resources, by_commits);
        // Time for the order to arrive, unless a program is already at work on its backlog.
        let notice = if self.processes.is_spread() { 500 } else { 10 + self.processes.all.len() as Nanos };
        let start = clock::now().0
            + if external.is_some() && !case.load.is_paced() { 0 } else { notice * MILLISECOND };
        self.processes.tell(Instruction::Go(clock::TrialTime(start)))?;

        let mut injector = Injector::new(&case.faults, design, start);
        let mut timeline = TrialTimeline {
            began: true,
            start,
            load_end: start + scheduled.unwrap_or(0),
            ..TrialTimeline::default()
        };
        let patience = 3 * SECOND + design.work.longest(&self.plan.spec.samples);
        let (mut settled, mut settled_at, mut flushed) = (0, start, false);
        let mut phase = "load";
        loop {
            let now = clock::now().0;
            timeline.deadline = timeline.load_end + case.load.drain.nanos();
            let left =
                TimeRange { least: (timeline.load_end - now).max(0), most: (timeline.deadline - now).max(0) };
            if !self.tick(phase, left)? {
                break;
            }
            sampler.collect();
            if redis.is_due() {
                redis.read(redis_id(resources), None);
            }
            let consuming = self.processes.all.iter().filter(|process| process.role.is_some());
            let resident = consuming.map(|process| process.state.usage.resident_bytes).sum::<u64>()
                + redis.usage.resident_bytes;
            timeline.peak_resident_bytes = timeline.peak_resident_bytes.max(resident);
            let broker = servers.local.as_mut().map(|local| &mut local.server);
            injector.advance(
                self.processes,
                &mut StartedServers {
                    broker,
                    redis: resources.private_redis.as_mut().map(|redis| &mut redis.server),
                },
            )?;

            let (now, totals) = (clock::now().0, self.processes.totals());
            if totals[Counter::Settled] > settled {
                (settled, settled_at) = (totals[Counter::Settled], now);
            }
            if self.processes.in_role(None).any(|(_, process)| process.crash().is_some()) {
                break;
            }
            let ends = self
                .processes
                .in_role(None)
                .map(|(_, process)| Some(process.state.counters[Counter::LoadEnded]).filter(|at| *at > 0));
            let sent_at = ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max());
            if scheduled.is_none() && case.load.rate.is_some() {
                timeline.load_end = sent_at.unwrap_or(now);
            }
            let Some(sent_at) = sent_at.filter(|_| now >= timeline.load_end) else { continue };
            phase = "drain";
            let (all_settled, quiet) = (settled >= totals[Counter::Acked], now - settled_at.max(sent_at));
            sampler.hurry(all_settled);
            if !flushed && (all_settled || quiet > SECOND) {
                flushed = true;
                self.processes.tell(Instruction::Flush)?;
            }
            // A program may commit before it works, so only its silence shows that it has finished.
            let at_rest = match external {
                Some(_) => by_commits || quiet > if all_settled { SECOND } else { patience },
                None => self.processes.all.iter().all(|process| {
                    process.state.exit.is_some() || process.state.counters[Counter::Holding] == 0
                }),
            };
            let nobody = !injector.is_busy()
                && injector.unfired().next().is_none()
                && self.processes.all.iter().all(|process| process.state.exit.is_some());
            if at_rest && !injector.is_busy() && sampler.empty_at.is_some_and(|at| at > sent_at)
                || nobody
                || now >= timeline.load_end + case.load.drain.nanos()
            {
                break;
            }
        }
        timeline.deadline = timeline.load_end + case.load.drain.nanos();
        timeline.end = clock::now().0;
        redis.read(redis_id(resources), None);
        host.refresh_cpu_usage();
        timeline.host_load =
            (timeline.end - start > SECOND).then(|| f64::from(host.global_cpu_usage()) / 100.0);
        timeline.unfired = injector
            .missed
            .iter()
            .chain(injector.unfired())
            .map(|fault| format!("{} at {}", fault.action(), fault.at))
            .collect();
        Ok(TrialTimeline {
            samples: sampler.samples,
            marks: injector.marks,
            redis_cpu: redis.usage.cpu,
            ..timeline
        })
    }
}

fn has_committed(resources: &TrialResources) -> bool {
    let positions = resources.offsets[0].1.positions(Duration::from_secs(1));
    positions.is_ok_and(|positions| positions.committed.iter().any(|offset| *offset > 0))
}
