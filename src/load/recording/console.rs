//! Reads a dump by Kafka's console consumer.
//!
//! A record is `CreateTime:MILLIS`, then any of `Partition:N`, `Offset:N`, the headers and the key, and last the
//! value, with tabs between them. Nothing is escaped, so a record continues until a line starts with a timestamp.
//! Which unlabelled columns are present is inferred from the first records.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};

use super::content::{RawBytes, RecordContent, RecordValue};
use super::info::RecordingRemark;
use super::sorter::{MAX_RECORD_BYTES, RecordPosition, RecordSorter};

const TIMESTAMPS: [&str; 2] = ["CreateTime:", "LogAppendTime:"];
const NO_TIMESTAMP: &[u8] = b"NO_TIMESTAMP\t";
const NO_HEADERS: &[u8] = b"NO_HEADERS";
const NULL: &[u8] = b"null";
/// The column layout is inferred from this many records, or from fewer if they reach `SAMPLE_BYTES`.
const SAMPLE_RECORDS: usize = 10_000;
const SAMPLE_BYTES: usize = 16 << 20;
/// A record with its labels.
const MAX_PRINTED_BYTES: usize = MAX_RECORD_BYTES + 4096;

/// Whether the text opens with a record. It is an error if the tool wrote it with other settings.
pub fn opens_dump(text: &[u8]) -> Result<bool> {
    let opens_with = |labels: &[&str]| labels.iter().any(|label| text.starts_with(label.as_bytes()));
    if opens_with(&["Partition:", "Offset:"]) {
        bail!("it has no timestamps: run the console consumer with print.timestamp=true");
    }
    let opens = timestamp(text).is_some();
    ensure!(
        opens || !opens_with(&TIMESTAMPS),
        "its columns are not separated by tabs: run the console consumer without key.separator"
    );
    Ok(opens)
}

/// The number in a cell with this label, and the cells after it.
fn labelled<'a, T: std::str::FromStr>(text: &'a [u8], label: &str) -> Option<(T, &'a [u8])> {
    let (number, rest) = first_cell(text.strip_prefix(label.as_bytes())?)?;
    Some((str::from_utf8(number).ok()?.parse().ok()?, rest))
}

fn first_cell(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let tab = text.iter().position(|byte| *byte == b'\t')?;
    Some((&text[..tab], &text[tab + 1..]))
}

fn timestamp(text: &[u8]) -> Option<(Option<i64>, &[u8])> {
    let stamped = TIMESTAMPS.iter().find_map(|label| labelled(text, label));
    stamped.map(|(ms, rest)| (Some(ms), rest)).or_else(|| Some((None, text.strip_prefix(NO_TIMESTAMP)?)))
}

/// A record's labelled cells, and the others.
fn position(text: &[u8]) -> (RecordPosition, &[u8]) {
    let (ms, rest) = timestamp(text).expect("a record opens with its timestamp");
    let (partition, after) = labelled(rest, "Partition:").unzip();
    let rest = after.unwrap_or(rest);
    let (offset, after) = labelled(rest, "Offset:").unzip();
    (RecordPosition { ms, partition, offset }, after.unwrap_or(rest))
}

/// A record's lines, with their endings.
struct RecordLines {
    first: u64,
    text: Vec<u8>,
}

struct RecordSplitter<R> {
    reader: R,
    /// The line that was read last, which opens the next record, and its number.
    ahead: Vec<u8>,
    line: u64,
}

impl<R: BufRead> RecordSplitter<R> {
    fn read_line(&mut self) -> Result<()> {
        self.ahead.clear();
        self.line += 1;
        (&mut self.reader)
            .take(MAX_PRINTED_BYTES as u64)
            .read_until(b'\n', &mut self.ahead)
            .context("it cannot be read")?;
        Ok(())
    }

    fn next(&mut self) -> Result<Option<RecordLines>> {
        let mut record = RecordLines { first: self.line, text: Vec::new() };
        while !self.ahead.is_empty() && (record.text.is_empty() || timestamp(&self.ahead).is_none()) {
            if !is_tool_output(&self.ahead) {
                record.text.extend(&self.ahead);
            }
            ensure!(
                record.text.len() < MAX_PRINTED_BYTES,
                "line {}: it is over the limit of 8MiB",
                record.first
            );
            self.read_line()?;
        }
        Ok((!record.text.is_empty()).then_some(record))
    }
}

/// Whether the line is one that the console consumer prints when it exits. `2>&1` puts those in the file.
fn is_tool_output(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    let is_summary = line.starts_with(b"Processed a total of ") && line.ends_with(b" messages");
    let is_log_line = line.starts_with(b"[")
        && (line.ends_with(b"ConsoleConsumer)") || line.ends_with(b"ConsoleConsumer$)"));
    is_summary || is_log_line || line == b"org.apache.kafka.common.errors.TimeoutException"
}

/// How the dump was made and saved.
#[derive(Clone, Copy)]
struct ConsoleDumpLayout {
    headers: bool,
    key: bool,
    crlf: bool,
}

impl ConsoleDumpLayout {
    fn of(sample: &[RecordLines]) -> ConsoleDumpLayout {
        let unlabelled = || sample.iter().map(|record| position(&record.text).1);
        let tabs = |cells: &[u8]| cells.iter().filter(|byte| **byte == b'\t').count();
        let fewest_tabs = unlabelled().map(tabs).min().unwrap_or(0);
        let first_cells = || unlabelled().map(|cells| first_cell(cells).unwrap_or_default().0);
        // With one tab, `a:b` is more likely a key.
        let headers = first_cells().any(|cell| cell == NO_HEADERS)
            || fewest_tabs >= 2 && first_cells().all(|cell| cell.contains(&b':'));
        let ended = || sample.iter().filter(|record| record.text.ends_with(b"\n"));
        ConsoleDumpLayout {
            headers,
            key: fewest_tabs > usize::from(headers),
            crlf: ended().all(|record| record.text.ends_with(b"\r\n")),
        }
    }
}

/// `reader` opens with a record, which is on line `first_line`.
pub fn read(reader: impl BufRead, first_line: u64, sorter: &mut RecordSorter) -> Result<()> {
    let mut splitter = RecordSplitter { reader, ahead: Vec::new(), line: first_line - 1 };
    splitter.read_line()?;
    let mut sample = Vec::new();
    let mut bytes = 0;
    while sample.len() < SAMPLE_RECORDS
        && bytes < SAMPLE_BYTES
        && let Some(record) = splitter.next()?
    {
        bytes += record.text.len();
        sample.push(record);
    }
    let layout = ConsoleDumpLayout::of(&sample);
    if !layout.key {
        sorter.source.note(RecordingRemark::NoKeyColumn);
    }
    if !layout.headers {
        sorter.source.note(RecordingRemark::NoHeaderColumn);
    }
    let rest = std::iter::from_fn(|| splitter.next().transpose());
    for record in sample.into_iter().map(Ok).chain(rest) {
        let RecordLines { first, text } = record?;
        let text = if layout.crlf { with_plain_endings(&text) } else { text };
        add(&text, layout, sorter).with_context(|| format!("line {first}"))?;
    }
    Ok(())
}

fn with_plain_endings(text: &[u8]) -> Vec<u8> {
    let is_kept = |at: &usize| !text[*at..].starts_with(b"\r\n");
    (0..text.len()).filter(is_kept).map(|at| text[at]).collect()
}

fn add(text: &[u8], layout: ConsoleDumpLayout, sorter: &mut RecordSorter) -> Result<()> {
    let (position, mut rest) = position(text.strip_suffix(b"\n").unwrap_or(text));
    let mut take_cell = |is_printed: bool| {
        if !is_printed {
            return Ok(None);
        }
        let (cell, after) = first_cell(rest).context("it has fewer columns than the records before it")?;
        rest = after;
        anyhow::Ok(Some(cell))
    };
    let header_cell = take_cell(layout.headers)?.filter(|cell| *cell != NO_HEADERS);
    let key = take_cell(layout.key)?;
    let headers = header_cell.map(headers).unwrap_or_default();

    // A tab in a key or a header shifts the columns, and a comma in a header starts another.
    let has_spare_tab = (layout.key || layout.headers) && rest.contains(&b'\t');
    if has_spare_tab || header_cell.is_some_and(|cell| is_binary(cell) && cell.contains(&b',')) {
        sorter.source.count(RecordingRemark::UnclearColumns);
    }
    let is_tombstone = rest.starts_with(NULL) && rest[NULL.len()..].iter().all(|byte| *byte == b'\n');
    if !is_tombstone && rest.contains(&b'\n') {
        sorter.source.count(RecordingRemark::SeveralLines);
    }
    let value = RecordValue::of((!is_tombstone).then_some(rest));
    sorter.add(position, &RecordContent { key: key.and_then(unless_null), value, headers })
}

fn unless_null(cell: &[u8]) -> Option<RawBytes<'_>> {
    (cell != NULL).then_some(RawBytes(cell))
}

fn is_binary(bytes: &[u8]) -> bool {
    !str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control))
}

/// `name:value,name:value`. A comma that no name follows is part of a value.
fn headers(cell: &[u8]) -> Vec<(&str, Option<RawBytes<'_>>)> {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_./$@".contains(byte);
    let opens_with_name = |text: &[u8]| {
        let length = text.iter().take_while(is_in_name).count();
        length > 0 && text.get(length) == Some(&b':')
    };
    let commas = (0..cell.len()).filter(|at| cell[*at] == b',' && opens_with_name(&cell[at + 1..]));
    let mut headers = Vec::new();
    let mut start = 0;
    for end in commas.chain([cell.len()]) {
        let mut parts = cell[start..end].splitn(2, |byte| *byte == b':');
        let name = parts.next().and_then(|name| str::from_utf8(name).ok()).unwrap_or_default();
        headers.push((name, parts.next().and_then(unless_null)));
        start = end + 1;
    }
    headers
}
