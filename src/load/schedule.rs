//! When each message of a paced load is due: a pure function of the load and the seed.
//!
//! Under a rate, message `n` is due when the rate's integral reaches its mark. Even marks are 0, 1, 2 and so
//! on; Poisson marks are sums of exponential draws.

use std::sync::Arc;

use super::Replay;
use super::settings::{ArrivalPattern, Load, LoadRate};
use crate::base::clock::{self, Nanos};
use crate::base::seed::{Purpose, Seed};

/// The due times of a paced load's messages.
pub enum Schedule {
    Rates(RateProfile),
    Replay(Arc<Replay>),
}

impl Schedule {
    /// `None` unless the load is paced, and for a replay whose file has not been read.
    pub fn of(load: &Load) -> Option<Schedule> {
        load.replayed.clone().map(Schedule::Replay).or_else(|| RateProfile::of(load).map(Schedule::Rates))
    }

    /// The number of messages; for Poisson arrivals over a duration, on average.
    pub fn expected(&self) -> f64 {
        match self {
            Schedule::Rates(profile) => profile.segments.iter().map(RateSegment::messages).sum(),
            Schedule::Replay(replay) => (replay.messages() * replay.rounds) as f64,
        }
    }

    pub fn mean_rate(&self) -> f64 {
        self.expected() / clock::seconds(self.length())
    }

    pub fn peak_rate(&self) -> f64 {
        match self {
            Schedule::Rates(profile) => {
                profile.segments.iter().map(|segment| segment.from.max(segment.to)).fold(0.0, f64::max)
            }
            Schedule::Replay(replay) => replay.shape.peak_per_s,
        }
    }

    /// For a count of Poisson arrivals, on average.
    pub fn length(&self) -> Nanos {
        match self {
            Schedule::Rates(profile) => nanos(profile.segments.iter().map(|segment| segment.lasts).sum()),
            Schedule::Replay(replay) => replay.length() * replay.rounds as Nanos,
        }
    }

    /// When the load ends with this seed.
    pub fn end(&self, seed: Seed) -> Nanos {
        match self {
            Schedule::Rates(
                profile @ RateProfile { messages: Some(_), arrivals: ArrivalPattern::Poisson, .. },
            ) => profile.times(seed).last().unwrap_or(0),
            _ => self.length(),
        }
    }

    /// The due times, from the start of the clock.
    pub fn times(&self, seed: Seed) -> Box<dyn Iterator<Item = Nanos> + '_> {
        match self {
            Schedule::Rates(profile) => Box::new(profile.times(seed)),
            Schedule::Replay(replay) => Box::new((0..replay.rounds).flat_map(move |round| {
                let start = round as Nanos * replay.length();
                (0..replay.messages()).map(move |message| start + replay.due(message))
            })),
        }
    }
}

/// A load's rate over time, as a sequence of steady or ramping segments.
pub struct RateProfile {
    segments: Vec<RateSegment>,
    arrivals: ArrivalPattern,
    /// Set if the load ends after a number of messages. Its only segment then lasts until all are sent.
    messages: Option<u64>,
}

/// A rate that changes linearly, in messages and seconds.
struct RateSegment {
    from: f64,
    to: f64,
    lasts: f64,
}

impl RateSegment {
    fn messages(&self) -> f64 {
        (self.from + self.to) / 2.0 * self.lasts
    }

    /// The time by which `mark` messages were due. This form of the root also holds without a slope.
    fn time_of(&self, mark: f64) -> f64 {
        let slope = (self.to - self.from) / self.lasts;
        let root = (self.from.powi(2) + 2.0 * slope * mark).max(0.0).sqrt();
        if mark > 0.0 { 2.0 * mark / (self.from + root) } else { 0.0 }
    }
}

impl RateProfile {
    fn of(load: &Load) -> Option<RateProfile> {
        let messages = load.messages.map(|count| count.0);
        let mut segments = Vec::new();
        if let Some(LoadRate::Rate(rate)) = load.rate {
            let lasts =
                load.duration.map_or(messages.unwrap_or(0) as f64 / rate.0, |span| span.0.as_secs_f64());
            segments.push(RateSegment { from: rate.0, to: rate.0, lasts });
        }
        for step in &load.steps {
            let from = step.rate.map_or(segments.last().map_or(0.0, |last| last.to), |rate| rate.0);
            let to = step.ramp_to.map_or(from, |rate| rate.0);
            segments.push(RateSegment { from, to, lasts: step.lasts.0.as_secs_f64() });
        }
        (!segments.is_empty()).then_some(RateProfile { segments, arrivals: load.arrivals, messages })
    }

    fn times(&self, seed: Seed) -> impl Iterator<Item = Nanos> {
        let mut segment = 0;
        let mut segment_start_s = 0.0;
        let mut earlier_messages = 0.0;
        let mut mark = 0.0;
        (0..self.messages.unwrap_or(u64::MAX)).map_while(move |index| {
            mark = match self.arrivals {
                ArrivalPattern::Even => index as f64,
                ArrivalPattern::Poisson => mark - (1.0 - seed.fraction(Purpose::Arrival, index, 0)).ln(),
            };
            loop {
                let current = self.segments.get(segment)?;
                let mark_in_segment = mark - earlier_messages;
                // The margin keeps rounding from adding a message at the very end.
                if self.messages.is_some() || mark_in_segment < current.messages() - 1e-6 {
                    return Some(nanos(segment_start_s + current.time_of(mark_in_segment)));
                }
                earlier_messages += current.messages();
                segment_start_s += current.lasts;
                segment += 1;
            }
        })
    }
}

fn nanos(seconds: f64) -> Nanos {
    (seconds * clock::SECOND as f64).round() as Nanos
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::{MILLISECOND, SECOND};
    use serde_json::json;

    fn times(load: serde_json::Value, repeat: u32) -> Vec<Nanos> {
        Schedule::of(&serde_json::from_value(load).unwrap()).unwrap().times(Seed::new(1, repeat)).collect()
    }

    #[test]
    fn a_steady_load_is_evenly_spaced() {
        let due = times(json!({ "rate": "200/s", "duration": "3s" }), 1);
        assert_eq!(due, (0..600).map(|index| index * 5 * MILLISECOND).collect::<Vec<_>>());
    }

    #[test]
    fn a_ramp_after_a_pause_sends_its_integral() {
        let steps = json!([
            { "rate": "10/s", "lasts": "1s" }, { "rate": "0/s", "lasts": "1s" }, { "ramp_to": "400/s", "lasts": "2s" }
        ]);
        let due = times(json!({ "steps": steps }), 1);
        let in_second = |second| due.iter().filter(|at| **at / SECOND == second).count();
        assert_eq!([0, 1, 2, 3].map(in_second), [10, 0, 100, 300]);
        assert!(due.is_sorted());
    }

    #[test]
    fn poisson_gaps_are_exponential_and_follow_the_seed() {
        let load = json!({ "rate": "1000/s", "messages": 50_000, "arrivals": "poisson" });
        let due = times(load.clone(), 1);
        let long = due.windows(2).filter(|pair| pair[1] - pair[0] > MILLISECOND).count();
        assert_eq!(due.len(), 50_000);
        assert!((long as f64 / 50_000.0 - (-1.0_f64).exp()).abs() < 0.01);
        assert_eq!(due, times(load.clone(), 1));
        assert_ne!(due, times(load, 2));
    }
}
