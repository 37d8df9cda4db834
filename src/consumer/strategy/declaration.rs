//! What a strategy declares about itself. Other modules read this, and never ask which strategy they have.
//!
//! Nothing here has a default, so a new strategy must answer every question.

use schemars::Schema;

use crate::base::scheduling::Scheduling;
use crate::base::units::Span;
use crate::consumer::kinds::ConsumerKind;
use crate::consumer::kinds::group::ConsumerGroup;

/// How often Kafka's clients commit unless they are told otherwise.
pub const KAFKA_COMMIT_INTERVAL: Span = Span::secs(5);

/// A strategy's description of itself.
pub struct Declaration<'a> {
    pub kind: &'a dyn ConsumerKind,
    /// `None` where lagbench cannot know it.
    pub scheduling: Option<Scheduling>,
    pub intake: Intake,
    /// Unless the consumer sets `commit_interval`.
    pub commit_interval: Span,
}

/// How an instance takes messages from Kafka.
#[derive(Clone, Copy)]
pub struct Intake {
    /// The maximum number of messages in one poll.
    pub records: u64,
    /// The instance stops polling while this many jobs are unfinished.
    pub max_depth: Option<u64>,
    /// Whether a redelivered message is dropped while its job still exists.
    pub deduplicates: bool,
}

impl Intake {
    pub fn of(records: u64) -> Intake {
        Intake { records, max_depth: None, deduplicates: false }
    }
}

/// Which scenario keys a strategy takes. It is known before its settings are read.
pub struct StrategyKeys {
    pub name: &'static str,
    pub own: Schema,
    pub shared: SharedKeys,
}

/// Which of the keys that all consumers share a strategy accepts.
#[derive(Clone, Copy)]
pub enum SharedKeys {
    /// All of them, though these are not taken from `[defaults]`.
    AllButDefaults(&'static [&'static str]),
    Only(&'static [&'static str]),
}

impl<'a> Declaration<'a> {
    /// For a strategy that does all its work inside the members of a consumer group.
    pub fn in_instances(records: u64, scheduling: Scheduling) -> Declaration<'a> {
        Declaration {
            kind: &ConsumerGroup,
            scheduling: Some(scheduling),
            intake: Intake::of(records),
            commit_interval: KAFKA_COMMIT_INTERVAL,
        }
    }
}
