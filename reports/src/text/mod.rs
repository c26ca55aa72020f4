//! Plain-text reports, 100 columns wide and without colour.
//!
//! The `replay` parameter maps a case to the command that replays it, which differs between the
//! command line and `cargo test`.

mod diagram;
mod matrix;
mod output;
mod result;
mod sql;
mod writer;

pub use matrix::matrix;
pub use output::render_output;
pub(crate) use result::render_summary;
pub use result::{check, replay, run};
#[doc(hidden)]
pub use {
    crate::formatting::{format_count, format_duration, shorten_path},
    matrix::render_list,
    result::coverage,
    sql::render_sql,
    writer::wrap_paragraphs,
};
