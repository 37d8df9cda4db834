//! The driver of a prediction: virtual time, and stand-ins for the broker, its client, the group coordinator and the
//! dependency. The engine runs on it unchanged, and writes the journal that real processes would.

mod client;
mod client_state;
mod coordinator;
pub mod costs;
mod coverage;
mod dependency;
mod driver;
pub mod executor;
mod relay;
mod simulation;
mod topic;
mod world;

use std::rc::Rc;

use crate::base::clock::{SECOND, TrialTime};
use crate::journal::event::MessageId;
pub use coverage::{Unsupported, consumer};
pub use dependency::SimulatedDependency;
pub use driver::SimulatedDriver;
pub use simulation::{Simulation, SimulationSettings};
pub use topic::{LogEntry, StoredJob};
pub use world::{RoundTrips, with_world};

/// When the clock starts. The first instances have joined before that.
pub const START: TrialTime = TrialTime(10 * SECOND);

/// The number of a simulated process. A restarted process gets a new one.
pub type ProcessId = usize;

/// A strategy as a prediction plays it, with the stand-ins for any servers of its own.
pub trait SimulatedConsumer {
    /// Starts one instance or worker, with `SimulatedDriver::start_process`.
    fn start(self: Rc<Self>, driver: SimulatedDriver);

    /// The unfinished jobs, if the strategy has job queues.
    fn queue_depth(&self) -> Option<u64> {
        None
    }

    /// The messages of those jobs.
    fn queued(&self) -> Vec<MessageId> {
        Vec::new()
    }
}
