//! Races Kafka consumer designs under the same load, and audits the fate of every message.
//!
//! ```no_run
//! let scenario = lagbench::Scenario::load("quickstart", &["load.rate=500/s".to_owned()])?;
//! let run = lagbench::run(&scenario, &lagbench::Options::new("target/release/lagbench"))?;
//! for summary in run.summaries() {
//!     println!("{}: {:?} msg/s", summary.consumer, summary.done_per_s);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod analysis;
mod base;
mod capture;
mod cli;
mod consumer;
mod dependency;
mod journal;
mod kafka;
mod load;
mod report;
mod run;
mod scenario;
mod servers;

pub use analysis::{Limit, Pace, Run, Status, Summary};
#[doc(hidden)]
pub use cli::main;
pub use run::{Error, Options, run};
pub use scenario::{BadScenario, Scenario};
