//! The audit against histories with planted faults.

mod rebalances;
mod retention;

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::analysis::planted::{pool, seeded};
use crate::analysis::record::PartitionTotals;
use crate::analysis::{BlockedRebalance, Disruption, DoneAt, EffectFacts, Status, Warning};
use crate::base::clock::MILLISECOND as MS;
use crate::base::scheduling::Order;
use crate::journal::event::HandlerTimings;
use crate::journal::event::Stage;

/// 100 messages, due every 10 ms from time 0, in one partition at offset = id, with key id % 2.
struct PlantedJournal {
    done: Vec<Vec<Event>>,
    final_state: FinalBrokerState,
    late: fn(u64) -> Nanos,
    warmup: Nanos,
    shape: LoadShape,
    /// With more than one, message `id` is in partition `id % partitions`.
    partitions: u64,
    end: Nanos,
    faults: Vec<(TrialTime, String)>,
    effects: Option<EffectFacts>,
    /// Each has a second copy at offset 100 + id.
    repeated: &'static [u64],
    aborted: &'static [u64],
    malformed: &'static [u64],
}

struct TwoKeys {
    malformed: &'static [u64],
}

impl Messages for TwoKeys {
    fn key_count(&self) -> usize {
        2
    }

    fn key(&self, id: MessageId) -> Option<u32> {
        Some(id as u32 % 2)
    }

    fn key_text(&self, key: u32) -> String {
        format!("key-{key}")
    }

    fn planned_time(&self, _: MessageId) -> Nanos {
        MS
    }

    fn own_id(&self, id: MessageId) -> Option<String> {
        Some(format!("ord-{id}"))
    }

    fn is_poisoned(&self, id: MessageId) -> bool {
        self.is_malformed(id)
    }

    fn is_malformed(&self, id: MessageId) -> bool {
        self.malformed.contains(&id)
    }
}

fn done(id: u64, at: Nanos) -> Event {
    Event {
        at: TrialTime(at),
        kind: EventKind::Done { id, timings: Some(HandlerTimings { queued: 0, worked: MS }) },
    }
}

fn in_time(ids: impl IntoIterator<Item = u64>) -> Vec<Event> {
    ids.into_iter().map(|id| done(id, id as Nanos * 10 * MS + 5 * MS)).collect()
}

impl PlantedJournal {
    fn new(done: Vec<Event>, committed: i64) -> PlantedJournal {
        let final_state = FinalBrokerState {
            progress: GroupProgress::Committed(vec![committed]),
            starts: vec![0],
            ..FinalBrokerState::default()
        };
        PlantedJournal {
            done: vec![done],
            final_state,
            late: |_| 0,
            warmup: 0,
            shape: LoadShape::Paced,
            partitions: 1,
            end: 5 * SECOND,
            effects: None,
            faults: vec![(TrialTime(500 * MS), "kill consumer".to_owned())],
            repeated: &[],
            aborted: &[],
            malformed: &[],
        }
    }

    fn measure(self) -> Trial {
        let backlog = self.shape == LoadShape::BacklogOnly;
        let sent = (0..100).flat_map(move |id| {
            let late = (self.late)(id);
            let at = id as Nanos * 10 * MS + late - if backlog { 2 * SECOND } else { 0 };
            let (partition, offset) = ((id % self.partitions) as u16, id as u32);
            let receipt = match self.aborted.contains(&id) {
                true => EventKind::Aborted { id, partition, offset },
                false => EventKind::Acked { id, partition, offset },
            };
            let copy = self.repeated.contains(&id).then_some(EventKind::Acked {
                id,
                partition,
                offset: 100 + offset,
            });
            [EventKind::Offered { id, count: 1, late }, receipt]
                .into_iter()
                .chain(copy)
                .map(move |kind| Ok(Event { at: TrialTime(at), kind }))
        });
        let journals = TrialJournals {
            producers: vec![Box::new(sent)],
            consumers: self
                .done
                .into_iter()
                .map(|events| Box::new(events.into_iter().map(Ok)) as _)
                .collect(),
        };
        let history = TrialHistory {
            ids: 100,
            backlog: if backlog { 100 } else { 0 },
            partitions: self.partitions as usize,
            messages: &TwoKeys { malformed: self.malformed },
            shape: self.shape,
            start: TrialTime(0),
            released: TrialTime(0),
            clock_uncertainty: 0,
            warmup: self.warmup,
            load_end: TrialTime(if backlog { 0 } else { SECOND }),
            deadline: TrialTime(self.end),
            end: TrialTime(self.end),
            expiry: None,
            faults: self.faults,
            broker_faults: Vec::new(),
            samples: Vec::new(),
            by_commits: false,
            effects: self.effects,
            final_state: self.final_state,
        };
        measure(journals, &history, tempfile::tempdir().unwrap().path()).unwrap().assessed()
    }
}

fn near(value: Option<f64>, expected: f64) -> bool {
    (value.unwrap() / expected - 1.0).abs() < 0.002
}

/// A built-in consumer's journal, and effects of these ids that are seen `delay` after the work of `in_time`.
fn with_effects(
    work: Vec<Event>,
    ids: impl IntoIterator<Item = u64>,
    delay: Nanos,
    done_at: DoneAt,
) -> PlantedJournal {
    let effect =
        |id| Event { at: TrialTime(id as Nanos * 10 * MS + 5 * MS + delay), kind: EventKind::Effect { id } };
    let mut planted = PlantedJournal::new(work, 100);
    planted.done.push(ids.into_iter().map(effect).collect());
    PlantedJournal { effects: Some(EffectFacts { done_at, ..EffectFacts::default() }), ..planted }
}

fn all_but(ids: &'static [u64]) -> impl Iterator<Item = u64> {
    (0..100).filter(|id| !ids.contains(id))
}

/// A service's effects for these events.
fn service(done: Vec<Event>, committed: i64) -> PlantedJournal {
    PlantedJournal { effects: Some(EffectFacts::default()), ..PlantedJournal::new(done, committed) }
}

#[test]
fn a_repeated_message_is_sent_once_and_explains_one_duplicate() {
    let repeated = &[3, 4, 5];
    let deduplicated = PlantedJournal { repeated, ..service(in_time(0..100), 200) }.measure();
    let summary = &deduplicated.summary;
    assert_eq!([summary.sent, summary.done], [100, 100]);
    assert_eq!([summary.lost, summary.duplicates, summary.reordered], [Some(0); 3]);

    let mut effects = in_time(0..100);
    effects.extend([3, 4, 4, 9].map(|id| done(id, 2 * SECOND)));
    let warnings = PlantedJournal { repeated, ..service(effects, 200) }.measure().assessment.warnings;
    assert!(warnings.contains(&Warning::RepeatedInput { explained: 2, duplicates: 4 }), "{warnings:?}");
}

#[test]
fn a_repeated_message_is_lost_only_once_both_copies_are_committed() {
    let pending_and_lost = |committed| {
        let planted = PlantedJournal { repeated: &[3], ..service(in_time(all_but(&[3])), committed) };
        let summary = planted.measure().summary;
        (summary.pending, summary.lost)
    };
    assert_eq!([103, 104].map(pending_and_lost), [(1, Some(0)), (0, Some(1))]);
}

#[test]
fn an_aborted_message_is_not_in_the_ledger_and_its_effect_is_a_phantom() {
    let aborted = &[7, 98, 99];
    // The commit stops before the aborted records at the end.
    let careful = PlantedJournal { aborted, ..service(in_time(all_but(aborted)), 98) }.measure().summary;
    assert_eq!([careful.sent, careful.done, careful.pending], [97, 97, 0]);
    assert_eq!([careful.lost, careful.phantoms], [Some(0); 2]);

    // One has two effects, and one has its effect during the shutdown.
    let mut events = in_time(0..99);
    events.extend([done(7, 2 * SECOND), done(99, 6 * SECOND)]);
    for planted in [service(events.clone(), 100), PlantedJournal::new(events, 100)] {
        let trial = PlantedJournal { aborted, ..planted }.measure();
        let summary = &trial.summary;
        assert_eq!((summary.done, summary.phantoms, summary.duplicates), (97, Some(3), Some(0)));
        assert_eq!(summary.unmatched_effects.unwrap_or(0) + trial.evidence.load.strays, 0);
        assert_eq!(trial.examples[&AnomalyKind::Phantom], aborted);
        assert!(trial.assessment.warnings.contains(&Warning::Phantoms { count: 3, aborted: 3 }));
    }
}

#[test]
fn work_on_an_aborted_message_is_a_phantom_only_if_it_has_an_effect() {
    let planted = with_effects(in_time(0..100), all_but(&[8]), MS, DoneAt::EndOfWork);
    let trial = PlantedJournal { aborted: &[7, 8], ..planted }.measure();
    assert_eq!((trial.summary.done, trial.summary.phantoms), (98, Some(1)));
    assert_eq!(trial.examples[&AnomalyKind::Phantom], [7]);
}

#[test]
fn a_malformed_message_is_skipped_dead_lettered_or_done_but_never_lost() {
    let mut planted = PlantedJournal { malformed: &[3, 4, 5], ..service(in_time(all_but(&[3, 4, 6])), 100) };
    planted.final_state.dead = vec![4];
    let trial = planted.measure();
    let summary = &trial.summary;
    assert_eq!([summary.sent, summary.done, summary.skipped, summary.dead_lettered], [100, 97, 1, 1]);
    assert_eq!([&trial.examples[&AnomalyKind::Skipped], &trial.examples[&AnomalyKind::Lost]], [&[3], &[6]]);
}

#[test]
fn a_consumer_that_is_stuck_on_a_malformed_message_has_it_pending_and_named() {
    let stuck_at = |first_pending| {
        PlantedJournal { malformed: &[40], ..service(in_time(0..first_pending), 30) }.measure()
    };
    let trial = stuck_at(40);
    assert_eq!((trial.summary.pending, trial.summary.skipped, trial.summary.lost), (60, 0, Some(0)));
    let warning = Warning::StoppedAtMalformed { id: 40 };
    assert!(trial.assessment.warnings.contains(&warning));
    assert!(!stuck_at(35).assessment.warnings.contains(&warning));
}

#[test]
fn repeated_work_is_a_duplicate_only_if_it_repeats_an_effect() {
    let mut work = in_time(0..100);
    work.extend((10..20).map(|id| done(id, 2 * SECOND)));
    work.extend((20..23).map(|id| Event { at: TrialTime(2 * SECOND), kind: EventKind::Skipped { id } }));
    let counts = |summary: &crate::analysis::Summary| {
        [summary.duplicates, summary.redone, summary.failed_redeliveries]
    };
    let unobserved = PlantedJournal::new(work.clone(), 100).measure().summary;
    assert_eq!(counts(&unobserved), [10, 13, 3].map(Some));
    for delay in [-MS, 2 * MS] {
        let summary =
            with_effects(work.clone(), (0..100).chain([12, 13]), delay, DoneAt::EndOfWork).measure().summary;
        assert_eq!(counts(&summary), [2, 13, 3].map(Some));
        assert_eq!((summary.done, summary.skipped, summary.pace), (100, 0, unobserved.pace));
        assert_eq!((summary.p99_ms, summary.work_mean_ms), (unobserved.p99_ms, unobserved.work_mean_ms));
    }
}

#[test]
fn latency_includes_the_wait_for_a_transaction_and_its_other_parts_do_not() {
    let summary = with_effects(in_time(0..100), 0..100, 50 * MS, DoneAt::Commit).measure().summary;
    assert!(
        near(summary.p99_ms, 55.0)
            && near(summary.kafka_wait_mean_ms, 4.0)
            && near(summary.work_mean_ms, 1.0)
    );
}

#[test]
fn a_message_is_out_of_order_only_if_its_effect_is() {
    let mut work = in_time((0..100).filter(|id| *id != 7));
    work.push(done(7, 2 * SECOND));
    let reordered = |planted: PlantedJournal| planted.measure().summary.reordered;
    assert_eq!(reordered(with_effects(work.clone(), 0..100, -MS, DoneAt::EndOfWork)), Some(0));
    let mut late = with_effects(work, (0..100).filter(|id| *id != 7), -MS, DoneAt::EndOfWork);
    late.done[1].push(Event { at: TrialTime(2 * SECOND), kind: EventKind::Effect { id: 7 } });
    assert_eq!(reordered(late), Some(1));
}

#[test]
fn a_committed_message_is_lost_without_an_effect_and_done_with_one_whatever_the_journal_says() {
    let all_but = |left_out: &'static [u64]| (0..100).filter(|id| !left_out.contains(id));
    let trial = with_effects(in_time(all_but(&[7])), all_but(&[40, 41]), -MS, DoneAt::EndOfWork).measure();
    assert_eq!((trial.summary.done, trial.summary.lost, trial.summary.reordered), (98, Some(2), Some(0)));
    assert_eq!(trial.examples[&AnomalyKind::Lost], [40, 41]);
}

#[test]
fn a_clean_history_has_no_anomaly() {
    let trial = PlantedJournal::new(in_time(0..100), 100).measure();
    let summary = &trial.summary;
    assert_eq!((summary.status, summary.sent, summary.done, summary.peak_backlog), (Status::Ok, 100, 100, 1));
    assert!(
        near(summary.p99_ms, 5.0) && near(summary.done_per_s, 100.0) && near(summary.offered_per_s, 100.0)
    );
    assert!(trial.examples.is_empty() && trial.anomalies.is_empty());
    assert_eq!(trial.partitions, [PartitionTotals { partition: 0, sent: 100, done: 100, peak_backlog: 1 }]);
}

#[test]
fn a_message_committed_past_is_lost_unless_a_queue_has_it() {
    let mut planted = PlantedJournal::new(in_time((0..98).filter(|id| ![7, 8, 9].contains(id))), 98);
    (planted.final_state.queued, planted.final_state.dead) = (vec![8], vec![9, 10]);
    let trial = planted.measure();
    assert_eq!((trial.summary.done, trial.summary.dead_lettered), (95, 1));
    assert_eq!(
        (&trial.examples[&AnomalyKind::Lost], &trial.examples[&AnomalyKind::Pending]),
        (&vec![7], &vec![8, 98, 99])
    );
}

#[test]
fn a_dead_letter_by_the_consumers_word_alone_is_lost() {
    let mut events = in_time(0..99);
    events.push(Event { at: TrialTime(SECOND), kind: EventKind::DeadLettered { id: 99 } });
    assert_eq!(PlantedJournal::new(events, 100).measure().summary.lost, Some(1));
}

#[test]
fn order_is_judged_by_key_across_processes_and_repeats_do_not_count() {
    let mut planted = PlantedJournal::new(in_time((0..100).filter(|id| ![4, 11].contains(id))), 100);
    // 4 finishes after 5, which has another key; 11 finishes after 13; 0 comes again.
    planted.done.push(vec![done(4, 56 * MS), done(11, 136 * MS), done(0, SECOND)]);
    let trial = planted.measure();
    assert_eq!(
        (&trial.examples[&AnomalyKind::Reordered], &trial.examples[&AnomalyKind::Duplicate]),
        (&vec![11], &vec![0])
    );
    assert_eq!(
        (trial.summary.reordered, trial.summary.duplicates, trial.summary.done),
        (Some(1), Some(1), 100)
    );
}

#[test]
fn latency_runs_from_when_a_message_was_due() {
    let mut planted = PlantedJournal::new((0..100).map(|id| done(id, 3 * SECOND)).collect(), 100);
    planted.late = |id| 2 * SECOND - id as Nanos * 10 * MS;
    let summary = planted.measure().summary;
    assert!(near(summary.max_ms, 3000.0) && near(summary.producer_delay_p99_ms, 1990.0));
    assert!(near(summary.catch_up_s, 2.0) && near(summary.offered_per_s, 50.0));
    assert_eq!((summary.done_per_s, summary.peak_backlog), (Some(0.0), 100));
}

#[test]
fn nobody_wins_by_not_finishing() {
    let trial = PlantedJournal::new(in_time(0..80), 80).measure();
    assert_eq!((trial.summary.status, trial.summary.at_least_from_pct), (Status::Stalled, Some(90.0)));
    assert!(near(trial.summary.max_ms, 4200.0) && near(trial.summary.p50_ms, 5.0));
}

#[test]
fn progress_late_in_the_drain_is_behind_and_repeats_are_no_progress() {
    let with = |id| {
        PlantedJournal::new([in_time(0..80), vec![done(id, 4 * SECOND)]].concat(), 80)
            .measure()
            .summary
            .status
    };
    assert_eq!((with(80), with(79)), (Status::Behind, Status::Stalled));
}

#[test]
fn what_finishes_after_the_deadline_was_pending() {
    let summary =
        PlantedJournal::new([in_time(0..99), vec![done(99, 6 * SECOND)]].concat(), 100).measure().summary;
    assert_eq!((summary.done, summary.pending, summary.lost), (99, 1, Some(0)));
}

#[test]
fn an_anomaly_has_its_place_its_time_and_the_fault_before_it() {
    let events = [in_time((0..100).filter(|id| *id != 7)), vec![done(3, 2 * SECOND)]].concat();
    let rows = PlantedJournal::new(events, 100).measure().anomalies;
    let told: Vec<_> = rows
        .iter()
        .map(|row| (row.anomaly, row.id, row.key.as_deref(), row.offset, row.time_s, row.fault.as_deref()))
        .collect();
    assert_eq!(
        told,
        [
            (AnomalyKind::Lost, 7, Some("key-1"), 7, 0.5, Some("kill consumer")),
            (AnomalyKind::Duplicate, 3, Some("key-1"), 3, 2.0, Some("kill consumer"))
        ]
    );
}

#[test]
fn a_flood_of_one_anomaly_leaves_room_for_the_others() {
    let repeats = (0..20_000).map(|turn| done(1, SECOND + turn));
    let rows =
        PlantedJournal::new(in_time(1..100).into_iter().chain(repeats).collect(), 100).measure().anomalies;
    assert_eq!((rows.len(), rows[0].anomaly), (10_000, AnomalyKind::Lost));
}

#[test]
fn a_completion_before_the_message_was_sent_spoils_the_trial() {
    let trial = PlantedJournal::new((0..100).map(|id| done(id, 0)).collect(), 100).measure();
    assert_eq!((trial.summary.status, trial.evidence.load.premature), (Status::Invalid, 98));
}

#[test]
fn a_drain_lasts_until_the_last_message_has_settled() {
    let skips = (50..100).map(|id| Event { at: TrialTime(2 * SECOND), kind: EventKind::Skipped { id } });
    let mut planted = PlantedJournal::new((0..50).map(|id| done(id, SECOND)).chain(skips).collect(), 100);
    planted.shape = LoadShape::BacklogOnly;
    assert!(near(planted.measure().summary.done_per_s, 25.0));
}

#[test]
fn the_warm_up_is_audited_but_not_measured() {
    let mut planted = PlantedJournal::new([vec![done(0, 400 * MS)], in_time(2..100)].concat(), 100);
    planted.warmup = 500 * MS;
    let trial = planted.measure();
    assert_eq!((trial.latency.all.0.len(), trial.summary.lost), (50, Some(1)));
    assert!(near(trial.summary.max_ms, 5.0) && near(trial.summary.done_per_s, 100.0));
}

#[test]
fn a_backlog_is_timed_from_the_first_fetch() {
    let fetching = Event { at: TrialTime(495 * MS), kind: EventKind::Fetching };
    let events = (0..100).map(|id| done(id, 500 * MS + id as Nanos * 5 * MS));
    let mut planted = PlantedJournal::new([fetching].into_iter().chain(events).collect(), 100);
    planted.shape = LoadShape::BacklogOnly;
    let summary = planted.measure().summary;
    assert!(near(summary.done_per_s, 200.0) && near(summary.max_ms, 995.0));
    assert_eq!(summary.peak_backlog, 100);
}

#[test]
fn what_the_broker_dropped_is_noticed() {
    let mut planted = PlantedJournal::new(in_time(30..100), 100);
    planted.final_state.starts = vec![40];
    assert_eq!(planted.measure().evidence.load.dropped, 30);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_ledger_agrees_with_a_naive_count(
        steps in prop::collection::vec((0..110_u64, 0..6_u8), 0..300),
        committed in 0..=100_i64,
    ) {
        let events = (0..).zip(&steps).map(|(index, &(id, kind))| match kind {
            0 => Event { at: TrialTime(SECOND + index), kind: EventKind::Expired { id, stage: Stage::Start } },
            1 => Event { at: TrialTime(SECOND + index), kind: EventKind::Skipped { id } },
            _ => done(id, SECOND + index),
        });
        let summary = PlantedJournal::new(events.collect(), committed).measure().summary;

        let finished: Vec<u64> = steps.iter().filter(|(id, kind)| *id < 100 && *kind > 1).map(|step| step.0).collect();
        let firsts: Vec<u64> = (0..finished.len()).filter(|at| !finished[..*at].contains(&finished[*at])).map(|at| finished[at]).collect();
        let late = (0..firsts.len()).filter(|at| firsts[..*at].iter().any(|id| id % 2 == firsts[*at] % 2 && *id > firsts[*at]));
        let touched: BTreeSet<u64> = steps.iter().map(|step| step.0).collect();
        prop_assert_eq!(summary.done, firsts.len() as u64);
        prop_assert_eq!(summary.duplicates, Some((finished.len() - firsts.len()) as u64));
        prop_assert_eq!(summary.reordered, Some(late.count() as u64));
        prop_assert_eq!(summary.lost, Some((0..committed as u64).filter(|id| !touched.contains(id)).count() as u64));
        let had = |id: u64, wanted: u8| steps.contains(&(id, wanted));
        let undone = || (0..100).filter(|id| !firsts.contains(id));
        prop_assert_eq!(summary.expired, undone().filter(|id| had(*id, 0)).count() as u64);
        prop_assert_eq!(summary.skipped, undone().filter(|id| had(*id, 1) && !had(*id, 0)).count() as u64);
        prop_assert_eq!(summary.pending, (committed as u64..100).filter(|id| !touched.contains(id)).count() as u64);
    }
}

#[test]
fn what_a_share_group_no_longer_delivers_is_archived_and_only_the_rest_is_pending() {
    let mut events = in_time(0..90);
    let last = TrialTime(SECOND);
    // Done too late, seen to go, and held at the deadline. 92 to 94 went unseen.
    let more =
        [EventKind::Archived { id: 89 }, EventKind::Archived { id: 90 }, EventKind::Holding { id: 91 }];
    events.extend(more.map(|kind| Event { at: last, kind }));
    let mut planted = PlantedJournal::new(events, 0);
    planted.final_state.progress = GroupProgress::Deliverable(vec![vec![3..5, 95..100]]);
    let trial = planted.measure();
    let summary = &trial.summary;
    assert_eq!((summary.done, summary.skipped, summary.pending, summary.lost), (90, 4, 6, Some(0)));
    assert_eq!((summary.archived, trial.evidence.load.archived_after_work), (Some(4), 1));
    assert_eq!(trial.examples[&AnomalyKind::Archived], [90, 92, 93, 94]);
}

#[test]
fn what_is_archived_or_retried_only_as_the_members_are_stopped_does_not_count() {
    let mut planted = PlantedJournal::new(in_time(0..90), 0);
    let (during, after) = (TrialTime(SECOND), TrialTime(planted.end + MS));
    planted.done[0].extend([
        Event { at: during, kind: EventKind::Retried { id: 90 } },
        Event { at: during, kind: EventKind::Archived { id: 90 } },
        Event { at: after, kind: EventKind::Retried { id: 91 } },
        Event { at: after, kind: EventKind::LockExpired { id: 94 } },
    ]);
    planted.faults.clear();
    planted.final_state.progress = GroupProgress::Deliverable(vec![vec![92..93, 95..100]]);
    let summary = planted.measure().summary;
    assert_eq!((summary.archived, summary.retries), (Some(2), Some(1)));
    assert_eq!((summary.done, summary.skipped, summary.pending, summary.lost), (90, 2, 8, Some(0)));
}
