//! Asks the servers for lag and queue depth, on a thread of its own, because they may not answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_channel::{Receiver, unbounded};

use super::resources::TrialResources;
use crate::analysis::ServerSample;
use crate::base::clock::{self, MILLISECOND, Nanos, SECOND, TrialTime};
use crate::consumer::{Design, Observation, QueueInspector, Role};
use crate::kafka::{GroupOffsets, GroupPositions};

const USUAL: Nanos = 250 * MILLISECOND;
/// Near the end of a trial, and where commits are all that is seen of a consumer.
const HURRIED: Nanos = 20 * MILLISECOND;
/// How long the broker has for one answer, and how much more for each partition.
const PATIENCE: Nanos = SECOND;
const PATIENCE_EACH: Nanos = 5 * MILLISECOND;

/// How long a server has taken to answer.
#[derive(Clone, Copy, Default)]
pub struct Responsiveness {
    unanswered_since: Option<TrialTime>,
    shortest: Option<Nanos>,
    longest: Nanos,
    pub failed: bool,
}

impl Responsiveness {
    fn ask<T>(&mut self, question: impl FnOnce() -> Option<T>) -> Option<T> {
        let since = *self.unanswered_since.get_or_insert(clock::now());
        let answer = question();
        let waited = clock::now() - since;
        self.longest = self.longest.max(waited);
        if answer.is_some() {
            self.unanswered_since = None;
            self.shortest = Some(self.shortest.map_or(waited, |shortest| shortest.min(waited)));
        }
        self.failed |= answer.is_none();
        answer
    }

    /// The longest that it went without answering, beyond its usual time.
    pub fn longest_silence(&self) -> Nanos {
        self.longest - self.shortest.unwrap_or(0)
    }

    /// How long it has been failing to answer, if it is.
    pub fn silent_for(&self) -> Nanos {
        self.unanswered_since.map_or(0, |since| clock::now() - since)
    }
}

#[derive(Clone, Default)]
pub struct Round {
    pub sample: ServerSample,
    /// When it began, if it found nothing left in any topic or queue.
    pub empty_at: Option<TrialTime>,
    pub broker: Responsiveness,
    pub redis: Responsiveness,
}

struct Asker {
    offsets: Arc<Vec<(Role, GroupOffsets)>>,
    queues: Option<QueueInspector>,
    patience: Nanos,
    by_commits: bool,
    design: Design,
    round: Round,
}

impl Asker {
    /// Upstream first: a message is in the next place before it leaves the last.
    fn ask(&mut self) {
        let began = clock::now();
        let Round { sample, empty_at, broker, redis } = &mut self.round;
        let patience = clock::duration(self.patience);
        let answer = broker.ask(|| self.design.kind().positions(&self.offsets[0].1, patience).ok());
        // Where the broker keeps no position, the consumer's kind decides when the topic is done.
        let in_topic = answer.as_ref().map(|positions| positions.as_ref().map_or(0, GroupPositions::lag));
        let positions = answer.flatten();
        sample.lag = positions.as_ref().map(GroupPositions::lag);
        if let Some(positions) = positions.filter(|_| self.by_commits) {
            sample.committed = positions.committed;
        }
        sample.at = clock::now();
        let relayed: Option<u64> =
            self.offsets[1..].iter().map(|(_, relay)| Some(relay.positions(patience).ok()?.lag())).sum();
        let mut in_redis = Some(0);
        if let Some(queues) = &mut self.queues {
            sample.queue_depth = redis.ask(|| queues.depth().ok());
            in_redis = sample
                .queue_depth
                .and_then(|jobs| Some(jobs + redis.ask(|| queues.dead_letter_depth().ok())?));
        }
        *empty_at = [in_topic, relayed, in_redis].iter().all(|left| *left == Some(0)).then_some(began);
    }
}

pub struct Sampler {
    pub samples: Vec<ServerSample>,
    pub latest: Round,
    rounds: Receiver<Round>,
    hurry: Arc<AtomicBool>,
    by_commits: bool,
    keeping: bool,
}

impl Sampler {
    pub fn start(resources: &TrialResources) -> Sampler {
        let design = resources.setup.design.clone();
        let by_commits = matches!(design.kind().observation(), Observation::Commits);
        let partitions = resources.setup.partitions;
        let sample = ServerSample {
            committed: vec![0; if by_commits { partitions } else { 0 }],
            ..ServerSample::default()
        };
        let mut asker = Asker {
            offsets: Arc::clone(&resources.offsets),
            queues: resources.queues(),
            patience: PATIENCE + PATIENCE_EACH * partitions as Nanos,
            by_commits,
            design,
            round: Round { sample, ..Round::default() },
        };
        let (sender, rounds) = unbounded();
        let hurry = Arc::new(AtomicBool::new(by_commits));
        let hurried = Arc::clone(&hurry);
        std::thread::spawn(move || {
            loop {
                asker.ask();
                if sender.send(asker.round.clone()).is_err() {
                    return;
                }
                clock::poll(clock::duration(USUAL), clock::duration(HURRIED), || {
                    (hurried.load(Relaxed) && clock::now() - asker.round.sample.at >= HURRIED).then_some(())
                });
            }
        });
        Sampler { samples: Vec::new(), latest: Round::default(), rounds, hurry, by_commits, keeping: true }
    }

    pub fn hurry(&self, hurry: bool) {
        self.hurry.store(hurry || self.by_commits, Relaxed);
    }

    /// Later samples would show commits that lagbench asked for, and the consumer would not have made.
    pub fn stop_keeping(&mut self) {
        self.keeping = false;
    }

    pub fn collect(&mut self) {
        for round in self.rounds.try_iter() {
            let sample = &round.sample;
            let is_news = self.samples.last().is_none_or(|last| {
                let newly_empty = round.empty_at.is_some() && last.lag != sample.lag;
                newly_empty || last.committed != sample.committed || sample.at - last.at >= USUAL / 2
            });
            if is_news && self.keeping {
                self.samples.push(sample.clone());
            }
            self.latest = round;
        }
    }
}
