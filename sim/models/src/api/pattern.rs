//! Matches and names HTTP requests.

use std::str::FromStr;

use crashpoint_core::{Mistake, Name};
use serde::{Deserialize, Serialize};

/// The methods that are calls of their own name.
pub const METHODS: [&str; 7] = ["get", "head", "post", "put", "patch", "delete", "options"];
/// A longer path segment is a token, even if it has no digit.
const MAX_WORD_BYTES: usize = 31;

/// A method, and a path in which a segment can be a wildcard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestPattern {
    /// In lower case.
    pub method: String,
    /// It has no query.
    pub path: String,
}

impl RequestPattern {
    /// Returns the number of segments that are wildcards.
    pub fn count_wildcards(&self) -> usize {
        self.path.split('/').filter(|segment| is_wildcard(segment)).count()
    }

    /// If a request matches, returns its segments at the wildcards. `path` has no query.
    pub fn match_request<'a>(&self, method: &str, path: &'a str) -> Option<Vec<&'a str>> {
        let [expected, actual] = [&self.path, path].map(|path| path.trim_end_matches('/').len());
        let (expected, actual) = (self.path[..expected].split('/'), path[..actual].split('/'));
        let pairs = expected.clone().zip(actual.clone());
        let is_match = self.method == method
            && expected.count() == actual.count()
            && pairs.clone().all(|(expected, actual)| is_wildcard(expected) || expected == actual);
        is_match.then(|| pairs.filter(|pair| is_wildcard(pair.0)).map(|pair| pair.1).collect())
    }
}

/// Matches `*`, and the placeholders of common routers: `{id}`, `:id` and `<id>`.
fn is_wildcard(segment: &str) -> bool {
    segment.starts_with(['*', '{', ':', '<'])
}

impl FromStr for RequestPattern {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let (method, path) = split_method(text, "POST /receipts")?;
        if !path.starts_with('/') || path.contains('?') {
            return Err(Mistake::new(format_args!(
                "`{path}` must be a path with no host or query, such as /receipts"
            )));
        }
        Ok(Self { method, path: path.to_owned() })
    }
}

/// Splits `text` into a method in lower case and one more word. An error shows `example`.
pub fn split_method<'a>(text: &'a str, example: &str) -> Result<(String, &'a str), Mistake> {
    let [method, rest] = text.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(Mistake::new(format_args!("{text:?} must have the form \"{example}\"")));
    };
    if !METHODS.contains(&method.to_lowercase().as_str()) {
        return Err(Mistake::unknown("method", method, METHODS.map(str::to_uppercase)));
    }
    Ok((method.to_lowercase(), rest))
}

/// Returns whether `method`, in lower case, is one that only reads.
pub fn is_safe_method(method: &str) -> bool {
    ["get", "head", "options"].contains(&method)
}

/// Returns `path` as the name of a call, with `*` in place of each id.
pub fn name_path(path: &str) -> Name {
    let segments = path.split('/').map(|segment| if is_id(segment) { "*" } else { segment });
    Name::new(&segments.collect::<Vec<_>>().join("/"))
}

/// Returns whether `segment` of a path or a key is an id. A word may end in one digit, as `v1` and `oauth2` do.
pub fn is_id(segment: &str) -> bool {
    let is_version = |word: &&str| word.ends_with(|last: char| last.is_ascii_alphabetic());
    let word = segment
        .strip_suffix(|last: char| last.is_ascii_digit())
        .filter(is_version)
        .unwrap_or(segment);
    word.len() > MAX_WORD_BYTES
        || word.contains(|c: char| c.is_ascii_digit() || "@%#".contains(c) || !c.is_ascii())
}
