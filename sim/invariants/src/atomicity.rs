//! Checks that a write to several stores is atomic.

use crashpoint_core::{Measures, name};

use crate::backlog::Backlog;
use crate::intent_counts::Bounds;
use crate::invariant::Invariant;
use crate::keyed::make_keyed_invariant;
use crate::reader::SetReader;
use crate::row_counts::RowCounts;
use crate::rows::Rows;
use crate::rule::{Explanation, Rule, RuleOptions, ViolatingRow};

/// At termination, each row is in all of the sets in `parts` or in none. Each set has a name, for
/// reports. It measures the longest time that a row was visibly inconsistent, that is, in only some
/// of the sets.
///
/// ```
/// # fn declare(world: &mut crashpoint::World, orders: crashpoint::Database, bank: crashpoint::Database) {
/// world.require(crashpoint::all_or_nothing([
///     ("a confirmation", orders.rows("SELECT id FROM orders WHERE confirmed").called("order")),
///     ("a charge", bank.rows("SELECT order_id FROM ledger GROUP BY 1 HAVING sum(amount) <> 0")),
/// ]));
/// # }
/// ```
pub fn all_or_nothing(parts: impl IntoIterator<Item = (&'static str, Rows)>) -> Invariant {
    let (names, sets): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    make_keyed_invariant(name!("all-or-nothing"), false, sets, AllOrNothing(names))
}

struct AllOrNothing(Vec<&'static str>);

impl Rule for AllOrNothing {
    fn get_options(&self) -> RuleOptions {
        RuleOptions { intent_set_count: usize::MAX, ..RuleOptions::default() }
    }

    fn count_violations(&self, counts: &[RowCounts], readers: &[SetReader]) -> Bounds {
        let min_count = counts.iter().map(|set_counts| set_counts.present).min().unwrap_or(0);
        let max_count =
            counts.iter().map(|set_counts| set_counts.intents.present.max).max().unwrap_or(0);
        if min_count == 0 || max_count <= min_count {
            return (max_count > min_count).into();
        }
        // A single column that is unique in some set is an id, and equal rows in the other sets are
        // parts of one entity. Otherwise they may be separate entities, of which one is incomplete.
        let is_id =
            readers[0].get_column_count() == 1 && readers.iter().any(SetReader::is_deduplicated);
        Bounds { min: 0, max: (!is_id).into() }
    }

    fn is_exercised(&self, counts: &[RowCounts]) -> bool {
        counts.len() > 1
    }

    fn measure(&self, backlog: &Backlog, measures: &mut Measures) {
        backlog.measure_inconsistency_window(measures);
    }

    fn explain(&self, subject: &ViolatingRow<'_>) -> Explanation {
        let select_sets = |is_present: bool| {
            (0..self.0.len())
                .filter(move |set_index| (subject.counts[*set_index].present > 0) == is_present)
        };
        let join_descriptions = |is_present, describe: &dyn Fn(usize) -> String| {
            select_sets(is_present).map(describe).collect::<Vec<_>>().join(" and ")
        };
        let present_parts = join_descriptions(true, &|set_index| {
            format!(
                "{} (in {},{})",
                self.0[set_index],
                subject.get_service(set_index),
                subject.format_last_location(set_index)
            )
        });
        let get_name = |set_index: usize| self.0[set_index].to_owned();
        Explanation {
            symptom: "partial",
            message: format!(
                "{} has {present_parts} and lacks {}",
                subject.name,
                join_descriptions(false, &get_name)
            ),
            expected: format!("{}, or none of them", self.0.join(" and ")),
            observed: format!("only {}", join_descriptions(true, &get_name)),
        }
    }
}
