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
    /// Unless the consumer sets `commit_interval`.
    pub commit_interval: Span,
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
    pub fn in_instances(scheduling: Scheduling) -> Declaration<'a> {
        Declaration {
            kind: &ConsumerGroup,
            scheduling: Some(scheduling),
            commit_interval: KAFKA_COMMIT_INTERVAL,
        }
    }
}
