//! How a share group's trial starts and ends, and which messages the group still owes.

use anyhow::{Context, Result};

use super::broker::ShareTimes;
use crate::analysis::{FinalBrokerState, GroupProgress};
use crate::base::clock::{self, Nanos, SECOND, TrialTime};
use crate::consumer::Setup;
use crate::consumer::kinds::{ConsumerState, JoiningGroup, StartOrder, Started, TopicQuery, TrialLifecycle};
use crate::journal::event::{Counter, Counters};
use crate::kafka::{GroupOffsets, ShareBacklog};

/// After this, the user is told that lagbench is waiting for locks to expire.
const STATUS_DELAY: Nanos = 5 * SECOND;

/// One trial of a share group.
pub struct ShareTrial {
    times: ShareTimes,
    /// Whether aborted records and transaction markers take some of the offsets.
    has_aborted_input: bool,
    /// The count of assignments during start-up, and when it last changed.
    assignments: Option<i64>,
    reassigned_at: TrialTime,
    /// When a member last had a message, or when a fault or the broker may last have kept messages from the members.
    last_busy: TrialTime,
}

impl ShareTrial {
    pub fn new(times: ShareTimes, has_aborted_input: bool) -> ShareTrial {
        ShareTrial {
            times,
            has_aborted_input,
            assignments: None,
            reassigned_at: TrialTime::ORIGIN,
            last_busy: TrialTime::ORIGIN,
        }
    }
}

impl TrialLifecycle for ShareTrial {
    /// Members cannot poll before the clock starts, so they would be evicted while a large backlog is written.
    fn start_order(&self, _: &Setup, _: u64, _: u64) -> StartOrder {
        StartOrder::BacklogFirst
    }

    /// Waits until every member has partitions, and the broker has stopped moving them.
    fn started(&mut self, group: &JoiningGroup<'_>) -> Option<Started> {
        let assignments = group.total(Counter::Assignments);
        if self.assignments.replace(assignments) != Some(assignments) {
            self.reassigned_at = clock::now();
        }
        let is_stable = group.all_are_ready && clock::now() - self.reassigned_at > self.times.assigning;
        is_stable.then(Started::default)
    }

    /// The members' receipts show when every message is closed. A killed member's receipts are lost, and the trial
    /// then waits until no lock can be left.
    fn is_idle(&mut self, state: &ConsumerState) -> bool {
        let is_busy = state.holds_messages || state.is_disrupted;
        self.last_busy = self.last_busy.max(if is_busy { state.now } else { state.last_settled });
        let totals = &state.totals;
        let all_closed =
            totals[Counter::Confirmed] + totals[Counter::LastDeliveries] >= totals[Counter::Acked];
        let idle_time = state.quiet_time().min(state.now - self.last_busy);
        // A dead letter is written before its message is closed, so only a later look at the servers would find it.
        let servers_seen_since = state.servers_empty > Some(self.last_busy);
        servers_seen_since && (all_closed || idle_time > self.times.max_unavailable())
    }

    /// A share group owes the messages that it would still deliver.
    fn find_owed(
        &self,
        topic: &TopicQuery<'_>,
        totals: &Counters,
        found: &mut FinalBrokerState,
    ) -> Result<()> {
        let ends = topic.ask(GroupOffsets::ends)?;
        topic.record_bounds(&ends, found)?;
        let offered = (totals[Counter::Acked] + totals[Counter::Unsent]) as u64;
        let deliverable = if self.has_aborted_input { offered } else { found.records };
        let unconfirmed = deliverable.saturating_sub(totals[Counter::Confirmed] as u64);
        if unconfirmed == 0 {
            found.progress = GroupProgress::Deliverable(vec![Vec::new(); ends.len()]);
            return Ok(());
        }
        let max_owed = unconfirmed.saturating_sub(totals[Counter::LastDeliveries] as u64);
        // A killed member may have left locks behind. Occasionally, so does a member that shut down gracefully.
        let began = clock::now();
        let unlocked_at = self.last_busy + self.times.lock + self.times.assigning;
        let may_be_locked = |received| {
            let may_be = received < max_owed && clock::now() < unlocked_at;
            if may_be && clock::now() - began > STATUS_DELAY {
                let left_s = clock::seconds(unlocked_at - clock::now()).ceil();
                (topic.show_status)(format!(
                    "Waiting up to {left_s}s for the share group's last locks to expire"
                ));
            }
            may_be
        };
        let backlog = ShareBacklog {
            name: &topic.name,
            ends: &ends,
            session: self.times.session,
            may_be_locked: &may_be_locked,
            is_interrupted: topic.is_interrupted,
        };
        let runs = backlog.take(topic.kafka).context("cannot ask the share group for what is left")?;
        found.progress = GroupProgress::Deliverable(runs);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> TrialTime {
        TrialTime(seconds * SECOND)
    }

    #[test]
    fn a_share_group_is_finished_by_its_receipts_or_once_no_lock_can_be_left() {
        let trial =
            || ShareTrial::new(ShareTimes { lock: 20 * SECOND, session: SECOND, assigning: 0 }, false);
        let all_closed = ConsumerState {
            now: at(12),
            all_sent: Some(at(10)),
            last_settled: at(10),
            servers_empty: Some(at(11)),
            ..ConsumerState::default()
        };
        assert!(trial().is_idle(&all_closed));

        let mut busy = trial();
        assert!(!busy.is_idle(&ConsumerState { holds_messages: true, ..all_closed }));
        assert!(!busy.is_idle(&ConsumerState { now: at(13), ..all_closed }));
        assert!(busy.is_idle(&ConsumerState { now: at(14), servers_empty: Some(at(13)), ..all_closed }));

        let mut one_open = all_closed;
        one_open.totals.0[Counter::Acked as usize] = 1;
        assert!(!trial().is_idle(&ConsumerState { now: at(29), ..one_open }));
        assert!(trial().is_idle(&ConsumerState { now: at(31), ..one_open }));
    }
}
