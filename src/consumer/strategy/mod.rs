//! The strategies, and the one place where each is registered.

mod batch;
mod external;
mod inline;
mod offload;
mod parallel;

use std::time::Duration;

use anyhow::{Result, bail};
use schemars::{Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::handler::Handler;
use super::{Context, Design};
use crate::units::Problems;
pub use external::{External, Observe};
use inline::Liveness;
pub use offload::Offload;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    Inline(inline::Inline),
    EarlyHeartbeat(inline::Inline),
    KeepAlive(inline::Inline),
    Offload(Offload),
    Parallel(parallel::Parallel),
    Batch(batch::Batch),
    External(External),
}

impl Default for Strategy {
    fn default() -> Strategy {
        Strategy::Inline(inline::Inline::default())
    }
}

impl Strategy {
    /// Each strategy's name, with the schema of its own keys.
    pub fn schemas(generator: &mut SchemaGenerator) -> [(&'static str, Schema); 7] {
        use schemars::JsonSchema;
        [
            ("inline", inline::Inline::json_schema(generator)),
            ("early-heartbeat", inline::Inline::json_schema(generator)),
            ("keep-alive", inline::Inline::json_schema(generator)),
            ("offload", Offload::json_schema(generator)),
            ("parallel", parallel::Parallel::json_schema(generator)),
            ("batch", batch::Batch::json_schema(generator)),
            ("external", External::json_schema(generator)),
        ]
    }

    pub fn name(&self) -> String {
        let tagged = serde_json::to_value(self).unwrap_or_default();
        tagged.as_object().and_then(|tagged| tagged.keys().next().cloned()).unwrap_or_default()
    }

    pub(super) fn run(&'static self, context: &'static Context) -> Result<()> {
        match self {
            Strategy::Inline(inline) => inline.run(context, Liveness::AtPoll),
            Strategy::EarlyHeartbeat(inline) => inline.run(context, Liveness::BeforeEach),
            Strategy::KeepAlive(inline) => inline.run(context, Liveness::Throughout),
            Strategy::Offload(offload) => offload.run(context),
            Strategy::Parallel(parallel) => parallel.run(context),
            Strategy::Batch(batch) => batch.run(context),
            Strategy::External(_) => bail!("an external consumer is the user's own program"),
        }
    }

    /// The calls that have a thread or a slot of their own, when `busy` instances have a partition.
    pub(super) fn concurrency(&self, busy: u64, partitions: usize) -> Option<u64> {
        match self {
            Strategy::Offload(offload) => {
                Some(offload.concurrency.0 * offload.queue_count(partitions) as u64)
            }
            Strategy::Parallel(parallel) => Some(parallel.threads(busy)),
            Strategy::External(_) => None,
            _ => Some(busy),
        }
    }

    /// Whether the messages of one key are worked on one after another.
    pub fn serialises_keys(&self) -> bool {
        match self {
            Strategy::Offload(offload) => offload.concurrency.0 == 1,
            Strategy::Parallel(parallel) => parallel.order != parallel::Order::None,
            Strategy::External(_) | Strategy::Batch(_) => false,
            _ => true,
        }
    }

    pub(super) fn check(&self, design: &Design, problems: &mut Problems) {
        match self {
            Strategy::Offload(offload) => offload.check(design, problems),
            Strategy::External(external) => external.check(problems),
            _ => {}
        }
    }

    pub fn needs_redis(&self) -> bool {
        self.offload().is_some() || self.external().is_some_and(External::needs_redis)
    }

    pub fn offload(&self) -> Option<&Offload> {
        if let Strategy::Offload(offload) = self { Some(offload) } else { None }
    }

    pub fn external(&self) -> Option<&External> {
        if let Strategy::External(external) = self { Some(external) } else { None }
    }
}

/// The graceful end of an instance that has nothing in progress.
fn close(feed: &Feed, handler: Option<&Handler>) -> Result<()> {
    feed.member.leave(Duration::from_secs(30));
    handler.into_iter().for_each(Handler::close);
    Ok(())
}
