//! Work inside the poll loop, on one message or one batch at a time.

use super::gate::Claim;
use super::handler::Handler;
use super::member::Member;
use super::topic::Job;
use crate::base::clock::TrialTime;
use crate::base::scheduling::{Batching, Liveness, Scheduling};
use crate::journal::event::Stage;

pub async fn run(member: &Member, handler: Handler, scheduling: Scheduling) {
    let records = member.world.design().intake().records as usize;
    let mut polled = Vec::new();
    let mut jobs = Vec::new();
    while !member.must_release() || member.release() {
        polled.clear();
        member.take(records, TrialTime::NEVER, &mut polled).await;
        if let Some(batching) = scheduling.batch {
            fill(member, batching, &mut polled).await;
        }
        let at_once = scheduling.batch.map_or(1, |batch| batch.size as usize);
        for part in polled.chunks(at_once) {
            if scheduling.liveness == Liveness::BeforeEachCall {
                member.signal();
            }
            // A batch that has been taken is worked on, even in a rebalance.
            if scheduling.batch.is_none() && !member.is_wanted() {
                break;
            }
            member.begin_call();
            jobs.clear();
            jobs.extend(part.iter().filter(|job| !handler.expires(job, Stage::Fetch)));
            if handler.process(&mut jobs, member).await {
                member.finished(part).await;
            }
            member.check_silence();
        }
    }
}

async fn fill(member: &Member, batching: Batching, batch: &mut Vec<Job>) {
    let Some(first) = batch.first() else { return };
    let until = first.fetched + batching.linger.nanos();
    let size = batching.size as usize;
    while batch.len() < size && !member.must_release() && member.world.clock.now() < until {
        member.take(size - batch.len(), until, batch).await;
    }
}
