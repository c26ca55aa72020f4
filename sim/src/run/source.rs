//! Converts Rust's source locations for the engine.

use std::panic::Location;

use crashpoint_core::SourceLocation;

/// The location of a call in a scenario's code.
pub(crate) type Source = &'static Location<'static>;

/// Identifies `source` within one run. The value is not part of any fingerprint.
pub(crate) fn get_call_site(source: Source) -> u64 {
    (source.file().len() as u64) << 48 | u64::from(source.line()) << 16 | u64::from(source.column())
}

pub(crate) fn get_location(source: Source) -> SourceLocation {
    SourceLocation { file: source.file(), line: source.line() }
}
