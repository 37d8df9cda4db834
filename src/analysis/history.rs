//! What the audit is given.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use crate::clock::Nanos;
use crate::event::{Event, MessageId};

pub type Events<'a> = Box<dyn Iterator<Item = io::Result<Event>> + 'a>;

pub struct History<'a> {
    pub producers: Vec<Events<'a>>,
    pub consumers: Vec<Events<'a>>,
    /// No id reaches this.
    pub ids: u64,
    /// Ids below this were in the topic before the clock started.
    pub backlog: u64,
    pub partitions: usize,
    pub keys: usize,
    pub key_of: &'a dyn Fn(MessageId) -> Option<u32>,
    pub shape: Shape,
    pub start: Nanos,
    pub warmup: Nanos,
    pub load_end: Nanos,
    /// The end of the drain, even if the trial was over sooner.
    pub deadline: Nanos,
    pub end: Nanos,
    /// The consumer's age limit, if it has one.
    pub expiry: Option<Nanos>,
    pub faults: Vec<Nanos>,
    pub samples: Vec<Sample>,
    /// Whether completions must be read from the samples' commits.
    pub by_commits: bool,
    pub aftermath: Aftermath,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Paced,
    /// Flat out, perhaps after a backlog.
    Flood,
    BacklogOnly,
}

/// What the servers said at one moment. They may not have answered.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub at: Nanos,
    pub lag: Option<u64>,
    pub queue_depth: Option<u64>,
    /// By partition, where completions are read from them.
    pub committed: Vec<i64>,
}

/// What the servers said once all consumers had gone.
#[derive(Default)]
pub struct Aftermath {
    /// By partition: the group's next offset, and the first that the broker still has.
    pub committed: Vec<i64>,
    pub starts: Vec<i64>,
    /// In BullMQ, or uncommitted in a retry topic.
    pub queued: Vec<MessageId>,
    pub dead: Vec<MessageId>,
}

/// Visits the events of several journals by time, keeping each journal's own order.
pub fn merge(
    mut journals: Vec<Events<'_>>,
    mut visit: impl FnMut(Event) -> io::Result<()>,
) -> io::Result<()> {
    let mut heads =
        journals.iter_mut().map(|journal| journal.next().transpose()).collect::<io::Result<Vec<_>>>()?;
    let mut order: BinaryHeap<_> =
        heads.iter().enumerate().filter_map(|(index, head)| Some(Reverse(((*head)?.at.0, index)))).collect();
    while let Some(Reverse((_, index))) = order.pop() {
        let until = order.peek().map_or(Nanos::MAX, |Reverse((at, _))| *at);
        while let Some(event) = heads[index].filter(|event| event.at.0 <= until) {
            visit(event)?;
            heads[index] = journals[index].next().transpose()?;
        }
        order.extend(heads[index].map(|head| Reverse((head.at.0, index))));
    }
    Ok(())
}
