//! Each likely mistake in words, with its usual fix.

use crate::analysis::hunt::Mistake;

/// What the mistake is, and how it is usually fixed.
pub fn describe(mistake: Mistake) -> (&'static str, &'static str) {
    match mistake {
        Mistake::MarkedSeenBeforeWork => (
            "A message is marked as seen before its work is done, so it is skipped when it is delivered again.",
            "Write the mark in the same transaction as the effect, or after it. Also check that \
             `auto.offset.reset` is `earliest`: with `latest`, a restart before the first commit skips messages too.",
        ),
        Mistake::CommitOvertakesWork => (
            "An offset is committed before its message's work has finished. Auto-commit does that if the work is \
             handed to another thread, buffered or not awaited.",
            "Commit only up to the oldest unfinished message of each partition, and flush producers and buffers \
             first. With librdkafka, set `enable.auto.offset.store=false` and store each offset after its work.",
        ),
        Mistake::ShutdownCommitsUnfinishedWork => (
            "On SIGTERM, the consumer commits messages that it has fetched and not finished.",
            "Finish the work in hand before closing the consumer, or commit only the finished part. With auto-commit, \
             closing commits everything that was polled.",
        ),
        Mistake::RebalanceDropsWork => (
            "In a rebalance, the consumer drops messages that it has fetched and not finished, and a commit covers them.",
            "On revocation, finish the work in hand, or drop only that of the revoked partitions and do not commit it. \
             If the consumer is paused, pause its new partitions too.",
        ),
        Mistake::FailureIsCommitted => (
            "A message whose work failed or timed out is committed all the same, at once or after its last retry.",
            "Retry until it succeeds, or write it to a dead-letter topic before the commit. Check the result of \
             each send to Kafka too.",
        ),
        Mistake::MalformedMessageDropsOthers => (
            "One message that cannot be parsed fails its whole batch, and the batch is committed.",
            "Catch the error for each message, and skip or dead-letter only that one.",
        ),
        Mistake::DropsMessages => (
            "Some messages are committed without an effect, with no fault involved.",
            "If the consumer filters on purpose, give the scenario only payloads that must have an effect. \
             Otherwise read its log for errors that it ignores.",
        ),
        Mistake::ReadsAbortedRecords => (
            "The consumer reads records of aborted transactions, as the Java client does by default.",
            "Set `isolation.level=read_committed`.",
        ),
        Mistake::SharedIdentity => (
            "The instances share a `transactional.id` or a `group.instance.id`, so each fences the other.",
            "Give each instance its own id. If your deployment does that already, use `{LAGBENCH_INSTANCE}` in the \
             scenario's `env`.",
        ),
        Mistake::NewTransactionalId => (
            "Each start takes a new `transactional.id`, so nothing aborts a dead instance's transaction until it \
             times out. Until then, `read_committed` readers see nothing after it.",
            "Use an id that survives a restart, such as the pod's name, or lower `transaction.timeout.ms` to about 10 s.",
        ),
        Mistake::EvictedInstanceStillWrites => (
            "An instance that was evicted wakes up, and writes for messages that another instance has handled since.",
            "Fence the write: send a transaction's offsets with the group metadata of the poll, or make the database \
             write conditional on a version, an offset or the message's id.",
        ),
        Mistake::SeparateCommits => (
            "The database and Kafka commit separately, and the instance died between the two.",
            "Let one commit decide: write to an outbox table in the database's transaction, or make the first \
             write safe to repeat, without skipping the second.",
        ),
        Mistake::EffectIsNotIdempotent => (
            "The work is done again when a message is redelivered or a call is retried, and its effect is not idempotent.",
            "Use an upsert, an inbox table, an idempotency key that comes from the message, or a Kafka transaction.",
        ),
        Mistake::WorkIsNotOrdered => (
            "A later message overtakes an earlier one with the same key, while that is slow or waits for a retry.",
            "Work on one message of each key at a time, and retry it in place.",
        ),
        Mistake::MalformedMessageStopsIt => (
            "A message that cannot be parsed stops the consumer, and will do so after every restart.",
            "Catch the error, and skip or dead-letter the message. In Spring, use `ErrorHandlingDeserializer`.",
        ),
        Mistake::UnhandledCallError => (
            "An error or a timeout of a call ends the process or its consuming thread.",
            "Catch the error, and retry the message or dead-letter it.",
        ),
        Mistake::UnhandledKafkaError => (
            "A commit or a send fails after a rebalance or a lost connection, and the consumer treats that as fatal.",
            "Catch the error, drop the work in hand, and poll again: its messages will be redelivered.",
        ),
        Mistake::StuckAfterKafkaError => (
            "After a rebalance or a lost connection, the consuming thread ends on an error, or blocks in a call to the client.",
            "Look in its log or a thread dump. Catch the error and poll again, and give each blocking call a timeout. If \
             librdkafka blocks in `send_offsets_to_transaction`, give the producer `metadata.recovery.strategy=none`.",
        ),
    }
}
