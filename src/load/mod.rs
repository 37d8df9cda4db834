//! The producer swarm: when messages are due, what they hold, and the clients that send them.

mod bodies;
mod dump;
mod own_id;
mod partitioner;
mod payloads;
mod producers;
pub mod recording;
mod replay;
mod scaling;
mod schedule;
mod settings;
mod swarm;
mod traffic;
mod variants;

#[cfg(test)]
pub use own_id::IdForm;
pub use own_id::OwnIds;
pub use partitioner::partition_of;
pub use payloads::{Format, Payloads};
pub use producers::produce;
pub use replay::{Playback, Replay, ReplayPlan};
pub use schedule::Schedule;
pub use settings::{Load, Pace};
pub use swarm::Swarm;
pub use traffic::Traffic;
