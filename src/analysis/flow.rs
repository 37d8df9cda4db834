//! Messages in and out over time: the backlog and the timeline.

use super::history::Sample;
use super::latency::Histogram;
use super::record::Interval;
use crate::clock::{MILLISECOND, Nanos, SECOND, seconds};

/// The most bins and intervals that a trial gets.
const BINS: Nanos = 500_000;
const INTERVALS: Nanos = 150;

pub struct Flow {
    start: Nanos,
    length: Nanos,
    bin: Nanos,
    /// By bin: messages that became due less those that settled; and those of them that were lost.
    net: Vec<i64>,
    lost: Vec<i64>,
    width: Nanos,
    intervals: Vec<(Interval, Histogram)>,
}

impl Flow {
    pub fn new(start: Nanos, end: Nanos) -> Flow {
        let length = (end - start).max(1);
        let widths = [100, 250, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 300_000]
            .map(|millis| millis * MILLISECOND);
        let width = widths.into_iter().find(|width| length / width < INTERVALS).unwrap_or(1800 * SECOND);
        let bin = (length / BINS / MILLISECOND + 1) * MILLISECOND;
        let bins = vec![0; (length / bin + 2) as usize];
        let intervals = vec![Default::default(); ((length - 1) / width + 1) as usize];
        Flow { start, length, bin, net: bins.clone(), lost: bins, width, intervals }
    }

    /// Bin 0 holds only what is due at the very start, so that a backlog is seen whole.
    fn bin_of(&self, at: Nanos) -> usize {
        ((at - self.start).clamp(0, self.length) as usize).div_ceil(self.bin as usize)
    }

    fn interval(&mut self, at: Nanos) -> &mut (Interval, Histogram) {
        &mut self.intervals[((at - self.start).clamp(0, self.length - 1) / self.width) as usize]
    }

    pub fn sent(&mut self, due: Nanos) {
        let bin = self.bin_of(due);
        self.net[bin] += 1;
        self.interval(due).0.offered += 1;
    }

    pub fn settled(&mut self, at: Nanos) {
        let bin = self.bin_of(at).max(1);
        self.net[bin] -= 1;
    }

    pub fn lost(&mut self, due: Nanos) {
        let bin = self.bin_of(due);
        self.lost[bin] += 1;
    }

    /// A message of the warm-up has no `latency`.
    pub fn done(&mut self, at: Nanos, latency: Option<Nanos>) {
        let (interval, histogram) = self.interval(at);
        interval.done += 1;
        latency.into_iter().for_each(|latency| histogram.record(latency));
    }

    fn backlog(&self) -> Vec<i64> {
        running_sum(self.net.iter().copied())
    }

    pub fn peak_backlog(&self) -> u64 {
        self.backlog().into_iter().max().unwrap_or(0).max(0) as u64
    }

    /// The backlog without lost messages, which no consumer will ever take off it.
    fn waiting(&self) -> Vec<i64> {
        running_sum(self.net.iter().zip(&self.lost).map(|(net, lost)| net - lost))
    }

    /// The least-squares slope of the backlog, in messages a second.
    pub fn growth(&self, from: Nanos, to: Nanos) -> Option<f64> {
        let waiting = self.waiting();
        let values = waiting.get(self.bin_of(from)..=self.bin_of(to)).filter(|values| values.len() > 2)?;
        let middle = (values.len() - 1) as f64 / 2.0;
        let offsets = (0..values.len()).map(|index| index as f64 - middle);
        let moment: f64 = offsets.clone().zip(values).map(|(offset, value)| offset * *value as f64).sum();
        Some(moment / offsets.map(|offset| offset * offset).sum::<f64>() / seconds(self.bin))
    }

    /// The longest time from a fault until the backlog, past its peak, was back within half as much
    /// again as its most in the 2 s before. `None` if it never was.
    pub fn recovery(&self, faults: &[Nanos]) -> Option<Nanos> {
        let waiting = self.waiting();
        let mut longest = None;
        for (index, fault) in faults.iter().enumerate() {
            let at = self.bin_of(*fault);
            let usual = waiting[self.bin_of(fault - 2 * SECOND)..=at].iter().max()? * 3 / 2 + 2;
            let next = faults.get(index + 1).map_or(waiting.len() - 1, |next| self.bin_of(*next));
            let peak = (at..=next).max_by_key(|bin| waiting[*bin])?;
            let back = if waiting[peak] <= usual {
                at
            } else {
                (peak..waiting.len()).find(|bin| waiting[*bin] <= usual)?
            };
            longest = longest.max(Some((back - at) as Nanos * self.bin));
        }
        longest
    }

    /// The timeline, and the latencies of all its intervals together.
    pub fn into_timeline(self, samples: &[Sample]) -> (Vec<Interval>, Histogram) {
        let (backlog, mut all) = (self.backlog(), Histogram::default());
        let mut timeline = Vec::new();
        for (index, (interval, histogram)) in (0..).zip(&self.intervals) {
            let (from, to) = (index * self.width, ((index + 1) * self.width).min(self.length));
            // The servers' last word, unless it is stale.
            let said = samples[..samples.partition_point(|sample| sample.at <= self.start + to)].last();
            let said = said.filter(|sample| self.start + to - sample.at < self.width.max(SECOND));
            all.add(histogram);
            timeline.push(Interval {
                time_s: seconds(to),
                interval_s: seconds(to - from),
                backlog: backlog[self.bin_of(self.start + to)].max(0) as u64,
                lag: said.and_then(|sample| sample.lag),
                queue_depth: said.and_then(|sample| sample.queue_depth),
                p50_ms: histogram.millis_at(50.0),
                p99_ms: histogram.millis_at(99.0),
                histogram: Some(histogram.clone()),
                ..*interval
            });
        }
        (timeline, all)
    }
}

fn running_sum(changes: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut sum = 0;
    let add = |change| {
        sum += change;
        sum
    };
    changes.map(add).collect()
}
