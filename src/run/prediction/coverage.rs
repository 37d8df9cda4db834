//! What the model does not cover. It refuses that by name, and never guesses.

use crate::base::units::{Span, grouped};
use crate::consumer::{Commit, Design};
use crate::load::{Load, LoadRate};
use crate::model::{Change, GroupFault};
use crate::run::estimate;
use crate::scenario::{Action, Case, Fault, Target};

/// So many take some minutes, and 20 GB of scratch disk.
const MAX_MESSAGES: u64 = 500_000_000;

/// The first thing of this consumer's trial that the model does not cover.
pub fn refusal(case: &Case, design: &Design) -> Option<String> {
    let fault = case.faults.iter().find(|fault| fault.applies_to(design) && !covers(fault));
    let of_design = of_design(case, design).map(|what| format!("{what} (consumer `{}`)", design.name));
    of_design.or_else(|| of_load(case)).or_else(|| Some(format!("the fault `{}`", fault?.action())))
}

pub fn covers(fault: &Fault) -> bool {
    let of_calls = matches!(fault.action().target(), None | Some(Target::Dependency));
    of_calls || group_fault(fault).is_some()
}

pub fn group_fault(fault: &Fault) -> Option<GroupFault> {
    let change = match fault.action() {
        Action::Add(Target::Consumer) => Change::Add,
        Action::Stop(Target::Consumer) => Change::Stop,
        Action::Kill(Target::Consumer) => Change::Kill,
        _ => return None,
    };
    let instance = fault.instance.map(|which| which.get() - 1);
    Some(GroupFault {
        at: fault.at.nanos(),
        change,
        instance,
        restart_after: fault.length().map(Span::nanos),
    })
}

fn of_design(case: &Case, design: &Design) -> Option<String> {
    let rebalances =
        design.autoscale.is_some() || case.faults.iter().any(|fault| group_fault(fault).is_some());
    let uncovered = [
        (design.work.http.is_some(), "the real calls in `work.http`"),
        (design.work.sql.is_some(), "the real calls in `work.sql`"),
        (design.log.is_some(), "the real writes in `log`"),
        (rebalances && design.commit == Commit::BeforeWork, "`commit = \"before-work\"` in a rebalance"),
        (rebalances && design.intake().deduplicates, "`deduplicate` in a rebalance"),
    ];
    let setting = uncovered.into_iter().find_map(|(applies, what)| applies.then_some(what));
    let named = design.kind().model_refusal().or(setting).map(str::to_owned);
    named.or_else(|| Some(format!("the client property `kafka.{}`", design.kafka.keys().next()?)))
}

fn of_load(case: &Case) -> Option<String> {
    let load = &case.load;
    let property = load.kafka.keys().find(|key| !Load::LINGER_KEYS.contains(&key.as_str()));
    let uncovered = [
        (load.rate == Some(LoadRate::Max))
            .then(|| "`load.rate = \"max\"`, which this machine's speed decides".to_owned()),
        property.map(|key| format!("the producer property `load.kafka.{key}`")),
        case.topic.kafka.keys().next().map(|key| format!("the topic setting `topic.kafka.{key}`")),
        (estimate::messages(case) > MAX_MESSAGES)
            .then(|| format!("a load of over {} messages", grouped(MAX_MESSAGES))),
    ];
    uncovered.into_iter().flatten().next()
}
