//! The shape of some traffic: its rate over time, its hottest keys and partitions, and its sizes.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// The peak is the busiest second that starts on a tenth of a second.
const BIN_MS: i64 = 100;
const BINS_IN_A_SECOND: i64 = 1000 / BIN_MS;
/// The rate over time has at most this many steps, each of whole seconds.
const MAX_STEPS: u64 = 120;
/// How many of the hottest keys and partitions are named.
const HOTTEST: usize = 3;

/// Statistics of some traffic: its rates, hottest keys and partitions, and sizes. It is saved in `run.json`, so a
/// field that is added later must have a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficShape {
    pub messages: u64,
    pub seconds: f64,
    /// The messages of the busiest second, and when that second began.
    pub peak_per_s: f64,
    pub peak_at_s: f64,
    /// The mean rate in each step of time. The last step may be shorter.
    pub rates_per_s: Vec<f64>,
    pub step_s: f64,
    /// Different keys, and messages that have none.
    pub keys: u64,
    pub keyless: u64,
    /// With their shares of all messages, the hottest first.
    pub hottest_keys: Vec<(String, f64)>,
    pub partitions: usize,
    pub hottest_partitions: Vec<(usize, f64)>,
    pub tombstones: u64,
    /// `None` if there are only tombstones.
    pub sizes: Option<ValueSizes>,
}

/// The bytes of the values. The percentile has three significant digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ValueSizes {
    pub mean: f64,
    pub p99: u64,
    pub largest: u64,
}

impl TrafficShape {
    pub fn mean_per_s(&self) -> f64 {
        self.messages as f64 / self.seconds
    }
}

/// Accumulates messages, in any order, into a [`TrafficShape`].
pub struct TrafficShapeBuilder {
    /// Messages by tenth of a second.
    bins: BTreeMap<i64, u64>,
    by_key: Vec<u32>,
    by_partition: Vec<u64>,
    keyless: u64,
    sizes: Histogram<u64>,
    bytes: u64,
    largest: u64,
}

impl TrafficShapeBuilder {
    pub fn new(partitions: usize) -> TrafficShapeBuilder {
        TrafficShapeBuilder {
            bins: BTreeMap::new(),
            by_key: Vec::new(),
            by_partition: vec![0; partitions],
            keyless: 0,
            sizes: Histogram::new(3).expect("three digits are allowed"),
            bytes: 0,
            largest: 0,
        }
    }

    /// `ms` is since 1970. Keys are numbered from 0 with few gaps, and a tombstone has no `size`.
    pub fn add(&mut self, ms: i64, partition: usize, key: Option<u32>, size: Option<u32>) {
        self.add_arrivals(ms, 1);
        self.add_alike(partition, key, size, 1);
    }

    /// Counts `count` arrivals at `ms`. The same messages must also be given to `add_alike`.
    pub fn add_arrivals(&mut self, ms: i64, count: u64) {
        *self.bins.entry(ms.div_euclid(BIN_MS)).or_default() += count;
    }

    /// Counts `count` messages with this partition, key and size, without their arrival times.
    pub fn add_alike(&mut self, partition: usize, key: Option<u32>, size: Option<u32>, count: u64) {
        self.by_partition[partition] += count;
        match key.map(|key| key as usize) {
            Some(key) => {
                self.by_key.resize(self.by_key.len().max(key + 1), 0);
                self.by_key[key] = self.by_key[key].saturating_add(count.try_into().unwrap_or(u32::MAX));
            }
            None => self.keyless += count,
        }
        if let Some(size) = size.map(u64::from) {
            self.sizes.record_n(size, count).expect("it grows as needed");
            self.bytes += size * count;
            self.largest = self.largest.max(size);
        }
    }

    /// The shape over a window of milliseconds that holds every message.
    pub fn finish_within(self, (from, to): (i64, i64), key_name: impl Fn(u32) -> String) -> TrafficShape {
        let messages: u64 = self.by_partition.iter().sum();
        let share = |count: u64| count as f64 / messages as f64;
        let seconds = (to - from) as f64 / 1e3;
        let (peak_bin, peak) = self.busiest_second();
        let step_s = (seconds.ceil() as u64).div_ceil(MAX_STEPS) as f64;
        let key_counts = self.by_key.iter().map(|count| u64::from(*count));
        TrafficShape {
            messages,
            seconds,
            // Traffic that lasts under a second has no second to count.
            peak_per_s: (peak as f64).max(messages as f64 / seconds),
            peak_at_s: (peak_bin * BIN_MS - from).max(0) as f64 / 1e3,
            rates_per_s: self.rates(from, seconds, step_s),
            step_s,
            keys: key_counts.clone().filter(|count| *count > 0).count() as u64,
            keyless: self.keyless,
            hottest_keys: hottest(key_counts)
                .map(|(key, count)| (key_name(key as u32), share(count)))
                .collect(),
            partitions: self.by_partition.len(),
            hottest_partitions: hottest(self.by_partition.iter().copied())
                .map(|(partition, count)| (partition, share(count)))
                .collect(),
            tombstones: messages - self.sizes.len(),
            sizes: (!self.sizes.is_empty()).then(|| ValueSizes {
                mean: self.bytes as f64 / self.sizes.len() as f64,
                p99: self.sizes.value_at_percentile(99.0).min(self.largest),
                largest: self.largest,
            }),
        }
    }

    /// The first bin of the busiest second, and the number of messages in that second.
    fn busiest_second(&self) -> (i64, u64) {
        let second_from = |bin: &i64| {
            let messages: u64 = self.bins.range(*bin..bin + BINS_IN_A_SECOND).map(|(_, count)| count).sum();
            (*bin, messages)
        };
        self.bins.keys().rev().map(second_from).max_by_key(|(_, messages)| *messages).unwrap_or_default()
    }

    fn rates(&self, from_ms: i64, seconds: f64, step_s: f64) -> Vec<f64> {
        // What is left over joins the last step if it is too short to have a rate of its own.
        let steps = ((seconds / step_s).round() as usize).max(1);
        let mut counts = vec![0; steps];
        for (bin, count) in &self.bins {
            let at_s = ((bin - from_ms.div_euclid(BIN_MS)) * BIN_MS) as f64 / 1e3;
            counts[((at_s / step_s) as usize).min(steps - 1)] += count;
        }
        let length = |step: usize| if step + 1 == steps { seconds - step as f64 * step_s } else { step_s };
        counts.into_iter().enumerate().map(|(step, count)| count as f64 / length(step)).collect()
    }
}

/// The places and counts of the highest few. Of equal ones, the first wins.
fn hottest(counts: impl Iterator<Item = u64>) -> impl Iterator<Item = (usize, u64)> {
    let mut best: Vec<(usize, u64)> = Vec::new();
    for (place, count) in counts.enumerate().filter(|(_, count)| *count > 0) {
        best.insert(best.partition_point(|(_, other)| *other >= count), (place, count));
        best.truncate(HOTTEST);
    }
    best.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_780_000_000_000;

    #[test]
    fn a_burst_on_one_key_shows_in_the_peak_the_rates_and_the_shares() {
        let mut counter = TrafficShapeBuilder::new(3);
        for index in (0..100).rev() {
            counter.add(START + 4500 + index * 10, 2, Some(7), Some(1000));
            counter.add(START + index * 100, 0, (index > 0).then_some(index as u32 % 2), Some(100));
        }
        counter.add(START + 9999, 0, Some(1), None);
        let shape = counter.finish_within((START, START + 10_000), |key| format!("k{key}"));
        assert_eq!(
            (shape.messages, shape.seconds, shape.peak_per_s, shape.peak_at_s),
            (201, 10.0, 110.0, 4.5)
        );
        assert_eq!(shape.rates_per_s, [10.0, 10.0, 10.0, 10.0, 60.0, 60.0, 10.0, 10.0, 10.0, 11.0]);
        assert_eq!((shape.keys, shape.keyless, shape.tombstones), (3, 1, 1));
        let expected = [("k7", 100.0), ("k1", 51.0), ("k0", 49.0)];
        assert_eq!(shape.hottest_keys, expected.map(|(key, count)| (key.to_owned(), count / 201.0)));
        assert_eq!(shape.hottest_partitions, [(0, 101.0 / 201.0), (2, 100.0 / 201.0)]);
        assert_eq!(shape.sizes, Some(ValueSizes { mean: 550.0, p99: 1000, largest: 1000 }));
    }

    #[test]
    fn a_long_window_has_few_steps_and_tombstones_have_no_size() {
        let mut counter = TrafficShapeBuilder::new(1);
        counter.add(START + 1_800_000, 0, None, None);
        let shape = counter.finish_within((START, START + 3_600_000), |_| String::new());
        assert_eq!((shape.rates_per_s.len(), shape.step_s, shape.rates_per_s[60]), (120, 30.0, 1.0 / 30.0));
        assert_eq!(shape.sizes, None);
    }
}
