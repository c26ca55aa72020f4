//! Interned names of nodes, services, operations and tables.

use std::cell::RefCell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::digest::Digest;

/// An interned string. Copying, comparing and hashing it each take one machine word.
#[derive(Clone, Copy)]
pub struct Name(pub &'static InternedName);

/// The text of a [`Name`], with its hash.
pub struct InternedName {
    text: &'static str,
    digest: u64,
}

impl InternedName {
    /// Hashes `text`.
    pub const fn new(text: &'static str) -> Self {
        Self { text, digest: Digest::new().mix_bytes(text.as_bytes()).value() }
    }
}

/// Returns the [`Name`] of a string literal, computed at compile time.
#[macro_export]
macro_rules! name {
    ($text:literal) => {
        $crate::Name(&const { $crate::InternedName::new($text) })
    };
}

type NameTable = FxHashMap<&'static str, Name>;

impl Name {
    /// Interns `text`. Each distinct string is kept until the process exits.
    pub fn new(text: &str) -> Self {
        static GLOBAL_TABLE: LazyLock<Mutex<NameTable>> = LazyLock::new(Mutex::default);
        thread_local!(static THREAD_CACHE: RefCell<NameTable> = RefCell::default());
        THREAD_CACHE.with_borrow_mut(|cache| {
            cache.get(text).copied().unwrap_or_else(|| {
                let mut table = GLOBAL_TABLE.lock().unwrap_or_else(PoisonError::into_inner);
                let name = table.get(text).copied().unwrap_or_else(|| {
                    Self(Box::leak(Box::new(InternedName::new(text.to_owned().leak()))))
                });
                table.insert(name.as_str(), name);
                cache.insert(name.as_str(), name);
                name
            })
        })
    }

    /// Returns the text.
    #[inline]
    pub fn as_str(self) -> &'static str {
        self.0.text
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl Eq for Name {}

impl Hash for Name {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.digest);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::new(&text))
    }
}

/// The alias keeps serde from borrowing a field of this type from its input.
pub(crate) type StaticText = &'static str;

pub(crate) fn deserialize_text<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<StaticText, D::Error> {
    Name::deserialize(deserializer).map(Name::as_str)
}
