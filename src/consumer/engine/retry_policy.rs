//! The `retry` and `dead_letter` tables.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::base::clock::Nanos;
use crate::base::seed::{Purpose, Seed};
use crate::base::units::{Count, Problems, Share, Span, form, is_word};
use crate::journal::event::MessageId;

/// How often and how soon a failed message is tried again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// The maximum number of attempts, including the first.
    pub attempts: Attempts,
    /// The pause before the second attempt.
    pub backoff: Span,
    /// Each pause is this many times as long as the one before. 1 keeps it fixed.
    pub factor: f64,
    /// The maximum pause.
    pub max_backoff: Span,
    /// Full jitter: each pause is a random time between 0 and its back-off.
    pub jitter: bool,
    /// Limits retries to this share of first attempts, plus one a second. Further retries wait.
    pub budget: Option<Share>,
    pub via: Via,
    /// What happens to a message after its last attempt fails. Unset, `"dead-letter"` if there is a `dead_letter`
    /// table, and otherwise `"skip"`.
    pub then: Option<Then>,
}

impl Default for Retry {
    fn default() -> Retry {
        Retry {
            attempts: Attempts::Limited(Count(3)),
            backoff: Span::millis(100),
            factor: 2.0,
            max_backoff: Span::secs(3600),
            jitter: false,
            budget: None,
            via: Via::Wait,
            then: None,
        }
    }
}

/// The number of attempts that a message may have.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Attempts {
    Forever,
    #[serde(untagged)]
    Limited(Count<1, 1_000_000>),
}

impl Attempts {
    /// "forever" is more than a day could hold, and still a number to BullMQ's scripts.
    pub fn max(self) -> u32 {
        match self {
            Attempts::Forever => i32::MAX as u32,
            Attempts::Limited(count) => count.0 as u32,
        }
    }
}

impl<'de> Deserialize<'de> for Attempts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Attempts, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if is_word(&value, "forever") { Ok(Attempts::Forever) } else { form(value).map(Attempts::Limited) }
    }
}

/// Where a failed message waits for its next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    /// The same thread waits and tries again.
    Wait,
    /// The message moves to a retry topic, which a separate process reads.
    Topic,
}

/// What is done with a message whose last attempt has failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Then {
    DeadLetter,
    Skip,
}

/// The dead-letter queue, and the worker that tries its messages again.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeadLetter {
    /// How many attempts the dead-letter worker makes before it counts a message as `corrupted`.
    pub attempts: Count<1, 1000>,
    /// The pause before each of those attempts.
    pub backoff: Span,
}

impl Retry {
    /// The pause after attempt number `failed`.
    pub fn pause(&self, seed: Seed, id: MessageId, failed: u32) -> Nanos {
        let backoff = self.backoff_after(failed);
        if self.jitter {
            (backoff as f64 * seed.fraction(Purpose::Jitter, id, failed)) as Nanos
        } else {
            backoff
        }
    }

    pub fn mean_pause(&self, failed: u32) -> Nanos {
        if self.jitter { self.backoff_after(failed) / 2 } else { self.backoff_after(failed) }
    }

    fn backoff_after(&self, failed: u32) -> Nanos {
        let grown = self.backoff.nanos() as f64 * self.factor.powf(f64::from(failed.saturating_sub(1)));
        (grown as Nanos).min(self.max_backoff.nanos())
    }

    pub fn check(&self, problems: &mut Problems) {
        problems.add_if(!(1.0..=100.0).contains(&self.factor), "retry.factor", "must be from 1 to 100");
        problems.add_if(
            self.backoff > self.max_backoff,
            "retry.backoff",
            "must be at most `retry.max_backoff`",
        );
        problems.add_if(
            self.budget.is_some() && self.via == Via::Topic,
            "retry.budget",
            "is a share of first attempts, and the reader of a retry topic makes none: remove it, or limit the \
             readers with `max_rate`",
        );
    }
}

/// What should follow a failed attempt.
pub enum AfterFailure {
    /// Try again after this pause.
    Retry(Nanos),
    DeadLetter,
    Skip,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::MILLISECOND;

    fn growing() -> Retry {
        Retry { backoff: Span::millis(10), factor: 3.0, max_backoff: Span::millis(100), ..Retry::default() }
    }

    #[test]
    fn pauses_grow_by_the_factor_up_to_the_limit() {
        let pause = |failed| growing().pause(Seed::new(1, 1), 7, failed) / MILLISECOND;
        assert_eq!([1, 2, 3, 4, 100_000].map(pause), [10, 30, 90, 100, 100]);
    }

    #[test]
    fn full_jitter_spreads_seeded_pauses_from_nothing_to_the_back_off() {
        let retry = Retry { jitter: true, ..growing() };
        let pauses = |seed| (0..1000).map(|id| retry.pause(Seed::new(seed, 1), id, 2)).collect::<Vec<_>>();
        for third in 0..3 {
            let count = pauses(1).iter().filter(|pause| **pause / (10 * MILLISECOND) == third).count();
            assert!((280..390).contains(&count), "{count}");
        }
        assert!(pauses(1).iter().all(|pause| *pause < 30 * MILLISECOND));
        assert_ne!(pauses(1), pauses(2));
    }
}
