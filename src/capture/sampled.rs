//! Captures a window that is too large to read. Offsets tell how many records each partition had in
//! each slice of time, and the first few of those lend their keys and sizes to the rest.

use std::ops::Range;

use anyhow::Result;

use super::pace::Pacer;
use super::peek;
use super::plan::Plan;
use super::scan::{Scan, Scanned};
use super::traffic_file::TrafficFile;
use crate::kafka::TopicReader;
use crate::load::recording::capture_format::Sample;

const SECOND_MS: i64 = 1000;
/// Each slice costs a look-up and a fetch, one after another.
const MAX_SLICES: usize = 3600;
/// Each slice of each partition costs its broker a search on disk.
const MAX_SEARCHES: usize = 200_000;
/// Fewer would say too little of a quiet slice's keys. It gives way to a low `--sample-above`.
const FEWEST_TAKEN: usize = 10;
/// They are held in memory until their number is known.
const MAX_TAKEN: usize = 10_000;
/// Producers' clocks differ a little, which leaves a few records behind the last slice.
const MAX_STRAGGLERS: usize = 1000;

/// Whole seconds that cover the traffic.
#[derive(Debug, PartialEq)]
pub struct Slices {
    pub from: i64,
    pub length: i64,
    count: u32,
}

impl Slices {
    /// They start on a whole second, unless that is before `earliest`.
    fn over(busy: Range<i64>, earliest: i64, partitions: usize) -> Slices {
        let from = (busy.start - busy.start % SECOND_MS).max(earliest);
        let seconds = ((busy.end - from) as u64).div_ceil(SECOND_MS as u64);
        let most = (MAX_SEARCHES / partitions).clamp(1, MAX_SLICES) as u64;
        let each = seconds.div_ceil(most);
        Slices { from, length: each as i64 * SECOND_MS, count: seconds.div_ceil(each) as u32 }
    }

    fn start(&self, slice: u32) -> i64 {
        self.from + self.length * i64::from(slice)
    }
}

pub struct Sampling {
    pub slices: Slices,
    /// It fetches about one sample at a time.
    reader: TopicReader,
    fewest_taken: usize,
}

impl Sampling {
    /// Slices only the part of the window that has traffic, as the ends of each partition show it.
    pub fn prepare(plan: &Plan, pacer: &mut Pacer<'_>) -> Result<Sampling> {
        let window = plan.request.window;
        let peeked = peek::both_ends(plan.source(&plan.peeker), &plan.ranges, pacer)?;
        let stamps = || peeked.iter().map(|record| record.ms);
        let first = stamps().filter(|&stamp| window.holds(stamp)).min().unwrap_or(window.from);
        let end = stamps().max().filter(|&last| window.holds(last)).map_or(window.to, |last| last + 1);
        let slices = Slices::over(first..end, window.from, plan.partitions());

        let bytes: usize = peeked.iter().map(|it| it.key_size as usize + it.size.unwrap_or(0) as usize).sum();
        let each = plan.request.sample_above as usize / slices.count as usize / plan.partitions();
        let reader = plan.reader(each * (bytes / peeked.len().max(1)), each)?;
        Ok(Sampling { slices, reader, fewest_taken: each.clamp(1, FEWEST_TAKEN) })
    }
}

pub fn read(plan: &Plan, sampling: &Sampling, pacer: &mut Pacer<'_>, file: &mut TrafficFile) -> Result<()> {
    let Sampling { slices, reader, fewest_taken } = sampling;
    let mut source = plan.source(reader);
    source.window.from = slices.from;
    let share = plan.request.sample_above as f64 / plan.offsets() as f64;
    let mut starts: Vec<i64> = plan.ranges.iter().map(|range| range.start).collect();
    let mut was_empty = vec![true; plan.partitions()];
    for slice in 0..slices.count {
        let stops = plan.peeker.offsets_at(slices.start(slice + 1).min(source.window.to), &plan.ends)?;
        let mut scans = Vec::new();
        for (partition, stop) in stops.into_iter().enumerate() {
            let offsets = starts[partition]..stop.max(starts[partition]);
            starts[partition] = offsets.end;
            let follows_gap = std::mem::replace(&mut was_empty[partition], offsets.is_empty());
            scans.push((Scan::start(source, partition, offsets)?, follows_gap));
        }
        let mut records = Vec::new();
        for (partition, (mut scan, follows_gap)) in (0..).zip(scans) {
            let wanted = (scan.offsets_left() as f64 * share).ceil() as usize;
            let mut taken = take(&mut scan, wanted.clamp(*fewest_taken, MAX_TAKEN), pacer)?;
            if follows_gap && is_misplaced(&taken, &scan, slices.start(slice)) && !scan.is_over() {
                file.tally.misled_partitions.insert(partition);
                taken.drain(..).try_for_each(|scanned| file.write(scanned))?;
                copy(&mut scan, pacer, file)?;
            }
            let rest = if scan.is_over() { 0.0 } else { scan.offsets_left() as f64 * scan.seen.density() };
            mark_as_samples(&mut taken, slice, rest.round() as u64);
            file.tally.seen += scan.seen;
            records.append(&mut taken);
        }
        if pacer.is_interrupted() {
            return Ok(());
        }
        records.into_iter().try_for_each(|scanned| file.write(scanned))?;
    }
    // What follows a record from a clock that is ahead was in no slice.
    for (partition, (&start, &end)) in starts.iter().zip(&plan.ends).enumerate() {
        let mut scan = Scan::start(source, partition, start..end)?;
        if copy(&mut scan, pacer, file)? > MAX_STRAGGLERS {
            file.tally.misled_partitions.insert(partition as u32);
        }
        file.tally.seen += scan.seen;
    }
    Ok(())
}

fn take(scan: &mut Scan<'_>, most: usize, pacer: &mut Pacer<'_>) -> Result<Vec<Scanned>> {
    std::iter::from_fn(|| scan.next(pacer).transpose()).take(most).collect()
}

/// Writes all that is left of a scan, and returns how many records that was.
fn copy(scan: &mut Scan<'_>, pacer: &mut Pacer<'_>, file: &mut TrafficFile) -> Result<usize> {
    let mut count = 0;
    while let Some(scanned) = scan.next(pacer)? {
        file.write(scanned)?;
        count += 1;
    }
    Ok(count)
}

/// A broker finds the first record with at least a given time. So one record from a clock that is
/// ahead makes the slices up to its time look empty, and puts all their records in its own.
fn is_misplaced(taken: &[Scanned], scan: &Scan<'_>, slice_start: i64) -> bool {
    let in_slice = taken.iter().filter(|scanned| scanned.record.ms >= slice_start).count() as u64;
    2 * in_slice < scan.seen.records
}

/// `rest` is how many records of the slice were not read.
fn mark_as_samples(taken: &mut [Scanned], slice: u32, rest: u64) {
    let count = taken.len() as u32;
    for (index, scanned) in (0..).zip(taken).filter(|_| rest > 0) {
        scanned.record.sample =
            Some(Sample { slice, messages: u64::from(count) + rest, taken: count, index });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_are_seconds_until_there_would_be_too_many() {
        assert_eq!(Slices::over(5_300..7_001, 0, 6), Slices { from: 5000, length: 1000, count: 3 });
        assert_eq!(Slices::over(5_300..7_001, 5_100, 6), Slices { from: 5100, length: 1000, count: 2 });
        assert_eq!(Slices::over(0..86_400_000, 0, 6), Slices { from: 0, length: 24_000, count: 3600 });
        assert_eq!(Slices::over(0..3_600_000, 0, 1000), Slices { from: 0, length: 18_000, count: 200 });
    }
}
