//! An instance's membership of its consumer group, shared by all its threads.

use std::sync::Arc;

use anyhow::Result;

use super::commits::{Commits, CommittedEarly};
use super::{Driver, GroupClient};
use crate::base::clock::Nanos;

/// One process as a member of its consumer group.
pub struct Member<D: Driver> {
    pub commits: Commits<D>,
    pub(super) driver: D,
    pub(super) group: D::Group,
}

impl<D: Driver> Member<D> {
    pub(super) fn join(driver: &D) -> Result<Member<D>> {
        let committed_early = Arc::new(CommittedEarly::default());
        let group = driver.join_group(Arc::clone(&committed_early))?;
        let commits = Commits::new(driver, &group, committed_early);
        Ok(Member { commits, driver: driver.clone(), group })
    }

    /// Tells the group that this instance is alive, and hears of rebalances, without taking work.
    pub fn signal(&self) {
        self.group.signal();
    }

    /// Waits until the next `signal` is due.
    pub async fn idle(&self, interval: Nanos) {
        self.group.idle(interval).await;
    }

    /// Whether any partition must be given up, because of a rebalance or SIGTERM.
    pub fn is_interrupted(&self) -> bool {
        self.group.must_release() || self.driver.is_stopping()
    }

    pub fn is_revoked(&self, partition: i32) -> bool {
        self.group.is_revoked(partition)
    }

    /// Whether to go on with a message of this partition. One that is already committed must be finished here.
    pub fn wants(&self, partition: i32) -> bool {
        let is_leaving = self.is_revoked(partition) || self.driver.is_stopping();
        !is_leaving || self.commits.come_before_work()
    }

    /// Commits what is finished and leaves the group. No work may be in progress.
    pub fn leave(&self) {
        self.group.leave();
    }
}
