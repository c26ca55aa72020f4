//! Finds the valid names that are nearest to a misspelt one.

/// The largest edit distance that counts as a typo, in thousandths of the longer name's length.
const MAX_TYPO_DISTANCE: usize = 600;
/// The distance of an input that is a substring of the name, however much of the name is missing.
const SUBSTRING_DISTANCE: usize = 100;
/// The edit distance takes quadratic time, so only this many characters of an input are compared.
const MAX_COMPARED_CHARS: usize = 200;

/// Returns whether `input` could be a typo for `name`.
pub fn is_typo(input: &str, name: &str) -> bool {
    compute_distance(input, name).0 <= MAX_TYPO_DISTANCE
}

/// Returns `names`, sorted from the nearest to `input` to the farthest.
pub fn sort_by_distance(input: &str, names: impl IntoIterator<Item: ToString>) -> Vec<String> {
    let mut names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    names.sort_by_cached_key(|name| compute_distance(input, name));
    names
}

/// Returns the distance with substrings favoured, and the plain distance as a tie-breaker.
fn compute_distance(input: &str, name: &str) -> (usize, usize) {
    let input = input.chars().take(MAX_COMPARED_CHARS).collect::<String>().to_lowercase();
    let name = name.to_lowercase();
    let distance = 1_000 * strsim::osa_distance(&input, &name) / input.len().max(name.len()).max(1);
    let is_substring = input.len() > 2 && name.contains(&input);
    (if is_substring { distance.min(SUBSTRING_DISTANCE) } else { distance }, distance)
}
