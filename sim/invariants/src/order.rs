//! Checks that the effects for one key are applied in commit order.

use std::collections::BTreeMap;

use crashpoint_core::checker::{
    ChangeOrigin, CheckerError, InvariantChecker, InvariantResult, Violation,
};
use crashpoint_core::state::StateView;
use crashpoint_core::value::{Row, Value};
use crashpoint_core::{Name, name};
use smallvec::SmallVec;

use crate::error::InvariantError;
use crate::format::{describe_row, format_location, get_noun};
use crate::invariant::Invariant;
use crate::order_status::OrderStatus;
use crate::reader::SetReaders;
use crate::rows::Rows;

/// For each key, effects are first applied in the order in which their intents were committed.
///
/// A row's first column is its key, and the other columns distinguish it from other rows with that
/// key. Repeated and missing effects are not violations. The rows of one commit are unordered, but
/// a topic's records are always ordered.
///
/// The effect of a second equal intent is indistinguishable from a repeated effect. If it is out of
/// order, the check is inconclusive.
pub fn in_order(intents: Rows, effects: Rows) -> Invariant {
    Invariant::new(name!("in-order"), true, |settings| OrderChecker {
        name: settings.name,
        readers: SetReaders::new([intents, effects]),
        changes: Vec::new(),
        additions: BTreeMap::new(),
        applied: BTreeMap::new(),
        status: OrderStatus::Unchecked,
    })
}

const INTENTS: usize = 0;
const EFFECTS: usize = 1;

/// The indexes in `changes` at which a row was added to the intents and to the effects. The repeats
/// of an intent are omitted.
type Additions = [SmallVec<[usize; 1]>; 2];

struct OrderChecker {
    name: Name,
    readers: SetReaders,
    changes: Vec<Option<ChangeOrigin>>,
    additions: BTreeMap<Row, Additions>,
    /// The rows that are in both sets, by key and then by the indexes of their first additions.
    /// Until the invariant is violated, both indexes increase together, so a new row only needs to
    /// be compared with its neighbours.
    applied: BTreeMap<Value, BTreeMap<[usize; 2], Row>>,
    status: OrderStatus,
}

impl OrderChecker {
    /// Finds a row with several equal intents, under a key whose effects cannot be matched to its
    /// intents in order.
    fn find_ambiguous_row(&self) -> Option<&Row> {
        let mut repeated =
            self.additions.iter().filter(|(_, additions)| additions[INTENTS].len() > 1);
        repeated.find(|(row, _)| !self.can_match_in_order(&row[0])).map(|(row, _)| row)
    }

    /// Matches each intent of `key` to the earliest unused effect that does not precede the effects
    /// of earlier commits. An intent whose equal effects are all used is skipped.
    fn can_match_in_order(&self, key: &Value) -> bool {
        let rows = self.additions.range(Row::from([key.clone()])..);
        let rows = rows.take_while(|(row, _)| row[0] == *key);
        let (mut intents, mut unused) = (Vec::new(), Vec::new());
        for (index, (_, additions)) in rows.enumerate() {
            intents.extend(additions[INTENTS].iter().map(|change| (*change, index)));
            unused.push(additions[EFFECTS].clone());
        }
        intents.sort_unstable();
        let mut latest_effect = 0;
        for commit in intents.chunk_by(|a, b| a.0 == b.0) {
            let earliest_allowed = latest_effect;
            for (_, index) in commit {
                let effects = &mut unused[*index];
                match effects.iter().position(|effect| *effect >= earliest_allowed) {
                    Some(position) => latest_effect = latest_effect.max(effects.remove(position)),
                    None if effects.is_empty() => {}
                    None => return false,
                }
            }
        }
        true
    }

    fn make_violation(
        &self,
        [(first_indexes, first), (_, second)]: [(&[usize; 2], &Row); 2],
    ) -> Violation {
        let format_row = |row: &Row| {
            format!(
                "{} {}",
                get_noun(&self.readers),
                row[1..].iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
            )
        };
        let (key, effect_service) = (
            format!("{} {}", self.readers[INTENTS].get_column_name(0), first[0]),
            self.readers[EFFECTS].get_service(),
        );
        let evidence = self.readers.collect_evidence(first);
        let (first, second) = (format_row(first), format_row(second));
        Violation {
            symptom: "reordered",
            message: format!(
                "for {key}, {first} was committed before {second}, and reached {effect_service} after it{}",
                format_location(self.changes[first_indexes[1]])
            ),
            expected: format!("{first}, then {second}"),
            observed: format!("{second}, then {first}"),
            evidence,
        }
    }
}

impl InvariantChecker for OrderChecker {
    fn name(&self) -> Name {
        self.name
    }

    fn observe(
        &mut self,
        state: &dyn StateView,
        change: Option<ChangeOrigin>,
    ) -> Result<bool, CheckerError> {
        if change.is_none() {
            self.readers.open(state)?;
            self.readers[INTENTS].require_two_columns()?;
            self.readers.align_columns(self.readers[INTENTS].get_column_count(), 0)?;
            self.readers.enable_intent_counting(INTENTS);
        }
        let deltas = self.readers.read_deltas(state, change)?;
        let has_changed = !deltas.is_empty();
        self.changes.push(change);
        for (row, set_index, delta) in deltas.into_iter().filter(|(_, _, delta)| *delta > 0) {
            if self.readers[set_index].is_log() {
                self.changes.push(change);
            }
            let additions = self.additions.entry(row.clone()).or_default();
            let is_first = additions[set_index].is_empty();
            let added = additions[set_index].len() as i64 + delta;
            let count = match set_index {
                INTENTS => self.readers[set_index].get_intent_counts(&row, added, 0).total.max,
                _ => added,
            };
            additions[set_index].resize(count as usize, self.changes.len() - 1);
            let (true, [Some(intent), Some(effect)], false) = (
                is_first,
                additions.each_ref().map(|changes| changes.first().copied()),
                self.status.is_violated(),
            ) else {
                continue;
            };
            let indexes = [intent, effect];
            self.applied.entry(row[0].clone()).or_default().insert(indexes, row.clone());
            let key_rows = &self.applied[&row[0]];
            let inverted_predecessor = key_rows
                .range(..[intent, 0])
                .next_back()
                .filter(|(earlier, _)| earlier[1] > effect);
            let inverted_successor =
                key_rows.range([intent + 1, 0]..).next().filter(|(later, _)| later[1] < effect);
            let pair = inverted_predecessor
                .map(|earlier| [earlier, (&indexes, &row)])
                .or(inverted_successor.map(|later| [(&indexes, &row), later]));
            // The rows of one commit are unordered, so the check needs intents of two commits.
            if key_rows.keys().next().map(|first| first[0])
                != key_rows.keys().next_back().map(|last| last[0])
            {
                self.status = pair.map_or(OrderStatus::Held, |pair| {
                    OrderStatus::Violated(self.make_violation(pair))
                });
            }
        }
        Ok(has_changed)
    }

    fn evaluate(
        &self,
        _: &dyn StateView,
        has_terminated: bool,
    ) -> Result<InvariantResult, CheckerError> {
        let make_error = |row: &Row| InvariantError::AmbiguousOrder {
            row: describe_row(&self.readers, row),
            set: self.readers[INTENTS].describe(),
        };
        let ambiguous_row = has_terminated.then(|| self.find_ambiguous_row()).flatten();
        Ok(self.status.to_result(ambiguous_row.map(make_error))?)
    }
}
