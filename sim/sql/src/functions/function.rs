//! The signature and implementation of one overload.

use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Type, Value, numeric};

use super::builtin::Builtin;

/// One overload. An operator is a function named by its symbol.
#[derive(Debug)]
pub(crate) struct Function {
    pub name: &'static str,
    pub parameters: Vec<Type>,
    /// Whether the last parameter can be repeated any number of times.
    pub variadic: bool,
    pub result: Type,
    pub body: Body,
}

pub(super) type Scalar = fn(&[Value]) -> Result<Value>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    /// Returns null if any argument is null.
    Strict(Scalar),
    /// Is also called with null arguments.
    NonStrict(Scalar),
    /// A set-returning function. Returns no rows if any argument is null.
    Set(fn(&[Value]) -> Result<Vec<Value>>),
    /// Receives the arguments for every row of a group.
    Aggregate(fn(&[Vec<Value>]) -> Result<Value>),
    /// Depends on the session, or changes it.
    Session(Builtin),
}

impl Function {
    /// Calls a function whose result depends only on `args`.
    pub(crate) fn apply(&self, args: &[Value]) -> Result<Value> {
        let result = match self.body {
            Body::Strict(_) if args.iter().any(Value::is_null) => Value::Null,
            Body::Strict(body) | Body::NonStrict(body) => body(args)?,
            _ => unreachable!("{} needs the executor", self.name),
        };
        if let Value::Int(number) = result {
            numeric::build_integer(number, self.result.base)
        } else {
            Ok(result)
        }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
