//! The report file to which the user's own program appends a line for each event.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Result;

use crate::base::clock::{self, Epoch, MICROSECOND, Nanos, SECOND, TrialTime, UnixTime};
use crate::base::text;
use crate::journal::Journal;
use crate::journal::event::{Counter, Event, EventKind, Eviction, Stage};

const MAX_LINE_BYTES: u64 = 4096;

/// Turns the lines of a report file into a journal.
pub struct ReportFile {
    file: BufReader<File>,
    line: Vec<u8>,
    journal: Journal,
    epoch: Epoch,
    opened: TrialTime,
}

impl ReportFile {
    pub fn create(files: &Path) -> Result<ReportFile> {
        let path = files.with_extension("report");
        File::create(&path)?;
        let (file, journal) =
            (BufReader::new(File::open(path)?), Journal::create(&files.with_extension("journal"))?);
        Ok(ReportFile { file, line: Vec::new(), journal, epoch: Epoch::now(), opened: clock::now() })
    }

    /// Takes the whole lines written so far. One without its end may be cut short, and waits.
    pub fn catch_up(&mut self) -> Result<()> {
        // A program that writes without pause must not hold up the trial.
        let mut unread =
            self.file.get_ref().metadata()?.len() - std::io::Seek::stream_position(&mut self.file)?;
        while unread > 0 {
            let count =
                (&mut self.file).take(MAX_LINE_BYTES.min(unread)).read_until(b'\n', &mut self.line)?;
            unread = if count == 0 { 0 } else { unread - count as u64 };
            if self.line.ends_with(b"\n") {
                self.take_line();
                self.line.clear();
            }
            self.line.truncate(MAX_LINE_BYTES as usize);
        }
        Ok(())
    }

    fn take_line(&self) {
        let line = String::from_utf8_lossy(&self.line);
        let line = line.trim_start_matches('\u{feff}').trim();
        // A time in another unit would be decades off.
        let plausible = self.opened - SECOND..clock::now() + SECOND;
        match parse(line, self.epoch).filter(|event| plausible.contains(&event.at)) {
            Some(Event { at, kind }) => self.journal.record(at, kind),
            None if line.is_empty() => {}
            None => {
                self.journal.add(Counter::Garbled, 1);
                self.journal.note(&text::printable(&line.chars().take(80).collect::<String>()));
            }
        }
    }
}

fn parse(line: &str, epoch: Epoch) -> Option<Event> {
    let mut words = line.split_whitespace();
    let at = epoch.to_trial(UnixTime(words.next()?.parse::<Nanos>().ok()?.checked_mul(MICROSECOND)?));
    let (verb, number) = (words.next()?.to_lowercase(), words.next().map(str::parse::<u64>));
    let kind = match (verb.as_str(), number) {
        ("done", Some(Ok(id))) => EventKind::Done { id, timings: None },
        ("retried", Some(Ok(id))) => EventKind::Retried { id },
        ("expired", Some(Ok(id))) => EventKind::Expired { id, stage: Stage::Start },
        ("skipped", Some(Ok(id))) => EventKind::Skipped { id },
        ("assigned", Some(Ok(generation))) => EventKind::Assigned { generation: generation as i32 },
        ("evicted", None) => EventKind::Evicted(Eviction::Reported),
        _ => return None,
    };
    words.next().is_none().then_some(Event { at, kind })
}
