//! The values of `--format`.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    /// For CI systems
    Junit,
    /// For documents and job summaries
    Markdown,
    /// A run as a sequence diagram
    Mermaid,
    /// A run as one page that works offline
    Html,
}
