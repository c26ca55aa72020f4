//! A stable sort that is compiled once.
//!
//! The standard library's sort is instantiated for each element type and closure, and each instance
//! costs about half a second of an optimised build. These functions share one instance, and suit slices
//! that are short or rarely sorted.

use std::cmp::Ordering;

/// Sorts `items` stably by `compare`.
pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if items.is_sorted_by(|a, b| compare(a, b).is_le()) {
        return;
    }
    for (first, second) in
        list_swaps(items.len(), &|a, b| compare(&items[a], &items[b])).into_iter().enumerate()
    {
        items.swap(first, second);
    }
}

/// Sorts `items` stably by the key that `get_key` returns.
pub fn sort_by_key<T, Key: Ord>(items: &mut [T], get_key: impl Fn(&T) -> Key) {
    sort_by(items, |a, b| get_key(a).cmp(&get_key(b)));
}

/// Returns, for each index in turn, the index to swap it with so that `length` items become sorted.
#[inline(never)]
fn list_swaps(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut sources: Vec<_> = (0..length).collect();
    sources.sort_by(|a, b| compare(*a, *b));
    for index in 0..length {
        // An item before `index` has been swapped away already, so follow it.
        while sources[index] < index {
            sources[index] = sources[sources[index]];
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn result_equals_standard_stable_sort(mut items: Vec<(u8, u8)>) {
            let mut expected = items.clone();
            expected.sort_by_key(|item| item.0 % 8);
            super::sort_by_key(&mut items, |item| item.0 % 8);
            prop_assert_eq!(items, expected);
        }
    }
}
