//! Small building blocks that know nothing of Kafka clients, scenarios or reports.

pub mod async_timer;
pub mod autoscale;
pub mod clock;
pub mod control;
mod descendants;
pub mod process;
pub mod scheduling;
pub mod seed;
pub mod sync;
pub mod text;
pub mod token_bucket;
pub mod units;
pub mod wait;
