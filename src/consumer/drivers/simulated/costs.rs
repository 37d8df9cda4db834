//! What the model takes the servers and clients to cost.
//!
//! `benches/model.py costs` measures each in a trial of its own, on local Kafka and Redis, and saves its latest
//! figures in `results/reference/model-costs.csv`. They vary by up to a half between measurements. None is fitted to
//! the scenarios by which the model's error is measured.

use crate::base::clock::{MICROSECOND, MILLISECOND, Nanos, TrialTime};

/// librdkafka's `linger.ms`, unless the load sets it.
pub const LINGER: Nanos = 5 * MILLISECOND;
/// From the end of the linger until an idle consumer has the message.
pub const DELIVERY: Nanos = 470 * MICROSECOND;
/// One request to the broker that is awaited: a commit, or a write to a retry topic.
pub const BROKER_REQUEST: Nanos = 500 * MICROSECOND;
/// Taking a message in, parsing it and recording its fate.
pub const HANDLING: Nanos = 3 * MICROSECOND;
/// What each megabyte of a generated payload adds to `HANDLING`, with and without `work.parse`.
pub const HANDLING_PER_MB: Nanos = 530 * MICROSECOND;
pub const FETCH_PER_MB: Nanos = 420 * MICROSECOND;
/// What parsing a megabyte of the user's own JSON adds to `FETCH_PER_MB`. A generated payload is mostly one string.
pub const PARSING_PER_MB: Nanos = 7300 * MICROSECOND;
/// What each megabyte adds to `DELIVERY`. It includes `FETCH_PER_MB`.
pub const DELIVERY_PER_MB: Nanos = 3100 * MICROSECOND;
/// An HTTP request on loopback, beyond the dependency's own time.
pub const CALL: Nanos = 140 * MICROSECOND;
/// What Redis's one thread spends on a request of BullMQ's, and what the client and the way add.
pub const REDIS_SCRIPT: Nanos = 46 * MICROSECOND;
pub const REDIS_REQUEST: Nanos = 320 * MICROSECOND;
/// From the start of an instance's process until it asks to join.
pub const PROCESS_START: Nanos = 62 * MILLISECOND;
/// From when the last member has given up its partitions until all work again.
pub const REBALANCE: Nanos = 22 * MILLISECOND;
/// The round trips in that: to join, to sync, for the offsets, and for the first messages.
pub const REBALANCE_ROUND_TRIPS: Nanos = 4;

/// librdkafka's `max.partition.fetch.bytes`. A backlog comes in such parts, from each partition in turn.
pub const FETCH_BYTES: u64 = 1 << 20;

/// Linux's timer wheel at the usual 250 Hz.
const KERNEL_TICK: Nanos = 4 * MILLISECOND;
const TIMER_WHEEL_SLOTS: Nanos = 64;

/// From when a message of this size is due until it is in its partition.
pub fn delivery(linger: Nanos, message_bytes: u64) -> Nanos {
    linger + DELIVERY + for_bytes(DELIVERY_PER_MB - FETCH_PER_MB, message_bytes)
}

/// The processor time that an instance spends on a message of this size, beyond the scenario's work.
pub fn handling(message_bytes: u64, is_parsed: bool, is_generated: bool) -> Nanos {
    let per_megabyte = match (is_parsed, is_generated) {
        (false, _) => FETCH_PER_MB,
        (true, true) => HANDLING_PER_MB,
        (true, false) => FETCH_PER_MB + PARSING_PER_MB,
    };
    HANDLING + for_bytes(per_megabyte, message_bytes)
}

/// The fixed pause of a rebalance, with a broker at this distance.
pub fn rebalance(round_trip: Nanos) -> Nanos {
    REBALANCE + REBALANCE_ROUND_TRIPS * round_trip
}

/// When a socket's timeout fires. Linux rounds it up to a step of its timer wheel, which is up to an eighth of the
/// timeout. That keeps retries from staying in step with a dependency whose times are round numbers.
pub fn socket_deadline(now: TrialTime, timeout: Nanos) -> TrialTime {
    let mut step = KERNEL_TICK;
    while timeout > (TIMER_WHEEL_SLOTS - 2) * step {
        step *= 8;
    }
    TrialTime(((now + timeout).0 / step + 1) * step)
}

fn for_bytes(per_megabyte: Nanos, bytes: u64) -> Nanos {
    per_megabyte * bytes as Nanos / 1_000_000
}
