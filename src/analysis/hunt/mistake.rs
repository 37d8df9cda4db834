//! Guesses the mistake behind a finding, from its faults and the order of its events.

use super::finding::request;
use super::{BreakageKind, HuntAction, HuntFinding};
use crate::analysis::trace::{RequestEvent, RequestFate, TraceEvent, TraceKind};
use crate::load::Awkwardness;

/// A mistake that teams often make in a Kafka consumer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mistake {
    MarkedSeenBeforeWork,
    CommitOvertakesWork,
    ShutdownCommitsUnfinishedWork,
    RebalanceDropsWork,
    FailureIsCommitted,
    MalformedMessageDropsOthers,
    DropsMessages,
    ReadsAbortedRecords,
    SharedIdentity,
    NewTransactionalId,
    EvictedInstanceStillWrites,
    SeparateCommits,
    EffectIsNotIdempotent,
    WorkIsNotOrdered,
    MalformedMessageStopsIt,
    UnhandledCallError,
    UnhandledKafkaError,
    StuckAfterKafkaError,
}

impl Mistake {
    pub(super) fn likely_in(finding: &HuntFinding, trace: &[TraceEvent]) -> Option<Mistake> {
        let plan = &finding.plan;
        let evicts = plan.has(|action| matches!(action, HuntAction::Freeze(_)));
        let uses_transactions = trace.iter().filter_map(request).any(|request| request.ends_transaction);
        match finding.breakage.kind {
            BreakageKind::Phantom => Some(Mistake::ReadsAbortedRecords),
            BreakageKind::Crashed | BreakageKind::Stalled => of_a_standstill(finding),
            BreakageKind::Lost => of_a_loss(finding),
            _ if evicts => Some(Mistake::EvictedInstanceStillWrites),
            BreakageKind::Reordered => Some(Mistake::WorkIsNotOrdered),
            BreakageKind::Duplicate if uses_transactions && plan.input.is_none() => {
                Some(Mistake::SeparateCommits)
            }
            BreakageKind::Duplicate => Some(Mistake::EffectIsNotIdempotent),
        }
    }
}

/// The first signal to a process.
fn signal(finding: &HuntFinding) -> Option<&TraceEvent> {
    let mut events = finding.events.iter().map(|step| &step.event);
    events.find(|event| matches!(event.kind, TraceKind::Killed | TraceKind::Stopped | TraceKind::Frozen))
}

/// The first commit of the example that reached the broker.
fn commit(finding: &HuntFinding) -> Option<&TraceEvent> {
    let commits =
        finding.events.iter().filter(|step| step.committed_offset.is_some()).map(|step| &step.event);
    commits.into_iter().find(|event| request(event).is_some_and(|it| it.fate != RequestFate::Discarded))
}

fn is_committed_before_fault(finding: &HuntFinding) -> bool {
    commit(finding).zip(signal(finding)).is_some_and(|(commit, signal)| commit.time_s <= signal.time_s)
}

fn of_a_loss(finding: &HuntFinding) -> Option<Mistake> {
    let plan = &finding.plan;
    let Some(signal) = signal(finding) else {
        return match plan.input {
            Some(Awkwardness::Malformed) => Some(Mistake::MalformedMessageDropsOthers),
            Some(_) => None,
            None if plan.has(|action| action == HuntAction::Add) => Some(Mistake::RebalanceDropsWork),
            None if plan.faults.is_empty() => Some(Mistake::DropsMessages),
            None => Some(Mistake::FailureIsCommitted),
        };
    };
    let is_committed_by_victim = commit(finding).is_some_and(|commit| commit.process == signal.process);
    let had_begun_to_write = finding.events.iter().filter_map(|step| request(&step.event)).any(|request| {
        request.fate != RequestFate::Passed
            && matches!(request.event, RequestEvent::Output | RequestEvent::Commit)
    });
    match signal.kind {
        _ if plan.has(|action| action == HuntAction::KillWorker) => None,
        _ if plan.has(|action| action == HuntAction::Add) => Some(Mistake::RebalanceDropsWork),
        _ if is_committed_before_fault(finding) => Some(Mistake::CommitOvertakesWork),
        TraceKind::Stopped if is_committed_by_victim => Some(Mistake::ShutdownCommitsUnfinishedWork),
        TraceKind::Frozen => Some(Mistake::EvictedInstanceStillWrites),
        _ if is_committed_by_victim => Some(Mistake::CommitOvertakesWork),
        _ if plan.needs_second_instance() => Some(Mistake::RebalanceDropsWork),
        _ if had_begun_to_write => Some(Mistake::SeparateCommits),
        _ => Some(Mistake::MarkedSeenBeforeWork),
    }
}

fn of_a_standstill(finding: &HuntFinding) -> Option<Mistake> {
    let plan = &finding.plan;
    let ends_a_process = plan.has(|action| matches!(action, HuntAction::Kill | HuntAction::Stop));
    let is_on_a_call = plan.faults.first().is_some_and(|fault| match fault.action {
        HuntAction::Stall(_) => matches!(fault.event, Some((RequestEvent::Call, _))),
        action => matches!(action, HuntAction::Outage(_)),
    });
    if plan.input == Some(Awkwardness::Malformed) {
        Some(Mistake::MalformedMessageStopsIt)
    } else if ends_a_process {
        finding.open_transaction_s.map(|_| Mistake::NewTransactionalId)
    } else if plan.faults.is_empty() {
        (plan.instances > 1).then_some(Mistake::SharedIdentity)
    } else if is_on_a_call && plan.faults.len() == 1 {
        Some(Mistake::UnhandledCallError)
    } else if finding.breakage.kind == BreakageKind::Stalled {
        Some(Mistake::StuckAfterKafkaError)
    } else {
        Some(Mistake::UnhandledKafkaError)
    }
}
