//! Finds the messages that a record in one of a service's own topics stands for.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use rdkafka::Message;
use rdkafka::message::Headers;

use crate::base::text;
use crate::journal::event::MessageId;
use crate::load::{OwnIdMapping, Traffic};
use crate::run::id_header::id_in_header;

/// Reads message ids from records that a service has copied, converted or wrapped.
pub struct IdFinder {
    own_ids: Option<OwnIdMapping>,
    has_generated_payloads: bool,
}

impl IdFinder {
    pub fn new(traffic: &Traffic) -> IdFinder {
        IdFinder {
            own_ids: traffic.own_ids().cloned(),
            has_generated_payloads: traffic.has_generated_payloads(),
        }
    }

    /// The ids below `id_limit` in the first place that has any: lagbench's header, the payload's id field, or else
    /// anywhere in the payload, the key or another header, or in a base64 string in the payload.
    pub fn find(&self, record: &impl Message, id_limit: u64) -> Vec<MessageId> {
        let was_sent = |id: &MessageId| *id < id_limit;
        let payload = record.payload().unwrap_or_default();
        if let Some(id) =
            id_in_header(record).filter(was_sent).or_else(|| self.in_id_field(payload).filter(was_sent))
        {
            return vec![id];
        }
        let Some(own_ids) = &self.own_ids else { return Vec::new() };
        let search = |bytes: &[u8]| -> Vec<MessageId> {
            let text = String::from_utf8_lossy(bytes);
            own_ids
                .candidates_in(&text)
                .filter_map(|own_id| own_ids.message_id(own_id))
                .filter(was_sent)
                .collect()
        };
        let headers = record.headers().into_iter().flat_map(Headers::iter).filter_map(|header| header.value);
        let places = [payload].into_iter().chain(record.key()).chain(headers);
        let in_base64 = || base64_strings(payload).flat_map(|decoded| search(&decoded)).collect();
        places.map(search).find(|ids| !ids.is_empty()).unwrap_or_else(in_base64)
    }

    fn in_id_field(&self, payload: &[u8]) -> Option<MessageId> {
        match &self.own_ids {
            Some(own_ids) => own_ids.message_id_in(payload),
            None if self.has_generated_payloads => {
                text::field(&serde_json::from_slice(payload).ok()?, "id")??.parse().ok()
            }
            None => None,
        }
    }
}

/// Decodes each run of base64 characters. JSON libraries write the original record's bytes that way.
fn base64_strings(payload: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let runs = payload.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte));
    runs.filter_map(|run| BASE64_STANDARD_NO_PAD.decode(run).ok())
}

#[cfg(test)]
mod tests {
    use rdkafka::Timestamp;
    use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};

    use super::*;
    use crate::load::OwnIdFormat;

    /// The ids, of ten, in a record with one header.
    fn found(finder: &IdFinder, payload: &str, key: &str, (name, value): (&str, &str)) -> Vec<MessageId> {
        let headers = OwnedHeaders::new().insert(Header { key: name, value: Some(value) });
        let (payload, key) = (Some(payload.into()), Some(key.into()));
        let record =
            OwnedMessage::new(payload, key, String::new(), Timestamp::NotAvailable, 0, 0, Some(headers));
        finder.find(&record, 10)
    }

    const ERROR: (&str, &str) = ("error", "timed out");

    #[test]
    fn an_id_is_found_wherever_the_service_has_kept_it() {
        let format = OwnIdFormat::of(br#"{"id":"o-1"}"#, "id").unwrap().unwrap();
        let finder = IdFinder { own_ids: Some(OwnIdMapping::new(format, 0)), has_generated_payloads: false };
        assert_eq!(found(&finder, "", "", ("lagbench-id", "3")), [3]);
        assert_eq!(found(&finder, r#"{"parent":"o-1000000001","id":"o-1000000003"}"#, "", ERROR), [3]);
        assert_eq!(found(&finder, r#"{"original":"{\"id\":\"o-1000000003\"}"}"#, "", ERROR), [3]);
        for original in [
            r#"{"id":"o-1000000003"}"#,
            r#"{"id":"o-1000000003" }"#,
            r#"{"note":"???>>>","id":"o-1000000003"}"#,
        ] {
            let encoded = base64::prelude::BASE64_STANDARD.encode(original);
            assert_eq!(found(&finder, &format!(r#"{{"error":"late","value":"{encoded}"}}"#), "", ERROR), [3]);
        }
        assert_eq!(found(&finder, "failed", "o-1000000003", ERROR), [3]);
        assert_eq!(found(&finder, "failed", "", ("x-order", "o-1000000003")), [3]);
        assert_eq!(found(&finder, r#"["o-1000000003","o-1000000004"]"#, "", ERROR), [3, 4]);
        assert_eq!(found(&finder, r#"{"id":"o-1000000010"}"#, "3", ("lagbench-id", "10")), [0; 0]);
    }

    #[test]
    fn a_plain_id_field_counts_only_in_a_generated_payload() {
        let found = |has_generated_payloads| {
            found(&IdFinder { own_ids: None, has_generated_payloads }, r#"{"a":1,"id":3}"#, "", ERROR)
        };
        assert_eq!([found(true), found(false)], [vec![3], vec![]]);
    }
}
