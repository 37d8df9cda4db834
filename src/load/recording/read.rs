//! Reads a capture or a dump, and writes its chosen window to a replay file.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::content::{RawBytes, RecordContent, RecordValue};
use super::info::{RecordingRemark, RecordingSource, RecordingTool};
use super::input::{NOT_A_RECORDING, RecordingInput, RecordingSyntax};
use super::json_records::JsonRecordReader;
use super::replay_file::{IndexEntry, ReplayFile, ReplayFileLayout, ReplayFileWriter};
use super::sorter::{RecordSorter, SCRATCH_WRITE_FAILED, SortedRecords};
use super::window::ReplayWindow;
use super::{captured, console, kcat, rpk};
use crate::base::process::Scratch;
use crate::base::text::printable;
use crate::load::own_id::OwnIdFormat;

/// No format has a record in fewer bytes.
const MIN_RECORD_BYTES: u64 = 14;

/// As milliseconds these are days of 1970, and as seconds the years from 2001.
const LOOKS_LIKE_SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;

/// The chosen window of a capture or dump, ready to replay.
pub struct Recording {
    pub replay_file: ReplayFile,
    pub metadata: RecordingMetadata,
}

/// Everything about a recording except its records. It is small, and is sent to every producer process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingMetadata {
    pub source: RecordingSource,
    pub layout: ReplayFileLayout,
    /// The window in milliseconds since 1970, and the time of the file's first record.
    pub window: Range<i64>,
    pub first_ms: i64,
    /// The bytes of records with their keys and headers: of all together, and of the largest.
    pub bytes: u64,
    pub largest: usize,
    /// With `load.id_field`.
    pub id_format: Option<OwnIdFormat>,
}

impl Recording {
    pub fn read(path: &Path, window: ReplayWindow, id_field: Option<&str>) -> Result<Recording> {
        let read = || {
            let scratch = Scratch::new()?;
            let mut sorted = read_records(path, window, scratch.path())?.sort()?;
            sorted.source.file = printable(&path.file_name().unwrap_or_default().to_string_lossy());
            write_replay_file(sorted, window, id_field, scratch)
        };
        read().with_context(|| path.display().to_string())
    }
}

fn read_records(path: &Path, window: ReplayWindow, scratch: &Path) -> Result<RecordSorter> {
    let input = RecordingInput::open(path)?;
    let max_records = std::fs::metadata(path)?.len() / MIN_RECORD_BYTES;
    let mut sorter = RecordSorter::new(scratch, max_records as usize)?;
    sorter.source.add(RecordingRemark::SkippedLines, input.skipped);
    if input.syntax == RecordingSyntax::Console {
        sorter.source.tool = RecordingTool::ConsoleConsumer;
        console::read(input.reader, input.line, &mut sorter)?;
        return Ok(sorter);
    }
    let mut records = JsonRecordReader::new(input);
    let fields: HashMap<String, IgnoredAny> = records.peek()?.context("it holds no whole record")?;
    let has = |field: &str| fields.contains_key(field);
    let names_a_place = has("topic") || has("partition") || has("offset");
    if has("lagbench_capture") {
        sorter.source.tool = RecordingTool::Capture;
        let reopen = || RecordingInput::open(path).map(JsonRecordReader::new);
        captured::read(&mut records, reopen, window, &mut sorter)?;
    } else if has("payload") && (has("ts") || has("offset")) {
        sorter.source.tool = RecordingTool::Kcat;
        kcat::read(&mut records, &mut sorter)?;
    } else if has("timestamp") && names_a_place && (has("value") || has("value_size") || has("offset")) {
        sorter.source.tool = RecordingTool::Rpk;
        rpk::read(&mut records, &mut sorter)?;
    } else {
        bail!(NOT_A_RECORDING);
    }
    if records.cut_short {
        sorter.source.note(RecordingRemark::CutShort);
    }
    Ok(sorter)
}

fn write_replay_file(
    sorted: SortedRecords,
    window: ReplayWindow,
    id_field: Option<&str>,
    scratch: Scratch,
) -> Result<Recording> {
    ensure!(
        !LOOKS_LIKE_SECONDS.contains(&sorted.recorded.start),
        "its timestamps begin in 1970, so they seem to be seconds: write milliseconds, as Kafka does"
    );
    let window = window.choose(sorted.recorded.clone(), sorted.entries.iter().map(|entry| (entry.ms, 1)))?;
    let place_of = |ms: i64| sorted.entries.partition_point(|entry| entry.ms < ms);
    let entries = &sorted.entries[place_of(window.start)..place_of(window.end)];
    ensure!(!entries.is_empty(), "it has no record between `from` and the end of `duration`");
    ensure!(
        window.end - window.start <= u32::MAX.into(),
        "its timestamps span over 49 days: choose a part with `busiest`, or `from` and `duration`"
    );

    let mut writer = ReplayFileWriter::new(scratch, entries.len()).context(SCRATCH_WRITE_FAILED)?;
    let mut survey = ContentSurvey { source: sorted.source.clone(), id_field, ..ContentSurvey::default() };
    let mut buffer = Vec::new();
    for entry in entries {
        let encoded = sorted.content(*entry, &mut buffer)?;
        let content = RecordContent::decode(encoded);
        survey.add(&content);
        let ms = (entry.ms - window.start) as u32;
        writer
            .push(IndexEntry { ms, partition: entry.partition(), size: content.value.size() }, encoded)
            .context(SCRATCH_WRITE_FAILED)?;
    }
    let first_ms = sorted.recorded.start;
    // Numbering the keys needs the memory.
    drop(sorted);
    let id_format = survey.id_format()?;
    let replay_file = writer.finish().context(SCRATCH_WRITE_FAILED)?;
    let ContentSurvey { source, bytes, largest, .. } = survey;
    let metadata =
        RecordingMetadata { source, layout: replay_file.layout, window, first_ms, bytes, largest, id_format };
    Ok(Recording { replay_file, metadata })
}

/// What the contents in the window are like.
#[derive(Default)]
struct ContentSurvey<'a> {
    source: RecordingSource,
    bytes: u64,
    largest: usize,
    id_field: Option<&'a str>,
    first_id_format: Option<OwnIdFormat>,
    first_id_error: Option<anyhow::Error>,
}

impl ContentSurvey<'_> {
    fn add(&mut self, content: &RecordContent<'_>) {
        self.bytes += content.bytes() as u64;
        self.largest = self.largest.max(content.bytes());
        match content.value {
            RecordValue::Tombstone | RecordValue::Bytes(RawBytes([])) => {}
            RecordValue::OfSize(_) => self.source.note(RecordingRemark::NoContent),
            RecordValue::Bytes(RawBytes(value)) => {
                if serde_json::from_slice::<IgnoredAny>(value).is_err() {
                    self.source.count(RecordingRemark::NotJson);
                }
                self.look_for_id(value);
            }
        }
    }

    /// A real topic mixes kinds of messages, so some may lack the field.
    fn look_for_id(&mut self, value: &[u8]) {
        let Some(field) = self.id_field else { return };
        match OwnIdFormat::of(value, field) {
            Ok(Some(form)) => _ = self.first_id_format.get_or_insert(form),
            Ok(None) => self.source.count(RecordingRemark::WithoutOwnId),
            Err(error) => {
                self.source.count(RecordingRemark::WithoutOwnId);
                self.first_id_error.get_or_insert(error);
            }
        }
    }

    fn id_format(&mut self) -> Result<Option<OwnIdFormat>> {
        let Some(field) = self.id_field else { return Ok(None) };
        ensure!(
            !self.source.remarks.contains_key(&RecordingRemark::NoContent),
            "it holds no values to put `id_field` in: record them too, as `lagbench capture --payloads` does"
        );
        match (self.first_id_format.take(), &self.first_id_error) {
            (Some(form), _) => Ok(Some(form)),
            (None, Some(error)) => Err(anyhow!("no value has a place for an id: the first {error}")),
            (None, None) => Err(anyhow!("`{field}` is null in every message, so it cannot be `id_field`")),
        }
    }
}
