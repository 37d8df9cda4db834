//! The processes of one trial, wherever they run.

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::clock::Nanos;
use crate::consumer::{Role, Setup};
use crate::control::Order;
use crate::event::{Counter, Counters};
use crate::load::Swarm;
use crate::run::Plan;
use crate::run::site::{Access, Part, Remains, Request, Site, State, Task};
use crate::scenario::Target;

/// One process. A restart is a new one with the same role and index.
pub struct Hand {
    /// `None` for a producer.
    pub role: Option<Role>,
    pub index: usize,
    pub state: State,
    /// A fault has told it to go.
    pub dismissed: bool,
    site: usize,
}

impl Hand {
    pub fn is_live(&self) -> bool {
        self.state.exit.is_none() && !self.dismissed
    }

    /// How it ended, if nothing told it to. A producer ends when its load has.
    pub fn crash(&self) -> Option<&(String, String)> {
        self.state.exit.as_ref().filter(|_| !self.dismissed && self.state.counters[Counter::LoadEnded] == 0)
    }

    pub fn name(&self) -> String {
        match self.role {
            None => "the producers' process".to_owned(),
            Some(Role::Instance) => format!("instance {}", self.index + 1),
            Some(Role::Worker) => format!("worker {}", self.index + 1),
            Some(Role::Retry(level)) => format!("the reader of retry topic {level}"),
            Some(Role::DeadLetters) => "the dead-letter worker".to_owned(),
        }
    }
}

pub struct Crew<'a> {
    pub hands: Vec<Hand>,
    sites: &'a mut [Box<dyn Site>],
    setup: Setup,
    plan: Plan<'a>,
    clock_uncertainty: Option<Nanos>,
}

/// The crew once it has gone. A hand's state is its last before the end.
pub struct Roster {
    pub hands: Vec<(Hand, Remains)>,
    pub clock_uncertainty: Option<Nanos>,
}

pub fn swarm(plan: Plan<'_>, setup: &Setup, share: u64, shares: u64) -> Swarm {
    let case = plan.case;
    Swarm {
        load: case.load.clone(),
        payloads: case.payloads.clone(),
        seed: setup.seed,
        topic: setup.name.clone(),
        partitions: setup.partitions,
        share,
        shares,
        headers: setup.headers,
        stamped: case.consumers.iter().any(|entrant| entrant.design.expiry.is_some()),
        idempotent: case.faults.iter().any(|fault| fault.action().target() == Some(Target::Broker)),
        epoch: setup.epoch,
    }
}

impl<'a> Crew<'a> {
    pub fn new(sites: &'a mut [Box<dyn Site>], setup: &Setup, plan: Plan<'a>) -> Crew<'a> {
        Crew { hands: Vec::new(), sites, setup: setup.clone(), plan, clock_uncertainty: None }
    }

    pub fn begin(&mut self, access: &Access) -> Result<()> {
        let mut doubts = self.sites.iter_mut().map(|site| site.begin(access)).collect::<Result<Vec<_>>>()?;
        // A latency joins the clocks of two machines.
        doubts.sort_unstable();
        self.clock_uncertainty = doubts.into_iter().rev().take(2).sum();
        Ok(())
    }

    pub fn is_spread(&self) -> bool {
        self.clock_uncertainty.is_some()
    }

    pub fn spawn_producers(&mut self) -> Result<()> {
        let shares = self.plan.case.load.producers.0.min(self.sites.len() as u64);
        (0..shares).try_for_each(|share| {
            self.spawn_part(Part::Produce(Box::new(swarm(self.plan, &self.setup, share, shares)))).map(drop)
        })
    }

    pub fn spawn(&mut self, role: Role, index: usize) -> Result<usize> {
        self.spawn_part(Part::Play(role, index))
    }

    fn spawn_part(&mut self, part: Part) -> Result<usize> {
        let (id, site) = (self.hands.len(), self.hands.len() % self.sites.len());
        let (role, index) = if let Part::Play(role, index) = part { (Some(role), index) } else { (None, 0) };
        let task = Task { setup: self.setup.clone(), part, folder: self.plan.scenario.folder.clone() };
        self.sites[site].request(Request::Spawn(id, Box::new(task)))?;
        self.hands.push(Hand { role, index, state: State::default(), dismissed: false, site });
        Ok(id)
    }

    pub fn signal(&mut self, id: usize, signal: Signal) -> Result<()> {
        let hand = &mut self.hands[id];
        hand.dismissed |= matches!(signal, Signal::SIGKILL | Signal::SIGTERM);
        self.sites[hand.site].request(Request::Signal(id, signal as i32))
    }

    /// Every site is told, even if an earlier one fails.
    pub fn tell(&mut self, order: Order) -> Result<()> {
        let outcomes: Vec<_> = self.sites.iter_mut().map(|site| site.request(Request::Tell(order))).collect();
        outcomes.into_iter().collect()
    }

    pub fn refresh(&mut self) -> Result<()> {
        for site in self.sites.iter_mut() {
            for (id, state) in site.states()? {
                self.hands[id].state = state;
            }
        }
        Ok(())
    }

    pub fn in_role(&self, role: Option<Role>) -> impl Iterator<Item = (usize, &Hand)> + Clone {
        self.hands.iter().enumerate().filter(move |(_, hand)| hand.role == role)
    }

    pub fn totals(&self) -> Counters {
        self.hands.iter().map(|hand| hand.state.counters).sum()
    }

    pub fn disband(mut self) -> Result<Roster> {
        let told = self.tell(Order::Halt);
        let finished: Vec<_> = self.sites.iter_mut().map(|site| site.finish()).collect();
        told?;
        let mut remains: Vec<Remains> =
            finished.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        remains.sort_by_key(|remains| remains.id);
        Ok(Roster {
            hands: self.hands.into_iter().zip(remains).collect(),
            clock_uncertainty: self.clock_uncertainty,
        })
    }
}
