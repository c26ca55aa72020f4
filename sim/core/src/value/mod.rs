//! The types and values of rows, with PostgreSQL's text forms, casts and errors.

mod array;
mod cast;
mod decimal;
pub mod error;
pub mod interval;
pub mod json;
pub mod jsonb;
pub mod numeric;
mod scalar;
mod text;
pub mod time;
mod types;

pub use cast::{Coercion, cast, find_coercion, resolve_common_type};
pub use error::SqlError;
pub use interval::Interval;
pub use jsonb::Jsonb;
pub use scalar::{Record, Row, Value, XidSnapshot};
pub use text::parse;
pub use types::{Base, EnumType, Label, Type, TypeModifier};
