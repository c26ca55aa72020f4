//! Applies schema statements to the catalog.

mod alter;
mod constraints;
mod create;
mod data_change;
mod dispatch;
mod drop;
mod editor;
mod triggers;

pub(crate) use data_change::DataChange;
pub(crate) use dispatch::apply_definition;
