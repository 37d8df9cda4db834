//! A member's place in its group, which the end of the trial takes away from another thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::client::CountingShareConsumer;
use crate::base::clock::{self, TrialTime};
use crate::base::sync::locked;
use crate::journal::Journal;
use crate::journal::event::{EventKind, MessageId};

/// Nothing can wake a poll, so this is how long an idle member takes to notice that it must stop.
pub const POLL: Duration = Duration::from_millis(100);
/// Members without messages leave first, in this time. What the others give up would else go to them, and from one
/// to the next until the broker archived it.
const IDLE_ONES_LEAVE: Duration = Duration::from_millis(800);
const ALL_LEAVE: Duration = Duration::from_secs(3);

static ALL: Mutex<Vec<&'static ShareMembership>> = Mutex::new(Vec::new());
static HALTED: AtomicBool = AtomicBool::new(false);

/// A share group member's client and locked messages, which the thread that ends the trial must also reach.
pub struct ShareMembership {
    client: Mutex<CountingShareConsumer>,
    locks: Mutex<Locks>,
}

/// The messages of the poll that is being worked on.
#[derive(Default)]
pub struct Locks {
    pub ids: Vec<MessageId>,
    pub until: TrialTime,
}

impl ShareMembership {
    pub fn new(client: CountingShareConsumer) -> &'static ShareMembership {
        let membership =
            Box::leak(Box::new(ShareMembership { client: Mutex::new(client), locks: Mutex::default() }));
        locked(&ALL).push(membership);
        membership
    }

    /// Never returns once the trial is over. Nothing may be recorded under it, as a sealed journal blocks.
    pub fn client(&self) -> MutexGuard<'_, CountingShareConsumer> {
        while HALTED.load(Relaxed) {
            std::thread::park();
        }
        locked(&self.client)
    }

    pub fn hold(&self, locks: Locks) {
        *locked(&self.locks) = locks;
    }
}

/// Ends this process's part in the trial, whatever its members are doing. They always leave, so that the audit's
/// own member gets every partition. False if it has none.
pub fn halt(journal: &Journal) -> bool {
    let all = locked(&ALL).clone();
    if all.is_empty() {
        return false;
    }
    HALTED.store(true, Relaxed);
    // A poll that is under way may yet bring messages.
    std::thread::sleep(POLL + POLL / 2);
    let now = clock::now();
    let mut leaving = Vec::new();
    for membership in all {
        let locks = locked(&membership.locks);
        // Leaving uses up the delivery of a message that is still locked, and that delivery may be the last.
        let is_locked = now < locks.until;
        let event = |id| if is_locked { EventKind::Holding { id } } else { EventKind::LockExpired { id } };
        journal.record_all(now, locks.ids.iter().copied().map(event));
        leaving.push((membership, if locks.ids.is_empty() { Duration::ZERO } else { IDLE_ONES_LEAVE }));
    }
    journal.seal();
    let leave = |(membership, delay): (&'static ShareMembership, Duration)| {
        std::thread::spawn(move || {
            std::thread::sleep(delay);
            locked(&membership.client).leave();
        })
    };
    let threads: Vec<_> = leaving.into_iter().map(leave).collect();
    clock::poll(ALL_LEAVE, Duration::from_millis(2), || {
        threads.iter().all(|it| it.is_finished()).then_some(())
    });
    true
}
