//! Reads JSON objects one after another, however they are spread over lines, or as the items of an array.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use super::input::RecordingInput;
use super::sorter::MAX_RECORD_BYTES;
use crate::base::text::excerpt;

const CHUNK_BYTES: usize = 1 << 20;
/// An escape such as `\u0000` takes six bytes.
const MAX_OBJECT_BYTES: usize = 7 * MAX_RECORD_BYTES;

/// A streaming reader of JSON objects that tracks line numbers for error messages.
pub struct JsonRecordReader {
    reader: Box<dyn BufRead>,
    buffer: Vec<u8>,
    /// Where in the buffer the next object is, or the space before it.
    at: usize,
    /// Of the line that `at` is on.
    reading_line: u64,
    /// Where the last object began.
    pub line: u64,
    /// Whether the file ended in the middle of an object.
    pub cut_short: bool,
}

impl JsonRecordReader {
    pub fn new(RecordingInput { reader, line, .. }: RecordingInput) -> JsonRecordReader {
        JsonRecordReader { reader, buffer: Vec::new(), at: 0, line, reading_line: line, cut_short: false }
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some((object, length)) = self.parse()? else { return Ok(None) };
        self.advance(length);
        Ok(Some(object))
    }

    /// The next object, which stays the next.
    pub fn peek<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        Ok(self.parse()?.map(|(object, _)| object))
    }

    fn parse<T: DeserializeOwned>(&mut self) -> Result<Option<(T, usize)>> {
        if !self.find_object()? {
            return Ok(None);
        }
        self.line = self.reading_line;
        loop {
            let mut objects = serde_json::Deserializer::from_slice(&self.buffer[self.at..]).into_iter();
            match objects.next().context("an object was found")? {
                Ok(object) => return Ok(Some((object, objects.byte_offset()))),
                Err(error) if !error.is_eof() => {
                    let error = error.to_string();
                    let cause = error.rsplit_once(" at line ").map_or(error.as_str(), |(cause, _)| cause);
                    return Err(anyhow!("line {} is not a record: {}", self.reading_line, excerpt(cause)));
                }
                Err(_) if self.read_more()? => {}
                // The tool was stopped in the middle of its last record.
                Err(_) => {
                    self.cut_short = true;
                    return Ok(None);
                }
            }
        }
    }

    /// Passes over space, an array's punctuation, and the lines that kcat opens with `%`. False at the end.
    fn find_object(&mut self) -> Result<bool> {
        let mut in_kcat_notice = false;
        while self.at < self.buffer.len() || self.read_more()? {
            match self.buffer[self.at] {
                b'\n' => in_kcat_notice = false,
                _ if in_kcat_notice => {}
                b' ' | b'\t' | b'\r' | b'[' | b',' | b']' => {}
                b'%' => in_kcat_notice = true,
                _ => return Ok(true),
            }
            self.advance(1);
        }
        Ok(false)
    }

    fn advance(&mut self, length: usize) {
        self.reading_line +=
            self.buffer[self.at..][..length].iter().filter(|byte| **byte == b'\n').count() as u64;
        self.at += length;
    }

    /// At least doubles the buffered bytes, so that a long object is not parsed many times. False at the end.
    fn read_more(&mut self) -> Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        ensure!(
            self.buffer.len() <= MAX_OBJECT_BYTES,
            "line {}: it is over the limit of 8MiB",
            self.reading_line
        );
        let more = self.buffer.len().max(CHUNK_BYTES) as u64;
        Ok((&mut self.reader).take(more).read_to_end(&mut self.buffer).context("it cannot be read")? > 0)
    }
}
