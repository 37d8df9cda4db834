//! Every number and every judgement, as pure functions.
//!
//! `audit` turns the journals into measurements. `assessment` judges one trial from them and from the
//! rest of its `evidence`. `verdict`, `capacity` and `compare` read assessments, and judge nothing again.

mod assessment;
mod audit;
mod capacity;
mod compare;
mod dependency;
mod effects;
mod evidence;
mod expect;
mod latency;
#[cfg(test)]
pub mod planted;
mod ratio;
mod record;
mod share;
mod standing;
mod summary;
mod tuning;
mod twins;
mod verdict;

pub use assessment::{
    Bottleneck, DependencyLimit, EffectWarning, EvictionCause, InvalidEffectsReason, InvalidReason, Recovery,
    ScalingWarning, Warning,
};
pub use assessment::{Idling, Impossibility, Outlasting, SearchDirection, ShareLimit, ShareWarning};
pub use audit::{
    CallHistory, Events, FinalBrokerState, GroupProgress, History, InstanceHistory, Messages, Sample,
    ScalingStep, Shape, add_calls, add_instances, measure,
};
pub use capacity::{CapacitySearch, ProbeKind};
pub use compare::{Change, Comparison, Difference, Figure, Outcome, Value, compare};
pub use dependency::DependencyFacts;
pub use effects::{EffectFacts, EffectPlace, EffectView, OrderView};
pub use evidence::{
    Activity, ConsumerFacts, Disruption, EndBacklog, Environment, Evidence, Exit, Incidents, LoadFacts,
    LogFacts, Recorded, ServerKind,
};
pub use evidence::{PredictedEviction, Prediction};
pub use expect::{Check, Expect, Goal};
pub use record::{Anomaly, BrokerKind, Capacity, Caveat, Discarded, Host, Interval, Mark, Run, Trial};
pub use share::ShareFacts;
pub use standing::{Measure, Standing, grouped as group_by};
pub use summary::{Limit, Pace, Status, Summary};
pub use tuning::{Candidate, Ending, Setting, Stress, StressResult, Tuning};
pub use twins::faster_twin;
pub use verdict::{Choice, Cost, Decision, Race, Verdict};
