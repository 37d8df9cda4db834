//! The audit against histories with planted faults.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::clock::{MILLISECOND as MS, Nanos, SECOND, TrialTime};
use crate::event::{Event, Inside, Stage, What};

/// 100 messages, due every 10 ms from time 0, in one partition at offset = id, with key id % 2.
struct Planted {
    done: Vec<Vec<Event>>,
    aftermath: Aftermath,
    late: fn(u64) -> Nanos,
    warmup: Nanos,
    shape: Shape,
}

fn done(id: u64, at: Nanos) -> Event {
    Event { at: TrialTime(at), what: What::Done { id, inside: Some(Inside { queued: 0, worked: MS }) } }
}

fn in_time(ids: impl IntoIterator<Item = u64>) -> Vec<Event> {
    ids.into_iter().map(|id| done(id, id as Nanos * 10 * MS + 5 * MS)).collect()
}

impl Planted {
    fn new(done: Vec<Event>, committed: i64) -> Planted {
        let aftermath = Aftermath { committed: vec![committed], starts: vec![0], ..Aftermath::default() };
        Planted { done: vec![done], aftermath, late: |_| 0, warmup: 0, shape: Shape::Paced }
    }

    fn measure(self) -> Trial {
        let backlog = self.shape == Shape::BacklogOnly;
        let sent = (0..100).flat_map(move |id| {
            let late = (self.late)(id);
            let at = id as Nanos * 10 * MS + late - if backlog { 2 * SECOND } else { 0 };
            [What::Offered { id, count: 1, late }, What::Acked { id, partition: 0, offset: id as u32 }]
                .map(|what| Ok(Event { at: TrialTime(at), what }))
        });
        let history = History {
            producers: vec![Box::new(sent)],
            consumers: self
                .done
                .into_iter()
                .map(|events| Box::new(events.into_iter().map(Ok)) as _)
                .collect(),
            ids: 100,
            backlog: if backlog { 100 } else { 0 },
            partitions: 1,
            keys: 2,
            key_of: &|id| Some(id as u32 % 2),
            shape: self.shape,
            start: 0,
            warmup: self.warmup,
            load_end: if backlog { 0 } else { SECOND },
            deadline: 5 * SECOND,
            end: 5 * SECOND,
            expiry: None,
            faults: Vec::new(),
            samples: Vec::new(),
            by_commits: false,
            aftermath: self.aftermath,
        };
        measure(history, tempfile::tempdir().unwrap().path()).unwrap()
    }
}

fn near(value: Option<f64>, expected: f64) -> bool {
    (value.unwrap() / expected - 1.0).abs() < 0.002
}

#[test]
fn a_clean_history_has_no_anomaly() {
    let trial = Planted::new(in_time(0..100), 100).measure();
    let summary = &trial.summary;
    assert_eq!((summary.status, summary.sent, summary.done, summary.peak_backlog), (Status::Ok, 100, 100, 1));
    assert!(
        near(summary.p99_ms, 5.0) && near(summary.done_per_s, 100.0) && near(summary.offered_per_s, 100.0)
    );
    assert!(trial.examples.is_empty() && diagnose(&trial).is_empty());
}

#[test]
fn a_message_committed_past_is_lost_unless_a_queue_has_it() {
    let mut planted = Planted::new(in_time((0..98).filter(|id| ![7, 8, 9].contains(id))), 98);
    (planted.aftermath.queued, planted.aftermath.dead) = (vec![8], vec![9, 10]);
    let trial = planted.measure();
    assert_eq!((trial.summary.done, trial.summary.dead_lettered), (95, 1));
    assert_eq!((&trial.examples["lost"], &trial.examples["pending"]), (&vec![7], &vec![8, 98, 99]));
}

#[test]
fn a_dead_letter_by_the_consumers_word_alone_is_lost() {
    let mut events = in_time(0..99);
    events.push(Event { at: TrialTime(SECOND), what: What::DeadLettered { id: 99 } });
    assert_eq!(Planted::new(events, 100).measure().summary.lost, Some(1));
}

#[test]
fn order_is_judged_by_key_across_processes_and_repeats_do_not_count() {
    let mut planted = Planted::new(in_time((0..100).filter(|id| ![4, 11].contains(id))), 100);
    // 4 finishes after 5, which has another key; 11 finishes after 13; 0 comes again.
    planted.done.push(vec![done(4, 56 * MS), done(11, 136 * MS), done(0, SECOND)]);
    let trial = planted.measure();
    assert_eq!((&trial.examples["reordered"], &trial.examples["duplicates"]), (&vec![11], &vec![0]));
    assert_eq!(
        (trial.summary.reordered, trial.summary.duplicates, trial.summary.done),
        (Some(1), Some(1), 100)
    );
}

#[test]
fn latency_runs_from_when_a_message_was_due() {
    let mut planted = Planted::new((0..100).map(|id| done(id, 3 * SECOND)).collect(), 100);
    planted.late = |id| 2 * SECOND - id as Nanos * 10 * MS;
    let summary = planted.measure().summary;
    assert!(near(summary.max_ms, 3000.0) && near(summary.producer_delay_p99_ms, 1990.0));
    assert!(near(summary.catch_up_s, 2.0) && near(summary.offered_per_s, 50.0));
    assert_eq!((summary.done_per_s, summary.peak_backlog), (Some(0.0), 100));
}

#[test]
fn nobody_wins_by_not_finishing() {
    let mut trial = Planted::new(in_time(0..80), 80).measure();
    assert_eq!((trial.summary.status, trial.summary.at_least_from_pct), (Status::Stalled, Some(90.0)));
    assert!(near(trial.summary.max_ms, 4200.0) && near(trial.summary.p50_ms, 5.0));
    trial.summary.status = Status::Behind;
    let expect: Expect = serde_json::from_str(r#"{ "max_p50": "1s", "max_p99": "1h" }"#).unwrap();
    expect.judge(&mut trial);
    assert_eq!(trial.missed, ["p99 at most 3,600 s: ≥4.19 s"]);
}

#[test]
fn progress_late_in_the_drain_is_behind_and_repeats_are_no_progress() {
    let with =
        |id| Planted::new([in_time(0..80), vec![done(id, 4 * SECOND)]].concat(), 80).measure().summary.status;
    assert_eq!((with(80), with(79)), (Status::Behind, Status::Stalled));
}

#[test]
fn what_finishes_after_the_deadline_was_pending() {
    let summary = Planted::new([in_time(0..99), vec![done(99, 6 * SECOND)]].concat(), 100).measure().summary;
    assert_eq!((summary.done, summary.pending, summary.lost), (99, 1, Some(0)));
}

#[test]
fn slow_calls_in_progress_are_not_falling_behind_and_waiting_is() {
    let fell_behind = |worked| {
        let finish = |id| Event {
            at: TrialTime(id as Nanos * 10 * MS + 800 * MS),
            what: What::Done { id, inside: Some(Inside { queued: 0, worked }) },
        };
        Planted::new((0..100).map(finish).collect(), 100).measure().summary.fell_behind()
    };
    assert_eq!((fell_behind(799 * MS), fell_behind(MS)), (false, true));
}

#[test]
fn the_warm_up_is_audited_but_not_measured() {
    let mut planted = Planted::new([vec![done(0, 400 * MS)], in_time(2..100)].concat(), 100);
    planted.warmup = 500 * MS;
    let trial = planted.measure();
    assert_eq!((trial.latency.all.0.len(), trial.summary.lost), (50, Some(1)));
    assert!(near(trial.summary.max_ms, 5.0) && near(trial.summary.done_per_s, 100.0));
}

#[test]
fn a_backlog_is_timed_from_the_first_fetch() {
    let fetching = Event { at: TrialTime(495 * MS), what: What::Fetching };
    let events = (0..100).map(|id| done(id, 500 * MS + id as Nanos * 5 * MS));
    let mut planted = Planted::new([fetching].into_iter().chain(events).collect(), 100);
    planted.shape = Shape::BacklogOnly;
    let summary = planted.measure().summary;
    assert!(near(summary.done_per_s, 200.0) && near(summary.max_ms, 995.0));
    assert_eq!(summary.peak_backlog, 100);
}

#[test]
fn what_the_broker_dropped_is_noticed() {
    let mut planted = Planted::new(in_time(30..100), 100);
    planted.aftermath.starts = vec![40];
    assert_eq!(planted.measure().facts.dropped, 30);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_ledger_agrees_with_a_naive_count(
        steps in prop::collection::vec((0..110_u64, 0..6_u8), 0..300),
        committed in 0..=100_i64,
    ) {
        let events = (0..).zip(&steps).map(|(index, &(id, kind))| match kind {
            0 => Event { at: TrialTime(SECOND + index), what: What::Expired { id, stage: Stage::Start } },
            1 => Event { at: TrialTime(SECOND + index), what: What::Skipped { id } },
            _ => done(id, SECOND + index),
        });
        let summary = Planted::new(events.collect(), committed).measure().summary;

        let finished: Vec<u64> = steps.iter().filter(|(id, kind)| *id < 100 && *kind > 1).map(|step| step.0).collect();
        let firsts: Vec<u64> = (0..finished.len()).filter(|at| !finished[..*at].contains(&finished[*at])).map(|at| finished[at]).collect();
        let late = (0..firsts.len()).filter(|at| firsts[..*at].iter().any(|id| id % 2 == firsts[*at] % 2 && *id > firsts[*at]));
        let touched: BTreeSet<u64> = steps.iter().map(|step| step.0).collect();
        prop_assert_eq!(summary.done, firsts.len() as u64);
        prop_assert_eq!(summary.duplicates, Some((finished.len() - firsts.len()) as u64));
        prop_assert_eq!(summary.reordered, Some(late.count() as u64));
        prop_assert_eq!(summary.lost, Some((0..committed as u64).filter(|id| !touched.contains(id)).count() as u64));
        prop_assert_eq!(summary.done + summary.expired + summary.skipped + summary.pending + summary.lost.unwrap(), 100);
    }
}
