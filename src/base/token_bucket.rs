//! A token bucket. It reads no clock.

use crate::base::clock::{Nanos, SECOND, TrialTime, seconds};

/// A rate limiter whose tokens refill at a steady rate, up to its capacity.
pub struct TokenBucket {
    per_second: f64,
    capacity: f64,
    /// Negative after more tokens were taken than the bucket held.
    tokens: f64,
    refilled_at: Option<TrialTime>,
}

impl TokenBucket {
    /// The bucket holds `initial` tokens, and starts to refill at the first call of `wait`.
    pub fn new(per_second: f64, capacity: f64, initial: f64) -> TokenBucket {
        TokenBucket { per_second, capacity, tokens: initial, refilled_at: None }
    }

    /// The time until a whole token is available, or `None` if one is available now.
    pub fn wait(&mut self, now: TrialTime) -> Option<Nanos> {
        let since = self.refilled_at.replace(now).unwrap_or(now);
        self.add(self.per_second * seconds(now - since));
        (self.tokens < 1.0).then(|| ((1.0 - self.tokens) / self.per_second * SECOND as f64).ceil() as Nanos)
    }

    pub fn add(&mut self, tokens: f64) {
        self.tokens = (self.tokens + tokens).min(self.capacity);
    }

    pub fn take(&mut self, tokens: f64) {
        self.tokens -= tokens;
    }
}
