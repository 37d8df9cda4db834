//! Which names a topic may have, and how those of lagbench's topics and groups begin.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// Kafka's limit for a name is 249, and lagbench adds up to 107.
const MAX_LENGTH: usize = 100;
const MAX_TOPIC_LENGTH: usize = 249;

/// What `is_topic_name` requires, as a clause of an error message.
pub const TOPIC_NAME_RULE: &str = "a topic's name has 1 to 249 letters, digits, dots, hyphens and underscores, and `__` begins only Kafka's own";

pub fn is_topic_name(name: &str) -> bool {
    let is_reserved = matches!(name, "." | "..") || name.starts_with("__");
    is_legal_name(name) && !is_reserved
}

/// Whether a name has the characters and the length that Kafka allows. It may be one that Kafka reserves.
pub fn is_legal_name(name: &str) -> bool {
    has_legal_characters(name) && (1..=MAX_TOPIC_LENGTH).contains(&name.len())
}

fn has_legal_characters(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'))
}

/// The prefix of lagbench's topics and groups: the one that the user's ACLs require, and then `lagbench-`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NamePrefix(String);

impl NamePrefix {
    pub fn new(text: &str) -> Result<NamePrefix> {
        ensure!(
            has_legal_characters(text) && text.len() <= MAX_LENGTH,
            "--prefix takes up to {MAX_LENGTH} letters, digits, dots, hyphens and underscores, as Kafka's names do"
        );
        Ok(NamePrefix(text.to_owned()))
    }

    /// Whether a name begins like this.
    pub fn matches(&self, name: &str) -> bool {
        name.starts_with(&self.to_string())
    }

    /// The permissions that lagbench needs, for an error about denied access.
    pub(super) fn required_permissions(&self) -> String {
        format!(
            "This user needs Create, Write, Read, Describe and Delete on topics, and Read, Describe and Delete \
             on groups, that begin with `{self}`. If its ACLs allow another prefix, pass that as --prefix"
        )
    }
}

impl fmt::Display for NamePrefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}lagbench-", self.0)
    }
}
