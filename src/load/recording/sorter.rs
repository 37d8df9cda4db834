//! Takes a file's records in any order, and puts them in the order of their replay.
//!
//! Contents go to a scratch file, so that a record takes 24 bytes of memory whatever its size.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::content::RecordContent;
use super::info::{RecordingRemark, RecordingSource};
use crate::base::text::excerpt;
use crate::base::units::grouped;

pub const MAX_RECORDS: usize = 50_000_000;
pub const MAX_RECORD_BYTES: usize = 8 << 20;
pub const SCRATCH_WRITE_FAILED: &str = "cannot write to the scratch disk: make room, or set LAGBENCH_SCRATCH";
/// The year 3000. A larger timestamp is in another unit.
const MAX_TIMESTAMP_MS: i64 = 32_503_680_000_000;
const NO_TIME: i64 = -1;
const PLACE_BITS: u32 = 48;
/// Most contents are shorter, and so take one read.
const FIRST_READ_BYTES: usize = 512;
const LENGTH_BYTES: usize = size_of::<u32>();

/// When and where a record was written, as far as its file says.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordPosition {
    pub ms: Option<i64>,
    pub partition: Option<u32>,
    pub offset: Option<i64>,
}

/// The part of a record that is kept in memory for sorting.
#[derive(Clone, Copy)]
pub struct SortEntry {
    pub ms: i64,
    /// Its order in its partition: its offset or, without one, its time.
    rank: i64,
    /// The partition in the high bits, and the content's position in the scratch file in the low `PLACE_BITS`.
    packed: u64,
}

impl SortEntry {
    pub fn partition(self) -> u16 {
        (self.packed >> PLACE_BITS) as u16
    }

    fn log_order(&self) -> (u16, i64, u64) {
        (self.partition(), self.rank, self.packed)
    }
}

/// Collects the records of a recording, and sorts them into replay order.
pub struct RecordSorter {
    pub source: RecordingSource,
    /// The milliseconds of the whole recording, where only some of its records are added.
    pub recorded: Option<Range<i64>>,
    entries: Vec<SortEntry>,
    contents: BufWriter<File>,
    written: u64,
    encoded: Vec<u8>,
    /// Whether the first record has a partition, and an offset.
    first_names: Option<(bool, bool)>,
}

/// The records in the order of their replay.
pub struct SortedRecords {
    pub source: RecordingSource,
    pub recorded: Range<i64>,
    pub entries: Vec<SortEntry>,
    contents: File,
}

impl RecordSorter {
    /// Reserves memory for `max_records`: unused pages cost nothing, and growing would copy every entry.
    pub fn new(scratch: &Path, max_records: usize) -> Result<RecordSorter> {
        let mut entries = Vec::new();
        entries.try_reserve_exact(max_records.min(MAX_RECORDS)).ok();
        Ok(RecordSorter {
            source: RecordingSource::default(),
            recorded: None,
            entries,
            contents: BufWriter::with_capacity(
                1 << 20,
                tempfile::tempfile_in(scratch).context(SCRATCH_WRITE_FAILED)?,
            ),
            written: 0,
            encoded: Vec::new(),
            first_names: None,
        })
    }

    pub fn name_topic(&mut self, topic: &str) -> Result<()> {
        let first = self.source.topic.get_or_insert_with(|| topic.to_owned());
        ensure!(
            first == topic,
            "it is of the topic `{}`, and earlier ones are of `{}`: dump one topic",
            excerpt(topic),
            excerpt(first)
        );
        Ok(())
    }

    pub fn add(&mut self, position: RecordPosition, content: &RecordContent<'_>) -> Result<()> {
        self.add_all([position], content)
    }

    /// Adds a record at each position, all with the same content.
    pub fn add_all(
        &mut self,
        positions: impl IntoIterator<Item = RecordPosition>,
        content: &RecordContent<'_>,
    ) -> Result<()> {
        ensure!(content.bytes() <= MAX_RECORD_BYTES, "it is over the limit of 8MiB");
        for position in positions {
            let entry = self.entry(position)?;
            self.entries.push(entry);
        }
        self.encoded.clear();
        self.encoded = content.encode(std::mem::take(&mut self.encoded));
        self.contents.write_all(&(self.encoded.len() as u32).to_le_bytes()).context(SCRATCH_WRITE_FAILED)?;
        self.contents.write_all(&self.encoded).context(SCRATCH_WRITE_FAILED)?;
        self.written += (LENGTH_BYTES + self.encoded.len()) as u64;
        Ok(())
    }

    fn entry(&mut self, RecordPosition { ms, partition, offset }: RecordPosition) -> Result<SortEntry> {
        ensure!(
            self.entries.len() < MAX_RECORDS,
            "it is past the limit of {} records: record a shorter time",
            grouped(MAX_RECORDS as u64)
        );
        let names = (partition.is_some(), offset.is_some());
        ensure!(
            *self.first_names.get_or_insert(names) == names,
            "only some records have a partition or an offset: dump all of them with the same options"
        );
        let ms = ms.unwrap_or(NO_TIME).max(NO_TIME);
        ensure!(ms <= MAX_TIMESTAMP_MS, "its timestamp {ms} is not in milliseconds since 1970");
        if let Some(partition) = partition {
            ensure!(partition <= u16::MAX.into(), "its partition {partition} is over the limit of 65,535");
            self.source.partitions = self.source.partitions.max(Some(partition as usize + 1));
        }
        // An offset means nothing without its partition.
        let rank = offset.filter(|_| partition.is_some()).unwrap_or(ms);
        Ok(SortEntry { ms, rank, packed: u64::from(partition.unwrap_or(0)) << PLACE_BITS | self.written })
    }

    pub fn sort(self) -> Result<SortedRecords> {
        let RecordSorter { mut source, mut entries, .. } = self;
        ensure!(!entries.is_empty(), "it holds no record");
        entries.sort_unstable_by_key(SortEntry::log_order);
        if self.first_names == Some((true, true)) {
            let before = entries.len();
            entries.dedup_by_key(|entry| (entry.partition(), entry.rank));
            source.add(RecordingRemark::Repeated, (before - entries.len()) as u64);
        }
        for partition in entries.chunk_by_mut(|a, b| a.partition() == b.partition()) {
            fill_in_times(partition, &mut source)?;
            make_times_rise(partition);
        }
        entries.sort_unstable_by_key(|entry| (entry.ms, entry.log_order()));
        let recorded = self.recorded.unwrap_or(entries[0].ms..entries[entries.len() - 1].ms + 1);
        source.records = source.records.max(entries.len() as u64);
        source.seconds = (recorded.end - recorded.start) as f64 / 1e3;
        let contents = self.contents.into_inner().map_err(io::Error::from).context(SCRATCH_WRITE_FAILED)?;
        Ok(SortedRecords { source, recorded, entries, contents })
    }
}

/// A record without a timestamp gets that of the one before it in its partition, or else of the first.
fn fill_in_times(partition: &mut [SortEntry], source: &mut RecordingSource) -> Result<()> {
    let first = partition.iter().map(|entry| entry.ms).find(|ms| *ms != NO_TIME);
    let mut previous = first.with_context(|| {
        format!("no record of partition {} has a timestamp, so none can be timed", partition[0].partition())
    })?;
    for entry in partition {
        if entry.ms == NO_TIME {
            entry.ms = previous;
            source.count(RecordingRemark::NoTimestamp);
        }
        previous = entry.ms;
    }
    Ok(())
}

/// Producers' clocks may run backwards. This sorts the timestamps and leaves the records in place, which preserves
/// both each key's order and the count in each second.
fn make_times_rise(partition: &mut [SortEntry]) {
    if !partition.is_sorted_by_key(|entry| entry.ms) {
        let mut times: Vec<i64> = partition.iter().map(|entry| entry.ms).collect();
        times.sort_unstable();
        for (entry, ms) in partition.iter_mut().zip(times) {
            entry.ms = ms;
        }
    }
}

impl SortedRecords {
    /// A record's encoded content, which is read into `buffer`.
    pub fn content<'a>(&self, entry: SortEntry, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let place = entry.packed & ((1 << PLACE_BITS) - 1);
        buffer.resize(buffer.len().max(FIRST_READ_BYTES), 0);
        let read = self.contents.read_at(&mut buffer[..FIRST_READ_BYTES], place)?;
        let length = buffer[..read].first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let end = LENGTH_BYTES + u32::from_le_bytes(*length) as usize;
        if read < end {
            buffer.resize(buffer.len().max(end), 0);
            self.contents.read_exact_at(&mut buffer[read..end], place + read as u64)?;
        }
        Ok(&buffer[LENGTH_BYTES..end])
    }
}
