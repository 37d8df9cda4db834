//! Makes tasks wait for the real guards, each in its turn.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::clock::Bell;
use super::world::World;
use crate::base::clock::{MILLISECOND, Nanos, TrialTime};
use crate::base::scheduling::Guard;
use crate::consumer::Hold;
use crate::journal::event::Counter;

/// How often a task that waits signals, and asks whether its messages are still wanted.
pub const LOOK_UP_EVERY: Nanos = 100 * MILLISECOND;

/// What a handler needs of whoever holds its messages, while they wait.
pub trait Claim {
    fn is_wanted(&self) -> bool {
        true
    }

    fn signal(&self) {}
}

/// For messages that no rebalance takes away.
impl Claim for () {}

pub struct Line<T> {
    guards: RefCell<T>,
    waiting: RefCell<VecDeque<Rc<Bell>>>,
    held_by: Cell<Option<Guard>>,
}

impl<T> Line<T> {
    pub fn new(guards: T) -> Line<T> {
        Line { guards: guards.into(), waiting: RefCell::default(), held_by: None.into() }
    }

    pub fn update(&self, world: &World, change: impl FnOnce(&mut T)) {
        change(&mut self.guards.borrow_mut());
        self.wake_first(world);
    }

    /// `None` if the messages were no longer wanted.
    pub async fn wait<R>(
        &self,
        world: &World,
        claim: &dyn Claim,
        ask: impl Fn(&mut T, TrialTime) -> Result<R, Hold>,
    ) -> Option<R> {
        let own = Rc::new(Bell::default());
        self.waiting.borrow_mut().push_back(Rc::clone(&own));
        let granted = loop {
            let now = world.clock.now();
            let mut until = now + LOOK_UP_EVERY;
            if Rc::ptr_eq(&self.waiting.borrow()[0], &own) {
                match ask(&mut self.guards.borrow_mut(), now) {
                    Ok(granted) => break Some(granted),
                    Err(hold) => {
                        self.held_by.set(Some(hold.guard));
                        until = until.min(hold.until);
                    }
                }
            }
            own.wait(&world.clock, until).await;
            if let Some(guard) = self.held_by.get() {
                world.journal.add(Counter::waiting_for(guard), world.clock.now() - now);
            }
            claim.signal();
            if !claim.is_wanted() {
                break None;
            }
        };
        let place = self.waiting.borrow().iter().position(|bell| Rc::ptr_eq(bell, &own));
        self.waiting.borrow_mut().remove(place.expect("only a task itself leaves the line"));
        self.wake_first(world);
        granted
    }

    fn wake_first(&self, world: &World) {
        if let Some(first) = self.waiting.borrow().front() {
            first.ring(&world.clock);
        }
    }
}
