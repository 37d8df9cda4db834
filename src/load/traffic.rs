//! What each message holds: a pure function of the load, the seed and the message's id.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use rand_distr::{Distribution, Zipf};

use super::generated::{GeneratedPayloads, PlaceholderPayloads};
use super::own_id::OwnIdMapping;
use super::recording::content::{RawBytes, RecordValue};
use super::{Load, Payloads, Replay};
use crate::base::seed::{Purpose, Seed};
use crate::journal::event::MessageId;

/// Gives the key and the payload of each message id.
pub struct Traffic {
    seed: Seed,
    keys: KeySource,
    values: ValueSource,
    own_ids: Option<OwnIdMapping>,
}

enum KeySource {
    None,
    Uniform(u32),
    Skewed(u32, Zipf<f64>),
    FromPayloads(Arc<Payloads>),
    Replayed(ReplayWithBacklog),
}

enum ValueSource {
    Generated(GeneratedPayloads),
    Payloads(Arc<Payloads>),
    /// With the stand-ins for values that were not recorded, once one is needed.
    Replayed(ReplayWithBacklog, OnceLock<PlaceholderPayloads>),
}

/// A replay that is preceded by a backlog. The backlog cycles through the replay's own messages.
#[derive(Clone)]
pub struct ReplayWithBacklog {
    pub replay: Arc<Replay>,
    backlog: u64,
}

impl ReplayWithBacklog {
    /// The number in the replay of the message with this id.
    pub fn message(&self, id: MessageId) -> u64 {
        id.checked_sub(self.backlog).unwrap_or(id) % self.replay.messages()
    }

    pub fn partition(&self, id: MessageId) -> usize {
        self.replay.partition(self.message(id))
    }
}

impl Traffic {
    pub fn new(load: &Load, payloads: Option<Arc<Payloads>>, seed: Seed) -> Traffic {
        if let Some(replay) = load.replayed.clone() {
            let replayed = ReplayWithBacklog { replay, backlog: load.backlog.0 };
            let keys = KeySource::Replayed(replayed.clone());
            return Traffic {
                seed,
                keys,
                values: ValueSource::Replayed(replayed, OnceLock::new()),
                own_ids: None,
            };
        }
        let keys = match (load.key_spread(), &payloads) {
            (None, Some(payloads)) => KeySource::FromPayloads(Arc::clone(payloads)),
            (None, None) => KeySource::None,
            (Some((count, 0.0)), _) => KeySource::Uniform(count),
            (Some((count, skew)), _) => {
                KeySource::Skewed(count, Zipf::new(count.into(), skew).expect("the scenario was checked"))
            }
        };
        let generated = || ValueSource::Generated(GeneratedPayloads::new(seed, load.generated_size()));
        Traffic { seed, keys, values: payloads.map_or_else(generated, ValueSource::Payloads), own_ids: None }
    }

    pub fn replayed(&self) -> Option<&ReplayWithBacklog> {
        match &self.values {
            ValueSource::Replayed(replayed, _) => Some(replayed),
            ValueSource::Generated(_) | ValueSource::Payloads(_) => None,
        }
    }

    pub(super) fn generated(&self) -> Option<&GeneratedPayloads> {
        match &self.values {
            ValueSource::Generated(generated) => Some(generated),
            ValueSource::Payloads(_) | ValueSource::Replayed(..) => None,
        }
    }

    /// Gives each message an own id of this series, if the load has an `id_field`.
    pub fn with_own_ids(self, series: u32) -> Traffic {
        let form = match &self.values {
            ValueSource::Generated(_) => None,
            ValueSource::Payloads(payloads) => payloads.id_format.clone(),
            ValueSource::Replayed(replayed, _) => replayed.replay.metadata().id_format.clone(),
        };
        Traffic { own_ids: form.map(|form| OwnIdMapping::new(form, series)), ..self }
    }

    pub fn own_ids(&self) -> Option<&OwnIdMapping> {
        self.own_ids.as_ref()
    }

    /// False without an `id_field`, and for a message that has no place for one, such as a tombstone.
    pub fn has_own_id(&self, id: MessageId) -> bool {
        let mut payload = Vec::new();
        self.write_payload(id, &mut payload);
        self.own_ids.as_ref().is_some_and(|own_ids| own_ids.fits_in(&payload))
    }

    pub fn key_count(&self) -> usize {
        match &self.keys {
            KeySource::None => 0,
            KeySource::Uniform(count) | KeySource::Skewed(count, _) => *count as usize,
            KeySource::FromPayloads(payloads) => payloads.keys.len(),
            KeySource::Replayed(replayed) => replayed.replay.key_count(),
        }
    }

    /// The index of the message's key. With skew, 0 is the most common.
    pub fn key(&self, id: MessageId) -> Option<u32> {
        match &self.keys {
            KeySource::None => None,
            KeySource::Uniform(count) => {
                Some((self.seed.word(Purpose::Key, id, 0) % u64::from(*count)) as u32)
            }
            KeySource::Skewed(_, zipf) => {
                Some(zipf.sample(&mut self.seed.generator(Purpose::Key, id, 0)) as u32 - 1)
            }
            KeySource::FromPayloads(payloads) => payloads.lines[id as usize % payloads.lines.len()].1,
            KeySource::Replayed(replayed) => replayed.replay.key(replayed.message(id)),
        }
    }

    pub fn write_key(&self, key: u32, out: &mut Vec<u8>) {
        match &self.keys {
            KeySource::FromPayloads(payloads) => out.extend(payloads.keys[key as usize].bytes()),
            KeySource::Replayed(replayed) => replayed.replay.write_key(key, out),
            _ => write!(out, "key-{key}").expect("a vector takes any write"),
        }
    }

    /// A tombstone adds nothing.
    pub fn write_payload(&self, id: MessageId, out: &mut Vec<u8>) {
        match &self.values {
            ValueSource::Generated(generated) => generated.write(id, out),
            ValueSource::Payloads(payloads) => {
                self.write_user_payload(
                    id,
                    payloads.lines[id as usize % payloads.lines.len()].0.as_bytes(),
                    out,
                );
            }
            ValueSource::Replayed(replayed, placeholders) => {
                match replayed.replay.content(replayed.message(id)).value {
                    RecordValue::Tombstone => {}
                    RecordValue::Bytes(RawBytes(value)) => self.write_user_payload(id, value, out),
                    RecordValue::OfSize(size) => {
                        placeholders.get_or_init(|| PlaceholderPayloads::new(self.seed)).write(
                            id,
                            size as usize,
                            out,
                        );
                    }
                }
            }
        }
    }

    fn write_user_payload(&self, id: MessageId, payload: &[u8], out: &mut Vec<u8>) {
        match &self.own_ids {
            Some(own_ids) => own_ids.write(id, payload, out),
            None => out.extend_from_slice(payload),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn traffic(load: Value) -> Traffic {
        Traffic::new(&serde_json::from_value(load).unwrap(), None, Seed::new(1, 1))
    }

    #[test]
    fn a_generated_message_is_json_of_the_asked_size_with_its_id() {
        for size in [32, 100, 115, 1024, 70_000] {
            let traffic = traffic(json!({ "size": format!("{size}B") }));
            for id in [0, 9, 10, 1_999_999_999] {
                let mut payload = Vec::new();
                traffic.write_payload(id, &mut payload);
                assert_eq!(payload.len(), size);
                assert_eq!(serde_json::from_slice::<Value>(&payload).unwrap()["id"], id);
                assert_eq!(crate::journal::event::id_in(&payload), Some(id));
            }
        }
    }

    #[test]
    fn skew_follows_zipfs_law() {
        let traffic = traffic(json!({ "keys": { "count": 1000, "skew": 1.0 } }));
        let share = |key| (0..100_000).filter(|id| traffic.key(*id) == Some(key)).count() as f64 / 1e5;
        assert!((share(0) - 0.1336).abs() < 0.005 && (share(1) - 0.0668).abs() < 0.005);
    }
}
