//! Asks the servers for lag and queue depth, on a thread of its own, because they may not answer.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_channel::{Receiver, unbounded};

use super::resources::TrialResources;
use super::service::OwnTopicSearch;
use crate::analysis::ServerSample;
use crate::base::clock::{self, MILLISECOND, Nanos, SECOND, TrialTime};
use crate::base::sync::locked;
use crate::consumer::{Design, Observe, QueueInspector, Role};
use crate::journal::event::MessageId;
use crate::kafka::{Connection, GroupOffsets, GroupPositions, message_ends};

const SAMPLE_INTERVAL: Nanos = 250 * MILLISECOND;
/// Used near the end of a trial, and throughout for a consumer that is observed only by its commits.
const FAST_SAMPLE_INTERVAL: Nanos = 20 * MILLISECOND;
/// How long the broker has for one answer, and how much more for each partition.
const REQUEST_TIMEOUT: Nanos = SECOND;
const REQUEST_TIMEOUT_PER_PARTITION: Nanos = 5 * MILLISECOND;
/// How much later than its main consumer a service's retry consumer may join, if only commits are observed. Other
/// trials wait anyway, because they can see that messages are unfinished.
const RETRY_CONSUMER_JOIN_TIMEOUT: Nanos = 5 * SECOND;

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

/// The result of asking every server once.
#[derive(Clone, Default)]
pub struct ServerReading {
    pub sample: ServerSample,
    /// When the reading began, if it found nothing left in any topic or queue.
    pub empty_at: Option<TrialTime>,
    /// The messages that were last found in a service's dead-letter topics.
    pub dead_letters: Arc<BTreeSet<MessageId>>,
    pub broker: Responsiveness,
    pub redis: Responsiveness,
}

/// The sampling thread's clients and its latest reading.
struct ServerPoller {
    offsets: Arc<Vec<(Role, GroupOffsets)>>,
    queues: Option<QueueInspector>,
    own_topics: Option<OwnTopicPoller>,
    aborted_tail: Option<AbortedTail>,
    /// Set when the load has ended.
    id_limit: Arc<OnceLock<u64>>,
    timeout: Nanos,
    by_commits: bool,
    design: Design,
    reading: ServerReading,
}

/// The aborted records and transaction markers after each partition's last message. A consumer need not commit past
/// them, so they are no lag once the load has ended.
struct AbortedTail {
    kafka: Connection,
    topic: String,
    /// By partition, where it starts.
    starts: Option<Vec<i64>>,
}

impl AbortedTail {
    /// Until the tail has been found, the ends stay as they are, and the next call tries again.
    fn cut_off(&mut self, ends: &mut Vec<i64>) {
        if self.starts.is_none() {
            self.starts = message_ends(&self.kafka, &self.topic, ends).ok();
        }
        if let Some(starts) = &self.starts {
            ends.clone_from(starts);
        }
    }
}

/// Searches a service's own topics once they alone can keep its trial from ending.
struct OwnTopicPoller {
    search: Arc<Mutex<OwnTopicSearch>>,
    /// Set when the load has ended.
    id_limit: Arc<OnceLock<u64>>,
    /// Until then, a topic that no group reads may still prove to be a retry topic.
    awaits_readers_until: TrialTime,
    next_search: TrialTime,
    is_drained: bool,
}

impl OwnTopicPoller {
    /// Whether the last search found nothing waiting. A search lists the whole cluster, so not every call makes one.
    fn poll(&mut self, is_input_drained: bool, dead_letters: &mut Arc<BTreeSet<MessageId>>) -> bool {
        let Some(id_limit) = self.id_limit.get().filter(|_| is_input_drained) else { return false };
        if clock::now() >= self.next_search {
            let mut search = locked(&self.search);
            let awaits_readers = clock::now() < self.awaits_readers_until;
            let contents = search.note_assignments().and_then(|()| search.search(*id_limit));
            self.is_drained = contents.as_ref().is_ok_and(|contents| {
                contents.is_drained() && !(awaits_readers && contents.has_unread_records())
            });
            if let Ok(contents) = contents {
                *dead_letters = Arc::new(contents.dead.into_keys().collect());
            }
            self.next_search = clock::now() + SAMPLE_INTERVAL;
        }
        self.is_drained
    }
}

impl ServerPoller {
    /// Asks upstream first. A message reaches its next topic or queue before it leaves the last, so none is missed.
    fn ask(&mut self) {
        let began = clock::now();
        let ServerReading { sample, empty_at, dead_letters, broker, redis } = &mut self.reading;
        let has_load_ended = self.id_limit.get().is_some();
        let timeout = clock::duration(self.timeout);
        let mut answer = broker.ask(|| self.design.kind().positions(&self.offsets[0].1, timeout).ok());
        if has_load_ended && let (Some(tail), Some(Some(positions))) = (&mut self.aborted_tail, &mut answer) {
            tail.cut_off(&mut positions.ends);
        }
        // Where the broker keeps no position, the consumer's kind decides when the topic is done.
        let in_topic = answer.as_ref().map(|positions| positions.as_ref().map_or(0, GroupPositions::lag));
        let positions = answer.flatten();
        sample.lag = positions.as_ref().map(GroupPositions::lag);
        if let Some(positions) = positions.filter(|_| self.by_commits) {
            sample.committed = positions.committed;
        }
        sample.at = clock::now();
        let relayed: Option<u64> =
            self.offsets[1..].iter().map(|(_, relay)| Some(relay.positions(timeout).ok()?.lag())).sum();
        let mut in_redis = Some(0);
        if let Some(queues) = &mut self.queues {
            sample.queue_depth = redis.ask(|| queues.depth().ok());
            in_redis = sample
                .queue_depth
                .and_then(|jobs| Some(jobs + redis.ask(|| queues.dead_letter_depth().ok())?));
        }
        let is_input_drained = has_load_ended && in_topic == Some(0);
        let is_retrying =
            self.own_topics.as_mut().is_some_and(|topics| !topics.poll(is_input_drained, dead_letters));
        let are_empty = [in_topic, relayed, in_redis].iter().all(|left| *left == Some(0));
        *empty_at = (are_empty && !is_retrying).then_some(began);
    }
}

/// Collects the sampling thread's readings while a trial runs.
pub struct Sampler {
    pub samples: Vec<ServerSample>,
    pub latest: ServerReading,
    readings: Receiver<ServerReading>,
    sample_fast: Arc<AtomicBool>,
    id_limit: Arc<OnceLock<u64>>,
    by_commits: bool,
    recording: bool,
}

impl Sampler {
    pub fn start(resources: &TrialResources<'_>) -> Sampler {
        let design = resources.setup.design.clone();
        let by_commits = design.observe() == Observe::Commits;
        let partitions = resources.setup.partitions;
        let sample = ServerSample {
            committed: vec![0; if by_commits { partitions } else { 0 }],
            ..ServerSample::default()
        };
        let id_limit = Arc::new(OnceLock::new());
        let own_topics = resources.monitor.as_ref().map(|monitor| OwnTopicPoller {
            search: Arc::clone(&monitor.own_topics),
            id_limit: Arc::clone(&id_limit),
            awaits_readers_until: clock::now() + if by_commits { RETRY_CONSUMER_JOIN_TIMEOUT } else { 0 },
            next_search: TrialTime::ORIGIN,
            is_drained: false,
        });
        let mut poller = ServerPoller {
            own_topics,
            aborted_tail: resources.setup.awkward.has_aborted().then(|| AbortedTail {
                kafka: resources.kafka.clone(),
                topic: resources.setup.topic(Role::Instance),
                starts: None,
            }),
            id_limit: Arc::clone(&id_limit),
            offsets: Arc::clone(&resources.offsets),
            queues: resources.queues(),
            timeout: REQUEST_TIMEOUT + REQUEST_TIMEOUT_PER_PARTITION * partitions as Nanos,
            by_commits,
            design,
            reading: ServerReading { sample, ..ServerReading::default() },
        };
        let (sender, readings) = unbounded();
        let sample_fast = Arc::new(AtomicBool::new(by_commits));
        let is_fast = Arc::clone(&sample_fast);
        std::thread::spawn(move || {
            loop {
                poller.ask();
                if sender.send(poller.reading.clone()).is_err() {
                    return;
                }
                clock::poll(clock::duration(SAMPLE_INTERVAL), clock::duration(FAST_SAMPLE_INTERVAL), || {
                    (is_fast.load(Relaxed) && clock::now() - poller.reading.sample.at >= FAST_SAMPLE_INTERVAL)
                        .then_some(())
                });
            }
        });
        Sampler {
            samples: Vec::new(),
            latest: ServerReading::default(),
            readings,
            sample_fast,
            id_limit,
            by_commits,
            recording: true,
        }
    }

    /// Tells that the load has ended, and that all its message ids are below `id_limit`.
    pub fn end_load(&self, id_limit: u64) {
        self.id_limit.get_or_init(|| id_limit);
    }

    pub fn sample_fast(&self, sample_fast: bool) {
        self.sample_fast.store(sample_fast || self.by_commits, Relaxed);
    }

    /// Later samples would show commits that lagbench asked for, and the consumer would not have made.
    pub fn stop_recording(&mut self) {
        self.recording = false;
    }

    pub fn collect(&mut self) {
        for reading in self.readings.try_iter() {
            let sample = &reading.sample;
            let is_worth_recording = self.samples.last().is_none_or(|last| {
                let newly_empty = reading.empty_at.is_some() && last.lag != sample.lag;
                newly_empty
                    || last.committed != sample.committed
                    || sample.at - last.at >= SAMPLE_INTERVAL / 2
            });
            if is_worth_recording && self.recording {
                self.samples.push(sample.clone());
            }
            self.latest = reading;
        }
    }
}
