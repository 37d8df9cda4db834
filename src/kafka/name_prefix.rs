//! How the names of lagbench's topics and groups begin.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// Kafka's limit for a name is 249, and lagbench adds up to 107.
const LONGEST: usize = 100;

/// What the user's ACLs ask for, and then `lagbench-`, so that no name can be one of the user's own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Prefix(String);

impl Prefix {
    pub fn new(text: &str) -> Result<Prefix> {
        let legal = text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
        ensure!(
            legal && text.len() <= LONGEST,
            "--prefix takes up to {LONGEST} letters, digits, dots, hyphens and underscores, as Kafka's names do"
        );
        Ok(Prefix(text.to_owned()))
    }

    /// Whether a name begins like this.
    pub fn begins(&self, name: &str) -> bool {
        name.starts_with(&self.to_string())
    }

    /// What to tell a user whom the cluster denies something.
    pub(super) fn rights(&self) -> String {
        format!(
            "This user needs Create, Write, Read, Describe and Delete on topics, and Read, Describe and Delete \
             on groups, that begin with `{self}`. If its ACLs allow another beginning, pass that as --prefix"
        )
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}lagbench-", self.0)
    }
}
