//! Runs one of the engine's tasks on the current thread, which parks whenever the task waits.
//!
//! Tokio's timers round to milliseconds and need a thread of their own. `max_rate` spaces calls more finely.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;

use crate::base::clock::{self, TrialTime};

thread_local! {
    /// The earliest deadline that the task was waiting for when it was last polled.
    static NEXT_DEADLINE: Cell<TrialTime> = const { Cell::new(TrialTime::NEVER) };
    static WAKER: Arc<ThreadWaker> =
        Arc::new(ThreadWaker { thread: std::thread::current(), is_woken: AtomicBool::new(false) });
}

struct ThreadWaker {
    thread: Thread,
    /// A blocking call inside the task may use up the thread's own unpark token.
    is_woken: AtomicBool,
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

pub fn block_on<T>(task: impl Future<Output = T>) -> T {
    let mut task = pin!(task);
    let waker = Waker::from(WAKER.with(Arc::clone));
    loop {
        if let Poll::Ready(output) = task.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let deadline = NEXT_DEADLINE.replace(TrialTime::NEVER);
        if WAKER.with(|waker| waker.is_woken.swap(false, SeqCst)) {
            continue;
        }
        match deadline {
            TrialTime::NEVER => std::thread::park(),
            _ => std::thread::park_timeout(clock::duration(deadline - clock::now())),
        }
    }
}

pub fn sleep_until(deadline: TrialTime) -> impl Future<Output = ()> {
    poll_fn(move |_| {
        if clock::now() >= deadline {
            return Poll::Ready(());
        }
        NEXT_DEADLINE.set(NEXT_DEADLINE.get().min(deadline));
        Poll::Pending
    })
}

#[cfg(test)]
mod tests {
    use tokio::sync::Notify;

    use super::*;
    use crate::base::clock::{MILLISECOND, SECOND};
    use crate::consumer::engine::race;

    #[test]
    fn a_wait_ends_at_its_deadline_or_when_another_thread_notifies_it() {
        let event = Notify::new();
        let deadline = clock::now() + 5 * MILLISECOND;
        assert_eq!(block_on(race(event.notified(), sleep_until(deadline))), None);
        assert!(clock::now() >= deadline);
        std::thread::scope(|scope| {
            scope.spawn(|| event.notify_one());
            assert_eq!(block_on(race(event.notified(), sleep_until(deadline + 60 * SECOND))), Some(()));
        });
    }
}
