//! What follows a failed attempt: another attempt, the dead-letter queue, or nothing.

use super::{AfterFailure, Claim, Driver, FailedJob, Handler, Job, WorkIo};
use crate::base::clock::{self, MILLISECOND, Nanos, TrialTime};
use crate::base::scheduling::OnFailure;
use crate::consumer::Role;
use crate::journal::event::{Counter, EventKind, MessageId};

/// How often a thread that backs off checks whether its messages are still wanted.
const BACKOFF_CHECK_INTERVAL: Nanos = 50 * MILLISECOND;

/// How one delivery of a message ended, where the broker does the retries.
pub enum DeliveryOutcome {
    /// It was done, or had expired.
    Settled,
    /// The broker should deliver it again.
    Redeliver,
    /// It was skipped or dead-lettered.
    GivenUp,
}

impl<D: Driver> Handler<D> {
    /// Works on `jobs` until each is settled or passed on. `now` is a fresh reading of the clock.
    /// Returns false if they were no longer wanted before that. They must then not be committed.
    pub async fn process(&self, jobs: &[Job<'_>], claim: Claim<'_>, now: TrialTime) -> bool {
        if self.never_blocks() {
            let mut end = now;
            self.io.work(jobs, 0, &mut end).await;
            self.record_done(jobs, now, end);
            return true;
        }
        match self.attempt(jobs, claim, now).await {
            None => false,
            Some(failed) if failed.is_empty() => true,
            Some(failed) => Box::pin(self.retry(failed, claim)).await,
        }
    }

    /// Makes one attempt, where a job queue does the retries. If it fails, returns what the queue should do.
    pub async fn attempt_for_queue<'a>(&self, job: Job<'a>) -> Option<(FailedJob<'a>, AfterFailure)> {
        let failed = self.attempt(&[job], Claim::PERMANENT, D::now()).await?.pop()?;
        let next = self.after_failure(&failed, job.id);
        Some((failed, next))
    }

    /// Makes one attempt, where the broker does the retries. It has no delay of its own, so a back-off is waited here.
    pub async fn deliver(&self, job: Job<'_>, claim: Claim<'_>, is_last_delivery: bool) -> DeliveryOutcome {
        let design = &self.driver.setup().design;
        let Some(mut failed) = self.attempt(&[job], claim, D::now()).await else {
            return DeliveryOutcome::Redeliver;
        };
        let Some(failed) = failed.pop() else { return DeliveryOutcome::Settled };
        let next = match design.retry {
            _ if is_last_delivery && design.dead_letters() => AfterFailure::DeadLetter,
            None if failed.failure.retryable => AfterFailure::Retry(clock::nanos(failed.failure.retry_after)),
            _ => self.after_failure(&failed, job.id),
        };
        match next {
            AfterFailure::Retry(pause) => {
                self.back_off(if is_last_delivery { 0 } else { pause }, claim).await;
                DeliveryOutcome::Redeliver
            }
            AfterFailure::DeadLetter => {
                self.dead_letter(&failed).await;
                DeliveryOutcome::GivenUp
            }
            AfterFailure::Skip => DeliveryOutcome::GivenUp,
        }
    }

    /// Works on a message from a retry topic or the dead-letter topic, once it is due.
    pub async fn process_forwarded(&self, job: Job<'_>, due: TrialTime) {
        D::sleep_until(due).await;
        if self.driver.role() == Role::DeadLetters {
            self.recover(job).await;
        } else {
            self.process(&[job], Claim::PERMANENT, D::now()).await;
        }
    }

    /// Makes the dead-letter worker's attempts, and returns whether one succeeded. The first pause has already passed.
    pub async fn recover(&self, job: Job<'_>) -> bool {
        let settings = self.driver.setup().design.dead_letter.unwrap_or_default();
        for tried in 0..settings.attempts.0 as u32 {
            if tried > 0 {
                D::sleep_until(D::now() + settings.backoff.nanos()).await;
            }
            let job = Job { attempt: job.attempt + tried, ..job };
            let failed = self.attempt(&[job], Claim::PERMANENT, D::now()).await;
            if failed.is_some_and(|failed| failed.is_empty()) {
                self.driver.record(EventKind::Recovered { id: job.id });
                return true;
            }
        }
        self.driver.record(EventKind::Corrupted { id: job.id });
        false
    }

    async fn retry(&self, mut failed: Vec<FailedJob<'_>>, claim: Claim<'_>) -> bool {
        loop {
            if self.should_split(&failed) {
                return self.process_halves(&failed, claim).await;
            }
            let (again, pause) = self.route_failures(&failed).await;
            if again.is_empty() {
                return true;
            }
            // An instance keeps its place in the group while it obeys `Retry-After`, but not in its own back-off.
            let was_told_to_wait = failed.iter().any(|failed| !failed.failure.retry_after.is_zero());
            let waiting = if was_told_to_wait { claim } else { Claim { signal: &|| (), ..claim } };
            if !self.back_off(pause, waiting).await {
                return false;
            }
            match self.attempt(&again, claim, D::now()).await {
                Some(failed_again) => failed = failed_again,
                None => return false,
            }
        }
    }

    /// Splitting a batch that was refused for overload would only make more calls.
    fn should_split(&self, failed: &[FailedJob<'_>]) -> bool {
        self.on_failure == OnFailure::Split
            && failed.len() > 1
            && !failed.iter().any(|failed| failed.failure.overloaded)
    }

    /// A message uses up no attempt until it fails alone. The first half is settled first, which keeps the order.
    async fn process_halves(&self, failed: &[FailedJob<'_>], claim: Claim<'_>) -> bool {
        let jobs: Vec<Job<'_>> = failed.iter().map(|failed| failed.job).collect();
        for half in jobs.chunks(jobs.len().div_ceil(2)) {
            // The attempt itself records only those whose number has gone up.
            for job in half.iter().filter(|job| !job.is_retry()) {
                self.driver.record(EventKind::Retried { id: job.id });
            }
            if !self.process(half, claim, D::now()).await {
                return false;
            }
        }
        true
    }

    /// Forwards or skips the messages that are not retried in place. Returns the others, and their pause.
    async fn route_failures<'a>(&self, all: &[FailedJob<'a>]) -> (Vec<Job<'a>>, Nanos) {
        let retry_topics = self.driver.setup().design.retry_topics();
        let mut again = Vec::new();
        let mut longest_pause = 0;
        for failed in all {
            let job = failed.job;
            // Messages that are retried together share one jitter.
            let jitter_id = if retry_topics > 0 { job.id } else { all[0].job.id };
            match self.after_failure(failed, jitter_id) {
                AfterFailure::Retry(pause) if retry_topics > 0 => {
                    self.forward(Role::Retry(job.attempt.min(retry_topics)), failed, pause).await;
                }
                AfterFailure::Retry(pause) => {
                    again.push(Job { attempt: job.attempt + 1, ..job });
                    longest_pause = longest_pause.max(pause);
                }
                AfterFailure::DeadLetter => self.dead_letter(failed).await,
                AfterFailure::Skip => {}
            }
        }
        (again, longest_pause)
    }

    /// Decides what follows a failure, and records a message that is skipped.
    fn after_failure(
        &self,
        FailedJob { job, failure }: &FailedJob<'_>,
        jitter_id: MessageId,
    ) -> AfterFailure {
        let setup = self.driver.setup();
        if let Some(retry) = &setup.design.retry
            && failure.retryable
            && job.attempt < retry.attempts.max()
        {
            let backoff = retry.pause(setup.seed, jitter_id, job.attempt);
            return AfterFailure::Retry(backoff.max(clock::nanos(failure.retry_after)));
        }
        if setup.design.dead_letters() {
            return AfterFailure::DeadLetter;
        }
        self.driver.record(EventKind::Skipped { id: job.id });
        AfterFailure::Skip
    }

    async fn dead_letter(&self, failed: &FailedJob<'_>) {
        let settings = self.driver.setup().design.dead_letter.unwrap_or_default();
        self.forward(Role::DeadLetters, failed, settings.backoff.nanos()).await;
        self.driver.record(EventKind::DeadLettered { id: failed.job.id });
    }

    async fn forward(&self, to: Role, FailedJob { job, failure }: &FailedJob<'_>, pause: Nanos) {
        let mut lap = D::now();
        let next = Job { attempt: job.attempt + 1, ..*job };
        self.io.forward(to, &next, failure, lap + pause).await;
        self.driver.add_time(Counter::Queue, &mut lap);
    }

    /// Returns whether the messages are still wanted. The pause ends early if they are not.
    async fn back_off(&self, pause: Nanos, claim: Claim<'_>) -> bool {
        let mut lap = D::now();
        let until = lap + pause;
        while lap < until && (claim.is_wanted)() {
            D::sleep((until - lap).min(BACKOFF_CHECK_INTERVAL)).await;
            self.driver.add_time(Counter::Backoff, &mut lap);
            (claim.signal)();
        }
        (claim.is_wanted)()
    }
}
