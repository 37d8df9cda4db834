//! The shape of recorded traffic, in labelled lines.

use super::words::{counted, duration, percent, rate};
use crate::base::units::{figure, grouped};
use crate::load::recording::shape::TrafficShape;

/// The rate over time is drawn with at most this many of these bars.
const MAX_BARS: usize = 60;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn shape(shape: &TrafficShape) -> Vec<(&'static str, String)> {
    vec![
        ("rate", rates(shape)),
        ("over time", bars(&shape.rates_per_s)),
        ("keys", keys(shape)),
        ("partitions", partitions(shape)),
        ("sizes", sizes(shape)),
    ]
}

pub fn rates(shape: &TrafficShape) -> String {
    let when = if shape.peak_at_s < 0.1 {
        "at the start".to_owned()
    } else {
        format!("after {}", duration(shape.peak_at_s))
    };
    format!(
        "{} in {}: mean {}, peak {} {when}",
        counted(shape.messages, "message"),
        duration(shape.seconds),
        rate(shape.mean_per_s()),
        rate(shape.peak_per_s)
    )
}

/// The hottest of a million keys may have far less than the least that `percent` shows.
pub fn share_figure(share: f64) -> String {
    if share < 0.001 { "under 0.1%".to_owned() } else { percent(share) }
}

/// A bar shows the highest rate of its steps, so that no burst is averaged away.
fn bars(rates: &[f64]) -> String {
    let highest = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
    let top = highest(rates);
    let bar = |steps: &[f64]| BARS[(highest(steps) / top * (BARS.len() - 1) as f64).round() as usize];
    rates.chunks(rates.len().div_ceil(MAX_BARS).max(1)).map(bar).collect()
}

fn keys(shape: &TrafficShape) -> String {
    if shape.keys == 0 {
        return "none".to_owned();
    }
    let hottest = shape.hottest_keys.iter().map(|(key, share)| format!("{key} ({})", share_figure(*share)));
    let keyless = match shape.keyless {
        0 => String::new(),
        count => format!("; {} without a key", counted(count, "message")),
    };
    format!("{}; hottest {}{keyless}", grouped(shape.keys), hottest.collect::<Vec<_>>().join(", "))
}

fn partitions(shape: &TrafficShape) -> String {
    if shape.partitions == 1 {
        return "1".to_owned();
    }
    let hottest = shape
        .hottest_partitions
        .iter()
        .map(|(partition, share)| format!("{partition} ({})", share_figure(*share)));
    format!("{}; hottest {}", grouped(shape.partitions as u64), hottest.collect::<Vec<_>>().join(", "))
}

fn sizes(shape: &TrafficShape) -> String {
    let values = shape.sizes.map(|sizes| {
        format!(
            "mean {} B, p99 {} B, largest {} B",
            figure(sizes.mean),
            grouped(sizes.p99),
            grouped(sizes.largest)
        )
    });
    let tombstones = (shape.tombstones > 0).then(|| counted(shape.tombstones, "tombstone"));
    values.into_iter().chain(tombstones).collect::<Vec<_>>().join("; ")
}
