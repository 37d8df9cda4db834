use super::*;
use crate::analysis::planted::PlantedQueue;
use crate::analysis::record::{Anomaly, AnomalyKind, Trial};
use crate::analysis::trace::{RequestEvent, RequestFate, TraceEvent, TraceKind, TracedRequest};
use crate::analysis::{InvalidReason, ProcessExit, Warning};
use crate::base::units::Span;

fn healthy() -> Trial {
    let mut trial = PlantedQueue::even(20, 2, 1, 5).audit();
    trial.summary.instances = Some(2);
    trial.evidence.tests_only_counts = true;
    trial
}

fn outcome(change: impl FnOnce(&mut Trial)) -> AttemptOutcome {
    let mut trial = healthy();
    change(&mut trial);
    AttemptOutcome::of(&trial)
}

fn kind(change: impl FnOnce(&mut Trial)) -> Option<BreakageKind> {
    outcome(change).breakage().map(|breakage| breakage.kind)
}

#[test]
fn a_duplicate_is_a_finding_only_if_it_is_forbidden() {
    for (expect, found) in
        [("", None), ("max_duplicates = 3", None), ("max_duplicates = 2", Some(BreakageKind::Duplicate))]
    {
        let with_duplicates = |trial: &mut Trial| {
            trial.summary.duplicates = Some(3);
            trial.evidence.expect = toml::from_str(expect).unwrap();
        };
        assert_eq!(kind(with_duplicates), found, "{expect}");
    }
    let unmeasured = |trial: &mut Trial| {
        trial.summary.duplicates = None;
        trial.evidence.expect = toml::from_str("max_duplicates = 0").unwrap();
    };
    assert_eq!(kind(unmeasured), None);
}

#[test]
fn a_short_pause_leaves_a_test_of_counts_valid_with_a_warning() {
    let mut trial = healthy();
    trial.evidence.environment.own_pause_s = 3.0;
    let assessment = trial.assessed().assessment;
    assert!(assessment.is_valid());
    assert!(matches!(assessment.warnings[..], [Warning::Delayed(InvalidReason::LagbenchPaused { .. })]));
}

#[test]
fn a_slow_host_neither_makes_a_finding_nor_hides_one() {
    let late = |trial: &mut Trial| trial.summary.producer_delay_p99_ms = Some(900.0);
    assert!(matches!(outcome(late), AttemptOutcome::Held { .. }));
    let late_and_lost = |trial: &mut Trial| {
        late(trial);
        trial.summary.lost = Some(1);
    };
    assert_eq!(kind(late_and_lost), Some(BreakageKind::Lost));
    let behind =
        |trial: &mut Trial| (trial.summary.pending, trial.evidence.load.settled_late_in_drain) = (5, true);
    assert_eq!(outcome(behind), AttemptOutcome::Inconclusive(InconclusiveReason::Unfinished));
    let in_retry_topic =
        |trial: &mut Trial| (trial.summary.pending, trial.evidence.load.pending_elsewhere) = (5, 5);
    assert_eq!(outcome(in_retry_topic), AttemptOutcome::Inconclusive(InconclusiveReason::Unfinished));
    assert_eq!(kind(|trial| trial.summary.pending = 5), Some(BreakageKind::Stalled));
    let paused =
        |trial: &mut Trial| (trial.summary.lost, trial.evidence.environment.own_pause_s) = (Some(1), 9.0);
    let reason = InvalidReason::LagbenchPaused { seconds: 9.0 };
    assert_eq!(outcome(paused), AttemptOutcome::Inconclusive(InconclusiveReason::Invalid(reason)));
}

#[test]
fn a_fault_that_never_fired_is_not_survived() {
    let unfired = |trial: &mut Trial| trial.evidence.incidents.never_fired = vec!["kill".to_owned()];
    assert_eq!(outcome(unfired), AttemptOutcome::Inconclusive(InconclusiveReason::NotFired));
    let unfired_and_lost = |trial: &mut Trial| {
        unfired(trial);
        trial.summary.lost = Some(1);
    };
    assert_eq!(kind(unfired_and_lost), Some(BreakageKind::Lost));
}

#[test]
fn a_second_instance_that_cannot_start_is_no_finding_but_one_that_fences_the_first_is() {
    let exits_at_start = |process: &'static str| {
        move |trial: &mut Trial| {
            let exit = ProcessExit {
                process: process.to_owned(),
                status: "1".to_owned(),
                last_output: String::new(),
            };
            (trial.summary.sent, trial.evidence.incidents.crashes) = (0, vec![exit]);
        }
    };
    assert!(outcome(exits_at_start("instance 2")).is_failure_to_start());
    assert_eq!(kind(exits_at_start("instance 1")), Some(BreakageKind::Crashed));
}

fn call(id: &str, fate: RequestFate) -> TraceKind {
    TraceKind::Request(TracedRequest { content: id.into(), fate, ..TracedRequest::new(RequestEvent::Call) })
}

fn commit(offset: i64) -> TraceKind {
    TraceKind::Request(TracedRequest {
        offsets: vec![(0, offset)],
        ..TracedRequest::new(RequestEvent::Commit)
    })
}

/// The finding of a trial that lost "order-5" and "order-7". Each event is given with its process.
fn loss(action: HuntAction, events: Vec<(usize, TraceKind)>) -> HuntFinding {
    let event =
        |(step, (process, kind))| TraceEvent { time_s: step as f64, process, name: String::new(), kind };
    let lost = |id: u64| Anomaly {
        anomaly: AnomalyKind::Lost,
        id,
        offset: id as u32,
        own_id: Some(format!("order-{id}")),
        ..Anomaly::default()
    };
    let trace = events.into_iter().enumerate().map(event).collect();
    let trial = Trial { trace, anomalies: vec![lost(5), lost(7)], ..healthy() };
    let load = HuntLoad { burst: 9, steady: 9, lasts: Span::secs(1), drain: Span::secs(1) };
    let plan = HuntPlan {
        faults: vec![HuntFault { action, event: None, at: None }],
        input: None,
        instances: 1,
        load,
    };
    HuntFinding::of(plan, Breakage { kind: BreakageKind::Lost, count: 2 }, &trial, String::new())
}

#[test]
fn a_finding_follows_the_held_message_and_leaves_out_the_others() {
    let finding = loss(
        HuntAction::Kill,
        vec![
            (0, call("order-6", RequestFate::Passed)),
            (0, commit(7)),
            (0, call("order-7", RequestFate::Discarded)),
            (0, TraceKind::Killed),
            (1, commit(8)),
            (1, commit(9)),
        ],
    );
    assert_eq!(finding.example.unwrap().id, 7);
    assert_eq!(finding.events.iter().map(|step| step.event.time_s).collect::<Vec<_>>(), [2.0, 3.0, 4.0]);
}

#[test]
fn a_commit_that_overtakes_work_is_a_race_unless_that_work_was_held() {
    for (fate, is_race) in [(RequestFate::Passed, true), (RequestFate::Discarded, false)] {
        let events = vec![(0, commit(9)), (0, call("order-5", fate)), (0, TraceKind::Killed)];
        assert_eq!(loss(HuntAction::Kill, events).is_race(), is_race);
    }
}

#[test]
fn the_likely_mistake_follows_from_who_committed_the_lost_message_and_when() {
    let (killed, stopped) = ((0, TraceKind::Killed), (0, TraceKind::Stopped));
    for (action, events, mistake) in [
        (HuntAction::Kill, vec![(0, commit(9)), killed.clone()], Mistake::CommitOvertakesWork),
        (HuntAction::Kill, vec![(0, commit(5)), killed, (1, commit(9))], Mistake::MarkedSeenBeforeWork),
        (HuntAction::Stop, vec![(0, commit(9)), stopped.clone()], Mistake::CommitOvertakesWork),
        (HuntAction::Stop, vec![stopped, (0, commit(9))], Mistake::ShutdownCommitsUnfinishedWork),
        (HuntAction::Outage(Span::secs(1)), vec![(0, commit(9))], Mistake::FailureIsCommitted),
    ] {
        assert_eq!(loss(action, events).mistake, Some(mistake));
    }
}
