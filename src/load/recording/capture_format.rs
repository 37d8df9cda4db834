//! The file that `lagbench capture` writes: a line of JSON for its [`CaptureHeader`], and then one for each
//! [`CapturedRecord`], in any order. Add to it only what an older reader may ignore.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub const VERSION: u32 = 1;

/// The first line of a capture file: its topic, its time window and its format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaptureHeader {
    /// The format's version. Its name tells a capture from other JSON.
    #[serde(rename = "lagbench_capture")]
    pub version: u32,
    pub topic: String,
    /// Of the topic, with those that were empty.
    pub partitions: u32,
    /// Whether each record has its `content`.
    pub payloads: bool,
    /// The window's first millisecond, since 1970.
    pub from_ms: i64,
    /// The first millisecond after the window.
    pub to_ms: i64,
    /// Only in a sampled capture: the window is cut into slices of this length, from its start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice_ms: Option<u32>,
}

/// One Kafka record, as a line of a capture file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapturedRecord {
    /// Its timestamp, since 1970. Use [`CapturedRecord::message_times`] for when to send it.
    pub ms: i64,
    pub partition: u32,
    /// Orders the records of one partition and millisecond.
    pub offset: i64,
    /// Equal keys have equal numbers, counted from 0. None for a record without a key.
    pub key: Option<u32>,
    pub key_size: u32,
    /// The bytes of its value. None for a tombstone.
    pub size: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<SliceSample>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<CapturedContent>,
}

/// Marks one of the few records that stand for all the messages of their partition and slice.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SliceSample {
    /// Counted from 0.
    pub slice: u32,
    /// How many the partition had in the slice.
    pub messages: u64,
    /// How many of them are in the file.
    pub taken: u32,
    /// Which of those this is, from 0.
    pub index: u32,
}

/// A record's key, value and headers, which only `capture --payloads` saves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapturedContent {
    pub key: Option<JsonBytes>,
    pub value: Option<JsonBytes>,
    /// Names and values, in order. A name may repeat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, Option<JsonBytes>)>,
}

/// Bytes that are stored as a JSON string if they are UTF-8, and otherwise as `{"base64": ".."}`.
#[derive(Clone, Debug, PartialEq)]
pub struct JsonBytes(pub Vec<u8>);

impl CaptureHeader {
    /// The header in a file's first line, or none if the file is not a capture.
    pub fn parse(line: &[u8]) -> Result<Option<CaptureHeader>> {
        let Ok(value) = serde_json::from_slice::<Value>(line) else { return Ok(None) };
        let Some(version) = value.get("lagbench_capture") else { return Ok(None) };
        ensure!(
            *version == VERSION,
            "this capture has format {version}, and this lagbench reads format {VERSION}: upgrade lagbench"
        );
        let header = CaptureHeader::deserialize(value).context("the capture's first line is damaged")?;
        let is_sound = header.partitions > 0
            && (0..header.to_ms).contains(&header.from_ms)
            && header.slice_ms != Some(0);
        ensure!(is_sound, "the capture's first line is damaged: it has no partition or no window");
        Ok(Some(header))
    }

    /// Where a slice starts and ends. The window's end cuts the last one short.
    fn slice(&self, slice: u32) -> Option<(i64, i64)> {
        let length = i64::from(self.slice_ms?);
        let start = self.from_ms.checked_add(length.checked_mul(slice.into())?)?;
        (start < self.to_ms).then(|| (start, start.saturating_add(length).min(self.to_ms)))
    }
}

impl CapturedRecord {
    /// The time in milliseconds of each message that this record stands for, in order.
    ///
    /// A plain record stands for itself. The messages of a sampled slice are spread evenly over the slice, and reuse
    /// the key, size and content of its samples in rotation.
    pub fn message_times(
        &self,
        header: &CaptureHeader,
    ) -> Result<impl ExactSizeIterator<Item = i64> + use<>> {
        let itself = SliceSample { slice: 0, messages: 1, taken: 1, index: 0 };
        let SliceSample { messages, taken, index, .. } = self.sample.unwrap_or(itself);
        let (start, end) = match self.sample {
            Some(sample) => {
                header.slice(sample.slice).context("its `slice` is not in the capture's window")?
            }
            None => (self.ms, self.ms),
        };
        ensure!(index < taken && u64::from(taken) <= messages, "the counts in its `sample` do not agree");
        let turns = (index as usize..messages as usize).step_by(taken as usize);
        Ok(turns
            .map(move |turn| start + (turn as u128 * (end - start) as u128 / u128::from(messages)) as i64))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a string, or an object with `base64`")]
enum StoredBytes<Text> {
    Text(Text),
    Binary { base64: String },
}

impl Serialize for JsonBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => StoredBytes::Text(text),
            Err(_) => StoredBytes::Binary { base64: BASE64.encode(&self.0) },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JsonBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<JsonBytes, D::Error> {
        match StoredBytes::<String>::deserialize(deserializer)? {
            StoredBytes::Text(text) => Ok(JsonBytes(text.into_bytes())),
            StoredBytes::Binary { base64 } => BASE64.decode(base64).map(JsonBytes).map_err(D::Error::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = include_str!("../../../tests/fixtures/capture-1/traffic.jsonl");
    const PAYLOADS: &str = include_str!("../../../tests/fixtures/capture-1/payloads.jsonl");
    const SAMPLED: &str = include_str!("../../../tests/fixtures/capture-1/sampled.jsonl");

    fn read(file: &str) -> (CaptureHeader, Vec<CapturedRecord>) {
        let mut lines = file.lines();
        let header = CaptureHeader::parse(lines.next().unwrap().as_bytes()).unwrap().unwrap();
        (header, lines.map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    /// The milliseconds into the window and the key of each message of a partition.
    fn messages(file: &str, partition: u32) -> Vec<(i64, Option<u32>)> {
        let (header, records) = read(file);
        let mut messages = Vec::new();
        for record in records.iter().filter(|record| record.partition == partition) {
            let times = record.message_times(&header).unwrap();
            messages.extend(times.map(|ms| (ms - header.from_ms, record.key)));
        }
        messages.sort();
        messages
    }

    #[test]
    fn format_1_is_read_and_written_as_it_was() {
        for file in [PLAIN, PAYLOADS, SAMPLED] {
            let (header, records) = read(file);
            let mut lines = vec![serde_json::to_string(&header).unwrap()];
            lines.extend(records.iter().map(|record| serde_json::to_string(record).unwrap()));
            assert_eq!(lines, file.lines().collect::<Vec<_>>());
        }
        assert_eq!(messages(PLAIN, 0), [(0, Some(0)), (250, None), (1500, Some(0))]);
    }

    #[test]
    fn binary_empty_and_absent_bytes_stay_apart() {
        let (_, records) = read(PAYLOADS);
        let content = |index: usize| records[index].content.clone().unwrap();
        assert_eq!(content(1).value, Some(JsonBytes(vec![0, 0xff, 0xfe, b'\n'])));
        assert_eq!(
            content(1).headers,
            [("trace".into(), Some(JsonBytes(vec![0x80]))), ("trace".into(), None)]
        );
        assert_eq!(content(2).value, None);
        assert_eq!(content(3).value, Some(JsonBytes(Vec::new())));
    }

    #[test]
    fn samples_take_turns_to_fill_their_slice_and_the_last_slice_is_short() {
        let full_slice = [(0, 0), (200, 1), (400, 0), (600, 1), (800, 0)];
        let short_slice = [(2000, 2), (2125, 2), (2250, 2), (2375, 2)];
        let expected = [&full_slice[..], &[(1300, 1)], &short_slice].concat();
        let expected: Vec<_> = expected.into_iter().map(|(ms, key)| (ms, Some(key))).collect();
        assert_eq!(messages(SAMPLED, 0), expected);
    }

    #[test]
    fn a_damaged_sample_or_a_newer_format_is_refused() {
        let (header, records) = read(SAMPLED);
        let sound = records[0].sample.unwrap();
        for sample in [
            SliceSample { slice: 3, ..sound },
            SliceSample { taken: 0, ..sound },
            SliceSample { messages: 1, ..sound },
        ] {
            assert!(
                CapturedRecord { sample: Some(sample), ..records[0].clone() }.message_times(&header).is_err()
            );
        }
        let newer = CaptureHeader::parse(br#"{"lagbench_capture":2}"#).unwrap_err();
        assert!(newer.to_string().contains("format 2"));
        assert_eq!(CaptureHeader::parse(br#"{"topic":"orders"}"#).unwrap(), None);
    }
}
