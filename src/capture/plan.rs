//! Finds out what a capture will have to read, from offsets and a few records.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::peek;
use super::scan::ScanContext;
use super::throttle::{ReadLimit, ReadThrottle};
use super::window::{CaptureWindow, utc};
use crate::base::text::{excerpt, nearest};
use crate::base::units::grouped;
use crate::kafka::{Admin, Connection, PartitionOffsets, Properties, TopicReader, is_legal_name, properties};

/// All partitions' fetches together. Each is held in memory, uncompressed, until its turn comes.
const TOTAL_FETCH_BYTES: usize = 8 << 20;
const MAX_FETCH_BYTES: usize = 1 << 20;
/// For a peek, where the rest of a fetch is thrown away.
const MIN_FETCH_BYTES: usize = 16 << 10;
/// librdkafka keeps more than this beside each record, so the number of tiny ones needs a limit too.
const MIN_RECORD_BYTES: usize = 100;
/// Clocks that differ by less are taken to agree.
const CLOCK_TOLERANCE_MS: i64 = 1000;
/// A window that ends now grows by up to this much for a producer whose clock is ahead. More would be mostly idle time.
const MAX_CLOCK_LEAD_MS: i64 = 3_600_000;

/// The flags of `lagbench capture`.
pub struct CaptureRequest {
    pub topic: String,
    pub window: CaptureWindow,
    pub group: Option<String>,
    pub payloads: bool,
    pub limit: Option<ReadLimit>,
    pub sample_above: u64,
}

/// The requested topic or group does not exist, or the window has no records.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFoundError(pub String);

/// The offset ranges that a capture will read, with the clients that read them.
pub struct CapturePlan {
    pub request: CaptureRequest,
    pub(super) connection: Connection,
    pub(super) admin: Admin,
    /// A reader with a small fetch size, for looking at a few records.
    pub(super) peeker: TopicReader,
    /// By partition, from the first record in the window to the first after it.
    pub(super) ranges: Vec<Range<i64>>,
    /// Where the partitions ended when the capture began.
    pub(super) ends: PartitionOffsets,
    /// As in [`ScanContext`].
    future_from: i64,
    /// How far past now the window was extended, to keep the records of a producer whose clock is ahead.
    pub clock_lead_ms: Option<i64>,
    /// Partitions whose oldest remaining record is in the window.
    pub trimmed_partitions: usize,
    /// Offsets in the window that an open transaction hides.
    pub uncommitted: u64,
}

impl CapturePlan {
    pub fn make(
        connection: Connection,
        mut request: CaptureRequest,
        interrupt: &AtomicBool,
    ) -> Result<CapturePlan> {
        let admin = Admin::connect(&connection)?;
        let (topic, window) = (&request.topic, request.window);
        let partitions = admin.partitions(topic).map_err(|code| unreadable(topic, code, &admin))?;
        let peeker =
            TopicReader::open(&connection, topic, partitions, &fetch_properties(MIN_FETCH_BYTES, 1))?;
        let ends = peeker.ends()?;
        let future_from = chrono::Utc::now().timestamp_millis() + CLOCK_TOLERANCE_MS;
        let starts = peeker.starts()?;
        let context = ScanContext { reader: &peeker, window, future_from, payloads: false };
        let throttle = &mut ReadThrottle::new(request.limit, interrupt, &|_| {});
        let firsts = peek::offsets_at(context, window.from, &ends, throttle)?;
        let lasts = if window.is_open() {
            ends.clone()
        } else {
            peek::offsets_at(context, window.to, &ends, throttle)?
        };
        let clock_lead_ms =
            if window.to == window.now { clock_lead(context, &ends, throttle)? } else { None };
        request.window.to += clock_lead_ms.unwrap_or(0);
        let is_trimmed = |&at: &usize| starts[at] > 0 && firsts[at] <= starts[at] && firsts[at] < lasts[at];
        Ok(CapturePlan {
            uncommitted: uncommitted(&connection, &request, &peeker, partitions)?,
            trimmed_partitions: (0..partitions).filter(is_trimmed).count(),
            ranges: firsts.into_iter().zip(lasts).map(|(first, last)| first..last.max(first)).collect(),
            future_from,
            clock_lead_ms,
            request,
            connection,
            admin,
            peeker,
            ends,
        })
    }

    pub fn partitions(&self) -> usize {
        self.ends.len()
    }

    /// The number of offsets in the window, which approximates the number of records.
    pub fn offsets(&self) -> u64 {
        self.ranges.iter().map(|range| (range.end - range.start) as u64).sum()
    }

    pub fn is_sampled(&self) -> bool {
        self.offsets() > self.request.sample_above
    }

    pub fn records_to_read(&self) -> u64 {
        self.offsets().min(self.request.sample_above)
    }

    /// A reader that prefetches about `bytes` and `records` for each partition, within the memory limit.
    pub(super) fn reader(&self, bytes: usize, records: usize) -> Result<TopicReader> {
        let bytes = bytes.min(TOTAL_FETCH_BYTES / self.partitions()).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        let own = fetch_properties(bytes, records.clamp(1, bytes / MIN_RECORD_BYTES));
        TopicReader::open(&self.connection, &self.request.topic, self.partitions(), &own)
    }

    pub(super) fn context<'a>(&self, reader: &'a TopicReader) -> ScanContext<'a> {
        ScanContext {
            reader,
            window: self.request.window,
            future_from: self.future_from,
            payloads: self.request.payloads,
        }
    }

    /// The error for a window without records. It says when the topic does have records.
    pub(super) fn explain_empty_window(&self, throttle: &mut ReadThrottle<'_>) -> Result<NotFoundError> {
        let CaptureRequest { topic, window, .. } = &self.request;
        let kept: Vec<_> =
            self.peeker.starts()?.into_iter().zip(&self.ends).map(|(start, &end)| start..end).collect();
        let records = peek::both_ends(self.context(&self.peeker), &kept, throttle)?;
        let stamped = || records.iter().map(|record| record.ms).filter(|&stamp| stamp >= 0);
        let whereabouts = match stamped().min().zip(stamped().max()) {
            _ if self.uncommitted > 0 => {
                format!(
                    "An open transaction hides {} offsets: try again once it has ended",
                    grouped(self.uncommitted)
                )
            }
            Some((oldest, newest)) => format!(
                "Its records run from {} to {}: choose a window with --last, or --from and --to",
                utc(oldest),
                utc(newest)
            ),
            None if records.is_empty() => "The topic holds no committed record".to_owned(),
            None => "Its records have no timestamps, so their traffic cannot be replayed".to_owned(),
        };
        Ok(NotFoundError(format!(
            "`{topic}` has no record from {} to {}. {whereabouts}",
            utc(window.from),
            utc(window.to)
        )))
    }
}

/// How far past now the topic's latest records are stamped, if a producer's clock is ahead.
fn clock_lead(
    context: ScanContext<'_>,
    ends: &[i64],
    throttle: &mut ReadThrottle<'_>,
) -> Result<Option<i64>> {
    let stamps = peek::future_stamps_at_ends(context, ends, throttle)?;
    let leads = stamps.into_iter().map(|stamp| stamp - context.window.now + CLOCK_TOLERANCE_MS);
    Ok(leads.filter(|lead| *lead <= MAX_CLOCK_LEAD_MS).max())
}

/// How many offsets of the window lie past what the `committed` reader is shown.
fn uncommitted(
    connection: &Connection,
    request: &CaptureRequest,
    committed: &TopicReader,
    partitions: usize,
) -> Result<u64> {
    let own = properties([("isolation.level", "read_uncommitted")]);
    let all = TopicReader::open(connection, &request.topic, partitions, &own)?;
    let written = all.offsets_at(request.window.to, &all.ends()?)?;
    // These are asked for last, so that a record that arrives meanwhile does not count.
    let ends = committed.ends()?;
    Ok(written.iter().zip(ends).map(|(written, end)| (written - end).max(0) as u64).sum())
}

/// A partition fetches `bytes` at a time, and again once fewer than `records` are waiting.
fn fetch_properties(bytes: usize, records: usize) -> Properties {
    properties([
        ("max.partition.fetch.bytes", &*bytes.to_string()),
        ("queued.min.messages", &*records.to_string()),
        ("queued.max.messages.kbytes", &*(bytes >> 10).to_string()),
        // Unset, librdkafka would lower it to the size of one partition's queue.
        ("fetch.max.bytes", &*(2 * TOTAL_FETCH_BYTES).to_string()),
    ])
}

pub fn topic_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    is_legal_name(name)
        .then(|| name.to_owned())
        .ok_or("a topic's name has 1 to 249 letters, digits, dots, hyphens and underscores")
}

fn unreadable(topic: &str, code: Code, admin: &Admin) -> anyhow::Error {
    match code {
        Code::UnknownTopicOrPartition | Code::InvalidTopic => {
            let topics = admin.topics();
            let near = topics.iter().map(String::as_str).find(|name| name.eq_ignore_ascii_case(topic));
            let near = near.or_else(|| nearest(topic, topics.iter().map(String::as_str)));
            let hint = near.map(|name| format!(". Did you mean `{}`?", excerpt(name))).unwrap_or_default();
            NotFoundError(format!("the cluster has no topic `{topic}`{hint}")).into()
        }
        Code::TopicAuthorizationFailed => anyhow::anyhow!(
            "the cluster denies access to `{topic}`: this log-in needs the Describe and Read permissions on the topic"
        ),
        _ => anyhow::anyhow!("the cluster does not describe the topic `{topic}`: {code}"),
    }
}
