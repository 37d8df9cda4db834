//! The audit of a built-in consumer's effects. Its journal gives the times, and its effects decide what was done once,
//! twice or not at all.

use std::collections::HashMap;

use super::final_state::DeliveryState;
use super::history::TrialHistory;
use super::table::{MessageRow, seen};
use super::{Audit, CLOCK_SLACK};
use crate::analysis::effects::{DoneAt, EffectFacts};
use crate::analysis::summary::Summary;
use crate::base::clock::{Nanos, TrialTime};
use crate::journal::event::{HandlerTimings, MessageId};

/// Pairs the end of each message's work with its first effect, whichever is seen first.
pub struct HandlerEffects {
    pub facts: EffectFacts,
    work_without_effect: HashMap<MessageId, FinishedWork>,
    /// The time of each first effect, until its message is done and its order has been checked.
    effect_times: HashMap<MessageId, TrialTime>,
    /// By key or partition, the time of the effect of the latest message that is done.
    latest_effects: HashMap<usize, TrialTime>,
}

/// One successful attempt at a message.
#[derive(Clone, Copy)]
pub struct FinishedWork {
    pub at: TrialTime,
    /// The time that the scenario gives the work.
    pub planned: Nanos,
    pub timings: Option<HandlerTimings>,
}

impl HandlerEffects {
    pub fn of(history: &TrialHistory<'_>) -> Option<HandlerEffects> {
        Some(HandlerEffects {
            facts: history.effects.clone().filter(|facts| facts.done_at != DoneAt::Effect)?,
            work_without_effect: HashMap::new(),
            effect_times: HashMap::new(),
            latest_effects: HashMap::new(),
        })
    }

    /// Whether a message that was recorded after a later one had its effect before it, as when an instance is frozen
    /// between the two. A message that `is_overtaken` by none becomes the latest of its `lane`.
    pub fn precedes_latest(&mut self, id: MessageId, lane: usize, is_overtaken: bool) -> bool {
        let Some(at) = self.effect_times.remove(&id) else { return false };
        let latest = self.latest_effects.entry(lane).or_insert(at);
        if !is_overtaken {
            *latest = at;
        }
        at < *latest
    }

    /// Empties the cells that these effects cannot show.
    pub fn complete(&self, summary: Summary) -> Summary {
        let facts = &self.facts;
        let none_matches = facts.none_matches();
        Summary {
            lost: summary.lost.filter(|_| !none_matches),
            phantoms: summary.phantoms.filter(|count| *count > 0 || !none_matches),
            duplicates: summary.duplicates.filter(|count| *count > 0 || !facts.view.may_merge_rows),
            unmatched_effects: Some(facts.unmatched()),
            ..summary
        }
    }
}

impl Audit<'_> {
    /// Takes note of work that is done only once it has an effect.
    pub(super) fn pair_work(&mut self, id: MessageId, work: FinishedWork) {
        let Some(effects) = &mut self.handler_effects else { return };
        let row = self.table.get(id);
        if !row.has(seen::HAS_EFFECT) {
            let kept = effects.work_without_effect.entry(id).or_insert(work);
            // The earlier work was in a transaction that was aborted.
            if effects.facts.done_at == DoneAt::Commit {
                *kept = work;
            }
        } else if !row.has(seen::DONE) {
            self.done(id, work.at, work.at, work.planned, work.timings);
        }
    }

    pub(super) fn pair_effect(&mut self, id: MessageId, at: TrialTime) {
        let Some(effects) = &mut self.handler_effects else { return };
        let row = self.table.mark(id, seen::HAS_EFFECT);
        if !row.has(seen::ACKED) {
            effects.facts.unknown += 1;
            return;
        }
        effects.facts.matched += 1;
        let slack = CLOCK_SLACK + self.history.clock_uncertainty + effects.facts.view.clock_uncertainty;
        self.facts.premature += u64::from(row.handed - at > slack);
        if row.has(seen::HAS_EFFECT) {
            return self.duplicate(id, row, at);
        }
        effects.effect_times.insert(id, at);
        if let Some(work) = effects.work_without_effect.remove(&id) {
            let done_at = if effects.facts.done_at == DoneAt::Commit { at } else { work.at };
            if done_at > self.history.deadline.max(self.history.end) {
                self.table.mark(id, seen::QUEUED);
            } else {
                // The last records may be read just after their commit has ended the trial.
                self.done(id, done_at.min(self.history.end), work.at, work.planned, work.timings);
            }
        }
    }

    /// Closes a message that has only one of work and effect, and returns its row as it is then.
    ///
    /// An instance may be killed after a transaction has committed both effect and offset, but before it has recorded
    /// the work. That message is done.
    pub(super) fn close_unpaired(&mut self, id: MessageId, row: MessageRow) -> MessageRow {
        let history = self.history;
        let Some(effects) = &mut self.handler_effects else { return row };
        if row.has(seen::SETTLED) || history.final_state.delivery_state(row) != DeliveryState::Committed {
            return row;
        }
        effects.facts.missing += u64::from(row.has(seen::WORKED));
        if let Some(&at) = effects.effect_times.get(&id) {
            let at = at.min(history.end);
            self.done(id, at, at, history.messages.planned_time(id), None);
        }
        self.table.get(id)
    }
}
