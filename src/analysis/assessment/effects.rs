//! What the effects of an unchanged service cannot show, and when they cannot be believed.

use serde::{Deserialize, Serialize};

use crate::analysis::effects::{DoneAt, EffectFacts, EffectPlace, OrderView};
use crate::analysis::evidence::Evidence;
use crate::analysis::summary::Summary;

/// Clocks that differ by less move no latency by more than rounding does.
const MIN_CLOCK_DIFFERENCE_MS: f64 = 10.0;

/// Why a service's effects cannot be trusted. The scenario reads them wrongly, so the trial is not retried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InvalidEffectsReason {
    NoneMatches(Box<EffectFacts>),
    /// Dated outside the trial, by this much after it.
    Misdated {
        count: u64,
        seconds: f64,
    },
    /// Dated before their message was sent.
    Premature {
        count: u64,
    },
}

/// Something that a service's effects cannot show, or may show wrongly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EffectWarning {
    NoEffects(EffectPlace),
    Unmatched(Box<EffectFacts>),
    /// Some of the lost may only be late.
    StillAtWork,
    DuplicatesHidden,
    /// The output topic has several partitions.
    OrderHidden,
    EqualTimes {
        count: u64,
    },
    OpenTransaction {
        records: u64,
    },
    DatedAtTransactionStart,
    ClockCorrected {
        ahead_ms: f64,
    },
    MessagesWithoutId {
        count: u64,
        field: String,
    },
    IdempotencyHeaderIgnored(String),
    IdempotencyKeyMissing {
        calls: u64,
    },
    IdempotencyKeyShared {
        messages: u64,
    },
    /// A built-in consumer finished and committed these messages, but they have no effect.
    Missing {
        messages: u64,
        place: EffectPlace,
    },
    /// Work was repeated on a table that has room for only one row with each id.
    UpdatesHidden,
}

pub fn invalid_reason(evidence: &Evidence) -> Option<InvalidEffectsReason> {
    let facts = evidence.effects.as_ref()?;
    // A service that crashed may have written only an error record.
    let ran = evidence.incidents.crashes.is_empty();
    if facts.misdated > 0 {
        Some(InvalidEffectsReason::Misdated { count: facts.misdated, seconds: facts.misdated_by_s })
    } else if evidence.load.premature > 0 {
        Some(InvalidEffectsReason::Premature { count: evidence.load.premature })
    } else if ran && facts.none_matches() {
        Some(InvalidEffectsReason::NoneMatches(Box::new(facts.clone())))
    } else {
        None
    }
}

/// The warnings about a built-in consumer's effects. Its journal shows its order and its times.
pub fn handler_warnings(summary: &Summary, evidence: &Evidence) -> Vec<EffectWarning> {
    let Some(facts) = evidence.effects.as_ref().filter(|facts| facts.done_at != DoneAt::Effect) else {
        return Vec::new();
    };
    let redid_successfully = summary.redone > summary.failed_redeliveries;
    let found = [
        (facts.missing > 0)
            .then_some(EffectWarning::Missing { messages: facts.missing, place: facts.view.place }),
        (facts.unmatched() > 0).then(|| EffectWarning::Unmatched(Box::new(facts.clone()))),
        (facts.uncommitted > 0).then_some(EffectWarning::OpenTransaction { records: facts.uncommitted }),
        summary.duplicates.is_none().then_some(EffectWarning::DuplicatesHidden),
        (summary.duplicates == Some(0) && facts.view.hides_duplicates && redid_successfully)
            .then_some(EffectWarning::UpdatesHidden),
    ];
    found.into_iter().flatten().collect()
}

pub fn warnings(summary: &Summary, facts: &EffectFacts) -> impl Iterator<Item = EffectWarning> {
    let view = &facts.view;
    let keys = &view.idempotency;
    let any_matched = facts.matched > 0;
    let wrote_nothing = !any_matched && facts.unmatched() + facts.uncommitted == 0;
    let found = [
        (wrote_nothing && summary.lost > Some(0)).then_some(EffectWarning::NoEffects(view.place)),
        (facts.unmatched() > 0).then(|| EffectWarning::Unmatched(Box::new(facts.clone()))),
        (facts.uncommitted > 0).then_some(EffectWarning::OpenTransaction { records: facts.uncommitted }),
        (facts.messages_without_id > 0).then(|| EffectWarning::MessagesWithoutId {
            count: facts.messages_without_id,
            field: facts.load_field.clone(),
        }),
        (facts.still_at_work && summary.lost > Some(0)).then_some(EffectWarning::StillAtWork),
        keys.ignored_header.clone().map(EffectWarning::IdempotencyHeaderIgnored),
        (keys.calls_without_key > 0)
            .then_some(EffectWarning::IdempotencyKeyMissing { calls: keys.calls_without_key }),
        (keys.messages_with_anothers_key > 0)
            .then_some(EffectWarning::IdempotencyKeyShared { messages: keys.messages_with_anothers_key }),
        summary.duplicates.is_none().then_some(EffectWarning::DuplicatesHidden),
        (view.order == OrderView::None).then_some(EffectWarning::OrderHidden),
        (facts.ties > 0).then_some(EffectWarning::EqualTimes { count: facts.ties }),
        (any_matched && view.dated_at_transaction_start).then_some(EffectWarning::DatedAtTransactionStart),
        (any_matched && view.clock_ahead_ms.abs() > MIN_CLOCK_DIFFERENCE_MS)
            .then_some(EffectWarning::ClockCorrected { ahead_ms: view.clock_ahead_ms }),
    ];
    found.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::planted::{Fate, PlantedQueue};
    use crate::analysis::{
        Disruption, EffectView, InvalidReason, Limit, OpenTransaction, Pace, Status, Trial, Warning,
    };
    use crate::base::clock::SECOND;

    fn service(rate: i64, threads: usize, work_ms: i64) -> PlantedQueue {
        let effects = Some(EffectFacts::default());
        PlantedQueue { work_is_planned: false, effects, ..PlantedQueue::even(rate, 10, threads, work_ms) }
    }

    fn seen(queue: PlantedQueue, view: EffectView) -> Trial {
        PlantedQueue { effects: Some(EffectFacts { view, ..EffectFacts::default() }), ..queue }.trial()
    }

    fn pace_and_limit(queue: PlantedQueue) -> (Option<Pace>, Option<Limit>) {
        let summary = queue.trial().summary;
        (summary.pace, summary.limit)
    }

    #[test]
    fn a_service_gets_its_true_pace_and_no_limit_that_cannot_be_seen() {
        assert_eq!(pace_and_limit(service(90, 1, 10)), (Some(Pace::KeptUp), None));
        assert_eq!(pace_and_limit(service(100, 300, 2000)), (Some(Pace::KeptUp), None));
        assert_eq!(pace_and_limit(service(110, 1, 10)), (Some(Pace::FellBehind), None));
    }

    #[test]
    fn a_fault_is_the_limit_only_of_a_service_that_is_otherwise_fast_enough() {
        let killed = |rate| PlantedQueue {
            stopped: (2 * SECOND, 4 * SECOND),
            fault: Some(Disruption::InstanceLost),
            expect: "max_p99 = '1s'",
            ..service(rate, 1, 10)
        };
        assert_eq!(pace_and_limit(killed(40)), (Some(Pace::KeptUp), Some(Limit::Rebalance)));
        assert_eq!(pace_and_limit(killed(150)), (Some(Pace::FellBehind), None));
        let after_a_queue_has_built = PlantedQueue { stopped: (8 * SECOND, 20 * SECOND), ..killed(130) };
        assert_eq!(pace_and_limit(after_a_queue_has_built), (Some(Pace::FellBehind), None));
    }

    #[test]
    fn a_service_that_a_kill_left_behind_is_not_blamed_for_the_messages_that_it_always_gives_up() {
        let giving_up = service(20, 1, 10).with_every(20, Fate::Skipped);
        assert_eq!(pace_and_limit(giving_up.clone()), (Some(Pace::Shed), Some(Limit::Retries)));
        let fault = Some(Disruption::InstanceLost);
        let killed = PlantedQueue { stopped: (5 * SECOND, 30 * SECOND), fault, ..giving_up };
        assert_eq!(pace_and_limit(killed), (Some(Pace::FellBehind), Some(Limit::Rebalance)));
    }

    #[test]
    fn a_pause_is_put_down_to_an_open_transaction_only_if_that_outlasted_the_wait_for_the_dead_member() {
        let assessed = |open_s, group_down_s, expect| {
            let fault = Some(Disruption::InstanceLost);
            let queue =
                PlantedQueue { stopped: (2 * SECOND, 6 * SECOND), fault, expect, ..service(20, 1, 10) };
            let mut trial = queue.audit();
            trial.evidence.incidents.open_transaction = Some(OpenTransaction { open_s, group_down_s });
            trial.assessed().assessment
        };
        let strict = "max_p99 = '1s'";
        assert_eq!(assessed(4.0, 1.0, strict).limit(), Some(Limit::Commit));
        assert_eq!(assessed(4.0, 4.0, strict).limit(), Some(Limit::Rebalance));
        assert_eq!(assessed(0.5, 0.5, strict).limit(), Some(Limit::Rebalance));
        assert!(matches!(assessed(4.0, 1.0, "").warnings[..], [Warning::OpenTransaction(_)]));
    }

    #[test]
    fn losses_are_put_down_to_commits_unless_unmatched_effects_may_be_theirs() {
        let dropping = service(50, 1, 10).with_every(10, Fate::Lost);
        assert_eq!(pace_and_limit(dropping.clone()), (Some(Pace::Shed), Some(Limit::Commit)));
        let effects = Some(EffectFacts { without_id: 50, ..EffectFacts::default() });
        let trial = PlantedQueue { effects, ..dropping }.trial();
        assert_eq!((trial.summary.limit, trial.summary.unmatched_effects), (None, Some(50)));
    }

    #[test]
    fn a_service_that_commits_first_and_runs_out_of_time_fell_behind_and_lost_only_what_it_passed() {
        let mut slow = PlantedQueue { drain: 2 * SECOND, commits_first: true, ..service(200, 1, 10) };
        slow.fates[7] = Fate::Lost;
        let trial = slow.trial();
        let summary = &trial.summary;
        assert_eq!((summary.status, summary.pace), (Status::Behind, Some(Pace::FellBehind)));
        assert_eq!((summary.done, summary.lost, summary.pending), (1198, Some(1), 801));
        assert_eq!(trial.assessment.warnings, [Warning::Effects(EffectWarning::StillAtWork)]);
        assert_eq!(summary.limit, None);

        let mut finished = PlantedQueue { drain: SECOND, commits_first: true, ..service(50, 1, 10) };
        finished.fates[499] = Fate::Lost;
        assert_eq!(finished.trial().summary.lost, Some(1));
    }

    #[test]
    fn a_message_without_an_id_is_neither_lost_nor_shed() {
        let poisoned = (0..500).step_by(10).collect();
        let trial = PlantedQueue { poisoned, ..service(50, 1, 10).with_every(10, Fate::Lost) }.trial();
        let summary = &trial.summary;
        assert_eq!((summary.lost, summary.skipped, summary.pace), (Some(0), 50, Some(Pace::KeptUp)));
        assert_eq!((summary.without_id, summary.done_share()), (Some(50), Some(1.0)));
        assert!(trial.anomalies.is_empty());

        let mut misnaming = service(50, 1, 10).with_every(5, Fate::Lost);
        misnaming.poisoned = (0..500).step_by(10).collect();
        misnaming.effects = Some(EffectFacts { unknown: 50, ..EffectFacts::default() });
        assert_eq!(pace_and_limit(misnaming), (Some(Pace::Shed), None));
    }

    #[test]
    fn what_a_view_cannot_show_is_empty_and_meets_no_expectation() {
        let careful = PlantedQueue { expect: "max_duplicates = 0", ..service(50, 1, 10) };
        let whole = careful.trial();
        assert_eq!((whole.summary.duplicates, whole.summary.met), (Some(0), Some(true)));
        assert_eq!(whole.assessment.warnings, []);

        let view = EffectView { hides_duplicates: true, order: OrderView::None, ..EffectView::default() };
        let blind = seen(careful, view);
        assert_eq!((blind.summary.duplicates, blind.summary.reordered), (None, None));
        assert_eq!(blind.summary.met, Some(false));
        let said = [EffectWarning::DuplicatesHidden, EffectWarning::OrderHidden];
        assert_eq!(blind.assessment.warnings, said.map(Warning::Effects));
    }

    #[test]
    fn equal_times_hide_order() {
        let by_time = || EffectView { order: OrderView::ByTime, ..EffectView::default() };
        assert_eq!(seen(service(50, 1, 10), by_time()).summary.reordered, Some(0));
        let at_once = PlantedQueue { stopped: (0, SECOND), ..service(50, 100, 10) };
        assert_eq!(seen(at_once, by_time()).summary.reordered, None);
    }

    #[test]
    fn effects_of_which_none_matches_are_no_losses_of_the_service() {
        let effects = Some(EffectFacts { without_id: 500, ..EffectFacts::default() });
        let trial = PlantedQueue { effects, ..service(50, 1, 10).with_every(1, Fate::Lost) }.trial();
        assert_eq!(trial.summary.lost, None);
        let assessment = trial.assessment;
        assert_eq!((assessment.status, assessment.limit()), (Status::Invalid, None));
        assert!(matches!(
            assessment.invalid_reasons[..],
            [InvalidReason::Effects(InvalidEffectsReason::NoneMatches(_))]
        ));
        assert!(!assessment.deserves_another_try());
    }
}
