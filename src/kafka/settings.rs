//! Client properties: their names, how they combine, and which ones a scenario may set.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::units::Problems;

pub type Properties = BTreeMap<String, String>;

pub fn properties<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Properties {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The one name that lagbench uses for a property that librdkafka knows by several.
pub(super) fn canonical(key: &str) -> &str {
    // librdkafka takes a topic's properties with this prefix too.
    let key = match key.strip_prefix("topic.") {
        Some(rest) if !rest.starts_with("metadata.") && rest != "blacklist" => rest,
        _ => key,
    };
    match key {
        "auto.commit.enable" => "enable.auto.commit",
        "compression.codec" => "compression.type",
        "delivery.timeout.ms" => "message.timeout.ms",
        "fetch.message.max.bytes" => "max.partition.fetch.bytes",
        "max.in.flight" => "max.in.flight.requests.per.connection",
        "message.send.max.retries" => "retries",
        "metadata.broker.list" => "bootstrap.servers",
        "queue.buffering.max.ms" => "linger.ms",
        "request.required.acks" => "acks",
        "sasl.mechanisms" => "sasl.mechanism",
        "sasl.oauthbearer.client.credentials.client.id" => "sasl.oauthbearer.client.id",
        "sasl.oauthbearer.client.credentials.client.secret" => "sasl.oauthbearer.client.secret",
        _ => key,
    }
}

/// Later layers win, however each spells a property. The rdkafka crate hands its settings over in
/// the order of a hash map, so two names for one property must never reach it.
pub fn layered<'a>(layers: impl IntoIterator<Item = &'a Properties>) -> Properties {
    layers.into_iter().flatten().map(|(key, value)| (canonical(key).to_owned(), value.clone())).collect()
}

/// Two names in `given` that set one property to different values.
pub(super) fn contradiction(given: &Properties) -> Option<(&str, &str)> {
    let mut seen = BTreeMap::new();
    given.iter().find_map(|(key, value)| {
        let (other, theirs) = seen.insert(canonical(key), (key, value))?;
        (theirs != value).then_some((other.as_str(), key.as_str()))
    })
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
    if let Some((first, second)) = contradiction(own) {
        problems
            .add(&format!("kafka.{second}"), format!("is another name for \"{first}\": remove one of them"));
    }
    for (key, value) in own {
        let text = match canonical(key) {
            "bootstrap.servers" => {
                "is an address, which never goes in a scenario: pass --kafka HOST:PORT".to_owned()
            }
            _ if is_credential(key) || key == "security.protocol" => {
                "belongs to the connection: put it in a file and pass --kafka-config FILE".to_owned()
            }
            "group.id" => "is set by lagbench, which gives each trial a fresh group: remove it".to_owned(),
            "enable.auto.commit" | "enable.auto.offset.store" => {
                "follows from the consumer's `commit` key: set that instead".to_owned()
            }
            "acks" if value == "0" => {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_layer_wins_under_any_name() {
        let file = properties([("queue.buffering.max.ms", "500"), ("acks", "1")]);
        let own = properties([("linger.ms", "0"), ("topic.request.required.acks", "all")]);
        assert_eq!(layered([&file, &own]), properties([("linger.ms", "0"), ("acks", "all")]));
        assert_eq!(layered([&own, &file]), properties([("linger.ms", "500"), ("acks", "1")]));
    }

    #[test]
    fn one_table_may_not_set_a_property_twice() {
        let mut problems = Problems::default();
        check_properties(&properties([("linger.ms", "0"), ("queue.buffering.max.ms", "9")]), &mut problems);
        assert!(problems.0[0].text.contains("another name for \"linger.ms\""));
    }
}
