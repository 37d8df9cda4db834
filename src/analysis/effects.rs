//! What is known of the effects by which a consumer was observed. It is saved with the evidence.

use serde::{Deserialize, Serialize};

use crate::base::clock::Nanos;

/// How many of a service's effects (output records, rows or calls) matched a message, and why others did not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EffectFacts {
    pub view: EffectView,
    pub done_at: DoneAt,
    /// `load.id_field`, and what it held in the first message.
    pub load_field: String,
    pub first_own_id: String,
    /// Effects that have the id of a message that was sent, with repeats.
    pub matched: u64,
    /// Those that have no id, an id that was not sent, or no time. None of them counts for a message.
    pub without_id: u64,
    pub unknown: u64,
    pub undated: u64,
    pub unknown_example: Option<String>,
    /// Those with a time outside the trial, and how far after its end the last of them was.
    pub misdated: u64,
    pub misdated_by_s: f64,
    /// Records in or behind a transaction that was still open at the end.
    pub uncommitted: u64,
    /// Before the first fault, the longest that a message took beyond the quickest earlier message.
    pub queued_before_fault_s: f64,
    /// Whether effects were still coming at the deadline.
    pub still_at_work: bool,
    /// Effects with the same time as another whose order against them matters.
    pub ties: u64,
    /// Messages that were sent without an id, such as tombstones.
    pub messages_without_id: u64,
    /// Messages that a built-in consumer finished and committed, but that have no effect.
    pub missing: u64,
}

/// The moment at which a message with an effect counts as done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DoneAt {
    /// The time of the effect, which is all that is known of a service.
    #[default]
    Effect,
    /// When a built-in consumer's handler finished the message.
    EndOfWork,
    /// When the transaction with a built-in consumer's output record was seen to be committed.
    Commit,
}

impl EffectFacts {
    pub fn unmatched(&self) -> u64 {
        self.without_id + self.unknown + self.undated
    }

    /// Whether there were effects, but none could be matched to a message.
    pub fn none_matches(&self) -> bool {
        self.matched == 0 && self.unmatched() > 0
    }

    /// Whether a count of 0 would mean that no order was broken.
    pub fn shows_order(&self) -> bool {
        match self.view.order {
            OrderView::Whole => true,
            OrderView::ByTime => self.ties == 0,
            OrderView::None => false,
        }
    }
}

/// Where the effects were read, and what can be seen there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EffectView {
    pub place: EffectPlace,
    /// The field or column that was taken for the id, and another that was seen to hold one.
    pub id_field: String,
    pub id_found_in: Option<String>,
    pub order: OrderView,
    /// A second effect would replace the first or be refused, as by an upsert.
    pub hides_duplicates: bool,
    /// The query may give one row for several, so not even a second row would be seen.
    pub may_merge_rows: bool,
    pub dated_at_transaction_start: bool,
    /// How far the clock of the effects' times was ahead of the trial's. They are corrected by that.
    pub clock_ahead_ms: f64,
    pub clock_uncertainty: Nanos,
    pub idempotency: IdempotencyFacts,
}

/// The ways in which the idempotency keys of a service's calls did not work as intended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IdempotencyFacts {
    /// A header that looks like a key, but that `dependency.idempotency_header` does not name.
    pub ignored_header: Option<String>,
    /// Calls for a message that lacked the header that it does name.
    pub calls_without_key: u64,
    /// Messages that had no effect, because all their calls repeated the key of another message.
    pub messages_with_anothers_key: u64,
}

/// Where a service's effects are read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EffectPlace {
    #[default]
    Topic,
    Table,
    /// Those that the dependency served.
    Calls,
}

/// How the order of a service's effects can be determined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OrderView {
    /// They are in one sequence.
    #[default]
    Whole,
    /// Only their times, which may be equal.
    ByTime,
    None,
}
