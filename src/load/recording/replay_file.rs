//! The records of a replay in order, in one scratch file that each process maps instead of loading.
//!
//! The file has a row for each record, their contents, the number of each record's key, and the first
//! record of each key. Keys are numbered from the most common.

use std::cmp::Reverse;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::content::RecordContent;
use crate::base::process::Scratch;
use crate::journal::ReadMap;

/// A row's fields, and the end of its content.
const INDEX_ENTRY_BYTES: usize = 18;
const NUMBER_BYTES: usize = size_of::<u32>();
/// In place of a key's number, or of the size of a tombstone.
const NONE: u32 = u32::MAX;

/// The time, partition and size of one record in a replay file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IndexEntry {
    /// From the start of the window.
    pub ms: u32,
    pub partition: u16,
    /// Of the value. A tombstone has none.
    pub size: Option<u32>,
}

/// The sizes of a replay file's sections, which a process needs in order to open it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReplayFileLayout {
    pub records: usize,
    pub keys: u32,
    content_bytes: usize,
}

impl ReplayFileLayout {
    fn contents(self) -> usize {
        self.records * INDEX_ENTRY_BYTES
    }

    fn key_numbers(self) -> usize {
        self.contents() + self.content_bytes
    }

    fn first_records(self) -> usize {
        self.key_numbers() + self.records * NUMBER_BYTES
    }
}

/// A memory-mapped file of the records to replay, in the order in which they are sent.
pub struct ReplayFile {
    pub layout: ReplayFileLayout,
    map: ReadMap,
    path: PathBuf,
    /// Set in the process that wrote the file. Dropping it deletes the file.
    _folder: Option<Scratch>,
}

impl ReplayFile {
    pub fn open(path: &Path, layout: ReplayFileLayout) -> io::Result<ReplayFile> {
        Ok(ReplayFile { layout, map: ReadMap::open(path)?, path: path.to_owned(), _folder: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn index_entry(&self, record: usize) -> IndexEntry {
        let size = u32::from_le_bytes(self.field(record * INDEX_ENTRY_BYTES + 4));
        IndexEntry {
            ms: u32::from_le_bytes(self.field(record * INDEX_ENTRY_BYTES)),
            size: (size != NONE).then_some(size),
            partition: u16::from_le_bytes(self.field(record * INDEX_ENTRY_BYTES + 8)),
        }
    }

    pub fn content(&self, record: usize) -> RecordContent<'_> {
        RecordContent::decode(self.encoded(record))
    }

    pub fn key_number(&self, record: usize) -> Option<u32> {
        let number = u32::from_le_bytes(self.field(self.layout.key_numbers() + record * NUMBER_BYTES));
        (number != NONE).then_some(number)
    }

    pub fn key_of_record(&self, record: usize) -> Option<&[u8]> {
        RecordContent::decode_key(self.encoded(record))
    }

    pub fn key(&self, number: u32) -> &[u8] {
        let first =
            u32::from_le_bytes(self.field(self.layout.first_records() + number as usize * NUMBER_BYTES));
        self.key_of_record(first as usize).unwrap_or_default()
    }

    fn encoded(&self, record: usize) -> &[u8] {
        let end_of = |record: usize| u64::from_le_bytes(self.field(record * INDEX_ENTRY_BYTES + 10)) as usize;
        let start = record.checked_sub(1).map_or(0, end_of);
        self.map.get(self.layout.contents() + start..self.layout.contents() + end_of(record))
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.map.get(at..at + N).try_into().expect("it has that length")
    }
}

/// Writes a [`ReplayFile`] one record at a time.
pub struct ReplayFileWriter {
    folder: Scratch,
    path: PathBuf,
    layout: ReplayFileLayout,
    index: BufWriter<File>,
    rest: BufWriter<File>,
}

impl ReplayFileWriter {
    /// Exactly so many `records` must be pushed.
    pub fn new(folder: Scratch, records: usize) -> io::Result<ReplayFileWriter> {
        let path = folder.path().join("replay");
        let layout = ReplayFileLayout { records, keys: 0, content_bytes: 0 };
        let index = BufWriter::with_capacity(1 << 20, File::create_new(&path)?);
        let mut rest = BufWriter::with_capacity(1 << 20, File::options().write(true).open(&path)?);
        rest.seek(SeekFrom::Start(layout.contents() as u64))?;
        Ok(ReplayFileWriter { folder, path, layout, index, rest })
    }

    pub fn push(&mut self, index_entry: IndexEntry, encoded_content: &[u8]) -> io::Result<()> {
        self.layout.content_bytes += encoded_content.len();
        self.index.write_all(&index_entry.ms.to_le_bytes())?;
        self.index.write_all(&index_entry.size.unwrap_or(NONE).to_le_bytes())?;
        self.index.write_all(&index_entry.partition.to_le_bytes())?;
        self.index.write_all(&(self.layout.content_bytes as u64).to_le_bytes())?;
        self.rest.write_all(encoded_content)
    }

    pub fn finish(mut self) -> io::Result<ReplayFile> {
        self.index.flush()?;
        self.rest.flush()?;
        let (numbers, first_records) = number_keys(&ReplayFile::open(&self.path, self.layout)?);
        for word in numbers.iter().chain(&first_records) {
            self.rest.write_all(&word.to_le_bytes())?;
        }
        self.rest.flush()?;
        let layout = ReplayFileLayout { keys: first_records.len() as u32, ..self.layout };
        Ok(ReplayFile { _folder: Some(self.folder), ..ReplayFile::open(&self.path, layout)? })
    }
}

/// The number of each record's key, and the first record of each key.
///
/// It sorts 64-bit hashes, as a table of ten million keys would take several times the memory. Two of so
/// many collide once in 400,000 files, and are then only counted as one: each record keeps its own bytes.
fn number_keys(replay_file: &ReplayFile) -> (Vec<u32>, Vec<u32>) {
    let records = replay_file.layout.records;
    let mut hashed: Vec<([u32; 2], u32)> = Vec::with_capacity(records);
    for record in 0..records {
        if let Some(key) = replay_file.key_of_record(record) {
            let mut hasher = DefaultHasher::new();
            hasher.write(key);
            let hash = hasher.finish();
            hashed.push(([(hash >> 32) as u32, hash as u32], record as u32));
        }
    }
    hashed.sort_unstable();
    let same_keys = || hashed.chunk_by(|a, b| a.0 == b.0);
    let mut keys: Vec<(Reverse<u32>, u32)> = Vec::with_capacity(same_keys().count());
    keys.extend(same_keys().map(|same| (Reverse(same.len() as u32), same[0].1)));
    keys.sort_unstable();

    let mut numbers = vec![NONE; records];
    for (number, (_, first_record)) in (0..).zip(&keys) {
        numbers[*first_record as usize] = number;
    }
    for same in same_keys() {
        let number = numbers[same[0].1 as usize];
        for (_, record) in same {
            numbers[*record as usize] = number;
        }
    }
    (numbers, keys.into_iter().map(|(_, first_record)| first_record).collect())
}
