//! A rebalance that one busy member holds up.

use super::*;

fn at_second(second: Nanos, kind: EventKind) -> Event {
    Event { at: TrialTime(second * SECOND), kind }
}

/// A trial of 20 s in which partition 0 is revoked after 2 s, and these events follow. Odd ids are in partition 1.
fn rebalance_with(events: impl IntoIterator<Item = Event>) -> Trial {
    let revoked = at_second(2, EventKind::Revoked { partition: 0 });
    let final_state = FinalBrokerState {
        progress: GroupProgress::Committed(vec![0; 2]),
        starts: vec![0; 2],
        ..FinalBrokerState::default()
    };
    let done = vec![vec![revoked], events.into_iter().collect()];
    PlantedJournal {
        done,
        final_state,
        partitions: 2,
        end: 20 * SECOND,
        ..PlantedJournal::new(Vec::new(), 0)
    }
    .measure()
}

fn retries(id: MessageId, seconds: std::ops::Range<Nanos>) -> impl Iterator<Item = Event> {
    seconds.map(move |second| at_second(second, EventKind::Retried { id }))
}

#[test]
fn a_member_that_retries_through_a_rebalance_is_said_to_stop_the_group() {
    let mut trial = rebalance_with(retries(1, 1..25));
    trial.evidence.consumer.scheduling = Some(pool(1, Order::Partition));
    let warning = Warning::BlockedRebalance(BlockedRebalance { seconds: 18.0, id: 1 });
    assert!(trial.clone().assessed().assessment.warnings.contains(&warning));

    trial.evidence.incidents.faults.push(Disruption::InstanceLost);
    assert!(!trial.assessed().assessment.warnings.contains(&warning));
}

#[test]
fn a_blocked_rebalance_ends_when_the_busy_member_lets_go() {
    let stop = |events: Vec<Event>| rebalance_with(events).evidence.load.blocked_rebalance;
    let long_call =
        EventKind::Done { id: 1, timings: Some(HandlerTimings { queued: 0, worked: 9 * SECOND }) };
    let evicted = EventKind::Assigned { generation: 2 };
    assert_eq!(stop(vec![at_second(10, long_call)]), Some(BlockedRebalance { seconds: 8.0, id: 1 }));
    for ending in [EventKind::Revoked { partition: 1 }, EventKind::Skipped { id: 1 }, evicted] {
        let events = retries(1, 1..10).chain([at_second(10, ending)]).chain(retries(0, 11..20));
        assert_eq!(stop(events.collect()), Some(BlockedRebalance { seconds: 8.0, id: 1 }), "{ending:?}");
    }
}

#[test]
fn a_long_rebalance_is_not_blamed_on_a_busy_member_without_evidence() {
    let is_blamed = |events: Vec<Event>| rebalance_with(events).evidence.load.blocked_rebalance.is_some();
    let nobody_works = vec![done(1, 15 * SECOND)];
    let work_in_a_revoked_partition = retries(0, 3..20).collect();
    let others_finish_messages = retries(1, 1..20).flat_map(|retry| [retry, done(3, retry.at.0)]).collect();
    let rejoins_soon = retries(1, 1..4)
        .chain([at_second(4, EventKind::Assigned { generation: 2 })])
        .chain(retries(1, 5..20));
    for events in [nobody_works, work_in_a_revoked_partition, others_finish_messages, rejoins_soon.collect()]
    {
        assert!(!is_blamed(events.clone()), "{events:?}");
    }
}
