//! What the audit adds for a service that is observed by its effects, and the cells that they leave empty.

use std::collections::HashSet;

use crate::analysis::effects::{EffectFacts, OrderView};
use crate::analysis::summary::Summary;
use crate::clock::TrialTime;

pub struct EffectAudit {
    pub facts: EffectFacts,
    /// The latest time of an effect, and the keys or partitions that have one at just that time.
    instant: TrialTime,
    lanes: HashSet<usize>,
}

impl EffectAudit {
    pub fn new(facts: EffectFacts) -> EffectAudit {
        EffectAudit { facts, instant: TrialTime::ORIGIN, lanes: HashSet::new() }
    }

    /// Takes note of a message's first effect, and tells whether its place among the others says anything.
    pub fn is_in_sequence(&mut self, lane: usize, at: TrialTime) -> bool {
        if self.facts.view.order == OrderView::ByTime {
            if std::mem::replace(&mut self.instant, at) != at {
                self.lanes.clear();
            }
            self.facts.ties += u64::from(!self.lanes.insert(lane));
        }
        self.facts.view.order != OrderView::None
    }

    /// What was seen is counted. That nothing was seen counts only where it could have been.
    pub fn complete(&self, summary: Summary) -> Summary {
        let facts = &self.facts;
        Summary {
            duplicates: summary.duplicates.filter(|count| *count > 0 || !facts.view.hides_duplicates),
            reordered: summary.reordered.filter(|count| *count > 0 || facts.shows_order()),
            unmatched_effects: Some(facts.unmatched()),
            ..summary
        }
    }
}
