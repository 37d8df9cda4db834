//! Why a trial was invalid, which expectations it missed, and its warnings.

use super::words::{counted, duration, percent, rate, rough_percent};
use super::{effects, kinds, scaling};
use crate::analysis::{ExpectationCheck, Goal, InvalidReason, ProcessExit, ServerKind, Trial, Warning};
use crate::base::text::printable;
use crate::base::units::{Share, Span, grouped, time_figure};

const LAST_LINES: usize = 8;

fn server(kind: ServerKind) -> &'static str {
    match kind {
        ServerKind::Broker => "the broker",
        ServerKind::Redis => "Redis",
        ServerKind::Dependency => "the dependency",
    }
}

pub fn last_output(output: &str) -> String {
    let lines: Vec<&str> = output.lines().collect();
    match &lines[lines.len().saturating_sub(LAST_LINES)..] {
        [] => String::new(),
        last => format!(" Its last output:\n{}", last.join("\n")),
    }
}

pub fn ended(exit: &ProcessExit) -> String {
    format!("{} ended by itself ({}).{}", exit.process, exit.status, last_output(&exit.last_output))
}

/// What happened, to follow a colon, and what to do.
pub fn invalid_reason(invalid_reason: &InvalidReason) -> String {
    match invalid_reason {
        InvalidReason::AgentLost(agent) => {
            format!(
                "agent {agent} stopped answering, and its records went with it. See why it ended, and run again."
            )
        }
        InvalidReason::LagbenchPaused { seconds } => {
            format!("lagbench itself was paused for {}. Keep it and its machine running.", duration(*seconds))
        }
        InvalidReason::SignalMissed(instance) => format!(
            "the service of {instance} went on working after it was killed, stopped or frozen, and may still be running. \
             Signals do not reach what a daemon runs, as with `docker run`: stop it by hand, and let `command` start the service itself."
        ),
        InvalidReason::ServerDied(kind) => format!(
            "{} died, though no fault had hit it. Check that nothing kills it, such as a lack of memory.",
            server(*kind)
        ),
        InvalidReason::ServerPaused { server: kind, seconds } => {
            format!("{} did not answer for {}. Check its health.", server(*kind), duration(*seconds))
        }
        InvalidReason::RedisFailed => {
            "Redis broke off, and jobs were lost with it. Check whether it restarted.".to_owned()
        }
        InvalidReason::SlowAcks { p99_ms } => format!(
            "the broker took {} to acknowledge messages (p99). Check it for a produce quota, a pause or overload.",
            time_figure(*p99_ms)
        ),
        InvalidReason::BrokerDropped { messages } => format!(
            "the broker dropped {}, which no retention in the scenario explains. Raise `retention.ms` and \
             `retention.bytes` in `topic.kafka`, or use --kafka local.",
            counted(*messages, "unread message")
        ),
        InvalidReason::Unsent { messages, error } => format!(
            "{} could not be sent ({}). Check the broker's limits and health, or lower the load.",
            counted(*messages, "message"),
            error.as_deref().unwrap_or("no acknowledgement")
        ),
        InvalidReason::ProducerCrashed(exit) => ended(exit),
        InvalidReason::LateProducers { p99_ms } => format!(
            "the producers ran {} late (p99), which is in the latency. Lower the rate, stop other work on this machine, or use --agents.",
            time_figure(*p99_ms)
        ),
        InvalidReason::LateDependency { late_ms, asked_ms } => format!(
            "the dependency took {} longer than the {} asked of it, on average. Make fewer or longer calls, or stop other work on this machine.",
            time_figure(*late_ms),
            time_figure(*asked_ms)
        ),
        InvalidReason::DependencyOutOfSockets => {
            "the dependency could not accept every connection. Raise the limit on open files (`ulimit -n`)."
                .to_owned()
        }
        InvalidReason::PrematureCompletions { count } => format!(
            "the program dated {} before the message was sent. Report the time at which the work ends, in microseconds.",
            counted(*count, "completion")
        ),
        InvalidReason::Effects(invalid_reason) => effects::invalid_reason(invalid_reason),
        InvalidReason::FaultsNeverFired(faults) => format!(
            "a fault never fired, because its event did not come: {}. Choose another `when`, a lower `nth` or a \
             longer load.",
            faults.join(", ")
        ),
        InvalidReason::Recorded(text) => text.clone(),
    }
}

/// Why a consumer's processes did not see the trial through.
pub fn breakdown(trial: &Trial) -> Option<String> {
    let incidents = &trial.evidence.incidents;
    let never_joined = incidents.never_joined.as_ref().map(|output| {
        format!(
            "the program did not join the group in time. It must subscribe to LAGBENCH_TOPIC as LAGBENCH_GROUP. If its \
             names are fixed, set `topic.name` and `group`. If it only starts slowly, raise `join_within`.{}",
            last_output(output)
        )
    });
    incidents.crashes.first().map(ended).or(never_joined)
}

/// An expectation as the scenario has it.
pub fn expectation(check: &ExpectationCheck) -> String {
    let key = serde_json::to_value(check.goal).unwrap_or_default();
    let value = match check.goal {
        Goal::KeepsUp => "true".to_owned(),
        Goal::MaxP50 | Goal::MaxP99 | Goal::MaxP999 => {
            Span(std::time::Duration::from_micros((check.wanted * 1e3).round() as u64)).to_string()
        }
        Goal::MinThroughput => format!("{}/s", check.wanted),
        Goal::MinDone => Share(check.wanted).to_string(),
        Goal::MaxLost
        | Goal::MaxDuplicates
        | Goal::MaxReordered
        | Goal::MaxPending
        | Goal::MaxEvictions
        | Goal::MaxPhantoms => check.wanted.to_string(),
    };
    format!("{} = {value}", key.as_str().unwrap_or_default())
}

/// What was measured in its place.
pub fn shortfall(check: &ExpectationCheck) -> String {
    let Some(measured) = check.measured else { return "it could not be measured".to_owned() };
    let exactly = |scale: f64, unit: &str| Some(near_miss(measured * scale, check.wanted * scale)? + unit);
    let latency = |name: &str| {
        let bound = if check.at_least { "at least " } else { "" };
        format!("the {name} was {bound}{}", exactly(1.0, " ms").unwrap_or(time_figure(measured)))
    };
    let messages = |what: &str| {
        let count = measured as u64;
        format!("{} {} {what}", counted(count, "message"), if count == 1 { "was" } else { "were" })
    };
    match check.goal {
        Goal::KeepsUp => "it did not keep up".to_owned(),
        Goal::MaxP50 => latency("p50"),
        Goal::MaxP99 => latency("p99"),
        Goal::MaxP999 => latency("p99.9"),
        Goal::MinThroughput => format!("it did {}", exactly(1.0, " msg/s").unwrap_or(rate(measured))),
        Goal::MinDone => {
            format!("{} of the messages were done", exactly(100.0, "%").unwrap_or(percent(measured)))
        }
        Goal::MaxLost => messages("lost"),
        Goal::MaxPhantoms => format!("it acted on {}", counted(measured as u64, "aborted message")),
        Goal::MaxDuplicates => messages("done again"),
        Goal::MaxReordered => messages("done out of order"),
        Goal::MaxPending => messages("still pending"),
        Goal::MaxEvictions => format!("it was evicted {}", counted(measured as u64, "time")),
    }
}

/// A figure so near to the wanted one that the usual rounding could hide the miss, with digits enough to show it.
fn near_miss(measured: f64, wanted: f64) -> Option<String> {
    const NEAR: f64 = 0.01;
    let gap = (measured - wanted).abs();
    let decimals = (-gap.log10()).ceil().max(0.0) as usize;
    (gap > 0.0 && gap < NEAR * wanted).then(|| format!("{measured:.decimals$}"))
}

/// Whether a warning bears on a decision, and so belongs on the first screen.
pub fn is_pressing(warning: &Warning) -> bool {
    /// Waits that are longer than this move throughput by more than a reader would overlook.
    const MUCH_LONGER_WAITS: f64 = 1.15;
    match warning {
        Warning::BusyHost { .. } => false,
        Warning::LongWaits { ratio } => *ratio > MUCH_LONGER_WAITS,
        _ => true,
    }
}

pub fn warning(warning: &Warning) -> String {
    match warning {
        Warning::LatencyHoldsFor { seconds } => format!(
            "it meets the expected latency only because the load is short, and would miss it after about {} of this load. \
             `keeps_up = true` in [expect] makes that a failure.",
            duration(*seconds)
        ),
        Warning::BacklogInRedis { jobs, lag } => {
            let lag = lag.map(|lag| format!(", while Kafka's lag peaked at {}", grouped(lag)));
            format!("the backlog moved to Redis: up to {} waited there{}.", counted(*jobs, "job"), lag.unwrap_or_default())
        }
        Warning::LittleHeadroom { busy } => format!(
            "it kept up with little headroom: this load needs {} of its capacity.",
            percent(*busy)
        ),
        Warning::LostToRetention { messages } => format!(
            "it fell behind the topic's retention, so the broker removed {} before it had read them. They count as lost. \
             Make the consumer faster, or raise the retention in `topic.kafka`.",
            counted(*messages, "message")
        ),
        Warning::Phantoms { count, aborted } => format!(
            "it acted on {} of {}, as a consumer does under `read_uncommitted`, the Java client's default. Set \
             `isolation.level` to `read_committed`.",
            grouped(*count),
            counted(*aborted, "aborted message")
        ),
        Warning::PhantomsUntested => {
            "no message was aborted, so `max_phantoms` tested nothing. Set or raise `load.aborted`.".to_owned()
        }
        Warning::RepeatedInput { explained, duplicates } => format!(
            "`load.repeated` explains {} of its {}: it acted on both copies of a message. Make the work safe to repeat, \
             by the message's own id and not by its offset.",
            grouped(*explained),
            counted(*duplicates, "duplicate")
        ),
        Warning::StoppedAtMalformed { id } => format!(
            "it got no further than message {id} in that message's partition, and that message is malformed. Skip or \
             dead-letter a message that cannot be parsed."
        ),
        Warning::IdleInstances { idle, of } => format!("{idle} of {of} instances had no partition."),
        Warning::RedisFull { refusals } => format!(
            "Redis hit its memory limit and refused a job {}. Each was tried again. Set `max_depth`.",
            counted(*refusals, "time")
        ),
        Warning::FirstError(text) => format!("its first error was: {}", printable(text)),
        Warning::GarbledReport { lines, example } => format!(
            "{} could not be understood, such as `{example}`. Write `<unix time in microseconds> done <id>`.",
            counted(*lines, "report line")
        ),
        Warning::NothingReported => {
            "the program committed but reported nothing. Append to LAGBENCH_REPORT, or set `observe = \"commits\"`.".to_owned()
        }
        Warning::Strays { count } => {
            format!("not counted: {} of an id that the broker never acknowledged.", counted(*count, "completion"))
        }
        Warning::SeenByCommits => "seen through commits only, so done means committed, and latency includes the commit \
             interval. Losses, duplicates and order cannot be seen."
            .to_owned(),
        Warning::ServiceTopic(topic) => effects::service_topic(topic),
        Warning::OpenTransaction(transaction) => {
            let advice = effects::open_transaction(*transaction);
            format!("{}. {}", advice.cause, advice.remedy)
        }
        Warning::BlockedRebalance(stop) => kinds::group::blocked_rebalance(*stop).cause + ".",
Warning::Effects(warning) => effects::warning(warning),
        Warning::Scaling(warning) => scaling::warning(*warning),
        Warning::Share(warning) => kinds::share::warning(*warning),
        Warning::PaceUnknown => "it committed too seldom to tell whether it kept up. Make the load longer.".to_owned(),
        Warning::MayShedLater => "the trial is too short to tell whether it keeps up. It is within 5% of its capacity, so \
             under a longer load its queue may grow until messages expire. Give it more capacity, or make the load longer."
            .to_owned(),
        Warning::JoinedLate => "some instances began on the backlog before the others had joined, so its rate is too low \
             and includes a rebalance. Use a backlog of at most 200,000 messages and 100 MB."
            .to_owned(),
        Warning::IgnoredSigterm => {
            "the program ignored SIGTERM and was killed. Have it finish its message, commit and exit.".to_owned()
        }
        Warning::UnsentDuringFault { messages } => {
            format!("the producers gave up on {} while the broker was away. They do not count as sent.", counted(*messages, "message"))
        }
        Warning::FailedRedeliveries { messages } => format!(
            "{} failed when delivered again, after the work had been done. Make the work safe to repeat, as \
             `ON CONFLICT DO NOTHING` does for an insert.",
            counted(*messages, "message")
        ),
        Warning::WrittenTwice => "the producers wrote some messages twice, which shows as duplicates. Set \
             `load.kafka.\"enable.idempotence\" = true`."
            .to_owned(),
        Warning::Spared(faults) => format!(
            "a fault did not happen: {}. The trial was over, or the target was not running: move the fault.",
            faults.join(", ")
        ),
        Warning::BrokerPaused { seconds } => {
            format!("the broker did not answer for {}. That pause is not the consumer's.", duration(*seconds))
        }
        Warning::LongWaits { ratio } => format!(
            "simulated waits took {} longer than asked. Stop other work on this machine, or use longer waits.",
            rough_percent(ratio - 1.0)
        ),
        Warning::Delayed(reason) => {
            format!("its counts are right, but do not rely on its speed: {}", invalid_reason(reason))
        }
        Warning::BusyHost { load } => format!("this machine's CPU was {} busy.", rough_percent(*load)),
        Warning::Note(text) => text.clone(),
    }
}
