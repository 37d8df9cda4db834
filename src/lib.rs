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

mod alarm;
mod analysis;
mod autoscale;
mod capture;
mod cli;
mod clock;
mod consumer;
mod control;
mod dependency;
mod event;
mod journal;
mod kafka;
mod load;
mod model;
mod process;
mod report;
mod run;
mod scenario;
mod scheduling;
mod seed;
mod servers;
mod sync;
mod text;
mod tokens;
mod units;

pub use analysis::{Limit, Pace, Run, Status, Summary};
#[doc(hidden)]
pub use cli::main;
pub use run::{Error, Options, run};
pub use scenario::{BadScenario, Scenario};
