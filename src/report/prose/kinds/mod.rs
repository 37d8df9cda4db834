//! The sentences that depend on the kind of consumer. The rest of the report asks `KindAdvice`, and never which
//! kind it has.

mod external;
pub mod group;
mod offload;
pub mod share;

use super::remedy::Advice;
use crate::analysis::{Bottleneck, MeasuredKind, Trial};
use crate::base::scheduling::{Concurrency, Order};

pub fn of(trial: &Trial) -> &'static dyn KindAdvice {
    match MeasuredKind::of(&trial.evidence) {
        MeasuredKind::Group => &group::GroupAdvice,
        MeasuredKind::Share => &share::ShareAdvice,
        MeasuredKind::Offload => &offload::OffloadAdvice,
        MeasuredKind::External => &external::ExternalAdvice,
    }
}

/// What the report asks of a kind of consumer.
pub trait KindAdvice {
    /// Changes the general advice on a bottleneck, where this kind has another cause or remedy.
    fn adapt(&self, general: Advice, bottleneck: Bottleneck, trial: &Trial) -> Advice;

    /// The remedy for a consumer whose calls are all busy. With `partition_bound`, it also has too few partitions.
    fn more_calls(&self, partition_bound: bool, trial: &Trial) -> String;

    /// Whether some instances have more work than others, because they have one more partition.
    fn divides_unevenly(&self, _: &Trial) -> bool {
        false
    }

    /// What to say of a consumer that did badly, when no bottleneck was found. `progress` says how far it got.
    fn unknown_cause(&self, progress: String, _: &Trial) -> String {
        progress + "If one call simply takes that long, raise `load.drain`."
    }

    /// A remedy that relaxes partition order, as a clause that starts with a comma. Empty if there is none.
    fn or_finer_order(&self, _: &Trial) -> &'static str {
        ""
    }
}

/// The consumer's concurrency, if it runs each partition's messages one at a time.
fn concurrency_in_partition_order(trial: &Trial) -> Option<Concurrency> {
    let scheduling = trial.evidence.consumer.scheduling?;
    let keyed = trial.evidence.load.hottest_key_share.is_some();
    (scheduling.effective_order(keyed) == Order::Partition).then_some(scheduling.concurrency)
}
