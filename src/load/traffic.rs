//! What each message holds: a pure function of the load, the seed and the message's id.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use rand_distr::{Distribution, Zipf};

use super::bodies::{Bodies, SizedBodies};
use super::own_id::OwnIds;
use super::recording::content::{Raw, Value};
use super::{Load, Payloads, Replay};
use crate::base::seed::{Purpose, Seed};
use crate::journal::event::MessageId;

pub struct Traffic {
    seed: Seed,
    keys: Keys,
    values: Values,
    own_ids: Option<OwnIds>,
}

enum Keys {
    None,
    Uniform(u32),
    Skewed(u32, Zipf<f64>),
    FromPayloads(Arc<Payloads>),
    Replayed(Replayed),
}

enum Values {
    Generated(Bodies),
    Payloads(Arc<Payloads>),
    /// With the stand-ins for values that were not recorded, once one is needed.
    Replayed(Replayed, OnceLock<SizedBodies>),
}

/// A replay after a backlog, which is the replay's own messages over and over.
#[derive(Clone)]
pub struct Replayed {
    pub replay: Arc<Replay>,
    backlog: u64,
}

impl Replayed {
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
            let replayed = Replayed { replay, backlog: load.backlog.0 };
            let keys = Keys::Replayed(replayed.clone());
            return Traffic {
                seed,
                keys,
                values: Values::Replayed(replayed, OnceLock::new()),
                own_ids: None,
            };
        }
        let keys = match (load.key_spread(), &payloads) {
            (None, Some(payloads)) => Keys::FromPayloads(Arc::clone(payloads)),
            (None, None) => Keys::None,
            (Some((count, 0.0)), _) => Keys::Uniform(count),
            (Some((count, skew)), _) => {
                Keys::Skewed(count, Zipf::new(count.into(), skew).expect("the scenario was checked"))
            }
        };
        let generated = || Values::Generated(Bodies::new(seed, load.generated_size()));
        Traffic { seed, keys, values: payloads.map_or_else(generated, Values::Payloads), own_ids: None }
    }

    pub fn replayed(&self) -> Option<&Replayed> {
        match &self.values {
            Values::Replayed(replayed, _) => Some(replayed),
            Values::Generated(_) | Values::Payloads(_) => None,
        }
    }

    /// Gives each message an own id of this series, if the load has an `id_field`.
    pub fn with_own_ids(self, series: u32) -> Traffic {
        let form = match &self.values {
            Values::Generated(_) => None,
            Values::Payloads(payloads) => payloads.id_form.clone(),
            Values::Replayed(replayed, _) => replayed.replay.excerpt().id_form.clone(),
        };
        Traffic { own_ids: form.map(|form| OwnIds::new(form, series)), ..self }
    }

    pub fn own_ids(&self) -> Option<&OwnIds> {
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
            Keys::None => 0,
            Keys::Uniform(count) | Keys::Skewed(count, _) => *count as usize,
            Keys::FromPayloads(payloads) => payloads.keys.len(),
            Keys::Replayed(replayed) => replayed.replay.key_count(),
        }
    }

    /// The index of the message's key. With skew, 0 is the most common.
    pub fn key(&self, id: MessageId) -> Option<u32> {
        match &self.keys {
            Keys::None => None,
            Keys::Uniform(count) => Some((self.seed.word(Purpose::Key, id, 0) % u64::from(*count)) as u32),
            Keys::Skewed(_, zipf) => {
                Some(zipf.sample(&mut self.seed.generator(Purpose::Key, id, 0)) as u32 - 1)
            }
            Keys::FromPayloads(payloads) => payloads.lines[id as usize % payloads.lines.len()].1,
            Keys::Replayed(replayed) => replayed.replay.key(replayed.message(id)),
        }
    }

    pub fn write_key(&self, key: u32, out: &mut Vec<u8>) {
        match &self.keys {
            Keys::FromPayloads(payloads) => out.extend(payloads.keys[key as usize].bytes()),
            Keys::Replayed(replayed) => replayed.replay.write_key(key, out),
            _ => write!(out, "key-{key}").expect("a vector takes any write"),
        }
    }

    /// A tombstone adds nothing.
    pub fn write_payload(&self, id: MessageId, out: &mut Vec<u8>) {
        match &self.values {
            Values::Generated(bodies) => bodies.write(id, out),
            Values::Payloads(payloads) => {
                self.write_users_own(
                    id,
                    payloads.lines[id as usize % payloads.lines.len()].0.as_bytes(),
                    out,
                );
            }
            Values::Replayed(replayed, stand_ins) => {
                match replayed.replay.content(replayed.message(id)).value {
                    Value::Tombstone => {}
                    Value::Bytes(Raw(value)) => self.write_users_own(id, value, out),
                    Value::OfSize(size) => {
                        stand_ins.get_or_init(|| SizedBodies::new(self.seed)).write(id, size as usize, out);
                    }
                }
            }
        }
    }

    fn write_users_own(&self, id: MessageId, payload: &[u8], out: &mut Vec<u8>) {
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
