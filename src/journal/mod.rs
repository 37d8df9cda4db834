//! One scratch file per process, holding its counters and events.
//!
//! The writer stores into shared memory maps, so a record costs no system call and is in the page
//! cache, safe from SIGKILL, as soon as it is written. The layout is a page of counters followed by
//! segments. A segment opens with the length of the whole records in it. A record is the time since
//! the previous one and an `EventKind`, in postcard's encoding. Journals never outlive their trial.

pub mod event;
mod mapped;
mod reader;
mod writer;

pub use mapped::{ReadMap, ScratchMap};
pub use reader::{JournalReader, counters, note};
pub use writer::Journal;

const HEADER_BYTES: usize = 4096;
/// Where in the header the first error's text starts.
const NOTE_OFFSET: usize = 2048;
const SEGMENT_BYTES: usize = 256 * 1024;
const LENGTH_BYTES: usize = size_of::<i64>();

/// The memory that a journal adds to its process.
pub const RESIDENT_BYTES: u64 = (HEADER_BYTES + SEGMENT_BYTES) as u64;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::TrialTime;
    use crate::journal::event::{Counter, Event, EventKind};

    #[test]
    fn events_survive_a_writer_that_never_closes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let journal = Journal::create(&path).unwrap();
        let events: Vec<Event> = (0..200_000)
            .map(|id| Event {
                at: TrialTime((id as i64 * 7919) % 1000),
                kind: EventKind::Done { id, timings: None },
            })
            .collect();
        events.iter().for_each(|event| journal.record(event.at, event.kind));
        journal.add(Counter::Work, 5);
        std::mem::forget(journal);

        let read: Vec<Event> = JournalReader::open(&path).unwrap().map(Result::unwrap).collect();
        assert_eq!(read, events);
        assert_eq!(counters(&path)[Counter::Work], 5);
    }
}
