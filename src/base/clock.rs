//! The clocks and the one timer that every process of a trial uses.

use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A length of time, in nanoseconds.
pub type Nanos = i64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// Defines the readings of one clock. They cannot be mixed up with another's, or with a length.
macro_rules! reading {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $type(pub Nanos);

        impl Sub for $type {
            type Output = Nanos;

            fn sub(self, earlier: $type) -> Nanos {
                self.0 - earlier.0
            }
        }

        impl Add<Nanos> for $type {
            type Output = $type;

            fn add(self, length: Nanos) -> $type {
                $type(self.0.saturating_add(length))
            }
        }

        impl Sub<Nanos> for $type {
            type Output = $type;

            fn sub(self, length: Nanos) -> $type {
                $type(self.0 - length)
            }
        }
    };
}

reading! {
    /// On this machine's monotonic clock, which all of its processes share.
    MachineTime
}
reading! {
    /// On the trial clock: the monotonic clock of the machine that was given the command.
    TrialTime
}
reading! {
    /// On the wall clock, since 1970.
    UnixTime
}

impl TrialTime {
    /// Before any reading.
    pub const ORIGIN: TrialTime = TrialTime(0);
    pub const NEVER: TrialTime = TrialTime(Nanos::MAX);
}

impl UnixTime {
    pub fn from_millis(millis: i64) -> UnixTime {
        UnixTime(millis * MILLISECOND)
    }

    pub fn millis(self) -> i64 {
        self.0 / MILLISECOND
    }
}

/// Converts between the trial clock and the wall clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Epoch(Nanos);

impl Epoch {
    /// For a prediction, whose wall clock is its trial clock.
    pub const ZERO: Epoch = Epoch(0);

    pub fn now() -> Epoch {
        Epoch(unix().0 - now().0)
    }

    pub fn to_unix(self, time: TrialTime) -> UnixTime {
        UnixTime(time.0 + self.0)
    }

    pub fn to_trial(self, time: UnixTime) -> TrialTime {
        TrialTime(time.0.saturating_sub(self.0))
    }
}

/// What this machine adds to its monotonic clock to read the trial clock.
static OFFSET: AtomicI64 = AtomicI64::new(0);

#[inline]
pub fn machine() -> MachineTime {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("a monotonic clock");
    MachineTime(time.tv_sec() * SECOND + time.tv_nsec())
}

#[inline]
pub fn now() -> TrialTime {
    TrialTime(machine().0 + OFFSET.load(Relaxed))
}

pub fn offset() -> Nanos {
    OFFSET.load(Relaxed)
}

pub fn set_offset(offset: Nanos) {
    OFFSET.store(offset, Relaxed);
}

pub fn unix() -> UnixTime {
    UnixTime(nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()))
}

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// A negative distance becomes zero.
pub fn duration(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.max(0) as u64)
}

pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / SECOND as f64
}

pub fn millis(nanos: Nanos) -> f64 {
    nanos as f64 / MILLISECOND as f64
}

/// Blocks for `asked` on average, and returns how long it took.
pub fn wait(asked: Nanos) -> Nanos {
    static TIMER: Timer = Timer::new();

    TIMER.wait(asked, |nanos| {
        let start = machine();
        std::thread::sleep(duration(nanos));
        machine() - start
    })
}

/// A sleeping thread wakes about 0.1 ms late, which is 10% of a 1 ms wait. Spinning away the rest
/// would cost a core per worker, so the timer learns the usual delay and asks for that much less.
/// What is still over or under, as when the host pauses, is made up in later waits, by a tenth of
/// each at most. Both corrections are capped: a host that is short of CPU must show as slow.
struct Timer {
    lead: AtomicI64,
    /// Time taken less time asked, so far.
    owed: AtomicI64,
}

impl Timer {
    const MAX_LEAD: Nanos = 250 * MICROSECOND;

    const fn new() -> Timer {
        Timer { lead: AtomicI64::new(50 * MICROSECOND), owed: AtomicI64::new(0) }
    }

    fn wait(&self, asked: Nanos, sleep: impl FnOnce(Nanos) -> Nanos) -> Nanos {
        let aim = asked - (self.owed.load(Relaxed) / 128).clamp(-asked / 10, asked / 10);
        let taken = sleep(aim - self.lead.load(Relaxed).min(asked / 2));
        let shift = |value: &AtomicI64, by: Nanos, least: Nanos, most: Nanos| {
            value.fetch_update(Relaxed, Relaxed, |old| Some((old + by).clamp(least, most))).ok();
        };
        shift(&self.lead, (taken - aim).min(4 * Timer::MAX_LEAD) / 32, 0, Timer::MAX_LEAD);
        shift(&self.owed, (taken - asked).min(20 * MILLISECOND), -SECOND, SECOND);
        taken
    }
}

/// Computes until this thread has used `asked` of CPU, however long the scheduler makes that take.
pub fn burn(asked: Nanos) {
    let used = || {
        let time = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("a thread CPU clock");
        nanos(time.into())
    };
    let until = used() + asked;
    while used() < until {
        for step in 0..256 {
            std::hint::black_box(step);
        }
    }
}

/// The median time that `request` takes, over a few tries.
pub fn median_round_trip<T, E>(mut request: impl FnMut() -> Result<T, E>) -> Result<Nanos, E> {
    let mut trips = [0; 9];
    for trip in &mut trips {
        let start = machine();
        request()?;
        *trip = machine() - start;
    }
    trips.sort_unstable();
    Ok(trips[trips.len() / 2])
}

/// Tries `probe` every `pause` until it answers or `limit` has passed.
pub fn poll<T>(limit: Duration, pause: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = machine() + nanos(limit);
    loop {
        let answer = probe();
        if answer.is_some() || machine() >= deadline {
            return answer;
        }
        std::thread::sleep(pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_of_1ms_waits(delay: impl Fn(Nanos) -> Nanos) -> f64 {
        let timer = Timer::new();
        let total: Nanos =
            (0..100_000).map(|turn| timer.wait(MILLISECOND, |nanos| nanos + delay(turn))).sum();
        total as f64 / 1e11
    }

    #[test]
    fn uneven_wake_ups_make_waits_neither_longer_nor_shorter() {
        let mean =
            mean_of_1ms_waits(|turn| if turn % 200 < 20 { 600 * MICROSECOND } else { 30 * MICROSECOND });
        assert!((mean - 1.0).abs() < 0.001, "{mean}");
    }

    #[test]
    fn a_host_that_is_always_late_shows_as_slow() {
        let mean = mean_of_1ms_waits(|_| MILLISECOND);
        assert!((mean - 1.65).abs() < 0.001, "{mean}");
    }
}
