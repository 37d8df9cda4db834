//! A consumer group whose instances do the work themselves.

use super::KindRules;
use crate::analysis::assessment::Assessment;
use crate::analysis::assessment::warning::Warning;
use crate::analysis::evidence::{Disruption, Evidence};
use crate::analysis::summary::Summary;

/// The assessment's rules for a consumer group.
pub struct GroupRules;

impl KindRules for GroupRules {
    fn warnings(&self, _: &Summary, evidence: &Evidence, _: &Assessment) -> Vec<Warning> {
        blocked_rebalance(evidence).into_iter().chain(Warning::first_error(evidence)).collect()
    }
}

fn blocked_rebalance(evidence: &Evidence) -> Option<Warning> {
    // After either fault, the rebalance may have waited for the lost instance or the broker instead.
    if evidence.was_hit(Disruption::InstanceLost) || evidence.was_hit(Disruption::Broker) {
        return None;
    }
    evidence.load.blocked_rebalance.map(Warning::BlockedRebalance)
}
