//! Reads a journal: its counters at any time, its events once the writer has gone.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{HEADER_BYTES, LENGTH_BYTES, NOTE_OFFSET, SEGMENT_BYTES};
use crate::base::clock::{Nanos, TrialTime};
use crate::journal::event::{COUNTERS, Counters, Event, EventKind};

/// All zeros until the process has made its journal.
pub fn counters(path: &Path) -> Counters {
    let mut words = [[0; LENGTH_BYTES]; COUNTERS];
    match File::open(path).and_then(|mut file| file.read_exact(words.as_flattened_mut())) {
        Ok(()) => Counters(words.map(i64::from_ne_bytes)),
        Err(_) => Counters::default(),
    }
}

/// The first error that the process met and survived.
pub fn note(path: &Path) -> Option<String> {
    let mut bytes = [0; HEADER_BYTES - NOTE_OFFSET];
    File::open(path).ok()?.read_exact_at(&mut bytes, NOTE_OFFSET as u64).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned()).filter(|text| !text.is_empty())
}

/// An iterator over the events of a journal file.
pub struct JournalReader {
    file: File,
    segment: Vec<u8>,
    position: usize,
    previous: TrialTime,
}

impl JournalReader {
    pub fn open(path: &Path) -> io::Result<JournalReader> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
        Ok(JournalReader { file, segment: Vec::new(), position: 0, previous: TrialTime::ORIGIN })
    }

    /// Loads the next segment. A short one was still being zeroed when the writer died.
    fn advance(&mut self) -> io::Result<bool> {
        self.segment.clear();
        (&mut self.file).take(SEGMENT_BYTES as u64).read_to_end(&mut self.segment)?;
        let length = self.segment.first_chunk().map_or(0, |word| i64::from_ne_bytes(*word));
        self.segment.truncate(LENGTH_BYTES + length as usize);
        self.position = LENGTH_BYTES;
        Ok(length > 0)
    }
}

impl Iterator for JournalReader {
    type Item = io::Result<Event>;

    fn next(&mut self) -> Option<io::Result<Event>> {
        if self.position >= self.segment.len() {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
        let record = postcard::take_from_bytes::<(Nanos, EventKind)>(&self.segment[self.position..]);
        Some(record.map_err(io::Error::other).map(|((since, kind), rest)| {
            self.position = self.segment.len() - rest.len();
            self.previous = self.previous + since;
            Event { at: self.previous, kind }
        }))
    }
}
