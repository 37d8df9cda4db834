//! What the assessment is told of a consumer's settings.

use crate::analysis::{ConsumerFacts, LogFacts};
use crate::clock::{self, Nanos};
use crate::consumer::{Commit, Design, Log, client_properties};

pub fn consumer_facts(design: &Design, samples: &[Nanos]) -> ConsumerFacts {
    let work = &design.work;
    let poll_interval_ms =
        client_properties(design, 0).get("max.poll.interval.ms").and_then(|text| text.parse::<f64>().ok());
    ConsumerFacts {
        scheduling: design.scheduling(),
        workers: design.workers(),
        seen_by_commits: design.is_seen_by_commits(),
        commits_before_work: design.commit == Commit::BeforeWork,
        poll_interval_s: poll_interval_ms.map(|millis| millis / 1e3),
        longest_call_s: clock::seconds(design.longest_call(samples)),
        attempts: design.retry.as_ref().map_or(1, |retry| retry.attempts.most()),
        computes: work.cpu.is_some_and(|cpu| cpu.nanos() > work.longest(samples)) && !work.makes_real_calls(),
        log: design.log.as_ref().map(|log| LogFacts {
            reader_messages_per_s: log
                .reader
                .map(|speed| speed.0.0 as f64 * log.every.0 as f64 / Log::LINE_BYTES as f64),
            fsync: log.fsync,
            buffered: log.buffer.is_some(),
        }),
    }
}
