//! What is said of the effects by which an unchanged service was observed.

use super::remedy::{Advice, advice};
use super::words::{counted, duration, list};
use crate::analysis::{
    EffectFacts, EffectPlace, EffectWarning, InvalidEffectsReason, OpenTransaction, ServiceTopic,
    ServiceTopicKind,
};
use crate::base::text::excerpt;
use crate::base::units::time_figure;

/// What happened, to follow a colon, and what to do.
pub fn invalid_reason(invalid_reason: &InvalidEffectsReason) -> String {
    match invalid_reason {
        InvalidEffectsReason::NoneMatches(facts) => {
            format!(
                "no effect could be matched to a message. It wrote {}. {}",
                unmatched(facts),
                remedy(facts)
            )
        }
        InvalidEffectsReason::Misdated { count, seconds } => format!(
            "`output.query` dates {} about {} {} the trial. It must give the time at which the row was written. If \
             that column has no time zone, name the service's, as in `created_at AT TIME ZONE 'UTC'`.",
            counted(*count, "row"),
            duration(seconds.abs()),
            if *seconds > 0.0 { "after" } else { "before" }
        ),
        InvalidEffectsReason::Premature { count } => format!(
            "{} dated before the message was sent. A time must be exact to the millisecond, and `now()` is the start \
             of a transaction: use `clock_timestamp()`.",
            counted(*count, "effect") + if *count == 1 { " is" } else { " are" }
        ),
    }
}

pub fn warning(warning: &EffectWarning) -> String {
    match warning {
        EffectWarning::NoEffects(EffectPlace::Topic) => {
            "it committed its messages, but no committed record reached \
             LAGBENCH_OUTPUT_TOPIC. Pass it that topic with `env` or in `command`."
                .to_owned()
        }
        EffectWarning::NoEffects(EffectPlace::Table) => {
            "it committed its messages, but `output.query` gives no row of \
             this trial. Check that the service writes to that table, in that database."
                .to_owned()
        }
        EffectWarning::NoEffects(EffectPlace::Calls) => {
            "it committed its messages, but the dependency served no call. Pass it \
             LAGBENCH_DEPENDENCY_URL with `env` or in `command`."
                .to_owned()
        }
        EffectWarning::Unmatched(facts) => {
            format!(
                "not counted for any message: {}. Their messages may have been counted as lost.",
                unmatched(facts)
            )
        }
        EffectWarning::Missing { messages, place } => {
            let hint = match place {
                EffectPlace::Table => {
                    " Check `output.query`, and empty the table in `work.sql.setup`: ids start from 0 in every trial."
                }
                EffectPlace::Topic | EffectPlace::Calls => "",
            };
            format!("no effect was found for {} that it finished, which count as lost.{hint}", counted(*messages, "message"))
        }
        EffectWarning::UpdatesHidden => {
            "its repeated work added no row, because the id is unique in the table. A second update of a row, as of a \
             counter, would not be seen."
                .to_owned()
        }
        EffectWarning::StillAtWork => {
            "it was still at work when the drain ended, so some messages that count as lost may only be late. Raise `load.drain`.".to_owned()
        }
        EffectWarning::DuplicatesHidden => {
            "duplicates cannot be seen: `output.query` gives each id once at most, as \
             after an upsert. If a repeat overwrites the time, latency and order are those of the last write."
                .to_owned()
        }
        EffectWarning::IdempotencyHeaderIgnored(header) => format!(
            "its calls carry the header `{0}`, which the dependency ignored, so a safe retry counts as a duplicate. If \
             your API honours that header, set `dependency.idempotency_header = \"{0}\"`.",
            excerpt(header)
        ),
        EffectWarning::IdempotencyKeyMissing { calls } => format!(
            "{} had no key in the header that `dependency.idempotency_header` names. A retry of such a call is a \
             second effect.",
            counted(*calls, "call")
        ),
        EffectWarning::IdempotencyKeyShared { messages } => format!(
            "the calls for {} had no effect, because they repeated another message's idempotency key. Give each \
             message its own key.",
            counted(*messages, "message")
        ),
        EffectWarning::OrderHidden => {
            "order cannot be seen in an output topic with several partitions. Remove `output.partitions`."
                .to_owned()
        }
        EffectWarning::EqualTimes { count } => format!(
            "order cannot be seen for {} with the same time as another of the same key or partition. \
             `clock_timestamp()` tells them apart.",
            counted(*count, "row")
        ),
        EffectWarning::OpenTransaction { records } => format!(
            "a transaction was still open at the end, and kept {} from being read. Their messages count as pending. \
             Make `load.drain` longer than its `transaction.timeout.ms`.",
            counted(*records, "output record")
        ),
        EffectWarning::DatedAtTransactionStart => {
            "the time in `output.query` defaults to `now()`, which is the start of \
             the transaction, so latency leaves out what it does after that. `clock_timestamp()` does not."
                .to_owned()
        }
        EffectWarning::ClockCorrected { ahead_ms } => format!(
            "PostgreSQL's clock is {} {} this machine's, and the rows' times were corrected by that. If the service \
             sets them from its own clock, latency is off by as much.",
            time_figure(ahead_ms.abs()),
            if *ahead_ms > 0.0 { "ahead of" } else { "behind" }
        ),
        EffectWarning::MessagesWithoutId { count, field } => format!(
            "no effect can be matched to {} without `{}`, such as tombstones. Once committed, they count as skipped.",
            counted(*count, "message"),
            excerpt(field)
        ),
    }
}

pub fn open_transaction(OpenTransaction { open_s, group_down_s }: OpenTransaction) -> Advice {
    let group = if group_down_s > 0.0 {
        format!(", although the group had recovered after {}", duration(group_down_s))
    } else {
        String::new()
    };
    advice(
        format!(
            "an open transaction held back every `read_committed` reader of its output for {}{group}",
            duration(open_s)
        ),
        "Lower `transaction.timeout.ms`, or give a restarted instance its former `transactional.id`, which aborts \
         that transaction at once.",
    )
}

pub fn service_topic(ServiceTopic { name, kind, records, without_id }: &ServiceTopic) -> String {
    match kind {
        ServiceTopicKind::Retry if records > without_id => format!(
            "`{name}`, which was taken for a retry topic, still held {} at the end. If the service's output shows that \
             it is still retrying, raise `load.drain`. If that topic holds its dead letters, list it in `dead_letters`.",
            counted(records - without_id, "message")
        ),
        ServiceTopicKind::Retry | ServiceTopicKind::DeadLetter => format!(
            "no message's id was found in {} of `{name}`, so their messages are counted as lost. Have the service copy the \
             headers, or set `load.id_field` to a field that those records keep.",
            counted(*without_id, "record")
        ),
        ServiceTopicKind::Unread => format!(
            "it wrote to `{name}`, which it did not read, so lagbench did not look for unfinished messages there. If \
             that topic holds dead letters, list it in `dead_letters`. If it holds retries, put `retry` in its name."
        ),
    }
}

/// The effects that match no message, by kind.
fn unmatched(facts: &EffectFacts) -> String {
    let noun = match facts.view.place {
        EffectPlace::Topic => "output record",
        EffectPlace::Table => "row",
        EffectPlace::Calls => "call",
    };
    let field = excerpt(&facts.view.id_field);
    let example = facts.unknown_example.as_ref().map(|id| format!(" (such as `{}`)", excerpt(id)));
    let kinds = [
        (facts.without_id, format!("without `{field}`")),
        (facts.unknown, format!("whose `{field}` was never sent{}", example.unwrap_or_default())),
        (facts.undated, "without a time".to_owned()),
    ];
    let some = kinds.into_iter().filter(|(count, _)| *count > 0);
    list(&some.map(|(count, kind)| format!("{} {kind}", counted(count, noun))).collect::<Vec<_>>())
}

fn remedy(facts: &EffectFacts) -> String {
    let id =
        format!("the message's `{}`, such as `{}`", excerpt(&facts.load_field), excerpt(&facts.first_own_id));
    match (facts.view.place, &facts.view.id_found_in) {
        (EffectPlace::Topic, Some(field)) => {
            format!("The id is in `{0}`: set `output.id_field = \"{0}\"`.", excerpt(field))
        }
        (EffectPlace::Topic, None) => {
            format!(
                "`output.id_field` must name the field that repeats {id}. Records in Avro or Protobuf also need their `output.schema`."
            )
        }
        (EffectPlace::Calls, _) => format!("The URL or the body of a call must hold {id}."),
        (EffectPlace::Table, _) => format!("`output.query` must give {id}, and then the time."),
    }
}
