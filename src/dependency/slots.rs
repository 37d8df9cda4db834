//! Which calls the dependency takes, and when it serves each. It reads no clock and knows no HTTP.

use std::collections::VecDeque;

use super::Dependency;
use crate::base::clock::{Nanos, TrialTime, seconds};
use crate::base::token_bucket::TokenBucket;
use crate::journal::event::Refusal;

/// A rate limit lets a burst of this many seconds through, as limits that count by the second do.
const BURST_S: f64 = 1.0;

/// The dependency's admission control: a rate limit, concurrent slots and a queue. `T` identifies a queued call.
pub struct Slots<T> {
    slots: usize,
    queue: usize,
    slowdown: Nanos,
    rate_limit: Option<TokenBucket>,
    serving: usize,
    waiting: VecDeque<T>,
}

/// A call that the dependency does not take.
#[derive(Debug, PartialEq)]
pub struct RefusedCall {
    pub reason: Refusal,
    /// The time until a rate limit would let it through. For other reasons it is 0.
    retry_after: Nanos,
}

impl RefusedCall {
    pub const OUTAGE: RefusedCall = RefusedCall { reason: Refusal::Outage, retry_after: 0 };

    /// The header takes only whole seconds.
    pub fn retry_after_seconds(&self) -> u64 {
        seconds(self.retry_after).ceil() as u64
    }
}

impl<T> Slots<T> {
    pub fn new(settings: &Dependency) -> Slots<T> {
        let bucket = |rate: f64| {
            let burst = (rate * BURST_S).max(1.0);
            TokenBucket::new(rate, burst, burst)
        };
        Slots {
            slots: settings.slots.map_or(usize::MAX, |slots| slots.get()),
            queue: settings.queue.map_or(usize::MAX, |queue| queue.get()),
            slowdown: settings.slowdown.nanos(),
            rate_limit: settings.rate_limit.map(|rate| bucket(rate.0)),
            serving: 0,
            waiting: VecDeque::new(),
        }
    }

    /// Returns the slowdown of a call that gets a slot at once, and `None` for one that is queued.
    pub fn admit(&mut self, call: T, now: TrialTime) -> Result<Option<Nanos>, RefusedCall> {
        if let Some(limit) = &mut self.rate_limit {
            if let Some(retry_after) = limit.wait(now) {
                return Err(RefusedCall { reason: Refusal::RateLimit, retry_after });
            }
            limit.take(1.0);
        }
        if self.serving < self.slots {
            Ok(Some(self.take_slot()))
        } else if self.waiting.len() < self.queue {
            self.waiting.push_back(call);
            Ok(None)
        } else {
            Err(RefusedCall { reason: Refusal::QueueFull, retry_after: 0 })
        }
    }

    /// Frees a slot. Returns the queued call that takes it, with that call's slowdown.
    pub fn release(&mut self) -> Option<(T, Nanos)> {
        self.serving -= 1;
        let next = self.waiting.pop_front()?;
        Some((next, self.take_slot()))
    }

    fn take_slot(&mut self) -> Nanos {
        let others = self.serving as Nanos;
        self.serving += 1;
        self.slowdown.saturating_mul(others)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::MILLISECOND as MS;

    fn slots(table: &str) -> Slots<i64> {
        Slots::new(&toml::from_str(table).unwrap())
    }

    #[test]
    fn calls_take_the_slots_then_the_queue_and_are_served_in_order() {
        let mut slots = slots("slots = 2\nqueue = 2\nslowdown = '3ms'");
        let serve = |millis| Ok(Some(millis * MS));
        let queue_full = RefusedCall { reason: Refusal::QueueFull, retry_after: 0 };
        assert_eq!(
            [0, 1, 2, 3, 4].map(|call| slots.admit(call, TrialTime(0))),
            [serve(0), serve(3), Ok(None), Ok(None), Err(queue_full)]
        );
        assert_eq!([(); 3].map(|()| slots.release()), [Some((2, 3 * MS)), Some((3, 3 * MS)), None]);
    }

    #[test]
    fn a_rate_limit_takes_a_second_at_once_and_then_its_rate() {
        let mut slots = slots("rate_limit = '50/s'");
        let answers: Vec<_> = (0..4000).map(|at| slots.admit(at, TrialTime(at * MS))).collect();
        let served = answers.iter().filter(|answer| matches!(answer, Ok(Some(_)))).count();
        assert!((249..=250).contains(&served), "{served}");
        let refused = answers[3990].as_ref().unwrap_err();
        assert!(refused.reason == Refusal::RateLimit && refused.retry_after <= 20 * MS);
    }
}
