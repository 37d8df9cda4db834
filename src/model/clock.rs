//! Virtual time. Tasks take turns on one thread, and the clock jumps to the next that is due.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use crate::base::clock::{Nanos, TrialTime};

/// The number of the instance with which a task dies, if there is one.
pub type Owner = Option<usize>;

type Task = (Pin<Box<dyn Future<Output = ()>>>, Owner);

/// One wait of one task. It means nothing once the task has gone on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    task: u32,
    turn: u32,
}

#[derive(Default)]
pub struct Clock {
    now: Cell<TrialTime>,
    current: Cell<Option<Waiter>>,
    /// Those of one moment go off in the order that they were set.
    timers: RefCell<BinaryHeap<Reverse<(TrialTime, u64, Waiter)>>>,
    timers_set: Cell<u64>,
    spawned: RefCell<Vec<Task>>,
    killed: RefCell<Vec<usize>>,
    stopped: Cell<bool>,
}

impl Clock {
    pub fn starting_at(start: TrialTime) -> Clock {
        Clock { now: start.into(), ..Clock::default() }
    }

    pub fn now(&self) -> TrialTime {
        self.now.get()
    }

    pub fn spawn(&self, owner: Owner, task: impl Future<Output = ()> + 'static) {
        self.spawned.borrow_mut().push((Box::pin(task), owner));
    }

    /// Ends an instance's tasks wherever they wait.
    pub fn kill(&self, owner: usize) {
        self.killed.borrow_mut().push(owner);
    }

    pub fn stop(&self) {
        self.stopped.set(true);
    }

    /// The next wait of the task that is running.
    pub fn waiter(&self) -> Waiter {
        self.current.get().expect("only a task waits")
    }

    pub fn wake(&self, waiter: Waiter, at: TrialTime) {
        if at != TrialTime::NEVER {
            let number = self.timers_set.replace(self.timers_set.get() + 1);
            self.timers.borrow_mut().push(Reverse((at.max(self.now()), number, waiter)));
        }
    }

    /// Until that time, or until the task's `waiter` is woken.
    pub async fn sleep_until(&self, due: TrialTime) {
        self.wake(self.waiter(), due);
        let mut has_waited = false;
        std::future::poll_fn(|_| match std::mem::replace(&mut has_waited, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    pub async fn sleep(&self, length: Nanos) {
        if length > 0 {
            self.sleep_until(self.now() + length).await;
        }
    }

    /// Runs the tasks until one stops the clock, or `interrupt` is set.
    pub fn run(&self, interrupt: &AtomicBool) {
        let mut tasks: Vec<(Option<Task>, u32)> = Vec::new();
        let mut vacant: Vec<u32> = Vec::new();
        while !self.stopped.get() && !interrupt.load(Relaxed) {
            for task in self.spawned.borrow_mut().drain(..) {
                let index = vacant.pop().unwrap_or_else(|| {
                    tasks.push((None, 0));
                    tasks.len() as u32 - 1
                });
                let (place, turn) = &mut tasks[index as usize];
                *place = Some(task);
                self.wake(Waiter { task: index, turn: *turn }, self.now());
            }
            for killed in self.killed.borrow_mut().drain(..) {
                for (place, _) in &mut tasks {
                    place.take_if(|(_, owner)| *owner == Some(killed));
                }
            }
            let Some(Reverse((at, _, waiter))) = self.timers.borrow_mut().pop() else { return };
            let (place, turn) = &mut tasks[waiter.task as usize];
            let Some((task, _)) = place.as_mut().filter(|_| *turn == waiter.turn) else { continue };
            *turn = turn.wrapping_add(1);
            self.now.set(at);
            self.current.set(Some(Waiter { turn: *turn, ..waiter }));
            if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                *place = None;
                *turn = turn.wrapping_add(1);
                vacant.push(waiter.task);
            }
        }
        // A task that has not begun holds the world, which holds this clock.
        self.spawned.borrow_mut().clear();
    }
}

/// Lets one task wait for news.
#[derive(Default)]
pub struct Bell(Cell<Option<Waiter>>);

impl Bell {
    pub async fn wait(&self, clock: &Clock, until: TrialTime) {
        self.0.set(Some(clock.waiter()));
        clock.sleep_until(until).await;
    }

    pub fn ring(&self, clock: &Clock) {
        if let Some(waiter) = self.0.take() {
            clock.wake(waiter, clock.now());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn a_bell_ends_a_wait_whose_own_timer_then_means_nothing_and_a_killed_task_never_wakes() {
        let shared = Rc::new((Clock::default(), Bell::default(), RefCell::new(Vec::new())));
        let [waiter, ringer, victim] = [(); 3].map(|()| Rc::clone(&shared));
        shared.0.spawn(None, async move {
            let (clock, bell, times) = &*waiter;
            bell.wait(clock, TrialTime(50)).await;
            times.borrow_mut().push(clock.now().0);
            clock.sleep(100).await;
            times.borrow_mut().push(clock.now().0);
        });
        shared.0.spawn(None, async move {
            ringer.0.sleep(7).await;
            ringer.1.ring(&ringer.0);
            ringer.0.kill(3);
        });
        shared.0.spawn(Some(3), async move {
            victim.0.sleep(20).await;
            victim.2.borrow_mut().push(-1);
        });
        shared.0.run(&AtomicBool::new(false));
        assert_eq!(*shared.2.borrow(), [7, 107]);
    }
}
