//! A retry budget: first attempts earn the retries.

use super::GuardWait;
use crate::base::clock::TrialTime;
use crate::base::scheduling::Guard;
use crate::base::token_bucket::TokenBucket;
use crate::base::units::Share;

/// Retries that need not be earned, so that a consumer with only failed messages goes on.
const FREE_PER_SECOND: f64 = 1.0;
/// It saves what this many seconds and first attempts earn. A long calm must not pay for a storm.
const SAVED_SECONDS: f64 = 10.0;
const SAVED_ATTEMPTS: f64 = 100.0;

/// It counts messages, also in a batch.
pub struct RetryBudget {
    share: f64,
    retries: TokenBucket,
}

impl RetryBudget {
    pub fn new(Share(share): Share) -> RetryBudget {
        let most = FREE_PER_SECOND * SAVED_SECONDS + share * SAVED_ATTEMPTS;
        RetryBudget { share, retries: TokenBucket::new(FREE_PER_SECOND, most, 1.0) }
    }

    pub fn earn(&mut self, first_attempts: usize, now: TrialTime) {
        self.retries.wait(now);
        self.retries.add(self.share * first_attempts as f64);
    }

    pub fn spend(&mut self, retries: usize, now: TrialTime) -> Result<(), GuardWait> {
        if let Some(wait) = self.retries.wait(now) {
            return Err(GuardWait { guard: Guard::RetryBudget, until: now + wait });
        }
        self.retries.take(retries as f64);
        Ok(())
    }

    /// For retries that were not made after all.
    pub fn refund(&mut self, retries: usize) {
        self.retries.add(retries as f64);
    }
}
