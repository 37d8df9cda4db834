//! From a file to the tape of its chosen window.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::content::{Content, Raw, Value};
use super::facts::{Remark, Source, Tool};
use super::input::{Input, NOT_A_RECORDING, Syntax};
use super::json_records::JsonRecords;
use super::spool::{NO_ROOM, Sorted, Spool};
use super::tape::{Layout, Row, Tape, TapeWriter};
use super::window::Window;
use super::{captured, console, kcat, rpk};
use crate::base::process::Scratch;
use crate::base::text::printable;
use crate::load::own_id::IdForm;

/// No format has a record in fewer bytes.
const SHORTEST_RECORD: u64 = 14;

/// As milliseconds these are days of 1970, and as seconds the years from 2001.
const LOOKS_LIKE_SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;

/// The chosen window of a file.
pub struct Recording {
    pub tape: Tape,
    pub excerpt: Excerpt,
}

/// All that is known of a recording beside its tape. It is small, and goes to every producer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub source: Source,
    pub layout: Layout,
    /// The window in milliseconds since 1970, and the time of the file's first record.
    pub window: Range<i64>,
    pub first_ms: i64,
    /// The bytes of records with their keys and headers: of all together, and of the largest.
    pub bytes: u64,
    pub largest: usize,
    /// With `load.id_field`.
    pub id_form: Option<IdForm>,
}

impl Recording {
    pub fn read(path: &Path, window: Window, id_field: Option<&str>) -> Result<Recording> {
        let read = || {
            let scratch = Scratch::new()?;
            let mut sorted = spool(path, window, scratch.path())?.sort()?;
            sorted.source.file = printable(&path.file_name().unwrap_or_default().to_string_lossy());
            write_tape(sorted, window, id_field, scratch)
        };
        read().with_context(|| path.display().to_string())
    }
}

fn spool(path: &Path, window: Window, scratch: &Path) -> Result<Spool> {
    let input = Input::open(path)?;
    let most_records = std::fs::metadata(path)?.len() / SHORTEST_RECORD;
    let mut spool = Spool::new(scratch, most_records as usize)?;
    if input.syntax == Syntax::Console {
        spool.source.tool = Tool::ConsoleConsumer;
        spool.source.remarks.extend((input.skipped > 0).then_some((Remark::SkippedLines, input.skipped)));
        console::read(input.reader, input.line, &mut spool)?;
        return Ok(spool);
    }
    let mut records = JsonRecords::new(input);
    let fields: HashMap<String, IgnoredAny> = records.peek()?.context("it holds no whole record")?;
    let has = |field: &str| fields.contains_key(field);
    let names_a_place = has("topic") || has("partition") || has("offset");
    if has("lagbench_capture") {
        spool.source.tool = Tool::Capture;
        captured::read(&mut records, || Input::open(path).map(JsonRecords::new), window, &mut spool)?;
    } else if has("payload") && (has("ts") || has("offset")) {
        spool.source.tool = Tool::Kcat;
        kcat::read(&mut records, &mut spool)?;
    } else if has("timestamp") && names_a_place && (has("value") || has("value_size") || has("offset")) {
        spool.source.tool = Tool::Rpk;
        rpk::read(&mut records, &mut spool)?;
    } else {
        bail!(NOT_A_RECORDING);
    }
    records.finish(&mut spool.source);
    Ok(spool)
}

fn write_tape(sorted: Sorted, window: Window, id_field: Option<&str>, scratch: Scratch) -> Result<Recording> {
    ensure!(
        !LOOKS_LIKE_SECONDS.contains(&sorted.recorded.start),
        "its timestamps begin in 1970, so they seem to be seconds: write milliseconds, as Kafka does"
    );
    let window = window.choose(sorted.recorded.clone(), sorted.slots.iter().map(|slot| (slot.ms, 1)))?;
    let place_of = |ms: i64| sorted.slots.partition_point(|slot| slot.ms < ms);
    let slots = &sorted.slots[place_of(window.start)..place_of(window.end)];
    ensure!(!slots.is_empty(), "it has no record between `from` and the end of `duration`");
    ensure!(
        window.end - window.start <= u32::MAX.into(),
        "its timestamps span over 49 days: choose a part with `busiest`, or `from` and `duration`"
    );

    let mut writer = TapeWriter::new(scratch, slots.len()).context(NO_ROOM)?;
    let mut survey = Survey { source: sorted.source.clone(), id_field, ..Survey::default() };
    let mut buffer = Vec::new();
    for slot in slots {
        let encoded = sorted.content(*slot, &mut buffer)?;
        let content = Content::decode(encoded);
        survey.add(&content);
        let ms = (slot.ms - window.start) as u32;
        writer
            .push(Row { ms, partition: slot.partition(), size: content.value.size() }, encoded)
            .context(NO_ROOM)?;
    }
    let first_ms = sorted.recorded.start;
    // Numbering the keys needs the memory.
    drop(sorted);
    let id_form = survey.id_form()?;
    let tape = writer.finish().context(NO_ROOM)?;
    let Survey { source, bytes, largest, .. } = survey;
    let excerpt = Excerpt { source, layout: tape.layout, window, first_ms, bytes, largest, id_form };
    Ok(Recording { tape, excerpt })
}

/// What the contents in the window are like.
#[derive(Default)]
struct Survey<'a> {
    source: Source,
    bytes: u64,
    largest: usize,
    id_field: Option<&'a str>,
    first_id_form: Option<IdForm>,
    first_id_error: Option<anyhow::Error>,
}

impl Survey<'_> {
    fn add(&mut self, content: &Content<'_>) {
        self.bytes += content.bytes() as u64;
        self.largest = self.largest.max(content.bytes());
        match content.value {
            Value::Tombstone | Value::Bytes(Raw([])) => {}
            Value::OfSize(_) => self.source.note(Remark::NoContent),
            Value::Bytes(Raw(value)) => {
                if serde_json::from_slice::<IgnoredAny>(value).is_err() {
                    self.source.count(Remark::NotJson);
                }
                self.look_for_id(value);
            }
        }
    }

    /// A real topic mixes kinds of messages, so some may lack the field.
    fn look_for_id(&mut self, value: &[u8]) {
        let Some(field) = self.id_field else { return };
        match IdForm::of(value, field) {
            Ok(Some(form)) => _ = self.first_id_form.get_or_insert(form),
            Ok(None) => self.source.count(Remark::WithoutOwnId),
            Err(error) => {
                self.source.count(Remark::WithoutOwnId);
                self.first_id_error.get_or_insert(error);
            }
        }
    }

    fn id_form(&mut self) -> Result<Option<IdForm>> {
        let Some(field) = self.id_field else { return Ok(None) };
        ensure!(
            !self.source.remarks.contains_key(&Remark::NoContent),
            "it holds no values to put `id_field` in: record them too, as `lagbench capture --payloads` does"
        );
        match (self.first_id_form.take(), &self.first_id_error) {
            (Some(form), _) => Ok(Some(form)),
            (None, Some(error)) => Err(anyhow!("no value has a place for an id: the first {error}")),
            (None, None) => Err(anyhow!("`{field}` is null in every message, so it cannot be `id_field`")),
        }
    }
}
