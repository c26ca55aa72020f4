//! Locations in the code under test.

use std::fmt;

/// A line of the code under test, in any language. It is only ever displayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceLocation {
    /// The path of the file.
    pub file: &'static str,
    /// The line number, from 1.
    pub line: u32,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
