//! How long lagbench waits for a broker.

use std::time::Duration;

/// How long one request to a healthy broker may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a metadata request may take. A broker answers it from memory, however busy its disks are.
pub const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a healthy broker may take to set up or remove this many partitions. Each is a folder of
/// files on every replica, and a busy broker creates only a few dozen a second.
pub fn timeout_for_partitions(partitions: usize) -> Duration {
    REQUEST_TIMEOUT + Duration::from_millis(60) * partitions as u32
}
