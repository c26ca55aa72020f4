//! Invariant checkers. They read rows through `RowSource`, so they work with any back end.
//!
//! This crate is internal and has no stable API. Depend on `crashpoint` instead.

mod atomicity;
mod backlog;
mod column;
mod compensation;
mod conservation;
mod cursor;
mod delivery;
mod documents;
mod error;
mod format;
mod intent_counts;
mod invariant;
mod keyed;
mod no_rows;
mod order;
mod order_status;
mod predicate;
mod reader;
mod revision;
mod row_counts;
mod rows;
mod rule;
mod saga_step;
mod staleness;
#[cfg(test)]
mod tests;
mod total;

pub use atomicity::all_or_nothing;
pub use compensation::{balanced_compensations, reverse_compensation};
pub use conservation::conserved;
pub use delivery::{
    acked_means_done, loss_allowed, makes_progress, no_duplicate_effects, no_ghost_events,
    no_lost_intents, stores_agree,
};
pub use documents::{DocumentList, Documents};
pub use intent_counts::Duplicates;
pub use invariant::{Invariant, UnexpectedDeadline, build_checker};
pub use no_rows::no_rows;
pub use order::in_order;
pub use predicate::{
    Predicate, PredicateMode, ReadSet, WriteSet, make_predicate_invariant, sometimes_noted,
};
pub use rows::{OpenQuery, Rows, make_document_rows, make_query_rows};
pub use saga_step::Step;
pub use staleness::no_stale_overwrite;
pub use total::make_total_gauge;

crashpoint_reports::register_sources!();
