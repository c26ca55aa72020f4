//! Sets of the tables or topics of one service.

/// A set of resource indexes, modulo 64. It can have false positives, but no false negatives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceMask(u64);

impl ResourceMask {
    /// The set of all resources.
    pub const ALL: Self = Self(u64::MAX);

    /// Returns the set of the one resource at `index`.
    #[inline]
    pub fn from_index(index: usize) -> Self {
        Self(1 << (index % 64))
    }

    /// Adds the resources of `other`.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// Returns whether the two sets may have a resource in common.
    #[inline]
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
