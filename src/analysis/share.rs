//! What is known of a share group's polls and locks.

use serde::{Deserialize, Serialize};

use crate::base::scheduling::ShareGroup;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ShareFacts {
    pub settings: ShareGroup,
    pub members: u64,
    /// The size of the poll, and of the produced batch, that the mean message was in.
    pub typical_poll: f64,
    pub typical_batch: f64,
    /// The seconds that members would have worked, had none been idle while a message waited.
    pub could_have_worked_s: f64,
    /// Deliveries that were acknowledged after their lock had expired.
    pub expired_locks: u64,
    /// The polls that had such deliveries, their mean size and their mean time.
    pub late_polls: u64,
    pub late_poll: f64,
    pub late_poll_s: f64,
}

impl ShareFacts {
    /// The largest poll that leaves locks for every member.
    pub fn fair_poll(&self, partitions: u64) -> f64 {
        self.settings.max_locks as f64 / self.members.div_ceil(partitions) as f64
    }
}
