//! A consumer group whose instances do the work themselves.

use super::KindRules;
use crate::analysis::assessment::bottleneck::Bottleneck;
use crate::analysis::assessment::warning::Warning;
use crate::analysis::evidence::Evidence;
use crate::analysis::summary::{Pace, Summary};

/// The assessment's rules for a consumer group.
pub struct GroupRules;

impl KindRules for GroupRules {
    fn warnings(
        &self,
        _: &Summary,
        evidence: &Evidence,
        _: Option<Pace>,
        _: Option<Bottleneck>,
    ) -> Vec<Warning> {
        Vec::from_iter(Warning::first_error(evidence))
    }
}
