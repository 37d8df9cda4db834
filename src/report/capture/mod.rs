//! What `lagbench capture` says: its plan, the shape of the traffic, and a scenario to go on with.

mod scenario;
mod summary;

pub use scenario::scenario;
pub use summary::{plan, summary};
