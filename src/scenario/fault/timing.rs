//! When a fault begins: at a time, or at an event.

use super::{Fault, Outage, Targets};
use crate::analysis::RequestEvent;
use crate::base::clock::Nanos;
use crate::base::units::{Count, Problems, Span};
use crate::load::{Load, Schedule};
use crate::scenario::source::join;

impl Fault {
    /// The time at which it begins, or from which it waits for its event.
    pub fn at(&self) -> Span {
        self.at.unwrap_or_default()
    }

    /// Which of its events it waits for, from 1.
    pub fn nth(&self) -> u64 {
        self.nth.map_or(1, |Count(nth)| nth)
    }

    /// Such as "at 5s", or "at commit 3 after 5s".
    pub fn timing(&self) -> String {
        match (self.when, self.at) {
            (None, _) => format!("at {}", self.at()),
            (Some(event), None) => format!("at {event} {}", self.nth()),
            (Some(event), Some(at)) => format!("at {event} {} after {at}", self.nth()),
        }
    }

    /// When it begins and ends, from the start of the clock. `None` if that depends on an event.
    pub fn window(&self) -> Option<(Nanos, Nanos)> {
        let at = self.at().nanos();
        self.when.is_none().then(|| (at, at + self.length().unwrap_or(Span::MAX).nanos()))
    }

    pub(super) fn check_timing(
        &self,
        load: &Load,
        targets: Targets<'_>,
        path: &str,
        problems: &mut Problems,
    ) {
        let mut add_if = |is_wrong, key, text| problems.add_if(is_wrong, &join(path, key), text);
        if self.when.is_none() {
            add_if(
                self.at.is_none(),
                "",
                "needs a time, such as `at = \"5s\"`, or an event, such as `when = \"commit\"`",
            );
            add_if(self.nth.is_some(), "nth", "counts events: add `when`, or remove it");
            add_if(
                self.stall.is_some(),
                "stall",
                "holds the request that is an event: add one, such as `when = \"call\"`",
            );
        } else {
            add_if(
                self.outage == Some(Outage::Work),
                "when",
                "cannot be used with `outage = \"work\"`: use `at`, or `outage = \"dependency\"`",
            );
            add_if(
                self.when == Some(RequestEvent::Call) && !targets.has_dependency,
                "when",
                "sees only the calls to a [dependency], and there is none: add that table, or choose another event",
            );
        }
        let load_length = match Schedule::of(load) {
            Some(schedule) => Some(schedule.length()),
            None => load.duration.map(Span::nanos).or(load.rate.is_none().then_some(0)),
        };
        let is_late = load_length.is_some_and(|length| self.at().nanos() >= length + load.drain.nanos());
        add_if(is_late, "at", "is after the load and its drain have ended: make it earlier");
    }
}
