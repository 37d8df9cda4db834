//! What the audit adds for a service that is observed by its effects, and the cells that they leave empty.

use std::collections::HashSet;

use super::history::TrialHistory;
use super::table::{MessageRow, seen};
use crate::analysis::effects::{DoneAt, EffectFacts, OrderView};
use crate::analysis::summary::Summary;
use crate::base::clock::{Nanos, SECOND, TrialTime, seconds};

/// A service is still at work if it has an effect this close to the deadline, and in this last part of the drain.
const STILL_AT_WORK: Nanos = SECOND;
const PARTS_OF_DRAIN: Nanos = 4;

/// The audit's extra state for a service that is observed by its effects.
pub struct EffectAudit {
    pub facts: EffectFacts,
    pub committed_without_id: u64,
    /// The latest time of an effect, and the keys or partitions that have one at just that time.
    instant: TrialTime,
    lanes: HashSet<usize>,
    /// By partition, the highest offset that had an effect in time.
    reached: Vec<Option<u32>>,
    closing: TrialTime,
    first_fault: TrialTime,
    quickest: Nanos,
}

impl EffectAudit {
    pub fn of(history: &TrialHistory<'_>) -> Option<EffectAudit> {
        let drain = history.deadline - history.load_end;
        Some(EffectAudit {
            facts: history.effects.clone().filter(|facts| facts.done_at == DoneAt::Effect)?,
            committed_without_id: 0,
            instant: TrialTime::ORIGIN,
            lanes: HashSet::new(),
            reached: vec![None; history.partitions],
            closing: history.deadline - STILL_AT_WORK.min(drain / PARTS_OF_DRAIN),
            first_fault: history.faults.first().map_or(TrialTime::ORIGIN, |(at, _)| *at),
            quickest: Nanos::MAX,
        })
    }

    /// Takes note of an effect with the id of this row, which may come after the trial's `end`.
    pub fn note(&mut self, row: MessageRow, at: TrialTime, end: TrialTime) {
        if !row.has(seen::ACKED) {
            self.facts.unknown += 1;
            return;
        }
        self.facts.matched += 1;
        self.facts.still_at_work |= at >= self.closing;
        if at < self.first_fault {
            let took = at - row.acked();
            self.quickest = self.quickest.min(took);
            self.facts.queued_before_fault_s =
                self.facts.queued_before_fault_s.max(seconds(took - self.quickest));
        }
        if at <= end {
            let reached = &mut self.reached[usize::from(row.partition)];
            *reached = (*reached).max(Some(row.offset));
        }
    }

    /// A service that commits first and runs out of time has not lost what it has not come to yet.
    pub fn may_yet_come(&self, row: MessageRow) -> bool {
        self.facts.still_at_work && Some(row.offset) > self.reached[usize::from(row.partition)]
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
        let none_matches = facts.none_matches();
        Summary {
            lost: summary.lost.filter(|_| !none_matches),
            phantoms: summary.phantoms.filter(|count| *count > 0 || !none_matches),
            duplicates: summary.duplicates.filter(|count| *count > 0 || !facts.view.hides_duplicates),
            reordered: summary.reordered.filter(|count| *count > 0 || facts.shows_order()),
            redone: None,
            failed_redeliveries: None,
            unmatched_effects: Some(facts.unmatched()),
            without_id: Some(self.committed_without_id),
            ..summary
        }
    }
}
