//! Client properties: their names, how they combine, and which ones a scenario may set.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::units::Problems;

pub type Properties = BTreeMap<String, String>;

pub fn properties<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Properties {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub(super) fn is_credential(key: &str) -> bool {
    key.starts_with("sasl.") || key.starts_with("ssl.") || key.starts_with("https.")
}

/// librdkafka's name for a property of the Java client.
pub(super) fn renamed(java: &str) -> Option<&'static str> {
    Some(match java {
        "fetch.max.wait.ms" => "fetch.wait.max.ms",
        "max.request.size" => "message.max.bytes",
        "buffer.memory" => "queue.buffering.max.kbytes",
        "send.buffer.bytes" => "socket.send.buffer.bytes",
        "receive.buffer.bytes" => "socket.receive.buffer.bytes",
        _ => return None,
    })
}

/// Why librdkafka refuses a property, if it does.
pub(super) fn property_error(key: &str, value: &str) -> Option<String> {
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => None,
        Err(KafkaError::ClientConfig(_, reason, ..)) => Some(reason),
        Err(other) => Some(other.to_string()),
    }
}

/// Checks the `kafka` table of a consumer or of the load.
pub fn check_properties(own: &Properties, problems: &mut Problems) {
    for (key, value) in own {
        let text = match key.as_str() {
            "bootstrap.servers" | "metadata.broker.list" => {
                "is an address, which never goes in a scenario: pass --kafka HOST:PORT".to_owned()
            }
            _ if is_credential(key) || key == "security.protocol" => {
                "belongs to the connection: put it in a file and pass --kafka-config FILE".to_owned()
            }
            "group.id" => "is set by lagbench, which gives each trial a fresh group: remove it".to_owned(),
            "enable.auto.commit" | "enable.auto.offset.store" => {
                "follows from the consumer's `commit` key: set that instead".to_owned()
            }
            "acks" | "request.required.acks" if value == "0" => {
                "cannot be 0: the audit needs the broker's acknowledgements. Use 1 or \"all\"".to_owned()
            }
            // Checking the first of these would already load the library that it names.
            "plugin.library.paths"
            | "transactional.id"
            | "delivery.report.only.error"
            | "test.mock.num.brokers"
            | "enable.partition.eof" => "is not supported: remove it".to_owned(),
            _ => match (property_error(key, value), renamed(key)) {
                (None, _) => continue,
                (Some(_), Some(ours)) => format!("is the Java client's name: write \"{ours}\""),
                (Some(_), None) if key == "max.poll.records" => {
                    "is the Java client's name: set the consumer's `poll_records`".to_owned()
                }
                (Some(reason), None) => format!("is refused by librdkafka: {reason}"),
            },
        };
        problems.add(&format!("kafka.{key}"), text);
    }
}
