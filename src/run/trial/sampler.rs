//! Asks the servers for lag and queue depth, on a thread of its own, because they may not answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, unbounded};

use super::resources::TrialResources;
use crate::analysis::Sample;
use crate::clock::{self, MILLISECOND, Nanos};

const USUAL: Nanos = 250 * MILLISECOND;
/// Near the end of a trial, and where commits are all that is seen of a consumer.
const HURRIED: Nanos = 20 * MILLISECOND;

pub struct Sampler {
    pub samples: Vec<Sample>,
    /// When the latest round began, if it found nothing left in any topic or queue.
    pub empty_at: Option<Nanos>,
    rounds: Receiver<(Sample, Option<Nanos>)>,
    hurry: Arc<AtomicBool>,
    by_commits: bool,
}

impl Sampler {
    pub fn start(resources: &TrialResources, by_commits: bool) -> Sampler {
        let (offsets, mut queues, partitions) =
            (Arc::clone(&resources.offsets), resources.queues(), resources.setup.partitions);
        let (sender, rounds) = unbounded();
        let hurry = Arc::new(AtomicBool::new(by_commits));
        let hurried = Arc::clone(&hurry);
        std::thread::spawn(move || {
            let mut committed = vec![0; if by_commits { partitions } else { 0 }];
            loop {
                // Upstream first: a message is in the next place before it leaves the last.
                let began = clock::now().0;
                let ask = |index: usize| offsets[index].1.positions(Duration::from_secs(1)).ok();
                let (own, at) = (ask(0), clock::now().0);
                let relayed: Option<u64> = (1..offsets.len()).map(|index| Some(ask(index)?.lag())).sum();
                let queue_depth = queues.as_mut().and_then(|queues| queues.depth().ok());
                let dead = queues.as_mut().map_or(Some(0), |queues| {
                    queues.dead_letter_depth().ok().zip(queue_depth).map(|(a, b)| a + b)
                });
                let lag = own.as_ref().map(|own| own.lag());
                own.filter(|_| by_commits).into_iter().for_each(|own| committed = own.committed);
                let empty_at = [lag, relayed, dead].iter().all(|left| *left == Some(0)).then_some(began);
                if sender
                    .send((Sample { at, lag, queue_depth, committed: committed.clone() }, empty_at))
                    .is_err()
                {
                    return;
                }
                clock::poll(clock::duration(USUAL), clock::duration(HURRIED), || {
                    (hurried.load(Relaxed) && clock::now().0 - at >= HURRIED).then_some(())
                });
            }
        });
        Sampler { samples: Vec::new(), empty_at: None, rounds, hurry, by_commits }
    }

    pub fn hurry(&self, hurry: bool) {
        self.hurry.store(hurry || self.by_commits, Relaxed);
    }

    pub fn collect(&mut self) {
        for (sample, empty_at) in self.rounds.try_iter() {
            self.empty_at = empty_at;
            let news = self
                .samples
                .last()
                .is_none_or(|last| last.committed != sample.committed || sample.at - last.at >= USUAL / 2);
            if news || empty_at.is_some() && self.samples.last().is_some_and(|last| last.lag != Some(0)) {
                self.samples.push(sample);
            }
        }
    }
}
