//! Takes a file's records in any order, and puts them in the order of their replay.
//!
//! Contents go to a scratch file, so that a record takes 24 bytes of memory whatever its size.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::content::Content;
use super::facts::{Remark, Source};
use crate::base::text::excerpt;
use crate::base::units::grouped;

pub const MAX_RECORDS: usize = 50_000_000;
pub const MAX_RECORD_BYTES: usize = 8 << 20;
pub const NO_ROOM: &str = "cannot write to the scratch disk: make room, or set LAGBENCH_SCRATCH";
/// The year 3000. A larger timestamp is in another unit.
const LATEST_MS: i64 = 32_503_680_000_000;
const NO_TIME: i64 = -1;
const PLACE_BITS: u32 = 48;
/// Most contents are shorter, and so take one read.
const FIRST_READ: usize = 512;
const LENGTH: usize = size_of::<u32>();

/// When and where a record was written, as far as its file says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub ms: Option<i64>,
    pub partition: Option<u32>,
    pub offset: Option<i64>,
}

/// A record in memory.
#[derive(Clone, Copy)]
pub struct Slot {
    pub ms: i64,
    /// Its order in its partition: its offset or, without one, its time.
    rank: i64,
    /// Its partition, above the place of its content in the scratch file.
    packed: u64,
}

impl Slot {
    pub fn partition(self) -> u16 {
        (self.packed >> PLACE_BITS) as u16
    }

    fn log_order(&self) -> (u16, i64, u64) {
        (self.partition(), self.rank, self.packed)
    }
}

pub struct Spool {
    pub source: Source,
    /// The milliseconds of the whole recording, where only some of its records are added.
    pub recorded: Option<Range<i64>>,
    slots: Vec<Slot>,
    contents: BufWriter<File>,
    written: u64,
    encoded: Vec<u8>,
    /// Whether the first record has a partition, and an offset.
    first_names: Option<(bool, bool)>,
}

/// The records in the order of their replay.
pub struct Sorted {
    pub source: Source,
    pub recorded: Range<i64>,
    pub slots: Vec<Slot>,
    contents: File,
}

impl Spool {
    /// Room for the `most` records expected costs nothing until it is used, and growing would copy them all.
    pub fn new(scratch: &Path, most: usize) -> Result<Spool> {
        let mut slots = Vec::new();
        slots.try_reserve_exact(most.min(MAX_RECORDS)).ok();
        Ok(Spool {
            source: Source::default(),
            recorded: None,
            slots,
            contents: BufWriter::with_capacity(1 << 20, tempfile::tempfile_in(scratch).context(NO_ROOM)?),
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

    pub fn add(&mut self, position: Position, content: &Content<'_>) -> Result<()> {
        self.add_all([position], content)
    }

    /// Adds a record at each position, all with the same content.
    pub fn add_all(
        &mut self,
        positions: impl IntoIterator<Item = Position>,
        content: &Content<'_>,
    ) -> Result<()> {
        ensure!(content.bytes() <= MAX_RECORD_BYTES, "it is over the limit of 8MiB");
        for position in positions {
            let slot = self.slot(position)?;
            self.slots.push(slot);
        }
        self.encoded.clear();
        self.encoded = content.encode(std::mem::take(&mut self.encoded));
        self.contents.write_all(&(self.encoded.len() as u32).to_le_bytes()).context(NO_ROOM)?;
        self.contents.write_all(&self.encoded).context(NO_ROOM)?;
        self.written += (LENGTH + self.encoded.len()) as u64;
        Ok(())
    }

    fn slot(&mut self, Position { ms, partition, offset }: Position) -> Result<Slot> {
        ensure!(
            self.slots.len() < MAX_RECORDS,
            "it is past the limit of {} records: record a shorter time",
            grouped(MAX_RECORDS as u64)
        );
        let names = (partition.is_some(), offset.is_some());
        ensure!(
            *self.first_names.get_or_insert(names) == names,
            "it differs from the first record in having a partition or an offset: dump them all alike"
        );
        let ms = ms.unwrap_or(NO_TIME).max(NO_TIME);
        ensure!(ms <= LATEST_MS, "its timestamp {ms} is not in milliseconds since 1970");
        if let Some(partition) = partition {
            ensure!(partition <= u16::MAX.into(), "its partition {partition} is over the limit of 65,535");
            self.source.partitions = self.source.partitions.max(Some(partition as usize + 1));
        }
        // An offset means nothing without its partition.
        let rank = offset.filter(|_| partition.is_some()).unwrap_or(ms);
        Ok(Slot { ms, rank, packed: u64::from(partition.unwrap_or(0)) << PLACE_BITS | self.written })
    }

    pub fn sort(self) -> Result<Sorted> {
        let Spool { mut source, mut slots, .. } = self;
        ensure!(!slots.is_empty(), "it holds no record");
        slots.sort_unstable_by_key(Slot::log_order);
        if self.first_names == Some((true, true)) {
            let before = slots.len();
            slots.dedup_by_key(|slot| (slot.partition(), slot.rank));
            source
                .remarks
                .extend((slots.len() < before).then_some((Remark::Repeated, (before - slots.len()) as u64)));
        }
        for partition in slots.chunk_by_mut(|a, b| a.partition() == b.partition()) {
            fill_in_times(partition, &mut source)?;
            make_times_rise(partition);
        }
        slots.sort_unstable_by_key(|slot| (slot.ms, slot.log_order()));
        let recorded = self.recorded.unwrap_or(slots[0].ms..slots[slots.len() - 1].ms + 1);
        source.records = source.records.max(slots.len() as u64);
        source.seconds = (recorded.end - recorded.start) as f64 / 1e3;
        let contents = self.contents.into_inner().map_err(io::Error::from).context(NO_ROOM)?;
        Ok(Sorted { source, recorded, slots, contents })
    }
}

/// A record without a timestamp gets that of the one before it in its partition, or else of the first.
fn fill_in_times(partition: &mut [Slot], source: &mut Source) -> Result<()> {
    let first = partition.iter().map(|slot| slot.ms).find(|ms| *ms != NO_TIME);
    let mut previous = first.with_context(|| {
        format!("no record of partition {} has a timestamp, so none can be timed", partition[0].partition())
    })?;
    for slot in partition {
        if slot.ms == NO_TIME {
            slot.ms = previous;
            source.count(Remark::NoTimestamp);
        }
        previous = slot.ms;
    }
    Ok(())
}

/// Producers' clocks may run backwards. The records keep their order and share out their times again, so
/// that both each key's order and the count in each second stay as they were.
fn make_times_rise(partition: &mut [Slot]) {
    if !partition.is_sorted_by_key(|slot| slot.ms) {
        let mut times: Vec<i64> = partition.iter().map(|slot| slot.ms).collect();
        times.sort_unstable();
        for (slot, ms) in partition.iter_mut().zip(times) {
            slot.ms = ms;
        }
    }
}

impl Sorted {
    /// A record's encoded content, which is read into `buffer`.
    pub fn content<'a>(&self, slot: Slot, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let place = slot.packed & ((1 << PLACE_BITS) - 1);
        buffer.resize(buffer.len().max(FIRST_READ), 0);
        let read = self.contents.read_at(&mut buffer[..FIRST_READ], place)?;
        let length = buffer[..read].first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let end = LENGTH + u32::from_le_bytes(*length) as usize;
        if read < end {
            buffer.resize(buffer.len().max(end), 0);
            self.contents.read_exact_at(&mut buffer[read..end], place + read as u64)?;
        }
        Ok(&buffer[LENGTH..end])
    }
}
