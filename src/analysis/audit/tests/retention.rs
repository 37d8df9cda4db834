//! Messages that the topic's retention removed.

use super::*;

/// The broker has removed the first 40 messages. The consumer did those from the 30th, beginning `late`.
fn with_retention(time: Option<Nanos>, messages: Option<u64>, late: Nanos) -> Trial {
    let mut planted =
        PlantedJournal::new((30..100).map(|id| done(id, late + id as Nanos * 10 * MS + MS)).collect(), 100);
    planted.final_state.starts = vec![40];
    planted.final_state.retention = Retention { time, messages, checked_at: TrialTime(5 * SECOND) };
    planted.measure()
}

#[test]
fn what_the_scenarios_retention_removed_is_lost_and_anything_else_makes_the_trial_invalid() {
    let counts = |trial: Trial| (trial.evidence.load.lost_to_retention, trial.evidence.load.dropped);
    assert_eq!(counts(with_retention(Some(3 * SECOND), None, 3 * SECOND)), (30, 0));
    assert_eq!(counts(with_retention(None, Some(60), 3 * SECOND)), (30, 0));
    let unexplained = with_retention(Some(3600 * SECOND), Some(1000), 3 * SECOND);
    assert_eq!(unexplained.clone().assessed().summary.status, Status::Invalid);
    assert_eq!(counts(unexplained), (0, 30));
}

#[test]
fn retention_is_not_blamed_for_a_message_that_the_consumer_had_passed_over_before() {
    let trial = with_retention(Some(3 * SECOND), Some(60), 0);
    assert_eq!(
        (trial.summary.lost, trial.evidence.load.lost_to_retention, trial.evidence.load.dropped),
        (Some(30), 0, 0)
    );
}

#[test]
fn a_message_that_retention_removed_is_not_pending_although_it_was_never_committed() {
    let mut planted = PlantedJournal::new(in_time(0..10), 10);
    planted.final_state.starts = vec![40];
    planted.final_state.retention =
        Retention { time: Some(3 * SECOND), messages: None, checked_at: TrialTime(5 * SECOND) };
    let trial = planted.measure();
    assert_eq!(
        (trial.summary.lost, trial.summary.pending, trial.evidence.load.lost_to_retention),
        (Some(30), 60, 30)
    );
}
