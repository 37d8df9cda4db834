//! What follows a failed attempt: another one, the dead-letter queue, or nothing.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Claim, Failure, Handler, Job};
use crate::base::clock::{self, MILLISECOND, Nanos};
use crate::base::scheduling::OnFailure;
use crate::base::seed::{Purpose, Seed};
use crate::base::units::{Count, Problems, Share, Span, form, is_word};
use crate::consumer::{Role, Setup};
use crate::journal::event::{Counter, EventKind, MessageId};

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
    /// Full jitter: each pause is drawn from 0 to its back-off.
    pub jitter: bool,
    /// Retries wait beyond this share of first attempts, plus one a second.
    pub budget: Option<Share>,
    pub via: Via,
    /// What follows the last attempt. Unset, "dead-letter" if there is a `dead_letter` table.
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
    pub fn pause(&self, seed: Seed, id: MessageId, failed: u32) -> Nanos {
        let grown = self.backoff.nanos() as f64 * self.factor.powf(f64::from(failed.saturating_sub(1)));
        let backoff = (grown as Nanos).min(self.max_backoff.nanos());
        if self.jitter {
            (backoff as f64 * seed.fraction(Purpose::Jitter, id, failed)) as Nanos
        } else {
            backoff
        }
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
            "is earned by first attempts, and the reader of a retry topic makes none: remove it, or limit the \
             readers with `max_rate`",
        );
    }
}

pub enum Next {
    /// Try again after this pause.
    Retry(Nanos),
    DeadLetter,
    Skipped,
}

/// How one delivery of a message ended.
pub enum Outcome {
    /// It was done, or had expired.
    Settled,
    /// It is for the broker to deliver again.
    Again,
    /// It was skipped or dead-lettered.
    GivenUp,
}

impl Setup {
    /// What follows attempt number `failed`. The messages of a batch share the jitter that is `drawn_for` one of them.
    pub fn after_failure(&self, drawn_for: MessageId, failed: u32, retry_after: Nanos) -> Next {
        match &self.design.retry {
            Some(retry) if failed < retry.attempts.most() => {
                Next::Retry(retry.pause(self.seed, drawn_for, failed).max(retry_after))
            }
            _ => self.after_last_attempt(),
        }
    }

    fn after_last_attempt(&self) -> Next {
        if self.design.dead_letters() { Next::DeadLetter } else { Next::Skipped }
    }
}

impl Handler {
    /// A message that is skipped is recorded so.
    pub fn next(&self, job: &Job<'_>, failure: &Failure, drawn_for: MessageId) -> Next {
        let setup = &self.context.setup;
        let next = match failure.retryable {
            true => setup.after_failure(drawn_for, job.attempt, clock::nanos(failure.retry_after)),
            false => setup.after_last_attempt(),
        };
        if let Next::Skipped = next {
            self.context.journal.record(clock::now(), EventKind::Skipped { id: job.id });
        }
        next
    }

    /// Works on `jobs` until each is settled or passed on. False if a pause was cut short because
    /// they were no longer wanted: they must then not be committed.
    pub fn process(&self, jobs: &[Job<'_>], claim: Claim<'_>) -> bool {
        let mut outcome = self.attempt(jobs, claim);
        while let Some(failed) = outcome {
            if self.should_split(&failed) {
                return self.process_halves(&failed, claim);
            }
            let (again, pause) = self.sort_out(&failed);
            if again.is_empty() {
                return true;
            }
            let was_told_to_wait = failed.iter().any(|(_, failure)| !failure.retry_after.is_zero());
            // An instance keeps its place in the group while it obeys `Retry-After`, but not in its own back-off.
            let waiting = if was_told_to_wait { claim } else { Claim { signal: &|| (), ..claim } };
            outcome = self.back_off(pause, waiting).then(|| self.attempt(&again, claim)).flatten();
        }
        false
    }

    /// Makes one attempt, where the broker does the retries. It has no delay of its own, so a back-off is waited here.
    pub fn deliver(&self, job: Job<'_>, claim: Claim<'_>, is_last_delivery: bool) -> Outcome {
        let design = &self.context.setup.design;
        let Some(mut failed) = self.attempt(&[job], claim) else { return Outcome::Again };
        let Some((job, failure)) = failed.pop() else { return Outcome::Settled };
        let next = match design.retry {
            _ if is_last_delivery && design.dead_letters() => Next::DeadLetter,
            None if failure.retryable => Next::Retry(clock::nanos(failure.retry_after)),
            _ => self.next(&job, &failure, job.id),
        };
        match next {
            Next::Retry(pause) => {
                self.back_off(if is_last_delivery { 0 } else { pause }, claim);
                Outcome::Again
            }
            Next::DeadLetter => {
                self.pass_to_dead_letters(&job, &failure);
                Outcome::GivenUp
            }
            Next::Skipped => Outcome::GivenUp,
        }
    }

    /// Halves of a batch that was refused would only be more calls.
    fn should_split(&self, failed: &[(Job<'_>, Failure)]) -> bool {
        self.on_failure == OnFailure::Split
            && failed.len() > 1
            && !failed.iter().any(|(_, failure)| failure.overloaded)
    }

    /// A message uses up no attempt until it fails alone. The first half is settled first, which keeps the order.
    fn process_halves(&self, failed: &[(Job<'_>, Failure)], claim: Claim<'_>) -> bool {
        let jobs: Vec<Job<'_>> = failed.iter().map(|(job, _)| *job).collect();
        jobs.chunks(jobs.len().div_ceil(2)).all(|half| {
            let uncounted = half.iter().filter(|job| job.attempt == 1);
            self.context
                .journal
                .record_all(clock::now(), uncounted.map(|job| EventKind::Retried { id: job.id }));
            self.process(half, claim)
        })
    }

    /// Passes on or gives up those that are not retried here. Returns the others, and their pause.
    fn sort_out<'a>(&self, failed: &[(Job<'a>, Failure)]) -> (Vec<Job<'a>>, Nanos) {
        let mut again = Vec::new();
        let mut longest = 0;
        for (job, failure) in failed {
            let levels = self.context.setup.design.retry_topics();
            match self.next(job, failure, if levels > 0 { job.id } else { failed[0].0.id }) {
                Next::Retry(pause) if levels > 0 => {
                    self.forward(Role::Retry(job.attempt.min(levels)), job, failure, pause)
                }
                Next::Retry(pause) => {
                    again.push(Job { attempt: job.attempt + 1, ..*job });
                    longest = longest.max(pause);
                }
                Next::DeadLetter => self.pass_to_dead_letters(job, failure),
                Next::Skipped => {}
            }
        }
        (again, longest)
    }

    fn pass_to_dead_letters(&self, job: &Job<'_>, failure: &Failure) {
        self.forward(Role::DeadLetters, job, failure, self.dead_letter().backoff.nanos());
        self.context.journal.record(clock::now(), EventKind::DeadLettered { id: job.id });
    }

    pub fn dead_letter(&self) -> DeadLetter {
        self.context.setup.design.dead_letter.unwrap_or_default()
    }

    /// The dead-letter worker's tries. The first pause has passed already. False if all fail.
    pub fn rescue(&self, job: Job<'_>) -> bool {
        let DeadLetter { attempts, backoff } = self.dead_letter();
        let recovered = (0..attempts.0 as u32).any(|tried| {
            std::thread::sleep(if tried > 0 { backoff.0 } else { Duration::ZERO });
            let job = Job { attempt: job.attempt + tried, ..job };
            self.attempt(&[job], Claim::LASTING).is_some_and(|failed| failed.is_empty())
        });
        let id = job.id;
        self.context.journal.record(
            clock::now(),
            if recovered { EventKind::Recovered { id } } else { EventKind::Corrupted { id } },
        );
        recovered
    }

    fn back_off(&self, pause: Nanos, claim: Claim<'_>) -> bool {
        let mut lap = clock::now();
        let until = lap + pause;
        while lap < until && (claim.is_wanted)() {
            clock::wait((until - lap).min(50 * MILLISECOND));
            self.count(Counter::Backoff, &mut lap);
            (claim.signal)();
        }
        (claim.is_wanted)()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
