//! What a hunt tried on one consumer and what it did not, in words.

use super::finding::breakage;
use crate::analysis::group_by;
use crate::analysis::hunt::{AttemptOutcome, BlindSpot, ConsumerHunt, InconclusiveReason, SkipReason};
use crate::report::prose::problems;
use crate::report::prose::words::{counted, list};
use crate::report::table::Tone;

/// The result for one consumer, to follow its name.
pub fn verdict(consumer: &ConsumerHunt) -> (String, Tone) {
    let faults = || consumer.attempts.iter().skip(1).map(|attempt| &attempt.outcome);
    let broke = faults().filter(|outcome| outcome.breakage().is_some()).count();
    let held = faults().filter(|outcome| matches!(outcome, AttemptOutcome::Held { .. })).count();
    let open = faults().count() - broke - held + consumer.skipped.len();
    let tried = counted((broke + held) as u64, "fault");
    let stopped = consumer.skipped.iter().filter(|(_, reason)| *reason == SkipReason::StoppedAtFirst).count();
    let others = match open {
        0 => String::new(),
        _ if open == stopped => format!(" Without --first, it would try {open} more."),
        _ => format!(" Not tried or without a result: {open} more."),
    };
    if let Some(problem) = consumer.baseline_problem() {
        (format!("could not be hunted. Without any fault, {}", inconclusive(problem)), Tone::Unknown)
    } else if broke > 0 {
        (
            format!("BROKE under {}, of {} tried.{others}", counted(broke as u64, "fault"), broke + held),
            Tone::Bad,
        )
    } else if !consumer.findings.is_empty() {
        ("BROKE without any fault, so no fault was tried.".to_owned(), Tone::Bad)
    } else if held == 0 {
        ("no fault was tried.".to_owned(), Tone::Unknown)
    } else if consumer.blind_spots.contains(&BlindSpot::Losses) {
        (format!("no stall or crash in {tried}. Losses could not be seen.{others}"), Tone::Unknown)
    } else {
        let text = format!(
            "0 losses in {tried}. It did not stall, crash or act on an aborted message, and had no duplicate or \
             reordering that [expect] forbids.{others}"
        );
        (text, if open == 0 { Tone::Good } else { Tone::Neutral })
    }
}

/// A few words for a table.
pub fn outcome(outcome: &AttemptOutcome) -> (String, Tone) {
    match outcome {
        AttemptOutcome::Held { duplicates, dead_lettered, skipped } => {
            let counts = [
                (duplicates, counted(*duplicates, "duplicate")),
                (dead_lettered, format!("{dead_lettered} dead-lettered")),
                (skipped, format!("{skipped} skipped")),
            ];
            let counts: Vec<String> =
                counts.into_iter().filter(|(count, _)| **count > 0).map(|(_, text)| text).collect();
            (
                if counts.is_empty() { "held".to_owned() } else { format!("held, with {}", list(&counts)) },
                Tone::Good,
            )
        }
        AttemptOutcome::Broke(broke) => (breakage(*broke), Tone::Bad),
        AttemptOutcome::Inconclusive(_) => ("no result".to_owned(), Tone::Unknown),
    }
}

pub fn inconclusive(reason: &InconclusiveReason) -> String {
    match reason {
        InconclusiveReason::NotFired => "the fault's event never came.".to_owned(),
        InconclusiveReason::Invalid(reason) => {
            format!("the trial was invalid: {}", problems::invalid_reason(reason))
        }
        InconclusiveReason::Unfinished => {
            "it was still at work, or waiting to retry, when the trial ended. Raise `load.drain`.".to_owned()
        }
        InconclusiveReason::StallNotRepeated => {
            "it stalled once, which a slow host can cause, and not in three further runs.".to_owned()
        }
        InconclusiveReason::ExitedAtStart(exit) => {
            format!("while it was starting, {}", problems::ended(exit))
        }
        InconclusiveReason::NeverJoined(output) => format!(
            "an instance did not join the group in time. It must subscribe to LAGBENCH_TOPIC as LAGBENCH_GROUP. If it \
             only starts slowly, raise `join_within`.{}",
            problems::last_output(output)
        ),
    }
}

pub fn skip_reason(reason: SkipReason) -> &'static str {
    match reason {
        SkipReason::OutOfBudget => "the time was up (raise --budget)",
        SkipReason::StoppedAtFirst => "--first ended the hunt",
        SkipReason::Interrupted => "the hunt was interrupted",
        SkipReason::NoSecondInstance => "a second instance did not start on this machine",
        SkipReason::Refused => "the scenario's own settings do not allow it",
    }
}

/// A sentence for each thing that was not tried, gave no result or could not be seen.
pub fn gaps(consumer: &ConsumerHunt) -> Vec<String> {
    let without_result = consumer.attempts.iter().skip(1).filter_map(|attempt| match &attempt.outcome {
        AttemptOutcome::Inconclusive(reason) => {
            Some(format!("No result for \"{}\": {}", attempt.plan, inconclusive(reason)))
        }
        _ => None,
    });
    let skipped = group_by(&consumer.skipped, |(_, reason)| *reason).into_iter().map(|group| {
        let plans: Vec<String> = group.iter().map(|(plan, _)| format!("\"{plan}\"")).collect();
        format!("Not tried, because {}: {}.", skip_reason(group[0].1), list(&plans))
    });
    without_result
        .chain(skipped)
        .chain(consumer.blind_spots.iter().map(|spot| blind_spot(*spot).to_owned()))
        .collect()
}

fn blind_spot(spot: BlindSpot) -> &'static str {
    match spot {
        BlindSpot::Losses => {
            "Losses, duplicates and order cannot be seen under `observe = \"commits\"`. Observe its topic, table or calls."
        }
        BlindSpot::DuplicatesAllowed => {
            "Duplicates were not judged. To forbid them, set `expect.max_duplicates = 0`."
        }
        BlindSpot::DuplicatesHidden => {
            "Duplicates cannot be seen, because the query gives one row for each id."
        }
        BlindSpot::OrderAllowed => "Order was not judged. To require it, set `expect.max_reordered = 0`.",
        BlindSpot::OrderHidden => "Order cannot always be seen in this consumer's effects.",
        BlindSpot::NoCalls => {
            "No fault was tried at a call, because the consumer made none to the scenario's [dependency]."
        }
        BlindSpot::NoOutputs => {
            "No fault was tried at an output, because the consumer wrote nothing to Kafka."
        }
        BlindSpot::NoCommits => "No fault was tried at a commit, because the consumer sent none.",
        BlindSpot::RepeatedInput => {
            "No message was sent twice. If your producers can repeat one, set `load.repeated = \"1%\"`."
        }
        BlindSpot::Servers => {
            "No fault was aimed at a database statement, a broker or Redis, and the scenario's own faults were not used."
        }
    }
}
