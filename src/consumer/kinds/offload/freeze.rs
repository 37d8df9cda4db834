//! Waits for a frozen Redis, as BullMQ for Node does.
//!
//! The Rust crate gives up on a reply after a fixed 10 s, though Redis still obeys the request when
//! it wakes. A job would then be added twice, or be handed to a worker that no longer listens. A
//! timeout takes effect only if its request is polled before the reply is there, so nothing is
//! polled during a freeze.

use std::time::Duration;

use bullmq::redis_connection::RedisConnection;

use crate::consumer::RealDriver;

/// A reply that is this late is taken as a sign of a freeze. Twice this is well under the crate's limit.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// The time for Redis to answer all that reached it while it was frozen.
const CATCH_UP: Duration = Duration::from_millis(100);

/// Blocks the thread until Redis has woken or gone, or this process is told to stop.
pub fn wait_out(driver: &RealDriver) {
    while !driver.control.stopping() && driver.redis.as_ref().is_some_and(|redis| redis.is_frozen()) {}
    std::thread::sleep(CATCH_UP);
}

/// Holds up a runtime of one thread, and so all of BullMQ's workers on it, during each freeze.
pub async fn hold_workers(driver: &RealDriver, connection: RedisConnection) {
    loop {
        tokio::time::sleep(REPLY_TIMEOUT).await;
        if tokio::time::timeout(REPLY_TIMEOUT, connection.ping()).await.is_err() {
            wait_out(driver);
        }
    }
}
