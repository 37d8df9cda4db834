//! Reads a dump by `rpk topic consume`. It leaves out what is empty or null, and keeps only UTF-8.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::content::{RawBytes, RecordContent, RecordValue};
use super::info::RecordingRemark;
use super::json_records::JsonRecordReader;
use super::sorter::{RecordPosition, RecordSorter};

#[derive(Deserialize)]
struct RpkRecord {
    topic: Option<String>,
    key: Option<String>,
    value: Option<String>,
    /// With `--meta-only`, in place of the value.
    value_size: Option<u32>,
    headers: Option<Vec<RpkHeader>>,
    timestamp: i64,
    partition: Option<u32>,
    offset: Option<i64>,
}

#[derive(Deserialize)]
struct RpkHeader {
    key: String,
    value: Option<String>,
}

pub fn read(records: &mut JsonRecordReader, sorter: &mut RecordSorter) -> Result<()> {
    while let Some(record) = records.next()? {
        add(&record, sorter).with_context(|| format!("line {}", records.line))?;
    }
    Ok(())
}

fn add(record: &RpkRecord, sorter: &mut RecordSorter) -> Result<()> {
    fn raw(text: &Option<String>) -> Option<RawBytes<'_>> {
        text.as_ref().map(|text| RawBytes(text.as_bytes()))
    }
    record.topic.iter().try_for_each(|topic| sorter.name_topic(topic))?;
    let headers = || record.headers.iter().flatten();
    let texts = [&record.key, &record.value].into_iter().chain(headers().map(|header| &header.value));
    if texts.flatten().any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
        sorter.source.count(RecordingRemark::ReplacedBytes);
    }
    let value = match (raw(&record.value), record.value_size) {
        (Some(bytes), _) => RecordValue::Bytes(bytes),
        (None, Some(size @ 1..)) => RecordValue::OfSize(size),
        (None, _) => RecordValue::Tombstone,
    };
    let content = RecordContent {
        key: raw(&record.key),
        value,
        headers: headers().map(|header| (header.key.as_str(), raw(&header.value))).collect(),
    };
    let position =
        RecordPosition { ms: Some(record.timestamp), partition: record.partition, offset: record.offset };
    sorter.add(position, &content)
}
