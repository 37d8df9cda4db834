//! One call for many messages.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Declaration;
use crate::base::clock;
use crate::base::scheduling::{Batching, Concurrency, Liveness, OnFailure, Order, Scheduling};
use crate::base::units::{Count, Span};
use crate::consumer::Context;
use crate::consumer::feed::{Delivery, Feed, PATIENCE};
use crate::consumer::handler::{Claim, Handler};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    batch_size: Count<1, 100_000>,
    /// How long the first message waits for the batch to fill.
    linger: Span,
    /// What one message that fails does to the others. Unset, "message".
    on_failure: Option<OnFailure>,
}

impl Default for Batch {
    fn default() -> Batch {
        Batch { batch_size: Count(100), linger: Span::millis(10), on_failure: None }
    }
}

impl Batch {
    pub fn declare(&self) -> Declaration<'static> {
        Declaration::in_instances(
            self.batch_size.0,
            Scheduling {
                concurrency: Concurrency::PollLoop,
                order: Order::Partition,
                batch: Some(Batching {
                    size: self.batch_size.0,
                    linger: self.linger,
                    on_failure: self.on_failure.unwrap_or_default(),
                }),
                buffer: None,
                liveness: Liveness::BeforeEachCall,
                adaptive: false,
            },
        )
    }

    pub fn run(&self, context: &'static Context) -> Result<()> {
        let handler = Handler::new(context, 1)?;
        let mut feed = Feed::join(context)?;
        let (member, size) = (feed.member, self.batch_size.get());
        let mut batch = Vec::new();
        while feed.poll(size, &mut batch)? {
            let Some(first) = batch.first() else { continue };
            let until = first.fetched + self.linger.nanos();
            while batch.len() < size && !member.assignment.must_release() && !context.control.stopping() {
                let (before, left) = (batch.len(), clock::duration(until - clock::now()));
                feed.take(size - before, left.min(PATIENCE), &mut batch)?;
                if left.is_zero() && batch.len() == before {
                    break;
                }
            }
            let jobs: Vec<_> =
                batch.iter().map(Delivery::job).filter(|job| !job.expires_at_fetch(context)).collect();
            // A batch is given up only whole, so only when none of it is wanted.
            let is_wanted = || batch.iter().any(|delivery| member.wants(delivery.message.partition()));
            if handler.process(&jobs, Claim { is_wanted: &is_wanted, signal: &|| member.signal() }) {
                member.commits.finished(&batch);
            }
        }
        super::close(&feed, Some(handler))
    }
}
