//! What measured processes record. They only state facts; `analysis` judges them.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Nanos, TrialTime};
use crate::base::scheduling::Guard;

/// A message's place in the trial's schedule, from 0.
pub type MessageId = u64;

/// A generated message opens with its id, padded with spaces, so that it is read without parsing.
pub const ID_OPENING: &str = "{\"id\":";
pub const ID_DIGITS: usize = 10;
/// Other messages carry it in this header, as decimal text.
pub const ID_HEADER: &CStr = c"lagbench-id";

pub fn id_in(payload: &[u8]) -> Option<MessageId> {
    let digits = payload.strip_prefix(ID_OPENING.as_bytes())?.get(..ID_DIGITS)?;
    // The low four bits of a digit are its value, and those of a space are 0.
    Some(digits.iter().fold(0, |id, digit| id * 10 + u64::from(digit & 15)))
}

/// One record of a journal: what happened, and when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub at: TrialTime,
    pub kind: EventKind,
}

/// What a measured process can record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    /// `count` consecutive messages were handed to a Kafka client, `late` after they were due.
    Offered {
        id: MessageId,
        count: u32,
        late: Nanos,
    },
    /// The broker acknowledged a message. A repeated message has two of these.
    Acked {
        id: MessageId,
        partition: u16,
        offset: u32,
    },
    /// The instance received its first message.
    Fetching,
    /// The work finished. An external program does not tell where the time went.
    Done {
        id: MessageId,
        timings: Option<HandlerTimings>,
    },
    /// An attempt after the first began.
    Retried {
        id: MessageId,
    },
    Expired {
        id: MessageId,
        stage: Stage,
    },
    Skipped {
        id: MessageId,
    },
    DeadLettered {
        id: MessageId,
    },
    /// Its last delivery in a share group ended without an acknowledgement that the broker takes.
    Archived {
        id: MessageId,
    },
    /// The dead-letter worker finished the message. It also records `Done`.
    Recovered {
        id: MessageId,
    },
    /// The dead-letter worker gave up.
    Corrupted {
        id: MessageId,
    },
    /// At the deadline the instance still had this message, which it had committed before the work, or had locked.
    Holding {
        id: MessageId,
    },
    /// At the deadline a member of a share group still had this message, but its lock had expired.
    LockExpired {
        id: MessageId,
    },
    /// The group gave this instance its share in the rebalance numbered `generation`.
    Assigned {
        generation: i32,
    },
    /// The instance has finished its work on a partition that the group revoked, and has released it.
    Revoked {
        partition: u16,
    },
    Evicted(Eviction),
    /// The dependency took a call, to serve it now or in its turn.
    CallAccepted,
    CallRefused(Refusal),
    CallServed(ServedCall),
    /// lagbench found a record, row or call that a built-in consumer made for this message.
    Effect {
        id: MessageId,
    },
    /// The broker took a message in a transaction, which was then aborted.
    Aborted {
        id: MessageId,
        partition: u16,
        offset: u32,
    },
}

/// Why the dependency did not take a call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    RateLimit,
    QueueFull,
    Outage,
}

/// The timings of one call that the dependency served.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedCall {
    /// The time that it waited for a free slot.
    pub waited: Nanos,
    /// How long the scenario makes it take, and how much longer it took.
    pub asked: Nanos,
    pub late: Nanos,
    /// Its caller had given up.
    pub wasted: bool,
}

/// A finished message's time inside the consumer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandlerTimings {
    /// From the fetch until the last attempt began.
    pub queued: Nanos,
    /// The last attempt.
    pub worked: Nanos,
}

/// Where a message was found too old.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Fetch,
    Start,
    Retry,
}

/// Why an instance was removed from its group.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Eviction {
    /// The client left the group because it was not polled in time.
    PollInterval,
    /// The broker dropped the instance because its heartbeats stopped.
    Session,
    /// An external program reported an eviction, but not its cause.
    Reported,
}

/// Running totals and states that a process keeps beside its events.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    /// 1 once the process is connected and waits for the clock to start.
    Ready,
    /// Where the dependency listens, once it does.
    Port,
    /// Connections that the dependency could not accept.
    FailedAccepts,
    /// When the last message was acknowledged or given up.
    LoadEnded,
    /// One more than the highest id offered.
    Ids,
    Acked,
    /// Messages that the broker refused or never acknowledged.
    Unsent,
    /// Outcomes recorded, repeats included.
    Settled,
    /// Assignments received.
    Assignments,
    /// Partitions held now.
    Held,
    /// Messages committed before their work, or locked in a share group, and not yet finished.
    Holding,
    /// Real calls made, those that failed, and those of them that were told to slow down.
    Calls,
    FailedCalls,
    ThrottledCalls,
    FailedCommits,
    /// Enqueues that Redis refused or did not answer.
    Refused,
    /// Those refused at the memory limit.
    RefusedFull,
    /// Report lines that could not be understood.
    Garbled,
    /// The sum of each produced batch's size times itself.
    BatchSquares,
    /// Of a share group: deliveries, and the sum of each poll's size times itself.
    Polled,
    PolledSquares,
    /// Deliveries that outlasted their lock, the polls that had any, and the deliveries in those polls.
    ExpiredLocks,
    LatePolls,
    LatePolled,
    /// Messages that a share group will not deliver again: the broker confirmed their acknowledgement, or that
    /// delivery was their last.
    Confirmed,
    LastDeliveries,
    /// Calls of the handler, each for one message or one batch.
    HandlerCalls,
    /// Microseconds, summed over the messages, that they waited in Kafka while their instance waited for a fetch.
    FetchDelay,
    /// The same, for waits behind a message of the same key or partition while a thread was free.
    OrderDelay,
    // The rest are nanoseconds.
    LatePollTime,
    Fetch,
    Parse,
    Log,
    Work,
    Commit,
    Queue,
    Backoff,
    PoolWait,
    MaxRateWait,
    RetryBudgetWait,
    BreakerWait,
    AdaptiveLimitWait,
    /// The instance took no messages because it could hold no more.
    Backpressure,
    /// The part of `Backpressure` in which threads had nothing to start.
    BufferFull,
    WaitAsked,
    WaitTaken,
    /// Time spent writing the journal.
    Own,
}

impl Counter {
    pub const fn waiting_for(guard: Guard) -> Counter {
        match guard {
            Guard::MaxRate => Counter::MaxRateWait,
            Guard::RetryBudget => Counter::RetryBudgetWait,
            Guard::Breaker => Counter::BreakerWait,
            Guard::AdaptiveLimit => Counter::AdaptiveLimitWait,
        }
    }
}

pub const COUNTERS: usize = Counter::Own as usize + 1;

/// The counters of one process, or the sum over several.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<i64>", into = "Vec<i64>")]
pub struct Counters(pub [i64; COUNTERS]);

impl Default for Counters {
    fn default() -> Counters {
        Counters([0; COUNTERS])
    }
}

// Serde has no code for an array of this length.
impl From<Vec<i64>> for Counters {
    fn from(values: Vec<i64>) -> Counters {
        Counters(std::array::from_fn(|index| values.get(index).copied().unwrap_or(0)))
    }
}

impl From<Counters> for Vec<i64> {
    fn from(counters: Counters) -> Vec<i64> {
        counters.0.to_vec()
    }
}

impl std::ops::Index<Counter> for Counters {
    type Output = i64;

    fn index(&self, counter: Counter) -> &i64 {
        &self.0[counter as usize]
    }
}

impl std::iter::Sum for Counters {
    fn sum<I: Iterator<Item = Counters>>(all: I) -> Counters {
        all.fold(Counters::default(), |sum, more| {
            Counters(std::array::from_fn(|index| sum.0[index].saturating_add(more.0[index])))
        })
    }
}
