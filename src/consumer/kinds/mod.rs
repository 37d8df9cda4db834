//! The kinds of consumer: consumer group, share group, job queue and external program.

pub mod external;
pub mod offload;
pub mod share;
