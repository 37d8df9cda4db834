//! One attempt at a message, and how it can fail.

use std::time::Duration;

use crate::base::clock::TrialTime;
use crate::journal::event::MessageId;

/// One attempt at one message.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub id: MessageId,
    pub key: Option<&'a [u8]>,
    pub payload: &'a [u8],
    /// The timestamp, partition and offset of the record in the trial's own topic.
    pub timestamp_ms: i64,
    pub partition: i32,
    pub offset: i64,
    pub fetched: TrialTime,
    /// From 1.
    pub attempt: u32,
}

impl Job<'_> {
    pub fn is_retry(&self) -> bool {
        self.attempt > 1
    }

    pub fn is_tombstone(&self) -> bool {
        self.payload.is_empty()
    }
}

/// How a waiting handler stays in touch with the group member that owns its messages.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    /// False once the messages must be given up, as in a rebalance.
    pub is_wanted: &'a dyn Fn() -> bool,
    /// Tells the group that the instance is alive.
    pub signal: &'a dyn Fn(),
}

impl Claim<'_> {
    /// For messages that a rebalance cannot take away, in a process that cannot be evicted.
    pub const PERMANENT: Claim<'static> = Claim { is_wanted: &|| true, signal: &|| () };
}

/// Why an attempt failed.
#[derive(Clone)]
pub struct Failure {
    pub error: String,
    pub retryable: bool,
    /// The call was refused or timed out, which is no fault of its messages.
    pub overloaded: bool,
    /// The dependency said that it gets too many calls.
    pub throttled: bool,
    /// The pause that the dependency asked for.
    pub retry_after: Duration,
}

impl Failure {
    pub fn new(error: impl Into<String>) -> Failure {
        Failure {
            error: error.into(),
            retryable: true,
            overloaded: false,
            throttled: false,
            retry_after: Duration::ZERO,
        }
    }

    pub fn of_overload(error: impl Into<String>) -> Failure {
        Failure { overloaded: true, ..Failure::new(error) }
    }
}

/// An attempt that failed, with the reason.
pub struct FailedJob<'a> {
    pub job: Job<'a>,
    pub failure: Failure,
}
