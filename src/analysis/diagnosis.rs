//! What limited a consumer, read from its measurements.

use super::{Status, Trial};
use crate::units::{figure, grouped, time_figure};

/// The causes, most telling first. A healthy consumer has none.
pub fn diagnose(trial: &Trial) -> Vec<String> {
    let (summary, facts) = (&trial.summary, &trial.facts);
    if summary.status == Status::Invalid || summary.sent == 0 {
        return Vec::new();
    }
    let limited = !facts.paced || summary.fell_behind() || queued_for_long(trial);
    let mut causes: Vec<String> = [evictions(trial), poison(trial)].into_iter().flatten().collect();
    if limited {
        let blocked = !causes.is_empty();
        causes.extend([moved_backlog(trial), partition_order(trial), hot_key(trial)].into_iter().flatten());
        causes.extend(busiest_activity(trial).filter(|_| !blocked));
    }
    if facts.idle_instances > 0 {
        causes.push(format!(
            "{} of {} instances had no partition: add partitions, or run fewer instances",
            facts.idle_instances, facts.instances
        ));
    }
    causes
}

/// A burst may come and go without a backlog that grows over the whole load.
fn queued_for_long(trial: &Trial) -> bool {
    let summary = &trial.summary;
    let faulted = trial.marks.iter().any(|mark| mark.fault);
    let usual = summary.work_p99_ms.map_or(1000.0, |work| (10.0 * work).max(1000.0));
    !faulted && summary.p90_ms.is_some_and(|p90| p90 > usual)
}

fn evictions(trial: &Trial) -> Option<String> {
    let summary = &trial.summary;
    let count = summary.evictions.filter(|count| *count > 0)?;
    let why = match (trial.facts.poll_evictions, summary.strategy.as_str()) {
        (0, "external") => "",
        (0, _) => " because heartbeats stopped",
        _ => " because the work between two polls outlasted the timeout",
    };
    let repeated = summary
        .duplicates
        .filter(|count| *count > 0)
        .map(|count| format!(", and {} repeated completion(s)", grouped(count)));
    let kind = if count > 1 && summary.pending > 0 { "an eviction loop: " } else { "" };
    Some(format!("{kind}{count} eviction(s){why}{}", repeated.unwrap_or_default()))
}

fn poison(trial: &Trial) -> Option<String> {
    let summary = &trial.summary;
    match trial.facts.most_retried {
        Some((id, retries)) if retries >= 3 && summary.pending > 0 && summary.longest_pause_s > Some(1.0) => {
            Some(format!(
                "a poison message: id {id} was retried {} times and never finished, and its partition cannot be committed past it",
                grouped(retries)
            ))
        }
        _ if summary.corrupted > 0 => Some(format!(
            "{} poison message(s) failed every attempt, also in the dead-letter queue",
            grouped(summary.corrupted)
        )),
        _ => None,
    }
}

fn moved_backlog(trial: &Trial) -> Option<String> {
    let summary = &trial.summary;
    let depth = summary.peak_queue_depth.filter(|depth| *depth >= 10 && depth * 2 > summary.peak_backlog)?;
    // A backlog that was there at the start is in Kafka first, whatever the design.
    let lag = summary
        .peak_lag
        .filter(|lag| *lag < depth)
        .map(|lag| format!(", while Kafka's lag peaked at {}", grouped(lag)));
    Some(format!(
        "the backlog moved to Redis: up to {} jobs waited there{}",
        grouped(depth),
        lag.unwrap_or_default()
    ))
}

fn partition_order(trial: &Trial) -> Option<String> {
    let barred = Some(trial.facts.barred_threads).filter(|barred| *barred > 0)?;
    let (why, remedy) = match trial.facts.hottest_key_share {
        Some(_) => ("", "set `order = \"key\"`"),
        None => ("the load has no keys, so ", "set `load.keys` or `order = \"none\"`"),
    };
    Some(format!(
        "{why}each partition's messages run one at a time, and {barred} thread(s) have nothing to do: {remedy}, \
         or add partitions"
    ))
}

fn hot_key(trial: &Trial) -> Option<String> {
    let share = trial.facts.hottest_key_share.filter(|_| trial.facts.serialises_keys)?;
    let concurrency = trial.summary.total_concurrency.filter(|concurrency| *concurrency > 1)?;
    (share * concurrency as f64 > 1.2).then(|| {
        format!(
            "one key carries {:.0}% of the load, and its messages run one at a time, so no more than {} of the \
             {concurrency} calls at once can be kept busy",
            share * 100.0,
            figure(share.recip())
        )
    })
}

fn busiest_activity(trial: &Trial) -> Option<String> {
    let (summary, time) = (&trial.summary, &trial.facts.time);
    // A pool's feed waits on Kafka beside its workers, which says nothing of them.
    let pooled = matches!(summary.strategy.as_str(), "parallel" | "offload");
    let counted = time.iter().filter(|(activity, _)| !(pooled && activity == "fetch"));
    let total: f64 = counted.clone().map(|(_, seconds)| seconds).sum();
    let (activity, seconds) =
        counted.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, seconds)| *seconds > 0.0)?;
    let share = format!("{:.0}% of the time is spent", 100.0 * seconds / total);
    Some(match activity.as_str() {
        "log" => format!("{share} blocked on the log"),
        "commit" => format!("{share} waiting for commits"),
        "parse" => format!("{share} parsing"),
        "queue" => format!("{share} handing messages to a queue"),
        "backoff" => format!("{share} waiting between retries"),
        "pool" => format!("{share} waiting for a database connection"),
        "work" => format!(
            "{share} on the work itself: {} a call, at most {} at once",
            time_figure(summary.work_mean_ms?),
            summary.total_concurrency?
        ),
        _ if trial.facts.paced => return None,
        _ => format!("{share} waiting for Kafka: the broker or the producers set the pace"),
    })
}
