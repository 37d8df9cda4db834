//! A consumer whose instances add jobs to Redis, for separate workers to do.

use super::KindRules;
use crate::analysis::assessment::Assessment;
use crate::analysis::assessment::bottleneck::Bottleneck;
use crate::analysis::assessment::warning::Warning;
use crate::analysis::evidence::Evidence;
use crate::analysis::summary::Summary;

/// The assessment's rules for a job queue.
pub struct OffloadRules;

impl KindRules for OffloadRules {
    fn separate_processes(&self, evidence: &Evidence) -> Option<u64> {
        Some(evidence.consumer.workers)
    }

    /// A queue keeps its order only while it runs one job at a time.
    fn concurrency_gives_up_order(&self) -> bool {
        true
    }

    /// Jobs piled up in a distant Redis, while the workers waited for round trips between jobs.
    fn starved_handler(&self, summary: &Summary, evidence: &Evidence) -> Option<Bottleneck> {
        let redis_is_far = evidence.environment.added_to_redis_ms > 0.0;
        let unguarded = evidence.incidents.strictest_guard.is_none();
        (redis_is_far && unguarded && summary.backlog_was_in_redis()).then_some(Bottleneck::FarRedis)
    }

    fn warnings(&self, _: &Summary, evidence: &Evidence, _: &Assessment) -> Vec<Warning> {
        match evidence.incidents.refused_when_full {
            0 => Vec::from_iter(Warning::first_error(evidence)),
            refusals => vec![Warning::RedisFull { refusals }],
        }
    }
}
