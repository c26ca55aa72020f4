//! Converts sqlparser's syntax trees to plans: resolves names and types, and chooses indexes.
//!
//! Syntax nodes are destructured without `..`, so that a clause added by a later sqlparser version
//! causes a compile error and is not silently ignored.

mod access;
mod binder;
mod call;
mod coerce;
mod compare;
mod cost;
mod expr;
mod from;
mod joins;
mod pushdown;
mod query;
mod resolve;
mod scope;
mod select;
mod semijoin;
mod statement;
mod table_expr;
mod types;
mod write;

pub(crate) use statement::plan_statement;
pub(crate) use table_expr::{ExprUsage, bind_table_expr};
pub(crate) use types::resolve_type;
