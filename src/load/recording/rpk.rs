//! Reads a dump by `rpk topic consume`. It leaves out what is empty or null, and keeps only UTF-8.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::content::{Content, Raw, Value};
use super::facts::Remark;
use super::json_records::JsonRecords;
use super::spool::{Position, Spool};

#[derive(Deserialize)]
struct Record {
    topic: Option<String>,
    key: Option<String>,
    value: Option<String>,
    /// With `--meta-only`, in place of the value.
    value_size: Option<u32>,
    headers: Option<Vec<Header>>,
    timestamp: i64,
    partition: Option<u32>,
    offset: Option<i64>,
}

#[derive(Deserialize)]
struct Header {
    key: String,
    value: Option<String>,
}

pub fn read(records: &mut JsonRecords, spool: &mut Spool) -> Result<()> {
    while let Some(record) = records.next()? {
        add(&record, spool).with_context(|| format!("line {}", records.line()))?;
    }
    Ok(())
}

fn add(record: &Record, spool: &mut Spool) -> Result<()> {
    fn raw(text: &Option<String>) -> Option<Raw<'_>> {
        text.as_ref().map(|text| Raw(text.as_bytes()))
    }
    record.topic.iter().try_for_each(|topic| spool.name_topic(topic))?;
    let headers = || record.headers.iter().flatten();
    let texts = [&record.key, &record.value].into_iter().chain(headers().map(|header| &header.value));
    if texts.flatten().any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
        spool.source.count(Remark::ReplacedBytes);
    }
    let value = match (raw(&record.value), record.value_size) {
        (Some(bytes), _) => Value::Bytes(bytes),
        (None, Some(size @ 1..)) => Value::OfSize(size),
        (None, _) => Value::Tombstone,
    };
    let content = Content {
        key: raw(&record.key),
        value,
        headers: headers().map(|header| (header.key.as_str(), raw(&header.value))).collect(),
    };
    let position =
        Position { ms: Some(record.timestamp), partition: record.partition, offset: record.offset };
    spool.add(position, &content)
}
