//! Every number, as a pure function of the journals and of what the servers said at the end.

mod audit;
mod compare;
mod diagnosis;
mod expect;
mod flow;
mod history;
mod latency;
mod ratio;
mod record;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod verdict;

pub use audit::measure;
pub use compare::{Change, compare};
pub use diagnosis::diagnose;
pub use expect::Expect;
pub use history::{Aftermath, Events, History, Sample, Shape};
pub use latency::Latency;
pub use ratio::Ratio;
pub use record::{Capacity, Host, Interval, Mark, Probe, Run, Trial};
pub use summary::{Status, Summary};
pub use verdict::{Race, Standing, races};
