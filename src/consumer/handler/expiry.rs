//! Drops messages that are too old, by the record's timestamp against this process's clock.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::base::clock::{Nanos, TrialTime, UnixTime};
use crate::base::units::{Problems, Span};
use crate::consumer::{Context, Role};
use crate::journal::event::{EventKind, Stage};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expiry {
    /// The age past which a message is dropped.
    pub after: Span,
    /// Where the age is checked. A retry is always checked.
    #[serde(default = "both")]
    pub check: Vec<Check>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Fetch,
    Start,
}

fn both() -> Vec<Check> {
    vec![Check::Fetch, Check::Start]
}

impl Expiry {
    /// Whether a process in this role drops a message of this age at this stage.
    pub fn drops(&self, stage: Stage, role: Role, age: Nanos) -> bool {
        let checked = match stage {
            Stage::Fetch => self.check.contains(&Check::Fetch),
            Stage::Start => self.check.contains(&Check::Start),
            // The dead-letter worker is a last resort, however late.
            Stage::Retry => role != Role::DeadLetters,
        };
        checked && age > self.after.nanos()
    }

    pub fn check(&self, problems: &mut Problems) {
        problems.add_if(self.check.is_empty(), "expiry.check", "is empty: list \"fetch\", \"start\" or both");
        problems.add_if(self.after < Span::millis(1), "expiry.after", "must be at least 1ms");
    }
}

impl Job<'_> {
    /// Whether the check at fetch drops this message, which is then recorded.
    pub fn expires_at_fetch(&self, context: &Context) -> bool {
        expires(context, self, Stage::Fetch, self.fetched)
    }
}

pub fn expires(context: &Context, job: &Job<'_>, stage: Stage, now: TrialTime) -> bool {
    let Some(expiry) = context.setup.design.expiry.as_ref() else { return false };
    // A backlog is due when the clock starts, however long the start took.
    let born = context
        .setup
        .epoch
        .to_trial(UnixTime::from_millis(job.timestamp_ms))
        .max(context.control.start().unwrap_or_default());
    let expired = expiry.drops(stage, context.role, now - born);
    if expired {
        context.journal.record(now, EventKind::Expired { id: job.id, stage });
    }
    expired
}
