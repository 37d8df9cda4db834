//! Recognises a topic dump given as `payloads`, which would send each record's envelope instead of its value.

use std::io::Read;
use std::path::Path;

use serde_json::Value;

/// A file's first record is looked for in this many bytes.
const HEAD_BYTES: u64 = 1 << 20;

/// The error for a topic dump given as `payloads`. It names the tool that wrote the dump, and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Dump {
    #[error("this is a capture. {REPLAY}")]
    Capture,
    #[error("{}", remedy("kcat -J", "jq -r .payload"))]
    Kcat,
    #[error("{}", remedy("rpk", "jq -r .value"))]
    Rpk,
    #[error("{}", remedy("the console consumer", "awk -F'\\t' '{print $NF}'"))]
    ConsoleConsumer,
}

const REPLAY: &str =
    "To send its messages as they came, write `replay` in place of `payloads`, and remove `rate`";

fn remedy(tool: &str, command: &str) -> String {
    format!(
        "this is a dump by {tool}, with each message in an envelope. {REPLAY}. To send only their values at a \
         rate of your own, extract them with `{command} FILE > payloads.jsonl`"
    )
}

impl Dump {
    /// For a file that cannot be read whole as text, as it is too large or holds binary values.
    pub fn of_file(path: &Path) -> Option<Dump> {
        let mut head = Vec::new();
        std::fs::File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        let text = String::from_utf8_lossy(&head);
        let first = serde_json::Deserializer::from_str(&text).into_iter().next()?;
        first.map_or_else(|_| Dump::of_text(&text), |record| Dump::of_json(&record))
    }

    pub fn of_json(record: &Value) -> Option<Dump> {
        let has = |fields: &[&str]| fields.iter().all(|field| record.get(field).is_some());
        if has(&["lagbench_capture"]) {
            Some(Dump::Capture)
        } else if has(&["topic", "partition", "offset", "key", "payload"]) {
            Some(Dump::Kcat)
        } else if has(&["topic", "partition", "offset", "timestamp", "value"]) {
            Some(Dump::Rpk)
        } else {
            None
        }
    }

    pub fn of_text(text: &str) -> Option<Dump> {
        let (first_cell, _) = text.trim_start().split_once('\t')?;
        let (label, _) = first_cell.split_once(':')?;
        matches!(label, "CreateTime" | "LogAppendTime" | "Partition" | "Offset")
            .then_some(Dump::ConsoleConsumer)
    }
}
