//! One `[[fault]]` table, and the one place where each kind of fault is registered.

mod add;
mod cut;
mod freeze;
mod instance;
mod kill;
mod kind;
mod outage;
mod rolling_restart;
mod stall;
mod stop;
mod timing;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::analysis::{Disruption, RequestEvent};
use crate::base::units::{Count, Problems, Span};
use crate::consumer::{Design, Need, Role};
use crate::load::Load;
use cut::Cut;
pub use instance::FaultInstance;
use kind::{FaultKind, NEEDS_END};
pub use kind::{FaultStep, Victims};
pub use outage::Outage;
use stall::StallTarget;

/// Something that goes wrong during a trial.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// When the fault happens, counted from the start of the load. With `when`, events count only from this time on.
    at: Option<Span>,
    /// The event to wait for. lagbench holds that request, applies the fault to its sender, and lets the request go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<RequestEvent>,
    /// Which of those events it is, counted over all instances. Unset, the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    nth: Option<Count<1, 1_000_000_000>>,
    /// Kills the target with SIGKILL.
    #[schemars(default, schema_with = "kill::targets")]
    kill: Option<Target>,
    /// Stops the target with SIGTERM, and with SIGKILL if it is still running after 30 s.
    #[schemars(default, schema_with = "stop::targets")]
    stop: Option<Target>,
    /// Freezes any target with SIGSTOP, for the time in `lasts`. Freezing the producer makes the trial invalid.
    freeze: Option<Target>,
    /// Starts one more consumer instance or worker.
    #[schemars(default, schema_with = "add::targets")]
    add: Option<Target>,
    /// Stops and restarts each consumer instance, worker or broker in turn.
    #[schemars(default, schema_with = "rolling_restart::targets")]
    rolling_restart: Option<Target>,
    /// Makes every attempt fail, or has the dependency answer 503.
    pub outage: Option<Outage>,
    /// Holds the request of `when` for `lasts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    stall: Option<StallTarget>,
    /// Closes one instance's connections to Kafka, and refuses new ones for `lasts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    cut: Option<Cut>,
    /// Removes the instance from its group at once, so that the trial does not wait for its session timeout.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    evict: bool,
    /// How long a killed or stopped process stays away.
    restart_after: Option<Span>,
    /// How long a freeze, an outage, a stall or a cut lasts.
    lasts: Option<Span>,
    /// Which instance, worker or broker, from 1. A broker may also be "coordinator" or "leader". Unset, the one with
    /// most partitions.
    pub instance: Option<FaultInstance>,
}

/// The process or server that a fault hits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Consumer,
    Worker,
    Redis,
    Broker,
    Dependency,
    Producer,
}

/// What a scenario has for a fault to hit.
#[derive(Clone, Copy)]
pub(super) struct Targets<'a> {
    pub designs: &'a [&'a Design],
    pub has_dependency: bool,
    pub brokers: u64,
    /// How many replicas of a partition may be down while it still takes writes.
    pub spare_replicas: u64,
}

/// A kind of fault with its target. An outage of the work has no target.
type FaultAction = (&'static FaultKind, Option<Target>);

/// Whether an instance sends its group no more heartbeats after this step.
fn silences_member(step: &FaultStep) -> bool {
    matches!(step, FaultStep::AwaitExit | FaultStep::Freeze | FaultStep::CutOff)
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.action() {
            (kind, Some(target)) => write!(f, "{} {}", kind.verb, format!("{target:?}").to_lowercase()),
            (kind, None) => f.write_str(kind.key),
        }
    }
}

impl Fault {
    /// Every kind of fault, with the target that this table gives it if it has the kind's key.
    fn kinds(&self) -> Vec<(&'static FaultKind, Option<Option<Target>>)> {
        vec![
            (&kill::KILL, self.kill.map(Some)),
            (&stop::STOP, self.stop.map(Some)),
            (&freeze::FREEZE, self.freeze.map(Some)),
            (&add::ADD, self.add.map(Some)),
            (&rolling_restart::ROLLING_RESTART, self.rolling_restart.map(Some)),
            (&outage::OUTAGE, self.outage.map(Outage::target)),
            (&stall::STALL, self.stall.map(|_| Some(Target::Consumer))),
            (&cut::CUT, self.cut.map(|_| Some(Target::Consumer))),
        ]
    }

    fn actions(&self) -> impl Iterator<Item = FaultAction> {
        self.kinds().into_iter().filter_map(|(kind, target)| Some((kind, target?)))
    }

    fn action(&self) -> FaultAction {
        self.actions().next().expect("the scenario was checked")
    }

    /// `None` for an outage of the work.
    pub fn target(&self) -> Option<Target> {
        self.action().1
    }

    pub fn victims(&self) -> Victims {
        self.action().0.victims
    }

    /// What it does to each victim.
    pub fn steps(&self) -> Vec<FaultStep> {
        let mut steps = (self.action().0.steps)(self.length().map(Span::nanos));
        if self.rolling_restart == Some(Target::Broker) {
            steps.insert(0, FaultStep::AwaitInSync);
        }
        // A broker's fault is over only when its replicas have caught up.
        if self.target() == Some(Target::Broker) && steps.last() == Some(&FaultStep::Restart) {
            steps.push(FaultStep::AwaitJoin);
        }
        if self.outage.is_some() && self.when.is_some() {
            steps.extend(self.length().map(|lasts| FaultStep::BeginOutage(lasts.nanos())));
        }
        if let Some(silenced) = steps.iter().position(silences_member).filter(|_| self.evict) {
            steps.insert(silenced + 1, FaultStep::Evict);
        }
        steps
    }

    /// Whether the consumer's requests must pass lagbench's proxy.
    pub fn needs_proxy(&self) -> bool {
        self.when.is_some() || self.cut.is_some() || self.evict
    }

    /// For how long it holds the request of its event, if that is all that it does.
    pub fn stall_length(&self) -> Option<Span> {
        self.stall.and(self.length())
    }

    /// What the assessment must expect of it.
    pub fn disruption(&self) -> Disruption {
        let steps = self.steps();
        let freezes = steps.contains(&FaultStep::Freeze);
        let stalls = self.stall.is_some();
        match self.target() {
            _ if stalls && self.when == Some(RequestEvent::Call) => Disruption::FrozenDependency,
            _ if stalls => Disruption::StalledRequest,
            _ if self.cut.is_some() => Disruption::InstanceLost,
            Some(Target::Dependency) if freezes => Disruption::FrozenDependency,
            Some(Target::Dependency) | None => Disruption::Outage,
            Some(Target::Broker) => Disruption::Broker,
            Some(Target::Redis) => Disruption::Redis,
            Some(Target::Worker) => Disruption::Worker,
            Some(Target::Producer) => Disruption::Producer,
            Some(Target::Consumer) if freezes || steps.contains(&FaultStep::Kill) => Disruption::InstanceLost,
            Some(Target::Consumer) => Disruption::Rebalance,
        }
    }

    /// A short name for this fault on the broker at this index. It names a broker that is chosen by its job by that job.
    pub fn broker_label(&self, index: Option<usize>) -> String {
        let is_rolling = self.victims() == Victims::EachInTurn;
        let broker = match (index, self.instance) {
            (None, _) => "broker".to_owned(),
            (_, Some(FaultInstance::Coordinator)) => "coordinator".to_owned(),
            (Some(index), Some(FaultInstance::Number(_))) => (index + 1).to_string(),
            (Some(index), None) if is_rolling => (index + 1).to_string(),
            (_, Some(FaultInstance::Leader) | None) => "leader".to_owned(),
        };
        format!("{} {broker}", if is_rolling { "restart" } else { self.action().0.key })
    }

    /// A consumer without the target is left alone.
    pub fn applies_to(&self, design: &Design) -> bool {
        match self.target() {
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

    pub(super) fn check(
        &self,
        load: &Load,
        targets: Targets<'_>,
        all: &[Fault],
        path: &str,
        problems: &mut Problems,
    ) {
        if self.actions().count() != 1 {
            let keys: Vec<&str> = self.kinds().iter().map(|(kind, _)| kind.key).collect();
            let (last, others) = keys.split_last().expect("there are kinds of fault");
            return problems.add(path, format!("needs exactly one of {} and {last}", others.join(", ")));
        }
        let key = |key| super::source::join(path, key);
        let has_two_lengths = self.restart_after.is_some() && self.lasts.is_some();
        problems.add_if(has_two_lengths, &key("lasts"), "cannot be used with `restart_after`: keep one");
        let (kind, target) = self.action();
        if let Some(problem) = (kind.check)(target, self.length().map(Span::nanos)) {
            problems.add(&key(""), problem);
        }

        let available = self.count_targets(targets);
        let missing = match target {
            Some(Target::Dependency) => {
                "needs a [dependency] table. To fail simulated work, use `outage = \"work\"`"
            }
            _ => "has a target that no consumer here uses: remove it",
        };
        problems.add_if(available == 0, &key(""), missing);
        if let Some(problem) = self.check_instance(available, all).filter(|_| available > 0) {
            problems.add(&key("instance"), problem);
        }
        if let Some(problem) = self.check_quorum(targets, all) {
            problems.add(&key(""), problem);
        }
        let can_evict = target == Some(Target::Consumer) && self.steps().iter().any(silences_member);
        let text = "applies only to an instance that is killed, stopped, frozen or cut off: remove it";
        problems.add_if(self.evict && !can_evict, &key("evict"), text);
        self.check_timing(load, targets, path, problems);
    }

    fn check_instance(&self, available: u64, all: &[Fault]) -> Option<String> {
        let target = self.target();
        let FaultInstance::Number(number) = self.instance? else {
            let text = "names a broker, and this fault does not hit one: use a number, or remove it";
            return (target != Some(Target::Broker)).then(|| text.to_owned());
        };
        let added = all.iter().filter(|fault| fault.add.is_some()).count() as u64;
        let most = if target == Some(Target::Broker) { available } else { available + added };
        (number.0 > most).then(|| match target {
            Some(Target::Broker) if most == 1 => {
                "must be 1, since lagbench starts one broker: for three, set `cluster.brokers = 3`".to_owned()
            }
            Some(Target::Broker) => format!("must be at most {most}, the number of brokers"),
            Some(Target::Consumer) => format!("must be at most {most}, since no consumer has more instances"),
            Some(Target::Worker) => format!("must be at most {most}, since no consumer has more workers"),
            _ => {
                "chooses among instances, workers or brokers, and this fault hits none: remove it".to_owned()
            }
        })
    }

    /// A broker may stay down only while the others can serve every partition.
    fn check_quorum(&self, targets: Targets<'_>, all: &[Fault]) -> Option<&'static str> {
        let on_brokers = || {
            all.iter().filter(|fault| fault.actions().count() == 1 && fault.target() == Some(Target::Broker))
        };
        let is_rolling = |fault: &Fault| fault.victims() == Victims::EachInTurn;
        let is_permanent = |fault: &Fault| fault.length().is_none() && !is_rolling(fault);
        if self.target() != Some(Target::Broker) || !is_permanent(self) {
            None
        } else if targets.brokers == 1 {
            Some(NEEDS_END)
        } else if targets.spare_replicas == 0 {
            Some(
                "would leave a partition too few replicas in sync to take writes: add `restart_after` or `lasts`",
            )
        } else if on_brokers().filter(|fault| is_permanent(fault)).count() > 1 {
            Some(
                "would leave two of the three brokers down, which loses the quorum: add `restart_after` or `lasts`",
            )
        } else if on_brokers().any(is_rolling) {
            Some(
                "leaves a broker down, and a rolling restart waits for all replicas: add `restart_after` or `lasts`",
            )
        } else {
            None
        }
    }

    /// The highest number of this fault's targets that the trial of any consumer has.
    fn count_targets(&self, targets: Targets<'_>) -> u64 {
        let count = |design: &&Design| match self.target() {
            Some(Target::Consumer) => design.max_instances(),
            Some(Target::Worker) => design.process_count(Role::Worker),
            Some(Target::Dependency) => targets.has_dependency.into(),
            Some(Target::Broker) => targets.brokers,
            _ => self.applies_to(design).into(),
        };
        targets.designs.iter().map(count).max().unwrap_or(1)
    }
}
