//! Reads the file that `lagbench capture` writes.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use super::capture_format::{CaptureHeader, CapturedRecord, JsonBytes};
use super::content::{RawBytes, RecordContent, RecordValue};
use super::info::RecordingRemark;
use super::json_records::JsonRecordReader;
use super::sorter::{MAX_RECORDS, RecordPosition, RecordSorter};
use super::window::ReplayWindow;
use crate::base::units::grouped;

/// A sampled capture may stand for more messages than fit, so it is read twice: `again` opens it anew.
pub fn read(
    records: &mut JsonRecordReader,
    again: impl FnOnce() -> Result<JsonRecordReader>,
    window: ReplayWindow,
    sorter: &mut RecordSorter,
) -> Result<()> {
    let header = header(records)?;
    sorter.name_topic(&header.topic)?;
    sorter.source.partitions = Some(header.partitions as usize);
    let wanted = match header.slice_ms {
        Some(slice_ms) => around_window(&mut again()?, slice_ms.into(), window, sorter)?,
        None => i64::MIN..i64::MAX,
    };
    while let Some(record) = records.next()? {
        add(&record, &header, &wanted, sorter).with_context(|| format!("line {}", records.line))?;
    }
    Ok(())
}

fn header(records: &mut JsonRecordReader) -> Result<CaptureHeader> {
    let first: Json = records.next()?.unwrap_or_default();
    CaptureHeader::parse(first.to_string().as_bytes())?.context("the capture's first line is damaged")
}

/// The whole slices that hold the window.
fn around_window(
    records: &mut JsonRecordReader,
    slice_ms: i64,
    window: ReplayWindow,
    sorter: &mut RecordSorter,
) -> Result<Range<i64>> {
    let header = header(records)?;
    let slice_of = |ms: i64| ms - (ms - header.from_ms).rem_euclid(slice_ms);
    let mut counts: BTreeMap<i64, u64> = BTreeMap::new();
    let mut first_ms = i64::MAX;
    while let Some(record) = records.next::<CapturedRecord>()? {
        let mut times = record.message_times(&header).with_context(|| format!("line {}", records.line))?;
        let messages = times.len() as u64;
        let ms = times.next().unwrap_or(record.ms).clamp(header.from_ms, header.to_ms - 1);
        first_ms = first_ms.min(ms);
        let count = counts.entry(slice_of(ms)).or_default();
        *count = count.saturating_add(messages);
    }
    let (last_slice, _) = counts.last_key_value().context("it holds no record")?;
    let recorded = first_ms..header.to_ms.min(last_slice.saturating_add(slice_ms));
    let chosen = window.choose(recorded.clone(), counts.iter().map(|(ms, count)| (*ms, *count)))?;
    let wanted = slice_of(chosen.start)..slice_of(chosen.end - 1).saturating_add(slice_ms);

    let messages_in = |slices| counts.range(slices).fold(0_u64, |sum, (_, count)| sum.saturating_add(*count));
    let messages = messages_in(wanted.clone());
    ensure!(
        messages <= MAX_RECORDS as u64,
        "it stands for {} messages, and the limit is {}: choose a part with `busiest`, or `from` and `duration`",
        grouped(messages),
        grouped(MAX_RECORDS as u64)
    );
    sorter.source.records = messages_in(i64::MIN..i64::MAX);
    sorter.source.note(RecordingRemark::Sampled);
    sorter.recorded = Some(recorded);
    Ok(wanted)
}

fn add(
    record: &CapturedRecord,
    header: &CaptureHeader,
    wanted: &Range<i64>,
    sorter: &mut RecordSorter,
) -> Result<()> {
    fn raw(bytes: &Option<JsonBytes>) -> Option<RawBytes<'_>> {
        bytes.as_ref().map(|bytes| RawBytes(&bytes.0))
    }
    ensure!(record.partition < header.partitions, "the topic has no partition {}", record.partition);
    let mut times = record.message_times(header)?.peekable();
    if !times.peek().is_some_and(|ms| wanted.contains(ms)) {
        return Ok(());
    }
    let stand_in = record.key.filter(|_| record.content.is_none()).map(|number| format!("key-{number}"));
    let content = match &record.content {
        Some(content) => RecordContent {
            key: raw(&content.key),
            value: raw(&content.value).map_or(RecordValue::Tombstone, RecordValue::Bytes),
            headers: content.headers.iter().map(|(name, value)| (name.as_str(), raw(value))).collect(),
        },
        None => RecordContent {
            key: stand_in.as_ref().map(|key| RawBytes(key.as_bytes())),
            value: record.size.map_or(RecordValue::Tombstone, RecordValue::OfSize),
            headers: Vec::new(),
        },
    };
    // The messages that a sample stands for have no offsets of their own.
    let offset = header.slice_ms.is_none().then_some(record.offset);
    sorter.add_all(
        times.map(|ms| RecordPosition { ms: Some(ms), partition: Some(record.partition), offset }),
        &content,
    )
}
