//! What each message holds: a pure function of the load, the seed and the message's id.

use std::io::Write;
use std::sync::Arc;

use rand_distr::{Distribution, Zipf};

use super::own_id::OwnIds;
use super::{Load, Payloads};
use crate::event::{ID_DIGITS, ID_OPENING, MessageId};
use crate::seed::{Purpose, Seed};

/// Generated messages cycle through bodies of about this many bytes in all. That is several
/// batches' worth, so that compression gains no more than on real text.
const VARIETY: usize = 2 << 20;

pub struct Traffic {
    seed: Seed,
    keys: Keys,
    payloads: Option<Arc<Payloads>>,
    own_ids: Option<OwnIds>,
    size: usize,
    bodies: Vec<u8>,
}

enum Keys {
    None,
    Uniform(u32),
    Skewed(u32, Zipf<f64>),
    FromPayloads(Arc<Payloads>),
}

impl Traffic {
    pub fn new(load: &Load, payloads: Option<Arc<Payloads>>, seed: Seed) -> Traffic {
        let keys = match (load.key_spread(), &payloads) {
            (None, Some(payloads)) => Keys::FromPayloads(Arc::clone(payloads)),
            (None, None) => Keys::None,
            (Some((count, 0.0)), _) => Keys::Uniform(count),
            (Some((count, skew)), _) => {
                Keys::Skewed(count, Zipf::new(count.into(), skew).expect("the scenario was checked"))
            }
        };
        let size = load.generated_size();
        let count = if payloads.is_some() { 0 } else { VARIETY.div_ceil(size) as u64 };
        let bodies = (0..count).flat_map(|index| body(seed, index, size)).collect();
        Traffic { seed, keys, payloads, own_ids: None, size, bodies }
    }

    /// Gives each message an own id of this series, if the load has an `id_field`.
    pub fn with_own_ids(self, series: u32) -> Traffic {
        let form = self.payloads.as_ref().and_then(|payloads| payloads.id_form.clone());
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
        }
    }

    pub fn write_key(&self, key: u32, out: &mut Vec<u8>) {
        match &self.keys {
            Keys::FromPayloads(payloads) => out.extend(payloads.keys[key as usize].bytes()),
            _ => write!(out, "key-{key}").expect("a vector takes any write"),
        }
    }

    pub fn write_payload(&self, id: MessageId, out: &mut Vec<u8>) {
        if let Some(payloads) = &self.payloads {
            let payload = payloads.lines[id as usize % payloads.lines.len()].0.as_bytes();
            return match &self.own_ids {
                Some(own_ids) => own_ids.write(id, payload, out),
                None => out.extend(payload),
            };
        }
        let body = id as usize % (self.bodies.len() / self.size) * self.size;
        let mut digit = out.len() + ID_OPENING.len() + ID_DIGITS;
        out.extend_from_slice(&self.bodies[body..][..self.size]);
        let mut rest = id;
        while rest > 0 {
            digit -= 1;
            out[digit] = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
    }
}

/// A JSON object of exactly `size` bytes with the id 0: typed fields while they fit, then a note.
fn body(seed: Seed, index: u64, size: usize) -> Vec<u8> {
    const LAST: &str = ",\"note\":\"\"}";
    let word = |part: usize| seed.word(Purpose::Payload, index, part as u32);
    let mut text = format!("{ID_OPENING}{:ID_DIGITS$}", 0);
    for part in 0..64 {
        let field = match part % 4 {
            0 => format!(",\"user{part}\":\"u{:08x}\"", word(part) as u32),
            1 => format!(",\"amount{part}\":{}.{:02}", word(part) % 1000, word(part) % 97),
            2 => format!(",\"kind{part}\":\"{}\"", ["view", "click", "order"][word(part) as usize % 3]),
            _ => format!(",\"paid{part}\":{}", word(part) % 2 == 0),
        };
        if text.len() + field.len() + LAST.len() > size {
            break;
        }
        text += &field;
    }
    let note: String =
        (text.len() + LAST.len()..size).map(|at| char::from(b'a' + (word(at) % 26) as u8)).collect();
    format!("{text},\"note\":\"{note}\"}}").into_bytes()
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
                assert_eq!(crate::event::id_in(&payload), Some(id));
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
