//! A recording as a load. When a message is due, with which key and in which partition, is a pure function
//! of its number.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::partitioner::partition_of;
use super::recording::content::Content;
use super::recording::facts::ReplayFacts;
use super::recording::shape::{ShapeCounter, TrafficShape};
use super::recording::tape::Tape;
use super::recording::{Excerpt, Recording};
use super::scaling::{Origin, Scaling};
use crate::base::clock::{MILLISECOND, Nanos};
use crate::base::text;
use crate::base::units::{Span, grouped};

/// Every message is counted for the shape before a run starts, and this many take some seconds.
const MAX_MESSAGES: u64 = 200_000_000;
/// The audit takes 16 bytes for each.
const MAX_KEYS: u64 = 50_000_000;

/// How a recording is played.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Playback {
    pub speed: f64,
    pub scale: f64,
    /// Of the topic that it is sent to.
    pub partitions: usize,
}

/// Why a recording cannot be played so, worded to follow `load.replay`.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unplayable {
    #[error("sends no message: raise `scale`")]
    NoMessage,
    #[error("sends more than {} messages: lower `scale`, or choose a shorter part", grouped(MAX_MESSAGES))]
    TooManyMessages,
    #[error("has more than {} keys: lower `scale`, or choose a shorter part", grouped(MAX_KEYS))]
    TooManyKeys,
    #[error("lasts over 24h: choose a part with `busiest`, or `from` and `duration`, or raise `speed`")]
    TooLong,
}

pub struct Replay {
    recording: Arc<Recording>,
    playback: Playback,
    scaling: Scaling,
    shape: TrafficShape,
}

/// What a process needs, beside the tape's file, to play its share of a replay.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReplayPlan {
    excerpt: Excerpt,
    playback: Playback,
    shape: TrafficShape,
}

impl std::fmt::Debug for Replay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.playback.fmt(f)
    }
}

impl Replay {
    pub fn new(recording: Arc<Recording>, playback: Playback) -> Result<Replay, Unplayable> {
        let scaling = Scaling::new(recording.tape.layout.records, playback.scale);
        let mut replay = Replay { recording, playback, scaling, shape: TrafficShape::default() };
        match scaling.messages {
            0 => return Err(Unplayable::NoMessage),
            count if count > MAX_MESSAGES => return Err(Unplayable::TooManyMessages),
            _ if replay.key_count() as u64 > MAX_KEYS => return Err(Unplayable::TooManyKeys),
            _ if replay.length() > Span::MAX.nanos() => return Err(Unplayable::TooLong),
            _ => replay.shape = replay.count_shape(),
        }
        Ok(replay)
    }

    /// The same traffic, scaled to this mean rate.
    pub fn at_rate(&self, per_second: f64) -> Result<Replay, Unplayable> {
        let messages = (per_second * crate::base::clock::seconds(self.length())).max(1.0);
        let scale = messages / self.tape().layout.records as f64;
        Replay::new(Arc::clone(&self.recording), Playback { scale, ..self.playback })
    }

    /// The mean rate that it would have at scale 1.
    pub fn unscaled_per_s(&self) -> f64 {
        self.tape().layout.records as f64 / crate::base::clock::seconds(self.length())
    }

    pub fn plan(&self) -> ReplayPlan {
        ReplayPlan { excerpt: self.excerpt().clone(), playback: self.playback, shape: self.shape.clone() }
    }

    pub fn open(ReplayPlan { excerpt, playback, shape }: ReplayPlan, tape: &Path) -> io::Result<Replay> {
        let scaling = Scaling::new(excerpt.layout.records, playback.scale);
        let recording = Arc::new(Recording { tape: Tape::open(tape, excerpt.layout)?, excerpt });
        Ok(Replay { recording, playback, scaling, shape })
    }

    pub fn tape(&self) -> &Tape {
        &self.recording.tape
    }

    pub fn excerpt(&self) -> &Excerpt {
        &self.recording.excerpt
    }

    pub fn playback(&self) -> Playback {
        self.playback
    }

    pub fn shape(&self) -> &TrafficShape {
        &self.shape
    }

    pub fn facts(&self) -> ReplayFacts {
        let excerpt = self.excerpt();
        ReplayFacts {
            source: excerpt.source.clone(),
            window_from_s: (excerpt.window.start - excerpt.first_ms) as f64 / 1e3,
            window_s: self.window_ms() as f64 / 1e3,
            speed: self.playback.speed,
            scale: self.playback.scale,
            keeps_partitions: self.keeps_partitions(),
            shape: self.shape.clone(),
        }
    }

    pub fn messages(&self) -> u64 {
        self.scaling.messages
    }

    /// With keys and headers.
    pub fn mean_bytes(&self) -> u64 {
        self.excerpt().bytes / self.tape().layout.records as u64
    }

    pub fn length(&self) -> Nanos {
        self.played(self.window_ms() * MILLISECOND).max(1)
    }

    /// From the start of the load. A record's copies are spread over the time until the next record, but stay
    /// in its second, so that scaling makes no burst of its own and multiplies each second alike.
    pub fn due(&self, message: u64) -> Nanos {
        let Origin { record, copy, copies } = self.scaling.origin(message);
        let ms_of = |record: usize| i64::from(self.tape().row(record).ms);
        let ms = ms_of(record);
        if copy == 0 {
            return self.played(ms * MILLISECOND);
        }
        let next = if record + 1 < self.tape().layout.records { ms_of(record + 1) } else { self.window_ms() };
        let gap = (next.min((ms / 1000 + 1) * 1000) - ms) * MILLISECOND;
        self.played(ms * MILLISECOND + gap * i64::from(copy) / i64::from(copies))
    }

    pub fn key_count(&self) -> usize {
        self.tape().layout.keys as usize * self.scaling.most_copies() as usize
    }

    /// The recorded keys come first, from the most common, and then their copies.
    pub fn key(&self, message: u64) -> Option<u32> {
        let Origin { record, copy, .. } = self.scaling.origin(message);
        Some(copy * self.tape().layout.keys + self.tape().key_number(record)?)
    }

    pub fn write_key(&self, key: u32, out: &mut Vec<u8>) {
        let recorded_keys = self.tape().layout.keys;
        write_copy(self.tape().key(key % recorded_keys), key / recorded_keys, out);
    }

    /// Appends the message's key, and tells whether it has one.
    pub fn write_key_of(&self, message: u64, out: &mut Vec<u8>) -> bool {
        let Origin { record, copy, .. } = self.scaling.origin(message);
        self.tape().key_of_record(record).map(|key| write_copy(key, copy, out)).is_some()
    }

    pub fn partition(&self, message: u64) -> usize {
        let partitions = self.playback.partitions;
        if self.keeps_partitions() {
            return self.tape().row(self.scaling.origin(message).record).partition.into();
        }
        let mut key = Vec::new();
        if self.write_key_of(message, &mut key) {
            partition_of(&key, partitions)
        } else {
            message as usize % partitions
        }
    }

    /// The record that the message is a copy of.
    pub fn content(&self, message: u64) -> Content<'_> {
        self.tape().content(self.scaling.origin(message).record)
    }

    fn keeps_partitions(&self) -> bool {
        self.excerpt().source.partitions == Some(self.playback.partitions)
    }

    fn window_ms(&self) -> i64 {
        self.excerpt().window.end - self.excerpt().window.start
    }

    fn played(&self, recorded: Nanos) -> Nanos {
        (recorded as f64 / self.playback.speed) as Nanos
    }

    fn count_shape(&self) -> TrafficShape {
        let start = self.excerpt().window.start;
        let mut counter = ShapeCounter::new(self.playback.partitions);
        for message in 0..self.messages() {
            let size = self.tape().row(self.scaling.origin(message).record).size;
            counter.add(
                start + self.due(message) / MILLISECOND,
                self.partition(message),
                self.key(message),
                size,
            );
        }
        let end = start + (self.length() as u64).div_ceil(MILLISECOND as u64) as i64;
        counter.finish_within((start, end), |key| {
            let mut bytes = Vec::new();
            self.write_key(key, &mut bytes);
            text::excerpt(&text::escaped(&bytes))
        })
    }
}

/// The second copy of the key `ann` is `ann#2`.
fn write_copy(key: &[u8], copy: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(key);
    if copy > 0 {
        write!(out, "#{}", copy + 1).expect("a vector takes any write");
    }
}
