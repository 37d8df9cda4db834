//! A sleep for asynchronous code that is exact to a fraction of a millisecond. tokio's own adds about one.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, Once};

use tokio::sync::oneshot;

use crate::base::clock::{self, MICROSECOND, MILLISECOND, Nanos, TrialTime};
use crate::base::sync::locked;

/// The timer fires early by the usual delay in waking a task. This lead is capped at a tenth of the sleep, and the
/// cap lies between these two bounds. Without a cap, the lead would hide a host that is short of CPU.
const LEAD_CAPS: (Nanos, Nanos) = (250 * MICROSECOND, MILLISECOND);
/// Each sleep moves the lead by this fraction of its error.
const SMOOTHING: Nanos = 32;

struct Sleepers {
    /// Ordered by wake-up time, and then by order of registration.
    waiting: BTreeMap<(TrialTime, u64), oneshot::Sender<()>>,
    count: u64,
    lead: Nanos,
}

static SLEEPERS: Mutex<Sleepers> = Mutex::new(Sleepers { waiting: BTreeMap::new(), count: 0, lead: 0 });
static EARLIEST_CHANGED: Condvar = Condvar::new();

pub async fn sleep_until(due: TrialTime) {
    static TIMER_THREAD: Once = Once::new();
    TIMER_THREAD.call_once(|| _ = std::thread::spawn(run_timer_thread));

    let Some(woken) = register(due) else { return };
    woken.await.ok();
    let late = (clock::now() - due).min(4 * LEAD_CAPS.1);
    let mut sleepers = locked(&SLEEPERS);
    sleepers.lead = (sleepers.lead + late / SMOOTHING).clamp(0, LEAD_CAPS.1);
}

/// Returns `None` if `due` has already passed.
fn register(due: TrialTime) -> Option<oneshot::Receiver<()>> {
    let left = due - clock::now();
    if left <= 0 {
        return None;
    }
    let (waker, woken) = oneshot::channel();
    let mut sleepers = locked(&SLEEPERS);
    sleepers.count += 1;
    let cap = (left / 10).max(LEAD_CAPS.0).min(left / 2);
    let place = (due - sleepers.lead.min(cap), sleepers.count);
    sleepers.waiting.insert(place, waker);
    if sleepers.waiting.keys().next() == Some(&place) {
        EARLIEST_CHANGED.notify_one();
    }
    Some(woken)
}

fn run_timer_thread() {
    let mut sleepers = locked(&SLEEPERS);
    loop {
        let now = clock::now();
        let next = sleepers.waiting.keys().next().map_or(TrialTime::NEVER, |(due, _)| *due);
        if next > now {
            let woken = EARLIEST_CHANGED.wait_timeout(sleepers, clock::duration(next - now));
            sleepers = woken.expect("nothing panics under this lock").0;
        } else if let Some((_, waker)) = sleepers.waiting.pop_first() {
            waker.send(()).ok();
        }
    }
}
