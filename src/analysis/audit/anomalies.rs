//! Lists the messages to which something went wrong, up to a limit that no one kind can fill.

use std::collections::BTreeMap;

use super::history::TrialHistory;
use super::table::MessageRow;
use crate::analysis::record::{Anomaly, AnomalyKind};
use crate::base::clock::{TrialTime, seconds};
use crate::journal::event::MessageId;

const MAX_ROWS: usize = 10_000;
/// Ids of each kind that stay in `run.json` and the report.
const MAX_EXAMPLES: usize = 5;

/// The messages that were lost, duplicated or otherwise mishandled, by kind of anomaly.
#[derive(Default)]
pub struct AnomalyLog(BTreeMap<AnomalyKind, Vec<(MessageId, MessageRow, TrialTime)>>);

impl AnomalyLog {
    pub fn add(&mut self, kind: AnomalyKind, id: MessageId, row: MessageRow, at: TrialTime) {
        let found = self.0.entry(kind).or_default();
        if found.len() < MAX_ROWS {
            found.push((id, row, at));
        }
    }

    /// Keeps only those of a kind that `still_holds`, as for a skipped message that was done later.
    pub fn retain(&mut self, kind: AnomalyKind, mut still_holds: impl FnMut(MessageId) -> bool) {
        if let Some(found) = self.0.get_mut(&kind) {
            found.retain(|(id, ..)| still_holds(*id));
        }
        self.0.retain(|_, found| !found.is_empty());
    }

    pub fn examples(&self) -> BTreeMap<AnomalyKind, Vec<MessageId>> {
        let lowest = |found: &[(MessageId, MessageRow, TrialTime)]| {
            let mut ids: Vec<MessageId> = found.iter().map(|(id, ..)| *id).collect();
            ids.sort_unstable();
            ids.dedup();
            ids.truncate(MAX_EXAMPLES);
            ids
        };
        self.0.iter().map(|(kind, found)| (*kind, lowest(found))).collect()
    }

    /// Rare kinds are listed in full, and common kinds share the remaining rows evenly.
    pub fn rows(&self, history: &TrialHistory<'_>) -> Vec<Anomaly> {
        let mut rarest_first: Vec<_> = self.0.iter().collect();
        rarest_first.sort_by_key(|(_, found)| found.len());
        let mut rows = Vec::new();
        for (index, (kind, found)) in rarest_first.iter().enumerate() {
            let room = (MAX_ROWS - rows.len()) / (rarest_first.len() - index);
            rows.extend(
                found.iter().take(room).map(|(id, row, at)| describe(**kind, *id, *row, *at, history)),
            );
        }
        rows.sort_by_key(|row| row.anomaly);
        rows
    }
}

fn describe(
    anomaly: AnomalyKind,
    id: MessageId,
    row: MessageRow,
    at: TrialTime,
    history: &TrialHistory<'_>,
) -> Anomaly {
    let before = history.faults.iter().rfind(|(fault, _)| *fault <= at);
    // A message that was lost or left pending may have been due long before the fault that took it.
    let unfinished = matches!(anomaly, AnomalyKind::Lost | AnomalyKind::Pending);
    let fault = before.or(history.faults.first().filter(|_| unfinished));
    Anomaly {
        anomaly,
        id,
        key: history.messages.key(id).map(|key| history.messages.key_text(key)),
        partition: row.partition,
        offset: row.offset,
        time_s: seconds(at.max(fault.map_or(at, |(fault, _)| *fault)) - history.start),
        fault: fault.map(|(_, action)| action.clone()),
        own_id: history.messages.own_id(id),
    }
}
