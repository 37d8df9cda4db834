//! Makes threads wait for the guards, each in its turn.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::thread::Thread;

use super::{Claim, Failure, Job};
use crate::base::clock::{self, MILLISECOND, Nanos, TrialTime};
use crate::base::scheduling::Guard;
use crate::base::sync::locked;
use crate::consumer::Context;
use crate::consumer::guards::{CallGuards, CallOutcome, Hold, Permit, RetryBudget};
use crate::journal::Journal;
use crate::journal::event::Counter;

/// How often a thread that waits signals, and asks whether its messages are still wanted.
const LOOK_UP_EVERY: Nanos = 100 * MILLISECOND;

pub struct Gate {
    /// Retries wait for it in a line of their own, and so hold up no first attempt.
    budget: Option<Line<RetryBudget>>,
    calls: Option<Line<CallGuards>>,
}

/// What one attempt got from the gate.
pub struct Pass {
    permit: Option<Permit>,
    retries: usize,
}

impl Gate {
    /// `None` for a consumer without guards.
    pub fn new(context: &'static Context, threads: usize) -> Option<Gate> {
        let design = &context.setup.design;
        let budget = design.retry_budget(context.role);
        let calls = design.call_guards(threads as u64);
        (budget.is_some() || calls.is_some()).then(|| Gate {
            budget: budget.map(|budget| Line::new(budget, context.journal)),
            calls: calls.map(|calls| Line::new(calls, context.journal)),
        })
    }

    /// `None` if the messages were no longer wanted.
    pub fn enter(&self, jobs: &[Job<'_>], claim: Claim<'_>) -> Option<Pass> {
        let retries = count_retries(jobs);
        if let Some(line) = self.budget.as_ref().filter(|_| retries > 0) {
            line.wait(claim, |budget, now| budget.spend(retries, now))?;
        }
        let permit = match &self.calls {
            Some(line) => Some(line.wait(claim, CallGuards::begin)?),
            None => None,
        };
        Some(Pass { permit, retries })
    }

    /// `tried` leaves out the messages that had expired by then.
    pub fn leave(&self, pass: Pass, tried: &[Job<'_>], failed: &[(Job<'_>, Failure)]) {
        if let Some(line) = &self.budget {
            let retries = count_retries(tried);
            line.update(|budget, now| {
                budget.refund(pass.retries - retries);
                budget.earn(tried.len() - retries, now);
            });
        }
        if let (Some(line), Some(permit)) = (&self.calls, pass.permit) {
            line.update(|guards, now| guards.end(permit, outcome(tried, failed), now));
        }
    }
}

fn count_retries(jobs: &[Job<'_>]) -> usize {
    jobs.iter().filter(|job| job.attempt > 1).count()
}

fn outcome(tried: &[Job<'_>], failed: &[(Job<'_>, Failure)]) -> CallOutcome {
    let failures = || failed.iter().map(|(_, failure)| failure);
    let retryable = failures().filter(|failure| failure.retryable).count();
    CallOutcome::of(tried.len(), retryable, failures().any(|failure| failure.overloaded))
}

/// Only the first thread in line asks the guards, so that thousands do not wake for each call.
struct Line<T> {
    state: Mutex<LineState<T>>,
    journal: &'static Journal,
}

struct LineState<T> {
    guards: T,
    waiting: VecDeque<Thread>,
    /// What the first in line last waited for, and so all behind it too.
    held_by: Option<Guard>,
}

impl<T> Line<T> {
    fn new(guards: T, journal: &'static Journal) -> Line<T> {
        Line { state: Mutex::new(LineState { guards, waiting: VecDeque::new(), held_by: None }), journal }
    }

    fn update(&self, change: impl FnOnce(&mut T, TrialTime)) {
        let mut state = locked(&self.state);
        change(&mut state.guards, clock::now());
        state.wake_first();
    }

    fn wait<R>(&self, claim: Claim<'_>, ask: impl Fn(&mut T, TrialTime) -> Result<R, Hold>) -> Option<R> {
        let own = std::thread::current();
        let mut state = locked(&self.state);
        state.waiting.push_back(own.clone());
        let granted = loop {
            let now = clock::now();
            let mut until = now + LOOK_UP_EVERY;
            if state.waiting[0].id() == own.id() {
                match ask(&mut state.guards, now) {
                    Ok(granted) => break Some(granted),
                    Err(hold) => {
                        state.held_by = Some(hold.guard);
                        until = until.min(hold.until);
                    }
                }
            }
            let held_by = state.held_by;
            drop(state);
            std::thread::park_timeout(clock::duration(until - now));
            if let Some(guard) = held_by {
                self.journal.add(Counter::waiting_for(guard), clock::now() - now);
            }
            (claim.signal)();
            let is_wanted = (claim.is_wanted)();
            state = locked(&self.state);
            if !is_wanted {
                break None;
            }
        };
        let place = state.waiting.iter().position(|thread| thread.id() == own.id());
        state.waiting.remove(place.expect("only a thread itself leaves the line"));
        state.wake_first();
        granted
    }
}

impl<T> LineState<T> {
    fn wake_first(&self) {
        if let Some(first) = self.waiting.front() {
            first.unpark();
        }
    }
}
