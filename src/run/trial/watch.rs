//! Starts a trial's processes, starts the clock, and decides when the trial is over.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sysinfo::System;

use super::crew::{Crew, Hand};
use super::faults::{Injector, Servers};
use super::ground::Ground;
use super::sampler::Sampler;
use crate::analysis::{Mark, Sample};
use crate::clock::{self, MILLISECOND, Nanos, SECOND};
use crate::consumer::{Observe, Role};
use crate::control::Order;
use crate::event::Counter;
use crate::load::Schedule;
use crate::run::site::Meter;
use crate::run::{Observer, Plan, Progress, TimeRange, Venue};

const TICK: Duration = Duration::from_millis(10);
const JOINING: Nanos = 90 * SECOND;

/// What the conductor saw of a trial.
#[derive(Default)]
pub struct Course {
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
    crew: &'a mut Crew<'b>,
    plan: Plan<'a>,
    observer: &'a dyn Observer,
}

/// `None` if it was interrupted.
pub fn watch(
    crew: &mut Crew<'_>,
    venue: &mut Venue,
    ground: &mut Ground,
    plan: Plan<'_>,
    observer: &dyn Observer,
) -> Result<Option<Course>> {
    let mut watch = Watch { crew, plan, observer };
    let course = match watch.assemble(venue, ground)? {
        Some(idle_instances) => Course { idle_instances, ..watch.follow(venue, ground)? },
        None => {
            let now = clock::now();
            Course { start: now, load_end: now, deadline: now, end: now, ..Course::default() }
        }
    };
    Ok(Some(course).filter(|_| !observer.is_interrupted()))
}

impl Watch<'_, '_> {
    /// False once the run is interrupted.
    fn tick(&mut self, phase: &'static str, own: TimeRange) -> Result<bool> {
        std::thread::sleep(TICK);
        self.crew.refresh()?;
        let totals = self.crew.totals();
        let (sent, settled) = (totals[Counter::Acked] as u64, totals[Counter::Settled] as u64);
        let left = self.plan.later.map(|later| [later, own].into_iter().sum());
        self.observer.progress(&Progress { label: self.plan.label, phase, sent, settled, left });
        Ok(!self.observer.is_interrupted())
    }

    /// Waits until all are connected and every partition has its instance. Returns how many
    /// instances have none, or `None` if the trial cannot begin.
    fn assemble(&mut self, venue: &Venue, ground: &Ground) -> Result<Option<u64>> {
        let (design, whole) = (&self.plan.entrant.design, TimeRange::of(self.plan.case));
        let external = design.strategy.external();
        let ready = |hand: &Hand| {
            hand.state.counters[Counter::Ready] > 0 || external.is_some() && hand.role.is_some()
        };
        self.crew.spawn_producers()?;
        // A program cannot be held back, so its backlog must be there before it starts.
        let mut cast = Some(design.cast());
        let mut waiting_since = clock::now();
        while self.tick("starting", whole)? {
            let filled = self.crew.in_role(None).all(|(_, hand)| ready(hand));
            for (role, index) in cast.take_if(|_| filled || external.is_none()).into_iter().flatten() {
                self.crew.spawn(role, index)?;
            }
            if let Some((hand, (status, words))) =
                self.crew.hands.iter().find_map(|hand| Some((hand, hand.crash()?)))
            {
                if external.is_some() && hand.role.is_some() {
                    return Ok(None);
                }
                bail!(
                    "`{}` cannot start: {} ended ({status}).\n{}",
                    design.name,
                    hand.name(),
                    words.trim_start_matches("error: ")
                );
            }
            if !filled {
                waiting_since = clock::now();
                continue;
            }
            let shares = self.shares(venue, ground).filter(|shares| shares.len() == design.instances.get());
            let whole_and_even = |shares: &Vec<usize>| {
                shares.iter().sum::<usize>() == ground.setup.partitions
                    && shares.iter().max() <= shares.iter().min().map(|least| least + 1).as_ref()
            };
            let working =
                external.is_some() && (self.crew.totals()[Counter::Settled] > 0 || has_committed(ground));
            let relays_joined = self.crew.hands.iter().all(|hand| {
                !hand.role.is_some_and(|role| design.relays().contains(&role))
                    || hand.state.counters[Counter::Held] > 0
            });
            if working
                || shares.as_ref().is_some_and(whole_and_even)
                    && relays_joined
                    && self.crew.hands.iter().all(ready)
            {
                return Ok(Some(shares.into_iter().flatten().filter(|held| *held == 0).count() as u64));
            }
            let waited = clock::now() - waiting_since;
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
    fn shares(&self, venue: &Venue, ground: &Ground) -> Option<Vec<usize>> {
        let design = &self.plan.entrant.design;
        let by_broker = || venue.cluster.as_ref()?.admin.shares(&ground.setup.name);
        if design.strategy.external().is_some() {
            return by_broker();
        }
        // Under the consumer protocol, a member that gets no partition is not told so.
        let silent_ones_joined = design.has_broker_session() && by_broker()?.len() == design.instances.get();
        let counters = self.crew.in_role(Some(Role::Instance)).map(|(_, hand)| hand.state.counters);
        let joined = counters.filter(|counters| silent_ones_joined || counters[Counter::Assignments] > 0);
        Some(joined.map(|counters| counters[Counter::Held] as usize).collect())
    }

    fn follow(&mut self, venue: &mut Venue, ground: &mut Ground) -> Result<Course> {
        let (case, design) = (self.plan.case, &self.plan.entrant.design);
        let external = design.strategy.external();
        let by_commits = external.is_some_and(|external| external.observe == Observe::Commits);
        let scheduled = Schedule::of(&case.load).map(|schedule| schedule.end(ground.setup.seed));
        let (mut redis, mut host) = (Meter::default(), System::new());
        let redis_id = |ground: &Ground| ground.private_redis.as_ref().and_then(|redis| redis.server.id());
        redis.read(redis_id(ground), None);
        redis.start();
        host.refresh_cpu_usage();
        let mut sampler = Sampler::start(ground, by_commits);
        // Time for the order to arrive, unless a program is already at work on its backlog.
        let notice = if self.crew.is_spread() { 500 } else { 10 + self.crew.hands.len() as Nanos };
        let start =
            clock::now() + if external.is_some() && !case.load.is_paced() { 0 } else { notice * MILLISECOND };
        self.crew.tell(Order::Go(start))?;

        let mut injector = Injector::new(&case.faults, design, start);
        let mut course =
            Course { began: true, start, load_end: start + scheduled.unwrap_or(0), ..Course::default() };
        let patience = 3 * SECOND + design.work.longest(&self.plan.entrant.samples);
        let (mut settled, mut settled_at, mut flushed) = (0, start, false);
        let mut phase = "load";
        loop {
            let now = clock::now();
            course.deadline = course.load_end + case.load.drain.nanos();
            let left =
                TimeRange { least: (course.load_end - now).max(0), most: (course.deadline - now).max(0) };
            if !self.tick(phase, left)? {
                break;
            }
            sampler.collect();
            if redis.is_due() {
                redis.read(redis_id(ground), None);
            }
            let consuming = self.crew.hands.iter().filter(|hand| hand.role.is_some());
            let resident = consuming.map(|hand| hand.state.usage.resident_bytes).sum::<u64>()
                + redis.usage.resident_bytes;
            course.peak_resident_bytes = course.peak_resident_bytes.max(resident);
            let broker = venue.local.as_mut().map(|local| &mut local.server);
            injector.advance(
                self.crew,
                &mut Servers { broker, redis: ground.private_redis.as_mut().map(|redis| &mut redis.server) },
            )?;

            let (now, totals) = (clock::now(), self.crew.totals());
            if totals[Counter::Settled] > settled {
                (settled, settled_at) = (totals[Counter::Settled], now);
            }
            if self.crew.in_role(None).any(|(_, hand)| hand.crash().is_some()) {
                break;
            }
            let ends = self
                .crew
                .in_role(None)
                .map(|(_, hand)| Some(hand.state.counters[Counter::LoadEnded]).filter(|at| *at > 0));
            let sent_at = ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max());
            if scheduled.is_none() && case.load.rate.is_some() {
                course.load_end = sent_at.unwrap_or(now);
            }
            let Some(sent_at) = sent_at.filter(|_| now >= course.load_end) else { continue };
            phase = "drain";
            let (all_settled, quiet) = (settled >= totals[Counter::Acked], now - settled_at.max(sent_at));
            sampler.hurry(all_settled);
            if !flushed && (all_settled || quiet > SECOND) {
                flushed = true;
                self.crew.tell(Order::Flush)?;
            }
            // A program may commit before it works, so only its silence shows that it has finished.
            let at_rest = match external {
                Some(_) => by_commits || quiet > if all_settled { SECOND } else { patience },
                None => self
                    .crew
                    .hands
                    .iter()
                    .all(|hand| hand.state.exit.is_some() || hand.state.counters[Counter::Holding] == 0),
            };
            let nobody = !injector.is_busy()
                && injector.unfired().next().is_none()
                && self.crew.hands.iter().all(|hand| hand.state.exit.is_some());
            if at_rest && !injector.is_busy() && sampler.empty_at.is_some_and(|at| at > sent_at)
                || nobody
                || now >= course.load_end + case.load.drain.nanos()
            {
                break;
            }
        }
        course.deadline = course.load_end + case.load.drain.nanos();
        course.end = clock::now();
        redis.read(redis_id(ground), None);
        host.refresh_cpu_usage();
        course.host_load = (course.end - start > SECOND).then(|| f64::from(host.global_cpu_usage()) / 100.0);
        course.unfired = injector
            .missed
            .iter()
            .chain(injector.unfired())
            .map(|fault| format!("{} at {}", fault.action(), fault.at))
            .collect();
        Ok(Course { samples: sampler.samples, marks: injector.marks, redis_cpu: redis.usage.cpu, ..course })
    }
}

fn has_committed(ground: &Ground) -> bool {
    let positions = ground.offsets[0].1.positions(Duration::from_secs(1));
    positions.is_ok_and(|positions| positions.committed.iter().any(|offset| *offset > 0))
}
