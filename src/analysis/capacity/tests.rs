use super::*;
use crate::analysis::planted::{Fate, PlantedQueue};
use crate::base::clock::{MILLISECOND as MS, Nanos, SECOND};
use crate::base::seed::{Purpose, Seed};

/// Searches with a stand-in for trials that knows only whether a probe misses.
fn search(
    repeats: u32,
    mut miss: impl FnMut(NextProbe) -> Option<ProbeFailure>,
) -> (Capacity, Vec<NextProbe>) {
    let mut search = CapacitySearch::new(100.0, repeats, false);
    let mut probes = Vec::new();
    while let Some(probe) = search.next() {
        search.tried.push(ProbeAttempt {
            rate: probe.rate,
            kind: probe.kind,
            miss: miss(probe),
            trial: None,
        });
        probes.push(probe);
        assert!(probes.len() < 60);
    }
    (search.finish("a", &[]), probes)
}

fn search_queue(poisson: bool, queue: impl Fn(f64, Nanos, u32) -> PlantedQueue) -> Capacity {
    let mut search = CapacitySearch::new(30.0, 1, poisson);
    while let Some(probe) = search.next() {
        let length = if probe.kind == ProbeKind::Long { 50 * SECOND } else { 5 * SECOND };
        search.record(probe, &queue(probe.rate, length, probe.repeat).trial(), 0);
    }
    search.finish("a", &[])
}

#[test]
fn the_capacity_is_just_under_a_wall_of_either_kind() {
    for wall in [3.0, 20.0, 97.0, 4100.0, 250_000.0] {
        for kind in [ProbeFailure::Overload(wall), ProbeFailure::Expectation] {
            let (found, probes) = search(1, |probe| (probe.rate > wall).then_some(kind));
            let held = found.held_per_s.unwrap();
            assert!(
                (0.9 * wall..=wall).contains(&held) && found.failed_per_s.unwrap() > wall,
                "{wall}: {held}"
            );
            assert!(kind == ProbeFailure::Expectation || probes.len() <= 12);
        }
    }
}

#[test]
fn only_what_a_long_run_holds_is_reported() {
    let wall = |kind| if kind == ProbeKind::Long { 600.0 } else { 1000.0 };
    let (found, _) = search(1, |probe| (probe.rate > wall(probe.kind)).then_some(ProbeFailure::Expectation));
    assert!((540.0..=600.0).contains(&found.held_per_s.unwrap()), "{found:?}");
}

#[test]
fn every_repeat_must_hold() {
    let wall = |repeat| if repeat == 3 { 400.0 } else { 500.0 };
    let held = |repeats| {
        search(repeats, |probe| (probe.rate > wall(probe.repeat)).then_some(ProbeFailure::Expectation))
            .0
            .held_per_s
            .unwrap()
    };
    assert!(held(2) > 450.0 && (360.0..=400.0).contains(&held(3)));
}

#[test]
fn one_pause_of_the_machine_does_not_set_the_capacity() {
    for paused in 1..=3 {
        let mut probes = 0;
        let (found, _) = search(1, |probe| {
            probes += 1;
            (probe.rate > 2000.0 || probes == paused)
                .then_some(ProbeFailure::Overload(f64::min(0.96 * probe.rate, 2000.0)))
        });
        assert!(found.held_per_s.unwrap() >= 1800.0, "{paused}: {:?}", found.held_per_s);
    }
}

#[test]
fn a_harness_that_gives_out_first_is_named_and_a_hopeless_consumer_has_no_capacity() {
    assert!(search(1, |probe| (probe.rate > 900.0).then_some(ProbeFailure::Harness)).0.harness_limited);
    assert_eq!(search(1, |_| Some(ProbeFailure::Expectation)).0.held_per_s, None);
}

#[test]
fn a_consumer_that_skips_its_failures_holds_no_rate_unless_min_done_allows_it() {
    let found = |expect| {
        search_queue(false, |rate, length, _| PlantedQueue {
            expect,
            ..PlantedQueue::even(rate as i64, length / SECOND, 1, 10).with_every(10, Fate::Skipped)
        })
    };
    assert_eq!((found("").held_per_s, found("").probes.len()), (None, 1));
    assert!((85.0..=100.0).contains(&found("min_done = '85%'").held_per_s.unwrap()));
}

#[test]
fn a_minute_of_other_poisson_arrivals_holds_at_the_capacity() {
    let queue = |seed, rate: f64, length: Nanos, repeat| {
        let gap = |id| {
            (-(1.0 - Seed::new(seed, repeat).fraction(Purpose::Arrival, id, 0)).ln() / rate * 1e9) as Nanos
        };
        let due = (0..).scan(0, |at, id| {
            *at += gap(id);
            Some(*at)
        });
        PlantedQueue {
            expect: "max_p99 = '2s'",
            ..PlantedQueue::arriving(due.take_while(|at| *at < length).collect(), length, 2, 20 * MS)
        }
    };
    for seed in 1..=8 {
        let rate =
            search_queue(true, |rate, length, repeat| queue(seed, rate, length, repeat)).held_per_s.unwrap();
        assert!((85.0..100.0).contains(&rate), "seed {seed}: {rate}");
        assert!(queue(seed, rate, 60 * SECOND, 9).trial().assessment.holds(), "seed {seed}: {rate}");
    }
}
