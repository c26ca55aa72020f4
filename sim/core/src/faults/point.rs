//! Names for the calls at which faults are injected.

use serde::{Deserialize, Serialize};
use std::fmt;

use crate::name;
use crate::name::Name;

/// The target of a call, such as `shop.insert:payments`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Point {
    /// The service or node that is called.
    pub callee: Name,
    /// The operation or the route.
    pub operation: Name,
    /// The table or topic.
    pub object: Option<Name>,
}

impl Point {
    /// A replica's first read of its clock. It is not a real call, and only a skew fault selects
    /// it.
    pub const CLOCK: Self =
        Self { callee: name!("own clock"), operation: name!("read"), object: None };

    /// The operation that stands for any routine call of a program, such as a heartbeat. Only an
    /// unreduced search injects faults there.
    pub const REPEAT: Name = name!("repeat");

    /// The operation that stands for a repeated call in a round that goes on to make a new call.
    pub const UNCHANGED: Name = name!("unchanged");

    /// The operation that stands for a repeated call long after the last change. Its object is the real operation.
    pub const IDLE: Name = name!("idle");

    /// Returns whether this point matches `call`. A point with no `object` matches every object.
    pub fn covers(&self, call: &Self) -> bool {
        self.callee == call.callee
            && self.operation == call.operation
            && (self.object.is_none() || self.object == call.object)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.callee, self.operation)?;
        self.object.iter().try_for_each(|object| write!(f, ":{object}"))
    }
}

/// Selects one call in a run: the `nth` call of `point` by a replica, over all of its incarnations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallSelector {
    /// The calling replica.
    pub node: Name,
    /// The target of the call.
    pub point: Point,
    /// The occurrence number, from 1.
    pub nth: u32,
}

impl CallSelector {
    /// Returns whether it selects a call of [`Point::IDLE`].
    pub fn is_idle_poll(&self) -> bool {
        self.point.operation == Point::IDLE
    }

    /// Formats the call without its caller, as in `kafka.publish#2`.
    pub fn format_call(&self) -> String {
        match self.nth {
            1 => self.point.to_string(),
            nth => format!("{}#{nth}", self.point),
        }
    }
}
