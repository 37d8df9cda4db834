//! `[dependency]`: a real HTTP server that saturates, as a database or an API does.

mod idempotency;
mod server;
mod slots;

use std::sync::Arc;

use hyper::header::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::clock::{Nanos, seconds};
use crate::base::seed::{Purpose, Seed};
use crate::base::units::{Count, Problems, Rate, Span};
use crate::base::wait::Wait;
pub use idempotency::KeyUse;
pub use server::{DependencyTask, ServedRequest, serve};
pub use slots::{RefusedCall, Slots};

/// These headers tell the dependency which attempt it serves, so that it takes as long for every consumer.
pub const CALL_ID: &str = "lagbench-id";
pub const CALL_ATTEMPT: &str = "lagbench-attempt";
/// Marks a call whose body is a list of message ids, each of which is an idempotency key. One key for a whole batch
/// would not do, because redelivered messages are batched differently.
pub const CALL_KEYS: &str = "lagbench-keys";

/// A simulated database or API with limited capacity, which `work.call` calls over HTTP.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dependency {
    /// The time that it takes to serve a call.
    pub time: Wait,
    /// The number of calls that it serves at once. Unset, no limit.
    pub slots: Option<Count<1, 1_000_000>>,
    /// The number of calls that may wait for a slot. Further calls get 503. Unset, no limit.
    pub queue: Option<Count<0, 10_000_000>>,
    /// Added to a call's time for each other call that is in progress when it begins.
    pub slowdown: Span,
    /// Calls above this rate get 429 with `Retry-After`.
    pub rate_limit: Option<Rate>,
    /// The header with a call's idempotency key, such as "Idempotency-Key". A repeated key is answered, and has no
    /// second effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_header: Option<String>,
    /// The times of `time.samples` or `time.histogram`.
    #[serde(skip)]
    pub samples: Arc<Vec<Nanos>>,
}

impl Dependency {
    /// The service time of one call, before any slowdown.
    pub fn time_of(&self, seed: Seed, id: u64, attempt: u32) -> Nanos {
        self.time.draw(&self.samples, seed, Purpose::Dependency, id, attempt)
    }

    /// The most calls a second that it can serve, whatever its rate limit.
    pub fn capacity_per_s(&self) -> Option<f64> {
        let time = seconds(self.time.mean(&self.samples));
        let slowdown = seconds(self.slowdown.nanos());
        let with = |calls: f64| calls / (time + (calls - 1.0) * slowdown);
        let with_most = self.slots.map_or(slowdown.recip(), |slots| with(slots.0 as f64));
        // A slowdown that is longer than the time itself makes one call at a time the fastest.
        Some(with_most.max(with(1.0))).filter(|rate| rate.is_finite())
    }

    pub fn check(&self, problems: &mut Problems) {
        self.time.check("time", problems);
        problems.add_if(
            self.queue.is_some() && self.slots.is_none(),
            "queue",
            "applies only when every slot is taken: set `slots`",
        );
        problems.add_if(self.rate_limit.is_some_and(|rate| rate.0 == 0.0), "rate_limit", "must be above 0/s");
        if let Some(header) = &self.idempotency_header {
            let text = match header.parse::<HeaderName>() {
                Ok(name) if name == CALL_ID || name == CALL_ATTEMPT || name == CALL_KEYS => {
                    "is lagbench's own header: name your service's"
                }
                Ok(_) => return,
                Err(_) => "must be the name of an HTTP header, such as \"Idempotency-Key\"",
            };
            problems.add("idempotency_header", text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_follows_from_the_slots_the_time_and_the_slowdown() {
        let capacity = |table| toml::from_str::<Dependency>(table).unwrap().capacity_per_s().map(f64::round);
        assert_eq!(capacity("time = '50ms'\nslots = 10"), Some(200.0));
        assert_eq!(capacity("time = '41ms'\nslots = 10\nslowdown = '1ms'"), Some(200.0));
        assert_eq!(capacity("time = '50ms'\nslowdown = '2ms'"), Some(500.0));
        assert_eq!(capacity("time = '1ms'\nslowdown = '2ms'"), Some(1000.0));
        assert_eq!(capacity("time = '50ms'"), None);
    }
}
