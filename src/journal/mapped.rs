//! Memory maps of scratch files, behind safe types.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};

use memmap2::{Mmap, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

const DISK_FULL: &str = "the scratch disk has no room for the audit: point LAGBENCH_SCRATCH at a larger disk";

/// A part of a journal file that only this process writes. The map is raw, because threads store
/// into its words at once, which a pointer taken from a shared slice does not allow.
pub struct MappedRegion(MmapRaw);

impl MappedRegion {
    /// Writes zeros first, so that a full disk is an error here and not a SIGBUS later.
    pub fn append(file: &File, offset: usize, length: usize) -> io::Result<MappedRegion> {
        assert!(offset.is_multiple_of(align_of::<AtomicI64>()), "a region must be aligned for its words");
        file.write_all_at(&vec![0; length], offset as u64)?;
        let mut options = MmapOptions::new();
        options.offset(offset as u64).len(length);
        options.map_raw(file).map(MappedRegion)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the file is in a private folder, has one writer and is never truncated. The borrow
        // of `self` rules out any other reference into the map.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len()) }
    }

    pub fn word(&self, index: usize) -> &AtomicI64 {
        assert!(index < self.0.len() / size_of::<i64>());
        // SAFETY: in bounds, and aligned because `append` checked the offset. The borrow
        // of `self` rules out a `bytes` slice at the same time.
        unsafe { AtomicI64::from_ptr(self.0.as_mut_ptr().cast::<i64>().add(index)) }
    }
}

/// A zeroed array that lives in a nameless file, so that it may be larger than memory.
pub struct ScratchMap(MmapMut);

impl ScratchMap {
    pub fn new(folder: &Path, length: usize) -> io::Result<ScratchMap> {
        let file = tempfile::tempfile_in(folder)?;
        reserve(&file, length.max(1)).map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                io::Error::new(error.kind(), DISK_FULL)
            }
            _ => error,
        })?;
        // SAFETY: the file has no name, so nothing else can change it.
        unsafe { MmapMut::map_mut(&file) }.map(ScratchMap)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.0
    }

    /// Hands the touched pages back to the page cache. The contents stay.
    pub fn release(&mut self) -> io::Result<()> {
        // SAFETY: on a shared file mapping this advice loses no data, and nothing is borrowed.
        unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) }
    }
}

/// A scratch file to read from, of which the process keeps only a few recent parts in memory.
pub struct ReadMap {
    map: Mmap,
    /// Which parts were read since the last release, and how many.
    touched: Vec<AtomicBool>,
    touched_count: AtomicUsize,
}

impl ReadMap {
    const CHUNK_BYTES: usize = 1 << 20;
    const MAX_RESIDENT_CHUNKS: usize = 48;

    pub fn open(path: &Path) -> io::Result<ReadMap> {
        // SAFETY: the file is in a private folder, and what is mapped of it is never written again or truncated.
        let map = unsafe { Mmap::map(&File::open(path)?) }?;
        let touched = (0..=map.len() / ReadMap::CHUNK_BYTES).map(|_| AtomicBool::new(false)).collect();
        Ok(ReadMap { map, touched, touched_count: AtomicUsize::new(0) })
    }

    pub fn get(&self, range: Range<usize>) -> &[u8] {
        for part in &self.touched[range.start / ReadMap::CHUNK_BYTES..=range.end / ReadMap::CHUNK_BYTES] {
            if !part.load(Relaxed) {
                if self.touched_count.fetch_add(1, Relaxed) >= ReadMap::MAX_RESIDENT_CHUNKS {
                    self.release();
                }
                part.store(true, Relaxed);
            }
        }
        &self.map[range]
    }

    fn release(&self) {
        // SAFETY: the mapping is read-only, so its pages come back from the file as they were. If the advice
        // fails, they only stay in memory.
        unsafe { self.map.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
        for part in &self.touched {
            part.store(false, Relaxed);
        }
        self.touched_count.store(0, Relaxed);
    }
}

/// Takes the room now, so that a full disk is an error here and not a SIGBUS later.
#[cfg(target_os = "linux")]
fn reserve(file: &File, length: usize) -> io::Result<()> {
    Ok(nix::fcntl::posix_fallocate(file, 0, length as libc::off_t)?)
}

#[cfg(not(target_os = "linux"))]
fn reserve(mut file: &File, length: usize) -> io::Result<()> {
    io::copy(&mut io::Read::take(io::repeat(0), length as u64), &mut file).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "aligned")]
    fn a_misaligned_region_is_refused() {
        MappedRegion::append(&tempfile::tempfile().unwrap(), 4, 64).ok();
    }

    #[test]
    #[should_panic(expected = "index <")]
    fn an_index_whose_byte_offset_overflows_is_refused() {
        MappedRegion::append(&tempfile::tempfile().unwrap(), 0, 64).unwrap().word(usize::MAX / 8 + 1);
    }
}
