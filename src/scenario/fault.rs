//! One `[[fault]]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::analysis::Disruption;
use crate::base::clock::Nanos;
use crate::base::units::{Count, Problems, Span};
use crate::consumer::{Design, Need, Role};
use crate::load::{Load, Schedule};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// From the start of the clock.
    pub at: Span,
    /// SIGKILL.
    kill: Option<Target>,
    /// SIGTERM.
    stop: Option<Target>,
    /// SIGSTOP.
    freeze: Option<Target>,
    /// Starts one more.
    add: Option<Target>,
    /// Stops and starts each in turn.
    rolling_restart: Option<Target>,
    /// Makes every attempt fail, or has the dependency answer 503.
    outage: Option<Outage>,
    /// How long a killed or stopped process stays away.
    restart_after: Option<Span>,
    /// How long a freeze or an outage lasts.
    lasts: Option<Span>,
    /// Which instance or worker, from 1. Unset, the first that is at work.
    pub instance: Option<Count<1, 200>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Consumer,
    Worker,
    Redis,
    Broker,
    Dependency,
    /// Only to see how lagbench reports its own trouble.
    Producer,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Outage {
    Work,
    Dependency,
}

/// What a scenario has for a fault to hit.
#[derive(Clone, Copy)]
pub(super) struct Targets<'a> {
    pub designs: &'a [&'a Design],
    pub has_dependency: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Kill(Target),
    Stop(Target),
    Freeze(Target),
    Add(Target),
    RollingRestart(Target),
    WorkOutage,
    DependencyOutage,
}

impl Action {
    pub fn disruption(self) -> Disruption {
        match self.target() {
            None => Disruption::Outage,
            Some(Target::Dependency) if self == Action::DependencyOutage => Disruption::Outage,
            Some(Target::Dependency) => Disruption::FrozenDependency,
            Some(Target::Broker) => Disruption::Broker,
            Some(Target::Redis) => Disruption::Redis,
            Some(Target::Worker) => Disruption::Worker,
            Some(Target::Producer) => Disruption::Producer,
            Some(Target::Consumer) if matches!(self, Action::Kill(_) | Action::Freeze(_)) => {
                Disruption::InstanceLost
            }
            Some(Target::Consumer) => Disruption::Rebalance,
        }
    }

    pub fn target(self) -> Option<Target> {
        use Action::*;
        match self {
            Kill(target) | Stop(target) | Freeze(target) | Add(target) | RollingRestart(target) => {
                Some(target)
            }
            DependencyOutage => Some(Target::Dependency),
            WorkOutage => None,
        }
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match self {
            Action::Kill(_) => "kill",
            Action::Stop(_) => "stop",
            Action::Freeze(_) => "freeze",
            Action::Add(_) => "add",
            Action::RollingRestart(_) => "rolling restart of",
            Action::DependencyOutage => "outage of",
            Action::WorkOutage => return f.write_str("outage"),
        };
        write!(
            f,
            "{verb} {}",
            format!("{:?}", self.target().expect("only an outage of the work has none")).to_lowercase()
        )
    }
}

impl Fault {
    fn actions(&self) -> impl Iterator<Item = Action> {
        let aimed = [
            self.kill.map(Action::Kill),
            self.stop.map(Action::Stop),
            self.freeze.map(Action::Freeze),
            self.add.map(Action::Add),
            self.rolling_restart.map(Action::RollingRestart),
        ];
        let outage = self.outage.map(|outage| match outage {
            Outage::Work => Action::WorkOutage,
            Outage::Dependency => Action::DependencyOutage,
        });
        aimed.into_iter().chain([outage]).flatten()
    }

    pub fn action(&self) -> Action {
        self.actions().next().expect("the scenario was checked")
    }

    /// A consumer without the target is left alone.
    pub fn applies_to(&self, design: &Design) -> bool {
        match self.action().target() {
            None => design.kind().accepts_work_outage(),
            Some(Target::Worker) => design.process_count(Role::Worker) > 0,
            Some(Target::Redis) => design.needs().redis.is_some(),
            Some(Target::Dependency) => design.needs().dependency != Need::Never,
            Some(Target::Consumer | Target::Broker | Target::Producer) => true,
        }
    }

    /// How long until it is undone, if it is.
    pub fn length(&self) -> Option<Span> {
        self.restart_after.or(self.lasts)
    }

    /// When it begins and ends, from the start of the clock.
    pub fn window(&self) -> (Nanos, Nanos) {
        (self.at.nanos(), self.at.nanos() + self.length().unwrap_or(Span::MAX).nanos())
    }

    pub(super) fn check(
        &self,
        load: &Load,
        targets: Targets<'_>,
        all: &[Fault],
        path: &str,
        problems: &mut Problems,
    ) {
        if self.actions().count() != 1 {
            return problems
                .add(path, "needs exactly one of kill, stop, freeze, add, rolling_restart and outage");
        }
        let mut wrong = |holds: bool, key: &str, text: &str| {
            problems.add_if(holds, &super::source::join(path, key), text)
        };
        let (action, endless) = (self.action(), self.length().is_none());
        wrong(
            self.restart_after.is_some() && self.lasts.is_some(),
            "lasts",
            "cannot go with `restart_after`: keep one",
        );
        match action {
            Action::WorkOutage | Action::DependencyOutage => wrong(endless, "", "needs `lasts`"),
            Action::Add(target) | Action::RollingRestart(target) => {
                wrong(
                    !matches!(target, Target::Consumer | Target::Worker),
                    "",
                    "applies only to \"consumer\" or \"worker\"",
                );
                wrong(matches!(action, Action::Add(_)) && !endless, "", "has no length: use a later `stop`");
            }
            Action::Kill(Target::Producer) | Action::Stop(Target::Producer) => {
                wrong(true, "", "can only freeze the producer")
            }
            Action::Kill(Target::Dependency) | Action::Stop(Target::Dependency) => {
                wrong(true, "", "cannot end the dependency: use `outage` or `freeze`")
            }
            _ => {
                let needed = matches!(action.target(), Some(Target::Broker | Target::Producer));
                wrong(needed && endless, "", "needs `restart_after` or `lasts`, or the load could never end");
            }
        }
        let designs = || targets.designs.iter();
        let most = match action.target() {
            Some(Target::Consumer) => designs().map(|design| design.max_instances()).max(),
            Some(Target::Worker) => designs()
                .map(|design| design.process_count(Role::Worker))
                .filter(|workers| *workers > 0)
                .max(),
            Some(Target::Redis) => designs().any(|design| design.needs().redis.is_some()).then_some(1),
            Some(Target::Dependency) => targets.has_dependency.then_some(1),
            None => designs().any(|design| design.kind().accepts_work_outage()).then_some(1),
            Some(_) => Some(1),
        };
        let missing = match action.target() {
            Some(Target::Dependency) => {
                "needs a [dependency] table. To fail simulated work, use `outage = \"work\"`"
            }
            _ => "hits something that no consumer here has: remove it",
        };
        wrong(most.is_none(), "", missing);
        let added = all.iter().filter(|fault| fault.add.is_some()).count() as u64;
        wrong(
            self.instance.zip(most).is_some_and(|(which, most)| which.0 > most + added),
            "instance",
            "is more than any consumer runs",
        );
        let length = Schedule::of(load).map(|schedule| schedule.length());
        let length = length.or(load.duration.map(Span::nanos)).or(load.rate.is_none().then_some(0));
        let late = length.is_some_and(|length| self.at.nanos() >= length + load.drain.nanos());
        wrong(late, "at", "is after the load and its drain have ended: make it earlier");
    }
}
