//! What follows a failed attempt: another one, the dead-letter queue, or nothing.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Failure, Handler, Job};
use crate::clock::{self, MILLISECOND, Nanos};
use crate::consumer::Role;
use crate::event::{Counter, What};
use crate::units::{Count, Problems, Span, form, is_word};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Tries in all, the first included.
    pub attempts: Attempts,
    /// The pause before the second attempt.
    pub backoff: Span,
    /// Each pause is this many times the one before. 1 keeps it fixed.
    pub factor: f64,
    pub max_backoff: Span,
    pub via: Via,
    /// What follows the last attempt. Unset, "dead-letter" if there is a `dead_letter` table.
    pub then: Option<Then>,
}

impl Default for Retry {
    fn default() -> Retry {
        let (attempts, backoff) = (Attempts::Limited(Count(3)), Span::millis(100));
        Retry { attempts, backoff, factor: 2.0, max_backoff: Span::secs(3600), via: Via::Wait, then: None }
    }
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Attempts {
    Forever,
    #[serde(untagged)]
    Limited(Count<1, 1_000_000>),
}

impl Attempts {
    /// "forever" is more than a day could hold, and still a number to BullMQ's scripts.
    pub fn most(self) -> u32 {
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    /// The thread that failed waits and tries again.
    Wait,
    /// The message moves to a retry topic, which a process of its own reads.
    Topic,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Then {
    DeadLetter,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeadLetter {
    /// Tries by the dead-letter queue's own worker before a message is marked corrupted.
    pub attempts: Count<1, 1000>,
    /// The pause before each of them.
    pub backoff: Span,
}

impl Retry {
    /// The pause after attempt number `failed`.
    pub fn pause(&self, failed: u32) -> Nanos {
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
    }
}

pub enum Next {
    /// Try again after this pause.
    Retry(Nanos),
    DeadLetter,
    /// The message is settled as skipped, and recorded so.
    Skipped,
}

impl Handler {
    pub fn next(&self, job: &Job<'_>, failure: &Failure) -> Next {
        let design = &self.context.setup.design;
        match &design.retry {
            Some(retry) if failure.retryable && job.attempt < retry.attempts.most() => {
                let asked = clock::nanos(failure.retry_after.min(retry.max_backoff.0));
                Next::Retry(retry.pause(job.attempt).max(asked))
            }
            _ if design.dead_letters() => Next::DeadLetter,
            _ => {
                self.context.journal.record(clock::now(), What::Skipped { id: job.id });
                Next::Skipped
            }
        }
    }

    /// Works on `jobs` until each is settled or passed on. False if a pause was cut short because
    /// they were no longer `wanted`: they must then not be committed.
    pub fn process(&self, jobs: &[Job<'_>], wanted: impl Fn() -> bool) -> bool {
        let levels = self.context.setup.design.retry_topics();
        let mut failed = self.attempt(jobs);
        while !failed.is_empty() {
            let (mut again, mut longest) = (Vec::new(), 0);
            for (job, failure) in failed {
                match self.next(&job, &failure) {
                    Next::Retry(pause) if levels > 0 => {
                        self.forward(Role::Retry(job.attempt.min(levels)), &job, &failure, pause)
                    }
                    Next::Retry(pause) => {
                        again.push(Job { attempt: job.attempt + 1, ..job });
                        longest = longest.max(pause);
                    }
                    Next::DeadLetter => {
                        self.forward(Role::DeadLetters, &job, &failure, self.dead_letter().backoff.nanos());
                        self.context.journal.record(clock::now(), What::DeadLettered { id: job.id });
                    }
                    Next::Skipped => {}
                }
            }
            if again.is_empty() {
                break;
            }
            if !self.back_off(longest, &wanted) {
                return false;
            }
            failed = self.attempt(&again);
        }
        true
    }

    pub fn dead_letter(&self) -> DeadLetter {
        self.context.setup.design.dead_letter.unwrap_or_default()
    }

    /// The dead-letter worker's tries. The first pause has passed already. False if all fail.
    pub fn rescue(&self, job: Job<'_>) -> bool {
        let DeadLetter { attempts, backoff } = self.dead_letter();
        let recovered = (0..attempts.0 as u32).any(|tried| {
            std::thread::sleep(if tried > 0 { backoff.0 } else { Duration::ZERO });
            self.attempt(&[Job { attempt: job.attempt + tried, ..job }]).is_empty()
        });
        let id = job.id;
        self.context
            .journal
            .record(clock::now(), if recovered { What::Recovered { id } } else { What::Corrupted { id } });
        recovered
    }

    fn back_off(&self, pause: Nanos, wanted: impl Fn() -> bool) -> bool {
        let mut lap = clock::now();
        let until = lap + pause;
        while lap < until && wanted() {
            clock::wait((until - lap).min(50 * MILLISECOND));
            self.count(Counter::Backoff, &mut lap);
        }
        wanted()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_by_the_factor_up_to_the_limit() {
        let retry = Retry {
            backoff: Span::millis(10),
            factor: 3.0,
            max_backoff: Span::millis(100),
            ..Retry::default()
        };
        assert_eq!(
            [1, 2, 3, 4, 100_000].map(|failed| retry.pause(failed) / MILLISECOND),
            [10, 30, 90, 100, 100]
        );
    }
}
