//! Replaces keys by numbers, in the order of their first appearance. It keeps only their hashes.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// A growing map holds its old and its new table at once. Many small maps keep that peak low.
const MAPS: usize = 256;

/// A 64-bit hash of a record's key, stored as two halves so that a map entry needs no padding.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash([u32; 2]);

impl KeyHash {
    pub fn of(key: &[u8]) -> KeyHash {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let hash = HASHER.hash_one(key);
        KeyHash([hash as u32, (hash >> 32) as u32])
    }
}

/// Gives each distinct key a number, counting from 0.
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
