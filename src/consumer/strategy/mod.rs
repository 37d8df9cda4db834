//! The strategies, and the one place where each is registered.

mod batch;
mod declaration;
mod inline;
mod parallel;

use std::rc::Rc;

use anyhow::Result;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::drivers::real::block_on;
use super::engine::Driver;
use super::kinds::{external, offload, share};
use super::simulated::{SimulatedConsumer, SimulatedDriver, Unsupported};
use super::{Design, RealDriver};
use crate::base::units::Problems;
pub use declaration::{Declaration, KAFKA_COMMIT_INTERVAL, SharedKeys, StrategyKeys};

/// Defines `Strategy` from a list of `"name in a scenario" => Variant(settings)`.
macro_rules! strategies {
    ($($name:literal => $variant:ident($settings:ty),)*) => {
        /// A consumer's strategy, with the settings that only this strategy has.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Strategy {
            $(#[serde(rename = $name)] $variant($settings),)*
        }

        impl Strategy {
            pub fn keys(generator: &mut SchemaGenerator) -> Vec<StrategyKeys> {
                vec![$(StrategyKeys {
                    name: $name,
                    own: <$settings>::json_schema(generator),
                    shared: <$settings>::shared_keys(),
                },)*]
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Strategy::$variant(_) => $name,)*
                }
            }

            pub(super) fn behaviour(&self) -> &dyn StrategyBehaviour {
                match self {
                    $(Strategy::$variant(settings) => settings,)*
                }
            }

            /// As it may be printed and saved.
            pub(super) fn without_secrets(&self) -> Strategy {
                match self {
                    $(Strategy::$variant(settings) => Strategy::$variant(settings.without_secrets()),)*
                }
            }
        }
    };
}

strategies! {
    "inline" => Inline(inline::Inline),
    "early-heartbeat" => EarlyHeartbeat(inline::EarlyHeartbeat),
    "keep-alive" => KeepAlive(inline::KeepAlive),
    "offload" => Offload(offload::Offload),
    "parallel" => Parallel(parallel::Parallel),
    "batch" => Batch(batch::Batch),
    "share" => Share(share::ShareStrategy),
    "external" => External(external::External),
}

impl Default for Strategy {
    fn default() -> Strategy {
        Strategy::Inline(inline::Inline::default())
    }
}

impl Strategy {
    pub(super) fn declare(&self) -> Declaration<'_> {
        self.behaviour().declare()
    }
}

/// A strategy that runs wholly inside the members of a consumer group. It is written once, for any `Driver`,
/// and so works in real and predicted trials alike. Most new strategies need only this trait.
pub trait GroupStrategy: Clone + 'static {
    fn declare(&self) -> Declaration<'static>;

    /// The whole life of one instance, until it has left its group after SIGTERM.
    async fn consume<D: Driver>(&self, driver: D) -> Result<()>;
}

/// Everything that a strategy does. Only a strategy with servers or processes of its own implements this directly.
pub trait StrategyBehaviour {
    fn declare(&self) -> Declaration<'_>;

    /// Runs one real process.
    fn run(&'static self, driver: &'static RealDriver) -> Result<()>;

    /// Prepares one predicted trial, or names the setting that the model cannot honour.
    fn simulate(&self, has_rebalances: bool) -> Result<Rc<dyn SimulatedConsumer>, Unsupported>;

    fn check(&self, _design: &Design, _problems: &mut Problems) {}

    /// Which of the keys of `Design` it takes.
    fn shared_keys() -> SharedKeys
    where
        Self: Sized,
    {
        SharedKeys::AllButDefaults(&[])
    }

    fn without_secrets(&self) -> Self
    where
        Self: Sized + Clone,
    {
        self.clone()
    }
}

impl<S: GroupStrategy> StrategyBehaviour for S {
    fn declare(&self) -> Declaration<'_> {
        GroupStrategy::declare(self)
    }

    fn run(&'static self, driver: &'static RealDriver) -> Result<()> {
        block_on(self.consume(driver))
    }

    fn simulate(&self, _: bool) -> Result<Rc<dyn SimulatedConsumer>, Unsupported> {
        Ok(Rc::new(self.clone()))
    }
}

impl<S: GroupStrategy> SimulatedConsumer for S {
    fn start(self: Rc<Self>, driver: SimulatedDriver) {
        driver.start_process(async move |driver| self.consume(driver).await);
    }
}
