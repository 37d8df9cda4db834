//! Generated JSON messages.

use std::ops::Range;

use crate::base::seed::{Purpose, Seed};
use crate::journal::event::{ID_DIGITS, ID_OPENING, MessageId};

/// Generated messages cycle through bodies of about this many bytes in all. That is several
/// batches' worth, so that compression gains no more than on real text.
const POOL_BYTES: usize = 2 << 20;
/// What closes a body whose note is empty.
const EMPTY_NOTE: &str = ",\"note\":\"\"}";
const MAX_FIELDS: usize = 64;
/// A body of this size has all `MAX_FIELDS` fields.
const SIZE_WITH_ALL_FIELDS: usize = 1536;

/// A seeded pool of JSON payloads of one size. A message gets one of them, with its own id written in.
#[derive(Clone)]
pub struct GeneratedPayloads {
    size: usize,
    pool: Vec<u8>,
}

impl GeneratedPayloads {
    pub fn new(seed: Seed, size: usize) -> GeneratedPayloads {
        let pool = (0..POOL_BYTES.div_ceil(size) as u64).flat_map(|index| body(seed, index, size)).collect();
        GeneratedPayloads { size, pool }
    }

    #[inline]
    pub fn write(&self, id: MessageId, out: &mut Vec<u8>) {
        write_with_id(self.of(id), id, out);
    }

    /// How many bodies there are. Ids that differ by less than this never share one.
    pub fn body_count(&self) -> usize {
        self.pool.len() / self.size
    }

    /// Writes the id into its body in the pool, which saves a copy. Returns the payload's range in `pool()`,
    /// which is valid until another id uses the same body.
    pub fn write_in_place(&mut self, id: MessageId) -> Range<usize> {
        let range = self.range_of(id);
        set_id(&mut self.pool[range.clone()], id);
        range
    }

    pub fn pool(&self) -> &[u8] {
        &self.pool
    }

    fn of(&self, id: MessageId) -> &[u8] {
        &self.pool[self.range_of(id)]
    }

    fn range_of(&self, id: MessageId) -> Range<usize> {
        let start = id as usize % self.body_count() * self.size;
        start..start + self.size
    }
}

/// JSON payloads of any size, for replayed records of which only the size was recorded.
pub struct PlaceholderPayloads {
    payloads: GeneratedPayloads,
    letters: Vec<u8>,
}

impl PlaceholderPayloads {
    pub fn new(seed: Seed) -> PlaceholderPayloads {
        let letters =
            (0..POOL_BYTES as u64).map(|at| letter(seed.word(Purpose::Payload, at, u32::MAX))).collect();
        PlaceholderPayloads { payloads: GeneratedPayloads::new(seed, SIZE_WITH_ALL_FIELDS), letters }
    }

    /// Appends exactly `size` bytes of JSON: an object if one fits, and otherwise a string or a digit.
    pub fn write(&self, id: MessageId, size: usize, out: &mut Vec<u8>) {
        let end = out.len() + size;
        let body = self.payloads.of(id);
        // No field contains a comma, so the last comma that fits ends a whole field.
        let room = match size.checked_sub(EMPTY_NOTE.len()) {
            Some(field_bytes) => &body[..body.len().min(field_bytes + 1)],
            None => &[],
        };
        let closing = match room.iter().rposition(|byte| *byte == b',') {
            Some(fields_end) => {
                write_with_id(&body[..fields_end], id, out);
                out.extend_from_slice(b",\"note\":\"");
                "\"}"
            }
            None if size >= 2 => {
                out.push(b'"');
                "\""
            }
            None => &"0"[..size],
        };
        let mut from = id as usize * size % POOL_BYTES;
        while let missing @ 1.. = end - closing.len() - out.len() {
            out.extend_from_slice(&self.letters[from..POOL_BYTES.min(from + missing)]);
            from = 0;
        }
        out.extend_from_slice(closing.as_bytes());
    }
}

#[inline]
fn write_with_id(body: &[u8], id: MessageId, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(body);
    set_id(&mut out[start..], id);
}

/// The id is right-aligned, after spaces.
#[inline]
fn set_id(body: &mut [u8], id: MessageId) {
    let field = &mut body[ID_OPENING.len()..][..ID_DIGITS];
    field.fill(b' ');
    let mut rest = id;
    for digit in field.iter_mut().rev() {
        *digit = b'0' + (rest % 10) as u8;
        rest /= 10;
        if rest == 0 {
            break;
        }
    }
}

fn letter(word: u64) -> u8 {
    b'a' + (word % 26) as u8
}

/// A JSON object of exactly `size` bytes with the id 0: typed fields while they fit, then a note.
fn body(seed: Seed, index: u64, size: usize) -> Vec<u8> {
    let word = |part: usize| seed.word(Purpose::Payload, index, part as u32);
    let mut text = format!("{ID_OPENING}{:ID_DIGITS$}", 0);
    for part in 0..MAX_FIELDS {
        let field = match part % 4 {
            0 => format!(",\"user{part}\":\"u{:08x}\"", word(part) as u32),
            1 => format!(",\"amount{part}\":{}.{:02}", word(part) % 1000, word(part) % 97),
            2 => format!(",\"kind{part}\":\"{}\"", ["view", "click", "order"][word(part) as usize % 3]),
            _ => format!(",\"paid{part}\":{}", word(part) % 2 == 0),
        };
        if text.len() + field.len() + EMPTY_NOTE.len() > size {
            break;
        }
        text += &field;
    }
    let note: String = (text.len() + EMPTY_NOTE.len()..size).map(|at| char::from(letter(word(at)))).collect();
    format!("{text},\"note\":\"{note}\"}}").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_written_in_place_equals_its_copy_whatever_id_the_body_had() {
        let untouched = GeneratedPayloads::new(Seed::new(1, 1), 1024);
        let mut reused = untouched.clone();
        let bodies = reused.body_count() as u64;
        for id in [900_000 * bodies, bodies, 0, 1_999_999_999, 7] {
            let mut copy = Vec::new();
            untouched.write(id, &mut copy);
            let range = reused.write_in_place(id);
            assert_eq!(reused.pool()[range], copy);
            assert!(copy.starts_with(format!("{ID_OPENING}{id:ID_DIGITS$},").as_bytes()));
        }
    }

    #[test]
    fn a_stand_in_is_json_of_exactly_the_recorded_size() {
        let payloads = PlaceholderPayloads::new(Seed::new(1, 1));
        for size in (0..100).chain([1500, 1547, 1548, 70_000, 5 << 20]) {
            let mut out = b"key".to_vec();
            payloads.write(1_234_567, size, &mut out);
            assert_eq!(out.len(), 3 + size);
            if size > 0 {
                let value: serde_json::Value = serde_json::from_slice(&out[3..]).unwrap();
                assert!(size < 32 || value["id"] == 1_234_567, "{size}");
            }
        }
    }
}
