//! crashpoint's model of PostgreSQL.
//!
//! A statement passes through `parse` and `bind` once, and becomes a `plan`. `exec` runs plans on
//! the `engine`, which stores row versions and locks. `server` manages client sessions.
//!
//! This crate is internal and has no stable API. Depend on `crashpoint` instead.

mod bind;
mod catalog;
mod convert;
mod engine;
mod exec;
mod functions;
mod incremental_query;
mod migrations;
mod parse;
mod partitioned_result;
mod partitioning;
mod plan;
mod protocol;
mod qualified_name;
mod row_source;
mod schema;
mod script;
mod server;
mod statement;
mod template;
mod template_error;
mod uniqueness;
#[cfg(feature = "wire")]
pub mod wire;

pub use convert::{Datum, FromSql, Json, ToSql};
pub use engine::{CommittedTransaction, DecodedChange};
pub use exec::StatementResult;
pub use migrations::migrations;
pub use parse::initialize_parser;
pub use parse::source::{add_parameter_casts, split_statements};
pub use protocol::{Params, Reply, Request};
pub use row_source::open_query;
pub use script::run_sql;
pub use server::Database;
pub use statement::Statement;
pub use template::{Template, TemplateCache, swap_template_cache};
pub use template_error::{SchemaError, ScriptLocation, WaiverError};

crashpoint_reports::register_sources!();
