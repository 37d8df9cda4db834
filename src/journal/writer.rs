//! Appends to a journal from any thread.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Mutex, MutexGuard, Once};

use super::mapped::MappedRegion;
use super::{HEADER_BYTES, LENGTH_BYTES, NOTE_OFFSET, SEGMENT_BYTES};
use crate::base::clock::{self, TrialTime};
use crate::journal::event::{Counter, EventKind};

const MAX_RECORD_BYTES: usize = 64;
/// One record in this many is timed, to learn what the journal costs.
const TIMING_SAMPLE_INTERVAL: i64 = 256;

/// The writer of a process's journal, which all of its threads share.
pub struct Journal {
    counters: MappedRegion,
    tail: Mutex<JournalTail>,
    noted: Once,
    has_one_thread: bool,
}

struct JournalTail {
    file: File,
    segment: MappedRegion,
    segments: usize,
    used: usize,
    previous: TrialTime,
    records: i64,
}

impl Journal {
    pub fn create(path: &Path) -> io::Result<Journal> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        let counters = MappedRegion::append(&file, 0, HEADER_BYTES)?;
        let segment = MappedRegion::append(&file, HEADER_BYTES, SEGMENT_BYTES)?;
        let tail = JournalTail {
            file,
            segment,
            segments: 1,
            used: LENGTH_BYTES,
            previous: TrialTime::ORIGIN,
            records: 0,
        };
        Ok(Journal { counters, tail: Mutex::new(tail), noted: Once::new(), has_one_thread: false })
    }

    /// Spares the atomic additions to the counters. Only one thread may then add to them.
    pub fn for_one_thread(self) -> Journal {
        Journal { has_one_thread: true, ..self }
    }

    pub fn record(&self, at: TrialTime, kind: EventKind) {
        self.append(&mut self.tail(), at, kind);
    }

    /// Records several events of one moment under one lock.
    pub fn record_all(&self, at: TrialTime, all: impl IntoIterator<Item = EventKind>) {
        let mut tail = self.tail();
        all.into_iter().for_each(|kind| self.append(&mut tail, at, kind));
    }

    pub fn add(&self, counter: Counter, amount: i64) {
        let word = self.counters.word(counter as usize);
        if self.has_one_thread {
            word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
        } else {
            word.fetch_add(amount, Relaxed);
        }
    }

    pub fn set(&self, counter: Counter, value: i64) {
        self.counters.word(counter as usize).store(value, Relaxed);
    }

    /// Keeps the text of the first error, for the report.
    pub fn note(&self, text: &str) {
        self.noted.call_once(|| {
            let kept = &text.as_bytes()[..text.len().min(HEADER_BYTES - NOTE_OFFSET)];
            self.tail().file.write_all_at(kept, NOTE_OFFSET as u64).expect("the header is already on disk");
        });
    }

    /// Blocks every later `record` for good. A message is recorded before it is committed, so a
    /// sealed process can finish nothing that the journal does not show.
    pub fn seal(&self) {
        std::mem::forget(self.tail());
    }

    fn tail(&self) -> MutexGuard<'_, JournalTail> {
        crate::base::sync::locked(&self.tail)
    }

    fn append(&self, tail: &mut JournalTail, at: TrialTime, kind: EventKind) {
        if tail.used + MAX_RECORD_BYTES > SEGMENT_BYTES {
            let start = clock::machine();
            tail.segment =
                MappedRegion::append(&tail.file, HEADER_BYTES + tail.segments * SEGMENT_BYTES, SEGMENT_BYTES)
                    .expect("room on the scratch disk for the journal");
            tail.segments += 1;
            tail.used = LENGTH_BYTES;
            self.add(Counter::Own, clock::machine() - start);
        }
        tail.records += 1;
        let start = (tail.records % TIMING_SAMPLE_INTERVAL == 0).then(clock::machine);

        let room = &mut tail.segment.bytes()[tail.used..];
        let record = (at - tail.previous, kind);
        tail.used += postcard::serialize_with_flavor(&record, ByteWriter { room, written: 0 })
            .expect("room for a record");
        tail.previous = at;
        tail.segment.word(0).store((tail.used - LENGTH_BYTES) as i64, Release);

        if let EventKind::Offered { id, count, .. } = kind {
            self.set(Counter::Ids, id as i64 + i64::from(count));
        }
        let counted = match kind {
            EventKind::Acked { .. } => Some(Counter::Acked),
            EventKind::Done { .. }
            | EventKind::Expired { .. }
            | EventKind::Skipped { .. }
            | EventKind::Archived { .. }
            | EventKind::Corrupted { .. } => Some(Counter::Settled),
            _ => None,
        };
        if let Some(counter) = counted {
            // The lock is held, so this needs no atomic addition.
            let word = self.counters.word(counter as usize);
            word.store(word.load(Relaxed) + 1, Relaxed);
        }
        if let Some(start) = start {
            // The cap keeps a sample that was preempted from counting hundreds of times.
            self.add(Counter::Own, (clock::machine() - start).min(100) * TIMING_SAMPLE_INTERVAL);
        }
    }
}

/// Writes a record byte by byte. postcard's own writer calls `memcpy` for each number, which costs more.
struct ByteWriter<'a> {
    room: &'a mut [u8],
    written: usize,
}

impl postcard::ser_flavors::Flavor for ByteWriter<'_> {
    type Output = usize;

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.room[self.written] = byte;
        self.written += 1;
        Ok(())
    }

    fn finalize(self) -> postcard::Result<usize> {
        Ok(self.written)
    }
}
