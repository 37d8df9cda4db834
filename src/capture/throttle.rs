//! Rate limiting, progress and interruption of a capture's reads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::base::clock::{self, MILLISECOND, MachineTime, Nanos, SECOND};
use crate::base::text::normalized;
use crate::base::units::{Bandwidth, Rate};

/// The longest single wait, so that Ctrl-C is noticed promptly.
pub const MAX_WAIT: Duration = Duration::from_millis(100);
/// Time that was lost to a slow broker is made up only this far, so that no burst follows a pause.
const MAX_CREDIT: Nanos = 100 * MILLISECOND;
/// Shorter delays accumulate until they are worth a sleep.
const MIN_SLEEP: Nanos = 2 * MILLISECOND;
/// Progress is reported after this many records.
const PROGRESS_EVERY: u64 = 1024;

/// The value of `--max-rate`: records or bytes per second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadLimit {
    Records(Rate),
    /// Of keys and values, uncompressed.
    Bytes(Bandwidth),
}

impl ReadLimit {
    pub fn parse(text: &str) -> Result<ReadLimit, &'static str> {
        let squeezed = normalized(text);
        let limit = if squeezed.ends_with("b/s") {
            squeezed.parse().ok().map(ReadLimit::Bytes)
        } else {
            squeezed.parse().ok().filter(|rate| *rate >= Rate(1.0)).map(ReadLimit::Records)
        };
        limit.ok_or("write records or bytes a second, like 5000/s or 10MB/s, and at least 1/s")
    }

    /// The time that one record of this size uses up.
    fn cost(self, bytes: usize) -> Nanos {
        let seconds = match self {
            ReadLimit::Records(Rate(per_second)) => 1.0 / per_second,
            ReadLimit::Bytes(Bandwidth(per_second)) => bytes as f64 / per_second.0 as f64,
        };
        (seconds * SECOND as f64) as Nanos
    }
}

/// Holds a capture to its read limit, reports its progress, and notices Ctrl-C.
pub struct ReadThrottle<'a> {
    limit: Option<ReadLimit>,
    interrupt: &'a AtomicBool,
    /// Called with the number of records read so far.
    progress: &'a dyn Fn(u64),
    records: u64,
    next_allowed: MachineTime,
}

impl<'a> ReadThrottle<'a> {
    pub fn new(
        limit: Option<ReadLimit>,
        interrupt: &'a AtomicBool,
        progress: &'a dyn Fn(u64),
    ) -> ReadThrottle<'a> {
        ReadThrottle { limit, interrupt, progress, records: 0, next_allowed: clock::machine() }
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    pub fn report_progress(&self) {
        (self.progress)(self.records);
    }

    /// Counts a record that was read, and waits until the limit allows another.
    pub fn count(&mut self, bytes: usize) {
        self.records += 1;
        if self.records.is_multiple_of(PROGRESS_EVERY) {
            self.report_progress();
        }
        let Some(limit) = self.limit else { return };
        self.next_allowed = self.next_allowed.max(clock::machine() - MAX_CREDIT) + limit.cost(bytes);
        while let early @ MIN_SLEEP.. = self.next_allowed - clock::machine()
            && !self.is_interrupted()
        {
            self.report_progress();
            std::thread::sleep(Duration::from_nanos(early as u64).min(MAX_WAIT));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_in_records_or_in_bytes() {
        let cost = |text| ReadLimit::parse(text).map(|limit| limit.cost(500));
        assert_eq!(cost("2K / s"), Ok(MILLISECOND / 2));
        assert_eq!(cost("1 MB/s"), Ok(MILLISECOND / 2));
        for text in ["5000", "0/s", "0MB/s", "10MB", "fast"] {
            assert!(cost(text).is_err(), "{text}");
        }
    }
}
