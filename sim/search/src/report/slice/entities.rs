//! Finds the entities that a text refers to, by their values.

use std::collections::{BTreeMap, BTreeSet};

/// The indexes of some entities.
pub type EntitySet = BTreeSet<usize>;

/// The index of the entity that violates the invariant.
pub const SUBJECT: usize = 0;
/// A value that more entities share identifies none. This also bounds the cost of a look-up.
const MAX_ENTITIES_PER_TOKEN: usize = 32;

/// A number after one of these words is a position or an operand, and not a key.
const NUMBER_PREFIXES: [&str; 9] =
    ["partition", "offset", "position", "delivery", "message", "limit", "interval", "+", "-"];

/// Splits `text` into the words and numbers that can be values of an entity.
pub fn split_tokens(text: &str) -> impl Iterator<Item = &str> {
    let previous_words = [""].into_iter().chain(text.split_whitespace());
    let words = text.split_whitespace().zip(previous_words).filter(|(_, previous)| {
        !NUMBER_PREFIXES.iter().any(|prefix| prefix.eq_ignore_ascii_case(previous))
    });
    let tokens = words
        .flat_map(|(word, _)| word.split(|c: char| !c.is_alphanumeric() && !"_@.".contains(c)));
    tokens.map(|token| token.trim_matches('.')).filter(|token| !token.is_empty())
}

/// Maps each identifying token to the entities that have it.
pub struct EntityIndex<'a>(BTreeMap<&'a str, EntitySet>);

impl<'a> EntityIndex<'a> {
    /// Each of `entities` is the values of one entity.
    pub fn new(entities: &'a [Vec<String>]) -> Self {
        let mut index = BTreeMap::<_, EntitySet>::new();
        for (entity, values) in entities.iter().enumerate() {
            for token in values.iter().flat_map(|value| split_tokens(value)) {
                index.entry(token).or_default().insert(entity);
            }
        }
        let max_count = entities.len().saturating_sub(1).clamp(1, MAX_ENTITIES_PER_TOKEN);
        index.retain(|_, owners| owners.len() <= max_count);
        Self(index)
    }

    /// Returns the entities that have the most of `tokens`, or none if no entity has any.
    pub fn match_tokens<'t>(&self, tokens: impl IntoIterator<Item = &'t str>) -> EntitySet {
        let mut scores = BTreeMap::<usize, usize>::new();
        for owners in BTreeSet::from_iter(tokens).into_iter().filter_map(|token| self.0.get(token))
        {
            owners.iter().for_each(|entity| *scores.entry(*entity).or_default() += 1);
        }
        let best = scores.values().copied().max();
        scores.into_iter().filter(|entry| Some(entry.1) == best).map(|entry| entry.0).collect()
    }

    /// Returns the entities of each row or message in `text`. An id usually precedes the other fields,
    /// so the earliest token decides between entities that match equally.
    pub fn match_items(&self, text: &str) -> EntitySet {
        let items =
            text.split("; ").flat_map(|part| part.split("), ")).flat_map(|part| part.split("},"));
        let match_item = |item| {
            let best = self.match_tokens(split_tokens(item));
            let mut candidates =
                split_tokens(item).filter_map(|token| Some(self.0.get(token)? & &best));
            candidates.find(|entities| !entities.is_empty())
        };
        items.filter_map(match_item).flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_refers_to_entities_with_most_distinguishing_values() {
        let entities = [["1", "500", "EUR"], ["2", "1", "EUR"], ["3", "500", "EUR"]]
            .map(|values| values.map(str::to_owned).to_vec());
        let index = EntityIndex::new(&entities);
        for (text, expected) in [
            (r#"publish {"id":2,"amount":1}"#, &[1][..]),
            ("UPDATE payments SET amount = 500", &[0, 2]),
            ("(3, 2)", &[2]),
            ("POST /payments/3", &[2]),
            ("commit offset 1 of partition 2 in EUR", &[]),
            ("(1, 500), (3, 500)", &[0, 2]),
        ] {
            assert_eq!(Vec::from_iter(index.match_items(text)), expected, "{text}");
        }
    }
}
