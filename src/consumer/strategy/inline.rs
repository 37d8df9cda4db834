//! Work inside the poll loop. `inline`, `early-heartbeat` and `keep-alive` differ only in when they
//! signal that they are alive.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Declaration, GroupStrategy};
use crate::base::clock::{MILLISECOND, Nanos};
use crate::base::scheduling::{Concurrency, Liveness, Order, Scheduling};
use crate::base::units::Count;
use crate::consumer::engine::{Claim, Driver, Feed, Handler};

/// How often `keep-alive` signals from its second thread.
const KEEP_ALIVE_INTERVAL: Nanos = 100 * MILLISECOND;

/// The `inline` strategy: the work runs inside the poll loop, so only a poll shows that the instance is alive.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
pub struct Inline {
    /// Messages handled between two polls. librdkafka's default is 1, and the Java client's is 500.
    poll_records: Count<1, 100_000>,
}

/// The `early-heartbeat` strategy: like `inline`, but it makes an empty poll before each message, to stay in its group.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct EarlyHeartbeat(Inline);

/// The `keep-alive` strategy: like `inline`, but a second thread keeps making empty polls during the work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct KeepAlive(Inline);

impl GroupStrategy for Inline {
    fn declare(&self) -> Declaration<'static> {
        self.declare_with(Liveness::AtPoll(self.poll_records.0))
    }

    async fn consume<D: Driver>(&self, driver: D) -> Result<()> {
        self.poll_loop(driver, Liveness::AtPoll(self.poll_records.0)).await
    }
}

impl GroupStrategy for EarlyHeartbeat {
    fn declare(&self) -> Declaration<'static> {
        self.0.declare_with(Liveness::BeforeEachCall)
    }

    async fn consume<D: Driver>(&self, driver: D) -> Result<()> {
        self.0.poll_loop(driver, Liveness::BeforeEachCall).await
    }
}

impl GroupStrategy for KeepAlive {
    fn declare(&self) -> Declaration<'static> {
        self.0.declare_with(Liveness::Throughout)
    }

    async fn consume<D: Driver>(&self, driver: D) -> Result<()> {
        self.0.poll_loop(driver, Liveness::Throughout).await
    }
}

impl Inline {
    fn declare_with(&self, liveness: Liveness) -> Declaration<'static> {
        Declaration::in_instances(Scheduling {
            concurrency: Concurrency::PollLoop,
            order: Order::Partition,
            batch: None,
            buffer: None,
            liveness,
            adaptive: false,
        })
    }

    async fn poll_loop<D: Driver>(&self, driver: D, liveness: Liveness) -> Result<()> {
        let handler = Handler::new(&driver, 1)?;
        let mut feed = Feed::join(&driver)?;
        let member = feed.member();
        if liveness == Liveness::Throughout {
            let member = feed.member();
            driver.spawn(async move || {
                loop {
                    member.idle(KEEP_ALIVE_INTERVAL).await;
                    member.signal();
                }
            })?;
        }
        let mut polled = Vec::new();
        while feed.poll(self.poll_records.get(), &mut polled).await? {
            for (index, delivery) in polled.iter().enumerate() {
                // For the first message, the poll has just signalled and read the clock.
                if index > 0 && liveness == Liveness::BeforeEachCall {
                    member.signal();
                }
                let now = if index > 0 { D::now() } else { feed.polled_at() };
                let job = delivery.job();
                let is_wanted = || member.wants(job.partition);
                if !is_wanted() {
                    continue;
                }
                let claim = Claim { is_wanted: &is_wanted, signal: &|| member.signal() };
                if job.expires_at_fetch(&driver) || handler.process(&[job], claim, now).await {
                    member.commits.finish(std::slice::from_ref(delivery)).await;
                }
            }
        }
        member.leave();
        handler.flush();
        Ok(())
    }
}
