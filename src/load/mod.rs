//! The producer swarm: when messages are due, what they hold, and the clients that send them.

mod dump;
mod own_id;
mod payloads;
pub mod recording;
mod schedule;
mod settings;
mod swarm;
mod traffic;

pub use payloads::{Format, Payloads};
pub use schedule::Schedule;
pub use settings::{Load, Pace};
pub use swarm::{Swarm, produce};
pub use traffic::Traffic;
