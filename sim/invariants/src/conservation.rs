//! Checks that a total over several stores is constant.

use bigdecimal::BigDecimal;
use crashpoint_core::name;

use crate::error::InvariantError;
use crate::intent_counts::Bounds;
use crate::invariant::Invariant;
use crate::keyed::make_keyed_invariant;
use crate::reader::SetReader;
use crate::row_counts::RowCounts;
use crate::rows::Rows;
use crate::rule::{Explanation, Rule, RuleOptions, ViolatingRow};

/// At termination, the sum of the amounts in `parts` equals its initial value. A row's last column
/// is its amount. Any preceding columns are a key, and each key is summed separately.
///
/// ```
/// # fn declare(world: &mut crashpoint::World, stock: crashpoint::Database) {
/// world.require(crashpoint::conserved([
///     stock.rows("SELECT item, quantity FROM shelves").called("item"),
///     stock.rows("SELECT item, quantity FROM reservations"),
/// ]));
/// # }
/// ```
pub fn conserved(parts: impl IntoIterator<Item = Rows>) -> Invariant {
    make_keyed_invariant(name!("conserved"), false, parts, Conserved)
}

struct Conserved;

/// Returns the initial sum and the current sum of the amounts in all sets.
fn compute_totals(counts: &[RowCounts]) -> [BigDecimal; 2] {
    let amounts = || counts.iter().filter_map(|set_counts| set_counts.amounts.as_deref());
    [amounts().map(|amounts| &amounts.initial).sum(), amounts().map(|amounts| &amounts.sum).sum()]
}

impl Rule for Conserved {
    fn get_options(&self) -> RuleOptions {
        RuleOptions { has_amounts: true, ..RuleOptions::default() }
    }

    fn get_key_width(&self, readers: &[SetReader]) -> Result<usize, InvariantError> {
        match readers
            .iter()
            .find(|reader| reader.get_column_count() != readers[0].get_column_count())
        {
            Some(mismatched) => Err(InvariantError::ColumnCountMismatch {
                set: mismatched.describe(),
                first_set: readers[0].describe(),
            }),
            None => Ok(readers[0].get_column_count() - 1),
        }
    }

    fn count_violations(&self, counts: &[RowCounts], _: &[SetReader]) -> Bounds {
        let [initial, current] = compute_totals(counts);
        (initial != current).into()
    }

    fn is_exercised(&self, counts: &[RowCounts]) -> bool {
        counts.iter().any(|set_counts| set_counts.amounts.is_some())
    }

    fn explain(&self, subject: &ViolatingRow<'_>) -> Explanation {
        let ViolatingRow { name, readers, counts, .. } = subject;
        let ([initial, current], sets) = (compute_totals(counts), 0..counts.len());
        let total_name =
            if name.is_empty() { "the total".to_owned() } else { format!("the total of {name}") };
        let latest =
            sets.clone().max_by_key(|set_index| counts[*set_index].last_change).unwrap_or_default();
        let describe_sum = |set_index: usize| {
            let sum = counts[set_index].amounts.as_ref().map(|amounts| amounts.sum.clone());
            format!("{} among {}", sum.unwrap_or_default(), readers[set_index].describe())
        };
        Explanation {
            symptom: "unconserved",
            message: format!(
                "{total_name} was {initial}, and is {current} after a change in {}{}",
                subject.get_service(latest),
                subject.format_last_location(latest)
            ),
            expected: format!("{initial} in all"),
            observed: sets.map(describe_sum).collect::<Vec<_>>().join(", and "),
        }
    }
}
