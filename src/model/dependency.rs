//! The scenario's dependency, with the real one's slots.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::clock::Waiter;
use super::costs;
use super::topic::Job;
use super::world::World;
use crate::base::clock::{Nanos, SECOND, TrialTime};
use crate::dependency::{Admission, Dependency, Slots, retry_after_seconds};
use crate::journal::Journal;
use crate::journal::event::{EventKind, Refusal, ServedCall};

pub struct Server {
    settings: Dependency,
    slots: RefCell<Slots<Waiter>>,
    /// The slowdown of the call that was last given a slot from the queue, by its waiter.
    turns: RefCell<Vec<(Waiter, Nanos)>>,
    /// From the start of the clock.
    outages: Vec<(Nanos, Nanos)>,
    freezes: Vec<(Nanos, Nanos)>,
    journal: Journal,
}

/// The answer to a call, or `Err` with the pause that a refusal asks for.
pub type Reply = Result<(), Nanos>;

struct Call {
    caller: Waiter,
    gives_up: TrialTime,
    reply: Cell<Option<Reply>>,
}

impl Server {
    pub fn new(
        settings: &Dependency,
        outages: Vec<(Nanos, Nanos)>,
        mut freezes: Vec<(Nanos, Nanos)>,
        journal: Journal,
    ) -> Server {
        freezes.sort_unstable();
        let slots = Slots::new(settings).into();
        Server { settings: settings.clone(), slots, turns: RefCell::default(), outages, freezes, journal }
    }

    /// A timeout is a failure that asks for no pause.
    pub async fn call(self: &Rc<Self>, world: &Rc<World>, first: Job, timeout: Nanos) -> Reply {
        let clock = &world.clock;
        let call =
            Rc::new(Call { caller: clock.waiter(), gives_up: clock.now() + timeout, reply: None.into() });
        clock.spawn(None, Rc::clone(self).answer(Rc::clone(world), first, Rc::clone(&call)));
        clock.sleep_until(call.gives_up).await;
        call.reply.get().unwrap_or(Err(0))
    }

    async fn answer(self: Rc<Self>, world: Rc<World>, job: Job, call: Rc<Call>) {
        let clock = &world.clock;
        let reply = |reply| {
            let in_time = clock.now() < call.gives_up;
            if in_time {
                call.reply.set(Some(reply));
                clock.wake(call.caller, clock.now());
            }
            in_time
        };
        self.run_for(&world, costs::CALL).await;
        let arrived = clock.now();
        let slowdown = match self.await_turn(&world).await {
            Ok(slowdown) => slowdown,
            Err((refusal, pause)) => {
                self.journal.record(arrived, EventKind::CallRefused(refusal));
                reply(Err(pause));
                return;
            }
        };
        let waited = clock.now() - arrived;
        let asked = self.settings.time_of(world.setup.seed, job.id, job.attempt).saturating_add(slowdown);
        self.run_for(&world, asked).await;
        if let Some(turn) = self.slots.borrow_mut().release() {
            clock.wake(turn.0, clock.now());
            self.turns.borrow_mut().push(turn);
        }
        let served = ServedCall { waited, asked, late: 0, wasted: !reply(Ok(())) };
        self.journal.record(clock.now(), EventKind::CallServed(served));
    }

    async fn await_turn(&self, world: &World) -> Result<Nanos, (Refusal, Nanos)> {
        let now = world.clock.now();
        if self.outages.iter().any(|(from, to)| (*from..*to).contains(&(now - world.start))) {
            return Err((Refusal::Outage, 0));
        }
        let own = world.clock.waiter();
        let admission = self.slots.borrow_mut().admit(own, now);
        let slowdown = match admission {
            Admission::RateLimited { retry_after } => {
                return Err((Refusal::RateLimit, retry_after_seconds(retry_after) as Nanos * SECOND));
            }
            Admission::QueueFull => return Err((Refusal::QueueFull, 0)),
            Admission::Serve { slowdown } => Some(slowdown),
            Admission::Wait => None,
        };
        self.journal.record(now, EventKind::CallAccepted);
        if let Some(slowdown) = slowdown {
            return Ok(slowdown);
        }
        world.clock.sleep_until(TrialTime::NEVER).await;
        let mut turns = self.turns.borrow_mut();
        let place = turns.iter().position(|(waiter, _)| *waiter == own).expect("only its turn wakes it");
        Ok(turns.swap_remove(place).1)
    }

    /// What would end during a freeze ends with it.
    async fn run_for(&self, world: &World, length: Nanos) {
        let thawed = |end, (from, to): &(Nanos, Nanos)| if (*from..*to).contains(&end) { *to } else { end };
        let end = self.freezes.iter().fold(world.clock.now() + length - world.start, thawed);
        world.clock.sleep_until(world.start + end).await;
    }
}
