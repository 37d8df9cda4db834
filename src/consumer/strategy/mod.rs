//! The strategies, and the one place where each is registered.

mod batch;
mod declaration;
mod inline;
mod parallel;

use std::time::Duration;

use anyhow::{Result, bail};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::handler::Handler;
use super::kinds::external::External;
use super::kinds::offload::Offload;
use super::kinds::share::Share;
use super::{Context, Design};
use crate::base::scheduling::Liveness;
use crate::base::units::Problems;
pub use declaration::{Declaration, Intake, KAFKA_COMMIT_INTERVAL, SharedKeys, StrategyKeys};
use inline::Inline;
pub use parallel::{InFlightTracker, refill_at};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    Inline(Inline),
    EarlyHeartbeat(Inline),
    KeepAlive(Inline),
    Offload(Offload),
    Parallel(parallel::Parallel),
    Batch(batch::Batch),
    Share(Share),
    External(External),
}

impl Default for Strategy {
    fn default() -> Strategy {
        Strategy::Inline(Inline::default())
    }
}

impl Strategy {
    pub fn keys(generator: &mut SchemaGenerator) -> Vec<StrategyKeys> {
        let keys = |name, own, shared| StrategyKeys { name, own, shared };
        let all = SharedKeys::AllButDefaults(&[]);
        vec![
            keys("inline", Inline::json_schema(generator), all),
            keys("early-heartbeat", Inline::json_schema(generator), all),
            keys("keep-alive", Inline::json_schema(generator), all),
            keys("offload", Offload::json_schema(generator), Offload::SHARED_KEYS),
            keys("parallel", parallel::Parallel::json_schema(generator), all),
            keys("batch", batch::Batch::json_schema(generator), all),
            keys("share", Share::json_schema(generator), Share::SHARED_KEYS),
            keys("external", External::json_schema(generator), External::SHARED_KEYS),
        ]
    }

    pub fn name(&self) -> String {
        let tagged = serde_json::to_value(self).unwrap_or_default();
        tagged.as_object().and_then(|tagged| tagged.keys().next().cloned()).unwrap_or_default()
    }

    /// As it may be printed and saved.
    pub(super) fn without_secrets(&self) -> Strategy {
        match self {
            Strategy::External(external) => {
                Strategy::External(External { env: external.env.without_secrets(), ..external.clone() })
            }
            built_in => built_in.clone(),
        }
    }

    pub(super) fn declare(&self) -> Declaration<'_> {
        match self {
            Strategy::Inline(inline) => inline.declare(inline.at_poll()),
            Strategy::EarlyHeartbeat(inline) => inline.declare(Liveness::BeforeEachCall),
            Strategy::KeepAlive(inline) => inline.declare(Liveness::Throughout),
            Strategy::Offload(offload) => offload.declare(),
            Strategy::Parallel(parallel) => parallel.declare(),
            Strategy::Batch(batch) => batch.declare(),
            Strategy::Share(share) => share.declare(),
            Strategy::External(external) => external.declare(),
        }
    }

    pub(super) fn run(&'static self, context: &'static Context) -> Result<()> {
        match self {
            Strategy::Inline(inline) => inline.run(context, inline.at_poll()),
            Strategy::EarlyHeartbeat(inline) => inline.run(context, Liveness::BeforeEachCall),
            Strategy::KeepAlive(inline) => inline.run(context, Liveness::Throughout),
            Strategy::Offload(offload) => offload.run(context),
            Strategy::Parallel(parallel) => parallel.run(context),
            Strategy::Batch(batch) => batch.run(context),
            Strategy::Share(share) => share.run(context),
            Strategy::External(_) => bail!("an external consumer is the user's own program"),
        }
    }

    pub(super) fn check(&self, design: &Design, problems: &mut Problems) {
        match self {
            Strategy::Offload(offload) => offload.check(design, problems),
            Strategy::Share(share) => share.check(design, problems),
            Strategy::External(external) => external.check(problems),
            Strategy::Inline(_)
            | Strategy::EarlyHeartbeat(_)
            | Strategy::KeepAlive(_)
            | Strategy::Parallel(_)
            | Strategy::Batch(_) => {}
        }
    }
}

/// The graceful end of an instance that has nothing in progress.
pub fn close(feed: &Feed, handler: Option<&Handler>) -> Result<()> {
    feed.member.leave(Duration::from_secs(30));
    handler.into_iter().for_each(Handler::close);
    Ok(())
}
