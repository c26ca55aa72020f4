//! The table of overloads, and the types and limits that their definitions share.

use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, Type, Value};
use rustc_hash::FxHashMap;

use super::function::{Body, Function, Scalar};

#[derive(Default)]
pub(super) struct Table(pub(super) FxHashMap<&'static str, Vec<Function>>);

impl Table {
    /// `names` are synonyms, separated by spaces. A last parameter of [`VARIADIC`] makes it variadic.
    pub(super) fn add(
        &mut self,
        names: &'static str,
        parameters: &[Type],
        result: Type,
        body: Body,
    ) {
        for name in names.split(' ') {
            let variadic = parameters.last() == Some(&VARIADIC);
            let parameters = parameters[..parameters.len() - usize::from(variadic)].to_vec();
            self.0.entry(name).or_default().push(Function {
                name,
                parameters,
                variadic,
                result,
                body,
            });
        }
    }

    pub(super) fn add_strict(
        &mut self,
        names: &'static str,
        parameters: &[Type],
        result: Type,
        body: Scalar,
    ) {
        self.add(names, parameters, result, Body::Strict(body));
    }

    pub(super) fn add_non_strict(
        &mut self,
        names: &'static str,
        parameters: &[Type],
        result: Type,
        body: Scalar,
    ) {
        self.add(names, parameters, result, Body::NonStrict(body));
    }
}

pub(super) const VARIADIC: Type = Base::Unknown.array();

pub(super) const ANY: Type = Base::Any.one();

pub(super) const ELEMENT: Type = Base::Element.one();

pub(super) const ARRAY: Type = Base::Element.array();

pub(super) const BOOL: Type = Base::Bool.one();

pub(super) const INT2: Type = Base::Int2.one();

pub(super) const INT4: Type = Base::Int4.one();

pub(super) const INT8: Type = Base::Int8.one();

pub(super) const NUMERIC: Type = Base::Numeric.one();

pub(super) const FLOAT: Type = Base::Float8.one();

pub(super) const TEXT: Type = Base::Text.one();

pub(super) const TEXT_ARRAY: Type = Base::Text.array();

pub(super) const BYTEA: Type = Base::Bytea.one();

pub(super) const DATE: Type = Base::Date.one();

pub(super) const TIMESTAMP: Type = Base::Timestamp.one();

pub(super) const TIMESTAMPTZ: Type = Base::Timestamptz.one();

pub(super) const INTERVAL: Type = Base::Interval.one();

pub(super) const JSON: Type = Base::Json.one();

pub(super) const JSONB: Type = Base::Jsonb.one();

/// Limits the output of functions that expand text, such as `repeat`.
pub(super) const MAX_RESULT_BYTES: usize = 10_000_000;

pub(super) const MAX_SERIES_ROWS: usize = 1_000_000;

pub(super) fn count_to_value(number: usize) -> Result<Value> {
    Ok(Value::Int(number as i64))
}
