use proptest::prelude::*;

use super::*;
use crate::analysis::planted::{Fate, PlantedQueue, pool, seeded};
use crate::analysis::waits::WaitTimes;
use crate::analysis::{Activity, Disruption, ServerKind, Trial};
use crate::base::clock::{MILLISECOND as MS, SECOND};
use crate::base::scheduling::{Concurrency, Liveness, Order, Scheduling};

fn pace_of(queue: PlantedQueue) -> Option<Pace> {
    queue.trial().summary.pace
}

fn changed(queue: PlantedQueue, change: impl FnOnce(&mut Trial)) -> Trial {
    let mut trial = queue.audit();
    change(&mut trial);
    trial.assessed()
}

fn healthy() -> PlantedQueue {
    PlantedQueue::even(100, 6, 2, 10)
}

#[test]
fn a_consumer_with_room_keeps_up_and_has_no_limit() {
    let trial = healthy().trial();
    assert_eq!(
        (trial.summary.status, trial.summary.pace, trial.summary.limit),
        (Status::Ok, Some(Pace::KeptUp), None)
    );
    assert!(trial.assessment.warnings.is_empty() && trial.assessment.recovery.is_none());
}

#[test]
fn three_percent_too_slow_falls_behind_though_the_drain_clears_it() {
    assert_eq!(pace_of(PlantedQueue::even(99, 6, 1, 10)), Some(Pace::KeptUp));
    let trial = PlantedQueue::even(103, 6, 1, 10).trial();
    assert_eq!((trial.summary.status, trial.summary.pace), (Status::Ok, Some(Pace::FellBehind)));
    assert_eq!(trial.summary.limit, Some(Limit::Work));
}

#[test]
fn a_burst_counts_only_if_it_is_still_there_when_the_load_ends() {
    let burst_then_trickle = |work| {
        let due = (0..100).map(|index| index * MS).chain((0..3).map(|second| 100 * MS + second * SECOND));
        pace_of(PlantedQueue::arriving(due.collect(), 3100 * MS, 1, work))
    };
    assert_eq!([20 * MS, 100 * MS].map(burst_then_trickle), [Some(Pace::KeptUp), Some(Pace::FellBehind)]);
    let at_the_very_end =
        (0..6).map(|second| second * SECOND).chain((0..100).map(|index| 5900 * MS + index * MS));
    assert_eq!(
        pace_of(PlantedQueue::arriving(at_the_very_end.collect(), 6 * SECOND, 1, 100 * MS)),
        Some(Pace::FellBehind)
    );
}

#[test]
fn a_short_pause_as_the_load_ends_is_not_falling_behind() {
    assert_eq!(pace_of(PlantedQueue { stopped: (5700 * MS, 6050 * MS), ..healthy() }), Some(Pace::KeptUp));
    assert_eq!(
        pace_of(PlantedQueue { stopped: (3 * SECOND, 8 * SECOND), ..healthy() }),
        Some(Pace::FellBehind)
    );
}

#[test]
fn slow_calls_in_progress_are_no_backlog_whether_or_not_the_work_is_known() {
    for work_is_planned in [true, false] {
        let with_threads =
            |threads| pace_of(PlantedQueue { work_is_planned, ..PlantedQueue::even(100, 4, threads, 800) });
        assert_eq!(
            [100, 40].map(with_threads),
            [Some(Pace::KeptUp), Some(Pace::FellBehind)],
            "{work_is_planned}"
        );
    }
}

#[test]
fn rare_commits_are_not_taken_for_a_backlog() {
    let seen_by_commits = |rate, seconds| {
        pace_of(PlantedQueue { commits_every: Some(5 * SECOND), ..PlantedQueue::even(rate, seconds, 1, 10) })
    };
    assert_eq!(seen_by_commits(80, 9), Some(Pace::KeptUp));
    assert_eq!(seen_by_commits(130, 9), Some(Pace::FellBehind));
    assert_eq!(seen_by_commits(130, 4), None);
}

#[test]
fn leaving_over_one_percent_undone_is_shedding_unless_it_could_not_be_done() {
    assert_eq!(pace_of(healthy().with_every(200, Fate::Skipped)), Some(Pace::KeptUp));
    for (fate, limit) in [(Fate::Skipped, Limit::Retries), (Fate::Lost, Limit::Commit)] {
        let summary = healthy().with_every(50, fate).trial().summary;
        assert_eq!((summary.pace, summary.limit), (Some(Pace::Shed), Some(limit)));
    }
    let poisoned = PlantedQueue { poisoned: (0..600).step_by(2).collect(), ..healthy() };
    assert_eq!(pace_of(poisoned.with_every(2, Fate::Skipped)), Some(Pace::KeptUp));
}

#[test]
fn keeps_up_is_an_expectation_and_a_latency_met_while_behind_gets_its_time() {
    let overloaded = |expect| PlantedQueue { expect, ..PlantedQueue::even(330, 6, 8, 28) }.trial();
    assert_eq!(overloaded("keeps_up = true").summary.met, Some(false));
    assert_eq!(overloaded("keeps_up = false").summary.met, None);
    let trial = overloaded("max_p99 = '2s'");
    assert_eq!(trial.summary.met, Some(true));
    // Each second of load takes 330 × 28 ms ÷ 8 = 1.155 s, so the wait reaches 2 s after 12.8 s.
    let [Warning::LatencyHoldsFor { seconds }] = trial.assessment.warnings[..] else {
        panic!("{:?}", trial.assessment)
    };
    assert!((12.0..13.5).contains(&seconds), "{seconds}");
}

#[test]
fn a_lower_bound_meets_no_latency() {
    let trial = PlantedQueue {
        drain: SECOND,
        expect: "max_p50 = '1h'\nmax_p99 = '1h'",
        ..PlantedQueue::even(200, 6, 1, 10)
    }
    .trial();
    assert_eq!((trial.summary.status, trial.summary.met), (Status::Behind, Some(false)));
}

#[test]
fn recovery_runs_from_the_fault_until_the_backlog_is_gone() {
    // 2 s without work leave 200 messages, which go at 100 a second more than come.
    let trial =
        PlantedQueue { stopped: (SECOND, 3 * SECOND), fault: Some(Disruption::InstanceLost), ..healthy() }
            .trial();
    assert!((3.9..4.1).contains(&trial.summary.recovery_s.unwrap()), "{:?}", trial.summary.recovery_s);
    assert_eq!(trial.summary.pace, Some(Pace::KeptUp));
}

#[test]
fn a_fault_is_the_limit_only_of_a_consumer_that_is_otherwise_fast_enough() {
    let limit = |rate| {
        PlantedQueue {
            stopped: (SECOND, 5 * SECOND),
            fault: Some(Disruption::InstanceLost),
            ..PlantedQueue::even(rate, 6, 2, 10)
        }
        .trial()
        .summary
        .limit
    };
    assert_eq!([150, 300].map(limit), [Some(Limit::Rebalance), Some(Limit::Work)]);
}

#[test]
fn a_slow_broker_spoils_the_trial_and_a_planned_one_is_named() {
    let frozen =
        PlantedQueue { broker_stopped: (2 * SECOND, 4500 * MS), ..PlantedQueue::even(150, 6, 2, 10) };
    let unplanned = frozen.trial();
    assert!(matches!(unplanned.assessment.invalid_reasons[..], [InvalidReason::SlowAcks { .. }]));
    assert_eq!((unplanned.summary.pace, unplanned.summary.limit), (None, Some(Limit::Broker)));
    assert!(unplanned.assessment.bottleneck.is_none() && unplanned.assessment.warnings.is_empty());
    let planned = PlantedQueue { fault: Some(Disruption::Broker), ..frozen }.trial();
    assert_eq!((planned.summary.status, planned.summary.limit), (Status::Ok, Some(Limit::Broker)));
}

#[test]
fn what_is_not_the_consumers_fault_gives_no_advice() {
    type Plant = fn(&mut Trial);
    let cases: [(Plant, Option<Limit>); 6] = [
        (|trial| trial.evidence.environment.own_pause_s = 6.0, Some(Limit::Host)),
        (|trial| trial.evidence.environment.broker_silence_s = 2.5, Some(Limit::Broker)),
        (|trial| trial.evidence.environment.redis_silence_s = 2.5, Some(Limit::Queue)),
        (|trial| trial.evidence.environment.dead_server = Some(ServerKind::Redis), Some(Limit::Queue)),
        (
            |trial| trial.summary.producer_delay_p99_ms = trial.summary.p99_ms.map(|p99| p99 / 2.0),
            Some(Limit::Host),
        ),
        (|trial| trial.evidence.load.premature = 3, None),
    ];
    for (plant, limit) in cases {
        let trial = changed(
            PlantedQueue {
                expect: "max_lost = 0",
                ..PlantedQueue::even(300, 6, 2, 10).with_every(5, Fate::Lost)
            },
            plant,
        );
        let summary = &trial.summary;
        assert_eq!(
            (summary.status, summary.pace, summary.met, summary.limit),
            (Status::Invalid, None, None, limit)
        );
        assert!(trial.assessment.bottleneck.is_none());
    }
}

/// A drain of 10 s by one instance on 10 partitions, whose threads were busy for `busy` seconds a second.
fn drain(scheduling: Scheduling, busy: f64, change: impl FnOnce(&mut Trial)) -> Option<Limit> {
    let trial = changed(healthy(), |trial| {
        trial.summary.partitions = Some(10);
        trial.evidence.consumer.scheduling = Some(scheduling);
        trial.evidence.time.insert(Activity::Work, busy * 10.0);
        trial.evidence.demand = None;
        let load = &mut trial.evidence.load;
        load.paced = false;
        load.active_s = 10.0;
        load.hottest_partition_share = Some(0.1);
        change(trial);
    });
    trial.summary.limit
}

fn waits(times: WaitTimes) -> impl FnOnce(&mut Trial) {
    move |trial| trial.evidence.waits = Some(times)
}

#[test]
fn the_largest_wait_is_the_limit() {
    let in_pool = WaitTimes { in_kafka_s: 90.0, in_consumer_s: 10.0, ..WaitTimes::default() };
    let behind_others = WaitTimes { order_s: 8.0, ..in_pool };
    // Messages wait in Kafka because the pool is full, and so for whatever the pool's own messages wait for.
    let limit = |order, times, starved_s| {
        drain(pool(10, order), 9.0, |trial| {
            trial.evidence.load.hottest_key_share = Some(0.1);
            trial.evidence.incidents.backpressure_s = 9.0;
            trial.evidence.incidents.buffer_full_s = starved_s;
            waits(times)(trial);
        })
    };
    assert_eq!(limit(Order::Key, in_pool, 0.0), Some(Limit::Work));
    assert_eq!(limit(Order::Key, behind_others, 0.0), Some(Limit::Key));
    assert_eq!(limit(Order::Partition, behind_others, 0.0), Some(Limit::Partition));
    assert_eq!(limit(Order::Partition, behind_others, 8.0), Some(Limit::Buffer));
    assert_eq!(limit(Order::Key, WaitTimes { fetch_s: 80.0, ..in_pool }, 0.0), Some(Limit::Fetch));
}

#[test]
fn a_kill_excuses_no_eviction_and_a_freeze_excuses_one() {
    let limit = |evictions, frozen_instances| {
        let hit = PlantedQueue { fault: Some(Disruption::InstanceLost), ..healthy() };
        let trial = changed(hit, |trial| {
            trial.summary.evictions = Some(evictions);
            trial.evidence.incidents.frozen_instances = frozen_instances;
        });
        trial.summary.limit
    };
    assert_eq!(
        [limit(1, 0), limit(1, 1), limit(2, 1)],
        [Some(Limit::Evictions), None, Some(Limit::Evictions)]
    );
}

fn inline() -> Scheduling {
    Scheduling {
        concurrency: Concurrency::PollLoop,
        liveness: Liveness::AtPoll(16),
        ..pool(1, Order::Partition)
    }
}

#[test]
fn a_hot_partition_on_a_busy_host_is_not_blamed_on_the_host() {
    let six_instances_computing = |hottest, busy| {
        drain(inline(), busy, |trial| {
            trial.summary.instances = Some(6);
            trial.summary.partitions = Some(6);
            trial.evidence.load.hottest_partition_share = Some(hottest);
            trial.evidence.consumer.computes = true;
            trial.evidence.environment.host_load = Some(0.99);
            trial.evidence.environment.cores = 2;
        })
    };
    assert_eq!(six_instances_computing(1.0, 1.0), Some(Limit::Partition));
    assert_eq!(six_instances_computing(1.0 / 6.0, 5.8), Some(Limit::Host));
}

#[test]
fn the_activity_that_fills_the_time_is_the_limit() {
    for (activity, limit) in [
        (Activity::Log, Limit::Log),
        (Activity::Commit, Limit::Commit),
        (Activity::Backoff, Limit::Retries),
        (Activity::Pool, Limit::Pool),
        (Activity::Parse, Limit::Parse),
    ] {
        assert_eq!(drain(inline(), 0.1, |trial| _ = trial.evidence.time.insert(activity, 8.0)), Some(limit));
    }
}

#[test]
fn an_idle_instance_is_not_held_back_by_kafka_unless_messages_wait_there() {
    let limit = drain(inline(), 0.1, |trial| {
        trial.evidence.time.insert(Activity::Fetch, 8.0);
    });
    assert_eq!(limit, Some(Limit::Work));
}

#[test]
fn a_consumer_that_needs_more_calls_than_it_has_fell_behind_however_short_the_load() {
    let with_calls_of = |micros: i64| {
        PlantedQueue::arriving((0..1200).map(|id| id * SECOND / 300).collect(), 4 * SECOND, 6, micros * 1000)
            .trial()
    };
    assert_eq!(with_calls_of(20_060).summary.pace, Some(Pace::FellBehind));
    let nearly_full = with_calls_of(19_000);
    assert_eq!(nearly_full.summary.pace, Some(Pace::KeptUp));
    assert!(matches!(nearly_full.assessment.warnings[..], [Warning::LittleHeadroom { busy: 0.94..0.96 }]));
    assert_eq!(with_calls_of(15_000).assessment.warnings, []);
}

#[test]
fn a_burst_that_was_absorbed_is_said_to_have_waited_in_redis() {
    let due = (0..100).chain((1..10).map(|second| second * SECOND)).collect();
    let trial = changed(PlantedQueue::arriving(due, 10 * SECOND, 1, 20 * MS), |trial| {
        trial.summary.peak_queue_depth = Some(90);
    });
    assert_eq!(trial.summary.pace, Some(Pace::KeptUp));
    assert_eq!(trial.assessment.warnings, [Warning::BacklogInRedis { jobs: 90, lag: None }]);
}

#[test]
fn refused_calls_name_the_dependency() {
    let trial = changed(healthy().with_every(2, Fate::Skipped), |trial| {
        let incidents = &mut trial.evidence.incidents;
        (incidents.calls, incidents.failed_calls, incidents.throttled_calls) = (600, 300, 300);
    });
    assert_eq!(trial.assessment.bottleneck, Some(Bottleneck::Dependency { throttled: true, share: 0.5 }));
}

#[test]
fn an_eviction_is_put_down_to_the_poll_or_to_one_call() {
    let cause = |longest_call_s| {
        let trial = changed(healthy(), |trial| {
            trial.summary.evictions = Some(2);
            trial.evidence.load.poll_evictions = 2;
            trial.evidence.consumer.scheduling = Some(inline());
            trial.evidence.consumer.poll_interval_s = Some(6.0);
            trial.evidence.consumer.longest_call_s = longest_call_s;
        });
        trial.assessment.bottleneck
    };
    assert_eq!(
        [0.8, 7.0].map(cause),
        [EvictionCause::LongPoll, EvictionCause::LongCall].map(|cause| Some(Bottleneck::Evictions(cause)))
    );
}

proptest! {
    #![proptest_config(seeded())]

    /// The consumer has room to spare, so only the fault's backlog can leave it behind.
    #[test]
    fn the_pace_after_a_fault_depends_on_when_its_backlog_was_gone_however_early_it_came(
        stop_ms in prop_oneof![Just(0), 0..500_i64, 0..10_000_i64],
        length_ms in 0..25_000_i64,
        work_ms in 1..9_i64,
        work_is_planned: bool,
    ) {
        let queue = PlantedQueue {
            stopped: (stop_ms * MS, (stop_ms + length_ms) * MS),
            fault: Some(Disruption::InstanceLost),
            work_is_planned,
            drain: 60 * SECOND,
            ..PlantedQueue::even(100, 20, 1, work_ms)
        };
        // It is busy from the end of the fault until it has done all that arrived since the fault began.
        let paused_ms = length_ms as f64;
        let (utilisation, load_left_ms) = (work_ms as f64 / 10.0, (20_000 - stop_ms) as f64);
        let busy_past_the_load_ms = paused_ms + utilisation * load_left_ms - load_left_ms;
        if busy_past_the_load_ms < 0.0 {
            prop_assert_eq!(pace_of(queue), Some(Pace::KeptUp));
        } else if busy_past_the_load_ms > 2500.0 {
            prop_assert_eq!(pace_of(queue), Some(Pace::FellBehind));
        }
    }

    #[test]
    fn pending_messages_or_overload_after_a_fault_mean_no_recovery(
        burst in 1..200_i64,
        work_ms in 1..40_i64,
        stop_ms in 0..3000_i64,
        length_ms in 0..6000_i64,
    ) {
        let queue = PlantedQueue {
            drain: 2 * SECOND,
            stopped: (stop_ms * MS, (stop_ms + length_ms) * MS),
            fault: Some(Disruption::Worker),
            ..PlantedQueue::arriving((0..burst).collect(), 2 * SECOND, 1, work_ms * MS)
        };
        let trial = queue.trial();
        let cannot_recover = trial.summary.pending > 0 || burst * work_ms > 2000;
        prop_assert_eq!(cannot_recover, trial.assessment.recovery == Some(Recovery::Never));
        prop_assert_eq!(cannot_recover, trial.summary.recovery_s.is_none());
    }
}
