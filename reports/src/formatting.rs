//! Formats durations, counts and source locations.

use std::time::Duration;

/// Formats `duration` as in the fault language: `500ms`, `1m30s`.
#[doc(hidden)]
pub fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

/// Formats `count` with thousands separators and a pluralized `noun`: `1 run`, `11,204 runs`.
#[doc(hidden)]
pub fn format_count(count: u64, noun: &str) -> String {
    let mut digits = count.to_string();
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    format!("{digits} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Strips the directories from the `file:line` in `source`. A `mod.rs` keeps its parent directory.
#[doc(hidden)]
pub fn shorten_path(source: &str) -> &str {
    let mut suffixes = source.rmatch_indices(['/', '\\']).map(|(index, _)| &source[index + 1..]);
    suffixes.find(|suffix| !suffix.starts_with("mod.rs")).unwrap_or(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_separators_and_plurals() {
        let actual = [1, 999, 1_000, 123_456, 1_234_567].map(|value| format_count(value, "run"));
        assert_eq!(actual, ["1 run", "999 runs", "1,000 runs", "123,456 runs", "1,234,567 runs"]);
    }
}
