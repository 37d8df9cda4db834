//! Work inside the poll loop. `inline`, `early-heartbeat` and `keep-alive` differ only in when they
//! signal that they are alive.

use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Declaration;
use crate::base::scheduling::{Concurrency, Liveness, Order, Scheduling};
use crate::base::units::Count;
use crate::consumer::Context;
use crate::consumer::feed::Feed;
use crate::consumer::handler::{Claim, Handler};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Inline {
    /// Messages handled between polls: 1 as librdkafka, 500 as the Java client.
    poll_records: Count<1, 100_000>,
}

impl Inline {
    pub fn at_poll(&self) -> Liveness {
        Liveness::AtPoll(self.poll_records.0)
    }

    pub fn declare(&self, liveness: Liveness) -> Declaration<'static> {
        Declaration::in_instances(
            self.poll_records.0,
            Scheduling {
                concurrency: Concurrency::PollLoop,
                order: Order::Partition,
                batch: None,
                buffer: None,
                liveness,
                adaptive: false,
            },
        )
    }

    pub fn run(&self, context: &'static Context, liveness: Liveness) -> Result<()> {
        let handler = Handler::new(context, 1)?;
        let mut feed = Feed::join(context)?;
        let member = feed.member;
        if liveness == Liveness::Throughout {
            std::thread::spawn(move || {
                loop {
                    std::thread::sleep(Duration::from_millis(100));
                    member.signal();
                }
            });
        }
        let mut polled = Vec::new();
        while feed.poll(self.poll_records.get(), &mut polled)? {
            for (index, delivery) in polled.iter().enumerate() {
                // The poll itself was the signal for the first.
                if liveness == Liveness::BeforeEachCall && index > 0 {
                    member.signal();
                }
                let job = delivery.job();
                let is_wanted = || member.wants(job.partition);
                let claim = Claim { is_wanted: &is_wanted, signal: &|| member.signal() };
                if is_wanted() && (job.expires_at_fetch(context) || handler.process(&[job], claim)) {
                    member.commits.finished(std::slice::from_ref(delivery));
                }
            }
        }
        super::close(&feed, Some(handler))
    }
}
