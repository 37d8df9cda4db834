//! The guards that keep one process from overloading a dependency. They read no clock and know no thread.

mod adaptive;
mod breaker;
mod budget;
#[cfg(test)]
mod tests;

use crate::base::clock::TrialTime;
use crate::base::scheduling::Guard;
use crate::base::token_bucket::TokenBucket;
use crate::base::units::Rate;
use adaptive::AdaptiveLimit;
pub use breaker::Breaker;
use breaker::CircuitBreaker;
pub use budget::RetryBudget;

/// `max_rate` spaces calls evenly, but makes up for a thread that woke this many seconds late.
const CATCH_UP_S: f64 = 0.01;

/// The guard that holds a call back. The call may ask again at `until`, or when another call ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GuardWait {
    pub guard: Guard,
    pub until: TrialTime,
}

/// Permission for one call, from `CallGuards::begin` until `end`.
#[derive(Clone, Copy, Debug)]
pub struct CallPermit(u64);

/// How a call ended, as far as the guards are concerned.
#[derive(Clone, Copy, PartialEq)]
pub enum CallOutcome {
    /// The dependency did its part, even if that was to reject a message for good.
    Answered,
    Failed,
    /// It was refused, or timed out.
    Overloaded,
    /// Its messages expired while it waited.
    NotMade,
}

impl CallOutcome {
    /// Of a call for `tried` messages, of which `failed` may yet succeed.
    pub fn of(tried: usize, failed: usize, overloaded: bool) -> CallOutcome {
        match (tried, overloaded) {
            (0, _) => CallOutcome::NotMade,
            (_, true) => CallOutcome::Overloaded,
            _ if failed == tried => CallOutcome::Failed,
            _ => CallOutcome::Answered,
        }
    }
}

/// The rate limit, circuit breaker and adaptive limit that every call of a process must pass.
pub struct CallGuards {
    rate: Option<TokenBucket>,
    circuit: Option<CircuitBreaker>,
    limit: Option<AdaptiveLimit>,
}

impl CallGuards {
    /// `None` without any guard. An adaptive limit goes up to its `ceiling`.
    pub fn new(max_rate: Option<Rate>, breaker: Option<Breaker>, ceiling: Option<u64>) -> Option<CallGuards> {
        (max_rate.is_some() || breaker.is_some() || ceiling.is_some()).then(|| CallGuards {
            rate: max_rate.map(|Rate(rate)| TokenBucket::new(rate, 1.0 + rate * CATCH_UP_S, 1.0)),
            circuit: breaker.map(CircuitBreaker::new),
            limit: ceiling.map(AdaptiveLimit::new),
        })
    }

    pub fn begin(&mut self, now: TrialTime) -> Result<CallPermit, GuardWait> {
        if let Some(until) = self.circuit.as_ref().and_then(|circuit| circuit.holds_until(now)) {
            return Err(GuardWait { guard: Guard::Breaker, until });
        }
        if self.limit.as_ref().is_some_and(AdaptiveLimit::is_reached) {
            return Err(GuardWait { guard: Guard::AdaptiveLimit, until: TrialTime::NEVER });
        }
        if let Some(rate) = &mut self.rate {
            if let Some(wait) = rate.wait(now) {
                return Err(GuardWait { guard: Guard::MaxRate, until: now + wait });
            }
            rate.take(1.0);
        }
        if let Some(limit) = &mut self.limit {
            limit.begin();
        }
        Ok(CallPermit(self.circuit.as_mut().map_or(0, CircuitBreaker::begin)))
    }

    pub fn end(&mut self, CallPermit(began): CallPermit, outcome: CallOutcome, now: TrialTime) {
        let was_made = outcome != CallOutcome::NotMade;
        if let Some(rate) = self.rate.as_mut().filter(|_| !was_made) {
            rate.add(1.0);
        }
        if let Some(circuit) = &mut self.circuit {
            circuit.end(began, was_made.then_some(outcome != CallOutcome::Answered), now);
        }
        if let Some(limit) = &mut self.limit {
            match outcome {
                CallOutcome::Answered => limit.succeeded(),
                CallOutcome::Overloaded => limit.overloaded(),
                CallOutcome::Failed | CallOutcome::NotMade => {}
            }
            limit.end();
        }
    }
}
