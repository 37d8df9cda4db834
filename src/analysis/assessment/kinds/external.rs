//! The user's own program, which is seen only from outside: by its reports, its commits or its effects.

use super::KindRules;
use crate::analysis::assessment::Assessment;
use crate::analysis::assessment::bottleneck::Bottleneck;
use crate::analysis::assessment::effects;
use crate::analysis::assessment::warning::Warning;
use crate::analysis::evidence::{Evidence, OpenTransaction, ServiceTopic, ServiceTopicKind};
use crate::analysis::summary::{Pace, Summary};

/// A program that had this much queued work before a fault was already too slow.
const QUEUED_S: f64 = 1.0;
/// A fault that stops a consumer with spare capacity delays no message by much more than the pause.
const P99_OVER_PAUSE: f64 = 1.5;
/// The time that members may need to resume after a rebalance, and lagbench to notice.
const RESUME_S: f64 = 1.0;

/// The assessment's rules for an external program.
pub struct ExternalRules;

impl KindRules for ExternalRules {
    /// Measured, because a program may call several times for a message, or once for many.
    fn calls_per_message(&self, summary: &Summary, evidence: &Evidence) -> Option<f64> {
        let calls = evidence.dependency?.all;
        let finished = summary.done + summary.duplicates.unwrap_or(0);
        (finished > 0).then(|| (calls.served - calls.wasted) as f64 / finished as f64)
    }

    /// A program's calls cannot be seen, so the signs are a queue before the fault, and waits that outlast the pause.
    fn is_slow_without_fault(&self, summary: &Summary, evidence: &Evidence) -> bool {
        let queued_before =
            evidence.effects.as_ref().is_some_and(|effects| effects.queued_before_fault_s > QUEUED_S);
        let pause_ms = summary.longest_pause_s.unwrap_or(0.0) * 1e3;
        let outlasts_pause = summary.p99_ms > Some(P99_OVER_PAUSE * pause_ms);
        evidence.load.paced && (queued_before || outlasts_pause)
    }

    fn prolonged_pause(&self, summary: &Summary, evidence: &Evidence) -> Option<Bottleneck> {
        blocking_transaction(summary, evidence).map(Bottleneck::OpenTransaction)
    }

    fn warnings(&self, summary: &Summary, evidence: &Evidence, assessment: &Assessment) -> Vec<Warning> {
        let mut warnings = if let Some(facts) = &evidence.effects {
            effects::warnings(summary, facts).map(Warning::Effects).collect()
        } else if evidence.consumer.seen_by_commits {
            commit_warnings(summary, evidence, assessment.pace)
        } else {
            report_warnings(summary, evidence)
        };
        if !matches!(assessment.bottleneck, Some(Bottleneck::OpenTransaction(_))) {
            warnings.extend(blocking_transaction(summary, evidence).map(Warning::OpenTransaction));
        }
        let topics = evidence
            .incidents
            .service_topics
            .iter()
            .filter(|topic| explains_missing_messages(topic, summary));
        warnings.extend(topics.cloned().map(Warning::ServiceTopic));
        warnings
    }
}

fn explains_missing_messages(topic: &ServiceTopic, summary: &Summary) -> bool {
    match topic.kind {
        ServiceTopicKind::Retry if topic.records > topic.without_id => summary.pending > 0,
        ServiceTopicKind::Retry | ServiceTopicKind::DeadLetter => {
            topic.without_id > 0 && summary.lost != Some(0)
        }
        ServiceTopicKind::Unread => topic.records > 0 && summary.lost != Some(0),
    }
}

/// The longest open transaction, if both it and the longest pause went on after the group had recovered.
fn blocking_transaction(summary: &Summary, evidence: &Evidence) -> Option<OpenTransaction> {
    let transaction = evidence.incidents.open_transaction?;
    let blocked_s = transaction.open_s.min(summary.longest_pause_s?);
    (blocked_s > transaction.group_down_s + RESUME_S).then_some(transaction)
}

fn commit_warnings(summary: &Summary, evidence: &Evidence, pace: Option<Pace>) -> Vec<Warning> {
    let mut warnings = vec![Warning::SeenByCommits];
    if evidence.load.paced && summary.sent > 0 && pace.is_none() {
        warnings.push(Warning::PaceUnknown);
    }
    warnings
}

fn report_warnings(summary: &Summary, evidence: &Evidence) -> Vec<Warning> {
    let incidents = &evidence.incidents;
    let mut warnings = Vec::new();
    if incidents.garbled_report_lines > 0 {
        let example = incidents.first_error.clone().unwrap_or_default();
        warnings.push(Warning::GarbledReport { lines: incidents.garbled_report_lines, example });
    }
    if summary.done == 0 && summary.lost > Some(0) {
        warnings.push(Warning::NothingReported);
    }
    warnings
}
