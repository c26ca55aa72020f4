//! JSON reports. Every document is one object with a `format` field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::check::Check;
use crate::version::FORMAT_VERSION;

/// Serializes the fields of `report` as a document.
///
/// # Panics
///
/// If `report` does not serialize as an object. Every report of this crate does.
pub fn document(report: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Document<T> {
        format: u32,
        #[serde(flatten)]
        report: T,
    }
    let document = Document { format: FORMAT_VERSION, report };
    serde_json::to_string_pretty(&document).expect("a report is a JSON object") + "\n"
}

/// Serializes `items` as a document with the single field `name`.
#[doc(hidden)]
pub fn serialize_list(name: &str, items: &[impl Serialize]) -> String {
    document(&BTreeMap::from([(name, items)]))
}

/// An error from [`parse_results`]. The message is meant to follow the name of the file.
#[doc(hidden)]
#[derive(Debug, thiserror::Error)]
pub enum ParseResultsError {
    /// The text is not JSON of the expected schema.
    #[error("is not a complete shard result ({0}). Pass the files that `check --shard` wrote")]
    Malformed(#[from] serde_json::Error),
    /// The `results` field is missing or empty.
    #[error(
        "is not a complete shard result (`results` is missing or empty). Pass the files that \
         `check --shard` wrote"
    )]
    NoResults,
    /// The `format` field is greater than the supported version.
    #[error("has format {0}, and this version reads format {FORMAT_VERSION}. Upgrade crashpoint")]
    UnsupportedVersion(u32),
}

/// Parses the `results` field of a document that `check` wrote.
#[doc(hidden)]
pub fn parse_results(text: &str) -> Result<Vec<Check>, ParseResultsError> {
    #[derive(Deserialize)]
    struct Document<T> {
        format: u32,
        results: Option<T>,
    }
    let text = text.trim_start_matches('\u{feff}');
    let header: Document<serde::de::IgnoredAny> = serde_json::from_str(text)?;
    if header.format > FORMAT_VERSION {
        return Err(ParseResultsError::UnsupportedVersion(header.format));
    }
    let document: Document<Vec<Check>> = serde_json::from_str(text)?;
    document.results.filter(|results| !results.is_empty()).ok_or(ParseResultsError::NoResults)
}
