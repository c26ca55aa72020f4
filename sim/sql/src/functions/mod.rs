//! The built-in functions, operators and aggregates, as a table of signatures.

mod aggregate;
mod array;
mod builtin;
mod function;
mod json;
mod lookup;
mod math;
mod registry;
mod session;
mod text;
mod time;

pub(crate) use builtin::{Advisory, Builtin};
pub(crate) use function::{Body, Function};
pub(crate) use lookup::find_overloads;
