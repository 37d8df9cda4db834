use std::collections::VecDeque;

use super::CallOutcome::{Answered, Failed, NotMade, Overloaded};
use super::*;
use crate::base::clock::MILLISECOND;
use crate::base::units::Share;

fn ms(millis: i64) -> TrialTime {
    TrialTime(millis * MILLISECOND)
}

fn breaker() -> CallGuards {
    CallGuards::new(None, Some(toml::from_str("after = 3\npause = '1s'").unwrap()), None).unwrap()
}

fn call(guards: &mut CallGuards, at: i64, outcome: CallOutcome) {
    let permit = guards.begin(ms(at)).unwrap();
    guards.end(permit, outcome, ms(at));
}

#[test]
fn max_rate_holds_however_long_the_consumer_was_idle() {
    let mut guards = CallGuards::new(Some(Rate(50.0)), None, None).unwrap();
    call(&mut guards, 0, Answered);
    let begun = (60_000..62_000).filter(|at| guards.begin(ms(*at)).is_ok()).count();
    assert!((100..=101).contains(&begun), "{begun}");
}

#[test]
fn a_call_that_is_not_made_uses_up_neither_the_rate_nor_the_breakers_one_try() {
    let mut guards = CallGuards::new(Some(Rate(1.0)), None, None).unwrap();
    call(&mut guards, 0, NotMade);
    call(&mut guards, 0, Answered);
    assert_eq!(guards.begin(ms(0)).unwrap_err(), GuardWait { guard: Guard::MaxRate, until: ms(1000) });

    let mut guards = breaker();
    for (at, outcome) in [(0, Failed), (0, Failed), (0, Failed), (1000, NotMade), (1000, Failed)] {
        call(&mut guards, at, outcome);
    }
    assert_eq!(guards.begin(ms(1000)).unwrap_err().until, ms(2000));
}

#[test]
fn a_breaker_opens_on_failures_in_a_row_and_closes_on_one_good_try() {
    let mut guards = breaker();
    let straggler = guards.begin(ms(0)).unwrap();
    for outcome in [Failed, Failed, Answered, Failed, Overloaded, Failed] {
        call(&mut guards, 0, outcome);
    }
    guards.end(straggler, Answered, ms(1));
    assert_eq!(guards.begin(ms(999)).unwrap_err(), GuardWait { guard: Guard::Breaker, until: ms(1000) });

    let only = guards.begin(ms(1000)).unwrap();
    assert!(guards.begin(ms(5000)).is_err());
    guards.end(only, Answered, ms(5000));
    assert!((0..100).all(|_| guards.begin(ms(5000)).is_ok()));
}

#[test]
fn a_budget_allows_its_share_and_one_a_second_and_saves_little() {
    let mut budget = RetryBudget::new(Share(0.1));
    let mut retries = 0;
    for at in (0..10_000).step_by(10) {
        budget.earn(1, ms(at));
        retries += i32::from(budget.spend(1, ms(at)).is_ok());
    }
    assert!((109..=111).contains(&retries), "{retries}");

    budget.earn(1_000_000, ms(999_000));
    assert_eq!((0..999).filter(|_| budget.spend(1, ms(999_000)).is_ok()).count(), 20);
}

/// Against 10 slots of 50 ms that serve abandoned calls too, with a timeout of 250 ms.
#[test]
fn an_adaptive_limit_gets_most_of_the_capacity_where_its_ceiling_would_get_none() {
    let mut guards = CallGuards::new(None, None, Some(100)).unwrap();
    let mut free_at = [0; 10];
    let mut calls: VecDeque<(i64, CallPermit, CallOutcome)> = VecDeque::new();
    let mut done = 0;
    for now in 0..20_000 {
        for (_, permit, outcome) in calls.iter().filter(|call| call.0 == now) {
            guards.end(*permit, *outcome, ms(now));
            done += i32::from(*outcome == Answered);
        }
        calls.retain(|call| call.0 > now);
        while let Ok(permit) = guards.begin(ms(now)) {
            let slot = free_at.iter_mut().min().unwrap();
            *slot = now.max(*slot) + 50;
            let timeout = now + 250;
            calls.push_back((
                timeout.min(*slot),
                permit,
                if *slot < timeout { Answered } else { Overloaded },
            ));
        }
    }
    assert!(done > 3600, "{done} of 4,000");
}
