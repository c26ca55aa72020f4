//! The version of the stored formats.

/// The `format` field of every JSON document, case and failure file that this crate writes.
pub(crate) const FORMAT_VERSION: u32 = 1;
