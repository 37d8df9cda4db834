//! The stand-in for the scenario's dependency. It uses the real dependency's slots and times.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::{START, costs, executor};
use crate::base::clock::Nanos;
use crate::base::seed::Seed;
use crate::consumer::engine::{Failure, Job, race};
use crate::dependency::{Dependency, RefusedCall, Slots};
use crate::journal::Journal;
use crate::journal::event::{EventKind, ServedCall};

/// The `[dependency]` of a prediction.
pub struct SimulatedDependency {
    settings: Dependency,
    seed: Seed,
    /// A call that waits for a slot is sent its slowdown when it gets one.
    slots: RefCell<Slots<oneshot::Sender<Nanos>>>,
    /// From the start of the clock.
    outages: Vec<(Nanos, Nanos)>,
    is_frozen: Cell<bool>,
    thawed: Notify,
    journal: Journal,
}

impl SimulatedDependency {
    pub fn new(
        settings: &Dependency,
        seed: Seed,
        outages: Vec<(Nanos, Nanos)>,
        journal: Journal,
    ) -> SimulatedDependency {
        SimulatedDependency {
            settings: settings.clone(),
            seed,
            slots: Slots::new(settings).into(),
            outages,
            is_frozen: Cell::new(false),
            thawed: Notify::new(),
            journal,
        }
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.is_frozen.set(is_frozen);
        self.thawed.notify_waiters();
    }

    /// The dependency serves the call even if the caller gives up.
    pub(super) async fn call(self: Rc<Self>, first: &Job<'_>, timeout: Nanos) -> Result<(), Failure> {
        let (reply, answer) = oneshot::channel();
        let time = self.settings.time_of(self.seed, first.id, first.attempt);
        executor::spawn(self.answer(time, reply));
        match race(answer, executor::sleep_until(costs::socket_deadline(executor::now(), timeout))).await {
            Some(Ok(result)) => result,
            Some(Err(_)) | None => Err(Failure::of_overload("timeout")),
        }
    }

    async fn answer(self: Rc<Self>, time: Nanos, reply: oneshot::Sender<Result<(), Failure>>) {
        self.run_for(costs::CALL).await;
        let arrived = executor::now();
        let slowdown = match self.wait_for_slot().await {
            Ok(slowdown) => slowdown,
            Err(call) => {
                let retry_after = Duration::from_secs(call.retry_after_seconds());
                self.journal.record(arrived, EventKind::CallRefused(call.reason));
                reply.send(Err(Failure { retry_after, ..Failure::of_overload("refused") })).ok();
                return;
            }
        };
        let waited = executor::now() - arrived;
        let asked = time.saturating_add(slowdown);
        self.run_for(asked).await;
        if let Some((next_call, slowdown)) = self.slots.borrow_mut().release() {
            next_call.send(slowdown).ok();
        }
        let served = ServedCall { waited, asked, late: 0, wasted: reply.send(Ok(())).is_err() };
        self.journal.record(executor::now(), EventKind::CallServed(served));
    }

    /// Returns the call's slowdown.
    async fn wait_for_slot(&self) -> Result<Nanos, RefusedCall> {
        let now = executor::now();
        if self.outages.iter().any(|(from, to)| (*from..*to).contains(&(now - START))) {
            return Err(RefusedCall::OUTAGE);
        }
        let (call, turn) = oneshot::channel();
        let slowdown = self.slots.borrow_mut().admit(call, now)?;
        self.journal.record(now, EventKind::CallAccepted);
        match slowdown {
            Some(slowdown) => Ok(slowdown),
            None => Ok(turn.await.expect("a waiting call stays in the queue until its turn")),
        }
    }

    /// What would end during a freeze ends when the freeze does.
    async fn run_for(&self, length: Nanos) {
        executor::sleep(length).await;
        while self.is_frozen.get() {
            self.thawed.notified().await;
        }
    }
}
