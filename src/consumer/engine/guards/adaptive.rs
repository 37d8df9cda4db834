//! A limit on calls at once that rises by addition and falls by multiplication, as TCP's window does.

const FIRST_LIMIT: f64 = 10.0;
/// After each refusal or timeout.
const DECREASE: f64 = 0.9;

/// The current limit on calls at once under `adaptive = true`.
pub struct AdaptiveLimit {
    limit: f64,
    ceiling: f64,
    in_progress: f64,
}

impl AdaptiveLimit {
    pub fn new(ceiling: u64) -> AdaptiveLimit {
        let ceiling = ceiling as f64;
        AdaptiveLimit { limit: FIRST_LIMIT.min(ceiling), ceiling, in_progress: 0.0 }
    }

    pub fn is_reached(&self) -> bool {
        self.in_progress >= self.limit.floor()
    }

    pub fn begin(&mut self) {
        self.in_progress += 1.0;
    }

    /// It adds one for a whole limit's worth of successes. One for each success, as some libraries have it, runs
    /// far past the cliff before the first timeout comes back, and then half of the dependency's work is wasted.
    pub fn succeeded(&mut self) {
        let is_in_use = 2.0 * self.in_progress >= self.limit;
        if is_in_use {
            self.limit = (self.limit + self.limit.recip()).min(self.ceiling);
        }
    }

    pub fn overloaded(&mut self) {
        self.limit = (self.limit * DECREASE).max(1.0);
    }

    pub fn end(&mut self) {
        self.in_progress -= 1.0;
    }
}
