//! The user's own program. The supervisor runs it; these are its settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::declaration::KAFKA_COMMIT_INTERVAL;
use super::{Declaration, HandlerHost, JobQueues, RedisUse, SharedKeys};
use crate::servers::RedisSettings;
use crate::units::{Problems, Span};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct External {
    /// The program and its arguments. No shell reads them. It runs in the scenario's folder.
    pub command: Vec<String>,
    #[serde(default)]
    pub observe: Observe,
    /// How long the program may take to join the group.
    #[serde(default = "half_a_minute")]
    pub join_within: Span,
    /// Whether the program needs Redis.
    #[serde(default)]
    pub uses_redis: bool,
}

fn half_a_minute() -> Span {
    Span::secs(30)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Observe {
    /// The program appends a line to a file for each finished message.
    #[default]
    Report,
    /// Progress is read from committed offsets.
    Commits,
}

impl External {
    /// The shared keys that mean something for a program that lagbench does not control.
    pub(super) const SHARED_KEYS: SharedKeys = SharedKeys::Only(&[
        "name",
        "strategy",
        "instances",
        "work.wait",
        "work.stall",
        "log.to",
        "log.reader",
    ]);

    pub(super) fn declare(&self) -> Declaration<'_> {
        let needs_redis = self.uses_redis || self.command.iter().any(|word| word.contains("LAGBENCH_REDIS"));
        Declaration {
            handler: HandlerHost::Program(self),
            queues: JobQueues::Named("jobs"),
            redis: if needs_redis { RedisUse::Always(RedisSettings::default()) } else { RedisUse::IfGiven },
            scheduling: None,
            commit_interval: KAFKA_COMMIT_INTERVAL,
        }
    }

    pub fn check(&self, problems: &mut Problems) {
        let named = self.command.first().is_some_and(|program| !program.trim().is_empty());
        problems.add_if(!named, "command", "is empty: write it like [\"node\", \"consumer.js\"]");
        problems.add_if(
            self.command.iter().any(|word| word.contains('\0')),
            "command",
            "holds a NUL character",
        );
        problems.add_if(
            self.command.iter().any(|word| word.contains("{LAGBENCH_REDIS_URL}")),
            "command",
            "would put Redis's password in the process list: set `uses_redis = true`, and read LAGBENCH_REDIS_URL \
             from the environment",
        );
    }
}
