//! What `run.json` saves about a share group: its polls and locks, and the causes and warnings found from them.

use serde::{Deserialize, Serialize};

use super::summary::Limit;
use crate::base::scheduling::ShareGroup;

/// A share group's settings, and the sizes and times of its polls in a trial.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ShareFacts {
    pub settings: ShareGroup,
    pub members: u64,
    /// The size of the poll, and of the produced batch, that the mean message was in.
    pub typical_poll: f64,
    pub typical_batch: f64,
    /// The seconds that members would have worked, had none been idle while a message waited.
    pub could_have_worked_s: f64,
    /// Deliveries that were acknowledged after their lock had expired.
    pub expired_locks: u64,
    /// The polls that had such deliveries, their mean size and their mean time.
    pub late_polls: u64,
    pub late_poll: f64,
    pub late_poll_s: f64,
}

impl ShareFacts {
    /// The largest poll that leaves locks for every member.
    pub fn fair_poll(&self, partitions: u64) -> f64 {
        self.settings.max_locks as f64 / self.members.div_ceil(partitions) as f64
    }
}

/// A bottleneck that only a share group can have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ShareLimit {
    ExpiredLocks(LockExpiryCause),
    /// The broker gave up on messages that a later delivery could have done.
    Archived,
    /// While messages waited, only so many members were `busy`.
    IdleMembers {
        busy: f64,
        cause: IdleCause,
    },
}

/// What took longer than a share group's lock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockExpiryCause {
    Message,
    /// The wait before a failed message is released.
    Backoff,
    /// A poll that no `poll_records` would shorten enough.
    Batch,
    Poll,
}

/// Why members of a share group were idle while messages waited.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IdleCause {
    /// A member takes a produced batch whole.
    ProducedBatches,
    /// A few polls take all of a partition's locks.
    TooFewLocks,
    /// A few polls take all that waits.
    LargePolls,
    /// A partition's locks cannot move past its oldest unfinished message.
    SlowMessage,
}

/// A warning that only a share group can get.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ShareWarning {
    ExpiredLocks { deliveries: u64, in_long_polls: bool },
    Archived { messages: u64, deliveries: u64 },
    OutOfOrder { keyed: bool },
}

impl ShareLimit {
    pub fn limit(self) -> Limit {
        match self {
            ShareLimit::Archived => Limit::Retries,
            ShareLimit::ExpiredLocks(_) => Limit::Lock,
            ShareLimit::IdleMembers { cause, .. } => match cause {
                IdleCause::TooFewLocks | IdleCause::SlowMessage => Limit::Lock,
                IdleCause::ProducedBatches | IdleCause::LargePolls => Limit::Poll,
            },
        }
    }

    /// More members make each poll smaller, so that it may fit within its lock.
    pub fn more_members_may_help(self) -> bool {
        matches!(self, ShareLimit::ExpiredLocks(LockExpiryCause::Batch | LockExpiryCause::Poll))
    }
}
