//! What a strategy says of itself. Other modules read this, and never ask which strategy they have.
//!
//! Nothing here has a default, so a new strategy must answer every question.

use schemars::Schema;

use crate::base::scheduling::{Scheduling, ShareGroup};
use crate::base::units::Span;
use crate::consumer::External;
use crate::servers::RedisSettings;

/// How often Kafka's clients commit unless they are told otherwise.
pub const KAFKA_COMMIT_INTERVAL: Span = Span::secs(5);

pub struct Declaration<'a> {
    pub handler: HandlerHost<'a>,
    pub queues: JobQueues,
    pub redis: RedisUse,
    /// `None` where lagbench cannot know it.
    pub scheduling: Option<Scheduling>,
    pub intake: Intake,
    /// `None` for a consumer group, which commits offsets.
    pub share_group: Option<ShareGroup>,
    /// Unless the consumer sets `commit_interval`.
    pub commit_interval: Span,
}

/// How an instance takes messages from Kafka.
#[derive(Clone, Copy)]
pub struct Intake {
    /// The most at one poll.
    pub records: u64,
    /// It takes none while this many jobs are unfinished.
    pub max_depth: Option<u64>,
    /// Whether a message that comes again is dropped while its job is still there.
    pub deduplicates: bool,
}

impl Intake {
    pub fn of(records: u64) -> Intake {
        Intake { records, max_depth: None, deduplicates: false }
    }
}

/// Which processes do the work.
#[derive(Clone, Copy)]
pub enum HandlerHost<'a> {
    Instances,
    /// This many worker processes, whose queue also does the retries and keeps the dead letters.
    Workers(u64),
    /// The instances are the user's own program, which lagbench sees only from outside.
    Program(&'a External),
}

/// The BullMQ queues in which messages may wait.
#[derive(Clone, Copy, PartialEq)]
pub enum JobQueues {
    None,
    PerPartition,
    Shared,
    Named(&'static str),
}

#[derive(Clone, PartialEq)]
pub enum RedisUse {
    Never,
    /// Only the user's own, from `--redis`.
    IfGiven,
    /// The user's own, or else a private one with these settings.
    Always(RedisSettings),
}

/// Which scenario keys a strategy takes. It is known before its settings are read.
pub struct StrategyKeys {
    pub name: &'static str,
    pub own: Schema,
    pub shared: SharedKeys,
}

#[derive(Clone, Copy)]
pub enum SharedKeys {
    /// All of them, though these are not taken from `[defaults]`.
    AllButDefaults(&'static [&'static str]),
    Only(&'static [&'static str]),
}

impl<'a> Declaration<'a> {
    /// For a strategy that does all inside its instances.
    pub fn in_instances(records: u64, scheduling: Scheduling) -> Declaration<'a> {
        Declaration {
            handler: HandlerHost::Instances,
            queues: JobQueues::None,
            redis: RedisUse::Never,
            scheduling: Some(scheduling),
            intake: Intake::of(records),
            share_group: None,
            commit_interval: KAFKA_COMMIT_INTERVAL,
        }
    }
}

impl JobQueues {
    pub fn names(self, partitions: usize) -> Vec<String> {
        let numbered = |count: usize| (0..count).map(|index| format!("jobs-{index}")).collect();
        match self {
            JobQueues::None => Vec::new(),
            JobQueues::PerPartition => numbered(partitions),
            JobQueues::Shared => numbered(1),
            JobQueues::Named(name) => vec![name.to_owned()],
        }
    }
}
