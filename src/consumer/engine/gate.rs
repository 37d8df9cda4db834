//! Makes threads wait for the guards, first come, first served.

use std::pin::pin;
use std::sync::Mutex;

use tokio::sync::Notify;

use super::guards::{CallGuards, CallOutcome, CallPermit, GuardWait, RetryBudget};
use super::{Claim, Driver, FailedJob, Job, race};
use crate::base::clock::{MILLISECOND, Nanos, TrialTime};
use crate::base::scheduling::Guard;
use crate::base::sync::locked;
use crate::consumer::{Design, Role};
use crate::journal::event::Counter;

/// How often a waiting thread signals, and checks whether its messages are still wanted.
const CHECK_INTERVAL: Nanos = 100 * MILLISECOND;

/// The guards of one process, with the threads that wait for them.
pub struct Gate {
    /// Retries wait for the budget in a queue of their own, and so hold up no first attempt.
    budget: Option<GuardQueue<RetryBudget>>,
    calls: Option<GuardQueue<CallGuards>>,
}

/// What one attempt took from the guards, and must hand back when it ends.
pub struct GatePass {
    permit: Option<CallPermit>,
    retries: usize,
}

impl Gate {
    /// `None` for a consumer without guards.
    pub fn new(design: &Design, role: Role, threads: usize) -> Option<Gate> {
        let budget = design.retry_budget(role).map(GuardQueue::new);
        let calls = design.call_guards(threads as u64).map(GuardQueue::new);
        (budget.is_some() || calls.is_some()).then_some(Gate { budget, calls })
    }

    /// `None` if the messages were no longer wanted.
    pub async fn enter(&self, driver: &impl Driver, jobs: &[Job<'_>], claim: Claim<'_>) -> Option<GatePass> {
        let retries = count_retries(jobs);
        if let Some(queue) = self.budget.as_ref().filter(|_| retries > 0) {
            queue.acquire(driver, claim, |budget, now| budget.spend(retries, now)).await?;
        }
        let permit = match &self.calls {
            Some(queue) => Some(queue.acquire(driver, claim, CallGuards::begin).await?),
            None => None,
        };
        Some(GatePass { permit, retries })
    }

    /// `tried` leaves out the messages that expired while they waited.
    pub fn leave(&self, pass: GatePass, tried: &[Job<'_>], failed: &[FailedJob<'_>], now: TrialTime) {
        if let Some(queue) = &self.budget {
            let retries = count_retries(tried);
            queue.update(|budget| {
                budget.refund(pass.retries - retries);
                budget.earn(tried.len() - retries, now);
            });
        }
        if let (Some(queue), Some(permit)) = (&self.calls, pass.permit) {
            let retryable = failed.iter().filter(|failed| failed.failure.retryable).count();
            let overloaded = failed.iter().any(|failed| failed.failure.overloaded);
            queue.update(|guards| {
                guards.end(permit, CallOutcome::of(tried.len(), retryable, overloaded), now)
            });
        }
    }
}

fn count_retries(jobs: &[Job<'_>]) -> usize {
    jobs.iter().filter(|job| job.is_retry()).count()
}

/// Threads that wait for a guard. Only the first asks the guard, so that thousands do not wake for each call.
struct GuardQueue<T> {
    guards: Mutex<T>,
    /// The first thread holds this lock, which is fair.
    head: tokio::sync::Mutex<()>,
    guards_changed: Notify,
    /// The guard that last held up the first thread, and so all behind it too.
    held_by: Mutex<Option<Guard>>,
}

impl<T> GuardQueue<T> {
    fn new(guards: T) -> GuardQueue<T> {
        GuardQueue {
            guards: Mutex::new(guards),
            head: tokio::sync::Mutex::default(),
            guards_changed: Notify::new(),
            held_by: Mutex::default(),
        }
    }

    fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut locked(&self.guards));
        self.guards_changed.notify_one();
    }

    /// Returns what `ask` grants, or `None` if the messages were no longer wanted.
    async fn acquire<D: Driver, R>(
        &self,
        driver: &D,
        claim: Claim<'_>,
        ask: impl Fn(&mut T, TrialTime) -> Result<R, GuardWait>,
    ) -> Option<R> {
        let mut turn = pin!(self.head.lock());
        let mut head = self.head.try_lock().ok();
        loop {
            let mut lap = D::now();
            let next_check = lap + CHECK_INTERVAL;
            if head.is_none() {
                head = race(&mut turn, D::sleep_until(next_check)).await;
            } else {
                let hold = match ask(&mut locked(&self.guards), lap) {
                    Ok(granted) => return Some(granted),
                    Err(hold) => hold,
                };
                *locked(&self.held_by) = Some(hold.guard);
                race(self.guards_changed.notified(), D::sleep_until(hold.until.min(next_check))).await;
            }
            if let Some(guard) = *locked(&self.held_by) {
                driver.add_time(Counter::waiting_for(guard), &mut lap);
            }
            (claim.signal)();
            if !(claim.is_wanted)() {
                return None;
            }
        }
    }
}
