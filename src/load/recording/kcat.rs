//! Reads a dump by `kcat -J`. Its strings hold a record's bytes as they are, so they need not be UTF-8.

use std::fmt;

use anyhow::{Context, Result};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::content::{Content, Raw, Value};
use super::facts::Remark;
use super::json_records::JsonRecords;
use super::spool::{Position, Spool};

#[derive(Deserialize)]
struct Record {
    topic: Option<String>,
    partition: Option<u32>,
    offset: Option<i64>,
    ts: Option<i64>,
    headers: Option<Headers>,
    key: Option<Bytes>,
    /// It may be null, but not absent.
    #[serde(deserialize_with = "Option::deserialize")]
    payload: Option<Bytes>,
}

pub fn read(records: &mut JsonRecords, spool: &mut Spool) -> Result<()> {
    loop {
        let record = match records.next() {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(()),
            Err(error) => {
                spool.source.count(Remark::Decoded);
                decoded(records).ok_or(error)?
            }
        };
        add(&record, spool).with_context(|| format!("line {}", records.line()))?;
    }
}

/// A record whose key or payload is JSON and not a string, as `kcat -s avro` writes it.
fn decoded(records: &mut JsonRecords) -> Option<Record> {
    let mut record: serde_json::Map<String, Json> = records.next().ok()??;
    for (_, field) in record.iter_mut().filter(|(name, _)| *name == "key" || *name == "payload") {
        if !field.is_string() && !field.is_null() {
            *field = field.to_string().into();
        }
    }
    serde_json::from_str(&Json::Object(record).to_string()).ok()
}

fn add(record: &Record, spool: &mut Spool) -> Result<()> {
    record.topic.iter().try_for_each(|topic| spool.name_topic(topic))?;
    let headers = record.headers.iter().flat_map(|headers| &headers.0);
    let content = Content {
        key: record.key.as_ref().map(Bytes::raw),
        value: Value::of(record.payload.as_ref().map(|payload| payload.raw().0)),
        headers: headers.map(|(name, value)| (name.as_str(), value.as_ref().map(Bytes::raw))).collect(),
    };
    spool.add(Position { ms: record.ts, partition: record.partition, offset: record.offset }, &content)
}

/// A JSON string, without a check that it is UTF-8.
struct Bytes(Vec<u8>);

impl Bytes {
    fn raw(&self) -> Raw<'_> {
        Raw(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        match Strings::deserialize(deserializer)? {
            Strings::One(bytes) => Ok(bytes),
            Strings::Several(_) => Err(serde::de::Error::custom("expected a string, not a list")),
        }
    }
}

/// What a header's name maps to.
enum Strings {
    One(Bytes),
    Several(Vec<Option<Bytes>>),
}

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Strings, D::Error> {
        struct StringsVisitor;
        impl<'de> Visitor<'de> for StringsVisitor {
            type Value = Strings;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Strings, E> {
                Ok(Strings::One(Bytes(bytes.to_vec())))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Strings, A::Error> {
                Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(list)).map(Strings::Several)
            }
        }
        deserializer.deserialize_bytes(StringsVisitor)
    }
}

/// A flat list of names and values or, by kcat's version and flags, an object.
struct Headers(Vec<(String, Option<Bytes>)>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Headers, D::Error> {
        struct HeadersVisitor;
        impl<'de> Visitor<'de> for HeadersVisitor {
            type Value = Headers;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of names and values")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Headers, A::Error> {
                let mut headers = Vec::new();
                while let Some(name) = list.next_element()? {
                    let no_value = || serde::de::Error::custom("a header has a name and no value");
                    headers.push((name, list.next_element()?.ok_or_else(no_value)?));
                }
                Ok(Headers(headers))
            }

            fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Headers, A::Error> {
                let mut headers = Vec::new();
                while let Some((name, values)) = object.next_entry::<String, Option<Strings>>()? {
                    let values = match values {
                        None => vec![None],
                        Some(Strings::One(value)) => vec![Some(value)],
                        Some(Strings::Several(values)) => values,
                    };
                    headers.extend(values.into_iter().map(|value| (name.clone(), value)));
                }
                Ok(Headers(headers))
            }
        }
        deserializer.deserialize_any(HeadersVisitor)
    }
}
