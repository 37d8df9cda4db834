//! The topics that a trial needs, and their settings.

use crate::base::units::Count;
use crate::consumer::{Role, Setup};
use crate::kafka::{NewTopic, Properties};
use crate::load::ProducerTask;
use crate::scenario::Case;

const TIMESTAMP_TYPE: &str = "message.timestamp.type";
const CREATE_TIME: &str = "CreateTime";
const MESSAGE_LIMIT: &str = "max.message.bytes";
/// What a forwarded message may gain: a key, its origin and the text of its error.
const FORWARDING_BYTES: usize = 64 << 10;
/// No cluster is set to refuse a message below this. Kafka's own limit is 1 MiB.
const SURELY_ALLOWED_BYTES: usize = 256 << 10;

/// The trial's own topic, and then each relay's.
pub fn of(setup: &Setup, case: &Case) -> Vec<(Role, NewTopic)> {
    let topic = |role, partitions, settings| {
        let replication = case.topic.replication.map(Count::get);
        (role, NewTopic { name: setup.topic(role), partitions, replication, settings })
    };
    let relays = setup.design.relays().into_iter().map(|role| topic(role, 1, relay_settings(case)));
    [topic(Role::Instance, setup.partitions, own_settings(case))].into_iter().chain(relays).collect()
}

/// The topic that the consumer writes to, if it has one, and the further topics that its settings name. Their records
/// may be as large as those that it reads, and may keep their partition.
pub fn further(setup: &Setup, case: &Case) -> Vec<NewTopic> {
    let topic = |name, partitions| {
        let replication = case.topic.replication.map(Count::get);
        NewTopic { name, partitions, replication, settings: relay_settings(case) }
    };
    let output = setup.design.needs().output_partitions.map(|count| topic(setup.output_topic(), count));
    let mut declared = setup.design.kind().declared_topics(setup).to_create;
    declared.remove(&setup.topic(Role::Instance));
    declared.retain(|name| output.as_ref().is_none_or(|output| output.name != *name));
    output.into_iter().chain(declared.into_iter().map(|name| topic(name, setup.partitions))).collect()
}

/// Whether the scenario asks the broker to replace the producers' timestamps with its own.
pub fn broker_stamps(case: &Case) -> bool {
    case.topic.kafka.get(TIMESTAMP_TYPE).is_some_and(|kind| kind != CREATE_TIME)
}

pub fn has_expiry(case: &Case) -> bool {
    case.consumers.iter().any(|spec| spec.design.expiry.is_some())
}

fn own_settings(case: &Case) -> Properties {
    let mut settings = case.topic.kafka.clone();
    // A cluster's default may be LogAppendTime, by which an age would depend on the broker's clock.
    if has_expiry(case) {
        settings.entry(TIMESTAMP_TYPE.to_owned()).or_insert(CREATE_TIME.to_owned());
    }
    settings
}

fn relay_settings(case: &Case) -> Properties {
    let mut settings = case.topic.kafka.clone();
    // A message keeps its first timestamp, or each retry would reset its age.
    if has_expiry(case) {
        settings.insert(TIMESTAMP_TYPE.to_owned(), CREATE_TIME.to_owned());
    }
    // What fitted the first topic, perhaps only because it was compressed, must fit here too.
    let needed = ProducerTask::largest_payload(&case.load, case.payloads.as_deref()) + FORWARDING_BYTES;
    let allowed = settings.get(MESSAGE_LIMIT).and_then(|bytes| bytes.parse().ok());
    if needed > allowed.unwrap_or(SURELY_ALLOWED_BYTES) {
        settings.insert(MESSAGE_LIMIT.to_owned(), needed.to_string());
    }
    settings
}
