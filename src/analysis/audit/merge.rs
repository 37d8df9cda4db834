//! Merges journals into one stream of events, ordered by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::mpsc::sync_channel;

use super::history::Events;
use crate::base::clock::TrialTime;
use crate::journal::event::Event;

const BATCH_SIZE: usize = 2048;
const MAX_QUEUED_BATCHES: usize = 8;

/// Visits the events of several journals by time, keeping each journal's own order.
///
/// `visit` runs on a second thread, so that it overlaps with decoding the journals and with `prepare`, whose
/// result it gets with each event.
pub fn merge<T: Send>(
    journals: Vec<Events<'_>>,
    prepare: impl Fn(&Event) -> T,
    mut visit: impl FnMut(&Event, T) + Send,
) -> io::Result<()> {
    let (sender, batches) = sync_channel::<(Vec<Event>, Vec<T>)>(MAX_QUEUED_BATCHES);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for (events, prepared) in batches {
                events.iter().zip(prepared).for_each(|(event, prepared)| visit(event, prepared));
            }
        });
        read_in_batches(journals, move |events| {
            let prepared = events.iter().map(&prepare).collect();
            // A send fails only if `visit` has panicked, and the scope passes that panic on.
            sender.send((events, prepared)).ok();
        })
    })
}

fn read_in_batches(mut journals: Vec<Events<'_>>, send: impl Fn(Vec<Event>)) -> io::Result<()> {
    let mut heads =
        journals.iter_mut().map(|journal| journal.next().transpose()).collect::<io::Result<Vec<_>>>()?;
    let mut order: BinaryHeap<_> =
        heads.iter().enumerate().filter_map(|(index, head)| Some(Reverse(((*head)?.at, index)))).collect();
    let mut batch = Vec::with_capacity(BATCH_SIZE);
    while let Some(Reverse((_, index))) = order.pop() {
        let until = order.peek().map_or(TrialTime::NEVER, |Reverse((at, _))| *at);
        batch.extend(heads[index]);
        heads[index] = loop {
            if batch.len() >= BATCH_SIZE {
                send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH_SIZE)));
            }
            match journals[index].next() {
                Some(Ok(event)) if event.at <= until => batch.push(event),
                later => break later.transpose()?,
            }
        };
        order.extend(heads[index].map(|head| Reverse((head.at, index))));
    }
    send(batch);
    Ok(())
}
