//! Recognises a dump of a topic. Sent as payloads, it would put each record's envelope in its place.

use serde_json::Value;

/// The tool that wrote it, with the way to get the values out.
#[derive(Debug, thiserror::Error)]
pub enum Dump {
    #[error("{}", remedy("kcat -J", "jq -r .payload"))]
    Kcat,
    #[error("{}", remedy("rpk", "jq -r .value"))]
    Rpk,
    #[error("{}", remedy("the console consumer", "awk -F'\\t' '{print $NF}'"))]
    ConsoleConsumer,
}

fn remedy(tool: &str, command: &str) -> String {
    format!(
        "this is a dump by {tool}, with each message in an envelope. To send its messages, extract them with \
         `{command} FILE > payloads.jsonl`, and name their key with `key_field`"
    )
}

impl Dump {
    pub fn of_json(record: &Value) -> Option<Dump> {
        let has = |fields: &[&str]| fields.iter().all(|field| record.get(field).is_some());
        if has(&["topic", "partition", "offset", "key", "payload"]) {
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
