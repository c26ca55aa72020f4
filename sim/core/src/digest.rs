//! The hash function of fingerprints and seeded choices.
//!
//! Stored cases depend on its exact output on every platform. A library's hash function may change
//! between versions, so it is defined here.

use std::hash::{Hash, Hasher};

/// The state of the hash function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    /// Returns the initial state.
    #[inline]
    pub const fn new() -> Self {
        Self(0x243f_6a88_85a3_08d3)
    }

    /// Returns the hash of `value`.
    #[inline]
    pub fn of(value: &(impl Hash + ?Sized)) -> u64 {
        let mut digest = Self::new();
        value.hash(&mut digest);
        digest.finish()
    }

    /// Adds `word`. Folding a 128-bit product makes each output bit depend on each input bit.
    #[inline]
    pub const fn mix(self, word: u64) -> Self {
        let product = (self.0 ^ word) as u128 * 0x9e37_79b9_7f4a_7c15;
        Self((product as u64 ^ (product >> 64) as u64).wrapping_add(0x1319_8a2e_0370_7344))
    }

    /// Adds `bytes` and their length.
    #[inline]
    pub const fn mix_bytes(mut self, mut bytes: &[u8]) -> Self {
        let mut tail = bytes.len() as u64;
        while let Some((word, rest)) = bytes.split_first_chunk() {
            self = self.mix(u64::from_le_bytes(*word));
            bytes = rest;
        }
        while let [byte, rest @ ..] = bytes {
            tail = tail << 8 | *byte as u64;
            bytes = rest;
        }
        self.mix(tail)
    }

    /// Returns the hash of the input so far.
    #[inline]
    pub const fn value(self) -> u64 {
        self.mix(0).0
    }
}

impl Default for Digest {
    fn default() -> Self {
        Self::new()
    }
}

impl Hasher for Digest {
    #[inline]
    fn finish(&self) -> u64 {
        self.value()
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        *self = self.mix_bytes(bytes);
    }

    #[inline]
    fn write_u8(&mut self, value: u8) {
        self.write_u64(value.into());
    }

    #[inline]
    fn write_u16(&mut self, value: u16) {
        self.write_u64(value.into());
    }

    #[inline]
    fn write_u32(&mut self, value: u32) {
        self.write_u64(value.into());
    }

    #[inline]
    fn write_u64(&mut self, value: u64) {
        *self = self.mix(value);
    }

    #[inline]
    fn write_usize(&mut self, value: usize) {
        self.write_u64(value as u64);
    }
}
