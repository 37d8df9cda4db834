//! Replaces keys by numbers, in the order of their first appearance. It keeps only their hashes.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// A map needs its old and its new table while it grows. Many small ones never do so all at once.
const MAPS: usize = 256;

/// In halves, so that a map's entry needs no padding.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash([u32; 2]);

impl KeyHash {
    pub fn of(key: &[u8]) -> KeyHash {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let hash = HASHER.hash_one(key);
        KeyHash([hash as u32, (hash >> 32) as u32])
    }
}

pub struct KeyNumbers {
    maps: Vec<HashMap<KeyHash, u32>>,
    count: u32,
}

impl KeyNumbers {
    pub fn new() -> KeyNumbers {
        KeyNumbers { maps: vec![HashMap::new(); MAPS], count: 0 }
    }

    pub fn number(&mut self, key: KeyHash) -> u32 {
        *self.maps[key.0[0] as usize % MAPS].entry(key).or_insert_with(|| {
            self.count += 1;
            self.count - 1
        })
    }
}
