//! Reads a dump by `kcat -J`. Its strings hold a record's bytes as they are, so they need not be UTF-8.

use std::fmt;

use anyhow::{Context, Result};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::content::{RawBytes, RecordContent, RecordValue};
use super::info::RecordingRemark;
use super::json_records::JsonRecordReader;
use super::sorter::{RecordPosition, RecordSorter};

#[derive(Deserialize)]
struct KcatRecord {
    topic: Option<String>,
    partition: Option<u32>,
    offset: Option<i64>,
    ts: Option<i64>,
    headers: Option<KcatHeaders>,
    key: Option<KcatBytes>,
    /// It may be null, but not absent.
    #[serde(deserialize_with = "Option::deserialize")]
    payload: Option<KcatBytes>,
}

pub fn read(records: &mut JsonRecordReader, sorter: &mut RecordSorter) -> Result<()> {
    loop {
        let record = match records.next() {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(()),
            Err(error) => {
                sorter.source.count(RecordingRemark::Decoded);
                decoded(records).ok_or(error)?
            }
        };
        add(&record, sorter).with_context(|| format!("line {}", records.line))?;
    }
}

/// A record whose key or payload is JSON and not a string, as `kcat -s avro` writes it.
fn decoded(records: &mut JsonRecordReader) -> Option<KcatRecord> {
    let mut record: serde_json::Map<String, Json> = records.next().ok()??;
    for (_, field) in record.iter_mut().filter(|(name, _)| *name == "key" || *name == "payload") {
        if !field.is_string() && !field.is_null() {
            *field = field.to_string().into();
        }
    }
    serde_json::from_str(&Json::Object(record).to_string()).ok()
}

fn add(record: &KcatRecord, sorter: &mut RecordSorter) -> Result<()> {
    record.topic.iter().try_for_each(|topic| sorter.name_topic(topic))?;
    let headers = record.headers.iter().flat_map(|headers| &headers.0);
    let content = RecordContent {
        key: record.key.as_ref().map(KcatBytes::raw),
        value: RecordValue::of(record.payload.as_ref().map(|payload| payload.raw().0)),
        headers: headers.map(|(name, value)| (name.as_str(), value.as_ref().map(KcatBytes::raw))).collect(),
    };
    sorter.add(RecordPosition { ms: record.ts, partition: record.partition, offset: record.offset }, &content)
}

/// A JSON string, without a check that it is UTF-8.
struct KcatBytes(Vec<u8>);

impl KcatBytes {
    fn raw(&self) -> RawBytes<'_> {
        RawBytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for KcatBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<KcatBytes, D::Error> {
        match HeaderValues::deserialize(deserializer)? {
            HeaderValues::One(bytes) => Ok(bytes),
            HeaderValues::Several(_) => Err(serde::de::Error::custom("expected a string, not a list")),
        }
    }
}

/// What a header's name maps to.
enum HeaderValues {
    One(KcatBytes),
    Several(Vec<Option<KcatBytes>>),
}

impl<'de> Deserialize<'de> for HeaderValues {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<HeaderValues, D::Error> {
        struct HeaderValuesVisitor;
        impl<'de> Visitor<'de> for HeaderValuesVisitor {
            type Value = HeaderValues;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<HeaderValues, E> {
                Ok(HeaderValues::One(KcatBytes(bytes.to_vec())))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<HeaderValues, A::Error> {
                Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(list))
                    .map(HeaderValues::Several)
            }
        }
        deserializer.deserialize_bytes(HeaderValuesVisitor)
    }
}

/// A flat list of names and values or, by kcat's version and flags, an object.
struct KcatHeaders(Vec<(String, Option<KcatBytes>)>);

impl<'de> Deserialize<'de> for KcatHeaders {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<KcatHeaders, D::Error> {
        struct HeadersVisitor;
        impl<'de> Visitor<'de> for HeadersVisitor {
            type Value = KcatHeaders;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of names and values")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<KcatHeaders, A::Error> {
                let mut headers = Vec::new();
                while let Some(name) = list.next_element()? {
                    let no_value = || serde::de::Error::custom("a header has a name and no value");
                    headers.push((name, list.next_element()?.ok_or_else(no_value)?));
                }
                Ok(KcatHeaders(headers))
            }

            fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<KcatHeaders, A::Error> {
                let mut headers = Vec::new();
                while let Some((name, values)) = object.next_entry::<String, Option<HeaderValues>>()? {
                    let values = match values {
                        None => vec![None],
                        Some(HeaderValues::One(value)) => vec![Some(value)],
                        Some(HeaderValues::Several(values)) => values,
                    };
                    headers.extend(values.into_iter().map(|value| (name.clone(), value)));
                }
                Ok(KcatHeaders(headers))
            }
        }
        deserializer.deserialize_any(HeadersVisitor)
    }
}
