//! Heavier and longer variants of a load, for finding a consumer's headroom.

use std::sync::Arc;

use super::settings::{FACTOR_RANGE, RateStep};
use super::{Load, LoadRate, Schedule};
use crate::base::units::{Count, Rate, Span};

impl Load {
    /// The load with `factor` times the messages in the same time. `None` if its rate is "max", or if a replay would
    /// exceed a limit.
    pub fn times(&self, factor: f64) -> Option<Load> {
        let faster = |Rate(rate)| Rate(rate * factor);
        let more = |count: u64| (count as f64 * factor).round().max(count.min(1) as f64) as u64;
        if let Some(replay) = &self.replayed {
            return self.replayed_at(replay.unscaled_per_s() * replay.settings.scale * factor);
        }
        let mut load = self.clone();
        match self.rate {
            Some(LoadRate::Max) => return None,
            Some(LoadRate::Rate(rate)) => load.rate = Some(LoadRate::Rate(faster(rate))),
            None if self.steps.is_empty() => load.backlog = Count(more(self.backlog.0)),
            None => {}
        }
        load.messages = self.messages.map(|count| Count(more(count.0)));
        for step in &mut load.steps {
            *step = RateStep { rate: step.rate.map(faster), ramp_to: step.ramp_to.map(faster), ..*step };
        }
        Some(load)
    }

    /// The same replay, scaled to this mean rate. `None` without a replay, or if it would exceed a limit.
    pub fn replayed_at(&self, per_second: f64) -> Option<Load> {
        let scaled = self.replayed.as_ref()?.at_rate(per_second).ok()?;
        Some(Load { scale: Some(scaled.settings.scale), replayed: Some(Arc::new(scaled)), ..self.clone() })
    }

    /// Applies `scale` to a load that is not a replay, if the load can be scaled.
    pub fn apply_scale(&mut self) {
        let scale = self.scale.filter(|scale| self.replay.is_none() && FACTOR_RANGE.contains(scale));
        if let Some(scaled) = scale.and_then(|scale| self.times(scale)) {
            *self = Load { scale: None, ..scaled };
        }
    }

    /// The load lasting `times` as long. `None` unless it has one steady rate and would stay within 24 h.
    pub fn longer(&self, times: u32) -> Option<Load> {
        let length = Schedule::of(self).filter(|_| self.rate.is_some())?.length();
        (length * i64::from(times) <= Span::MAX.nanos()).then(|| Load {
            duration: self.duration.map(|span| Span(span.0 * times)),
            messages: self.messages.map(|count| Count(count.0 * u64::from(times))),
            ..self.clone()
        })
    }
}
