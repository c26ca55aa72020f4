//! The `Value` type, with its ordering and digest.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bigdecimal::BigDecimal;
use smol_str::SmolStr;
use uuid::Uuid;

use super::{Interval, Jsonb, Label};

/// The values of a row, in column order.
pub type Row = Arc<[Value]>;

/// A SQL value of any type. It sorts as in SQL, with null equal to itself and greater than other
/// values.
#[derive(Clone, Debug)]
pub enum Value {
    /// A `boolean`.
    Bool(bool),
    /// An integer of any width, or an `xid8`.
    Int(i64),
    /// A `numeric`.
    Numeric(Arc<BigDecimal>),
    /// A `double precision`.
    Float(f64),
    /// A string. A `character(n)` is stored without its padding.
    Text(SmolStr),
    /// A `date`, in days since 1970.
    Date(i32),
    /// A `timestamp`, in microseconds since 1970. `i64::MIN` and `i64::MAX` represent the
    /// infinities.
    Timestamp(i64),
    /// A `timestamptz`, represented as [`Value::Timestamp`] is.
    Timestamptz(i64),
    /// An `interval`.
    Interval(Interval),
    /// A `uuid`.
    Uuid(Uuid),
    /// A `bytea`.
    Bytes(Arc<[u8]>),
    /// A `json`, stored as its original text.
    Json(Arc<str>),
    /// A `jsonb`.
    Jsonb(Arc<Jsonb>),
    /// A `pg_snapshot`.
    Snapshot(Arc<XidSnapshot>),
    /// A label of an enum type.
    Enum(Arc<Label>),
    /// A one-dimensional array.
    Array(Row),
    /// A composite value.
    Record(Arc<Record>),
    /// The SQL null.
    Null,
    /// A sentinel greater than null, used only as the upper bound of an index range.
    UpperBound,
}

/// A composite value.
#[derive(Debug)]
pub struct Record {
    /// The field names.
    pub names: Arc<[SmolStr]>,
    /// The field values, in the order of `names`.
    pub values: Vec<Value>,
}

/// A `pg_snapshot`: records which transactions had ended when it was taken.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct XidSnapshot {
    /// Every lower transaction id had ended.
    pub xmin: i64,
    /// No transaction id from this one on had ended.
    pub xmax: i64,
    /// The ids in `xmin..xmax` that were running, in ascending order.
    pub running: Vec<i64>,
}

/// Defines an accessor for a value whose type the binder has already checked.
macro_rules! accessor {
    ($name:ident -> $type:ty: $($pattern:pat => $result:expr),+) => {
        /// Returns the payload. Panics if the value is of another type.
            #[inline]
            pub fn $name(&self) -> $type {
            match self {
                $($pattern => $result,)+
                other => unreachable!("{other:?} was typed as {}", stringify!($name)),
            }
        }
    };
}

impl Value {
    accessor!(int -> i64: Self::Int(n) => *n);
    accessor!(float -> f64: Self::Float(n) => *n);
    accessor!(numeric -> &BigDecimal: Self::Numeric(n) => n);
    accessor!(str -> &str: Self::Text(text) => text, Self::Json(text) => text);
    accessor!(days -> i32: Self::Date(days) => *days);
    accessor!(micros -> i64: Self::Timestamp(at) | Self::Timestamptz(at) => *at);
    accessor!(interval -> Interval: Self::Interval(interval) => *interval);
    accessor!(bytes -> &[u8]: Self::Bytes(bytes) => bytes);
    accessor!(jsonb -> &Jsonb: Self::Jsonb(json) => json);
    accessor!(snapshot -> &XidSnapshot: Self::Snapshot(snapshot) => snapshot);
    accessor!(items -> &[Value]: Self::Array(items) => items, Self::Null => &[]);

    /// Creates a [`Value::Text`].
    pub fn text(text: impl Into<SmolStr>) -> Self {
        Self::Text(text.into())
    }

    /// Whether it is [`Value::Null`].
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Estimates the number of heap bytes that the value owns.
    #[inline]
    pub fn estimate_size(&self) -> usize {
        let all = |values: &[Self]| {
            values.iter().map(|value| size_of::<Self>() + value.estimate_size()).sum()
        };
        match self {
            Self::Text(_) | Self::Json(_) => self.str().len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Jsonb(json) => json.estimate_size(),
            Self::Array(items) => all(items),
            Self::Record(record) => all(&record.values),
            _ => 0,
        }
    }

    /// Returns the boolean, or `None` for any other value, such as the null of three-valued logic.
    #[inline]
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Int(_) | Self::Numeric(_) => 1,
            Self::Float(_) => 2,
            Self::Text(_) => 3,
            Self::Date(_) => 4,
            Self::Timestamp(_) | Self::Timestamptz(_) => 5,
            Self::Interval(_) => 6,
            Self::Uuid(_) => 7,
            Self::Bytes(_) => 8,
            Self::Json(_) => 9,
            Self::Jsonb(_) => 10,
            Self::Snapshot(_) => 11,
            Self::Enum(_) => 12,
            Self::Array(_) => 13,
            Self::Record(_) => 14,
            Self::Null => 15,
            Self::UpperBound => 16,
        }
    }

    fn cmp_slow(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Numeric(a), Self::Numeric(b)) => a.cmp(b),
            (Self::Int(a), Self::Numeric(b)) => BigDecimal::from(*a).cmp(b),
            (Self::Numeric(a), Self::Int(b)) => (**a).cmp(&BigDecimal::from(*b)),
            (Self::Float(a), Self::Float(b)) => {
                a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            }
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Date(a), Self::Date(b)) => a.cmp(b),
            (
                Self::Timestamp(a) | Self::Timestamptz(a),
                Self::Timestamp(b) | Self::Timestamptz(b),
            ) => a.cmp(b),
            (Self::Interval(a), Self::Interval(b)) => a.total_micros().cmp(&b.total_micros()),
            (Self::Uuid(a), Self::Uuid(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Json(a), Self::Json(b)) => a.cmp(b),
            (Self::Jsonb(a), Self::Jsonb(b)) => a.cmp(b),
            (Self::Snapshot(a), Self::Snapshot(b)) => a.cmp(b),
            (Self::Enum(a), Self::Enum(b)) => a.rank.cmp(&b.rank),
            (Self::Array(a), Self::Array(b)) => a.cmp(b),
            (Self::Record(a), Self::Record(b)) => a.values.cmp(&b.values),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl Ord for Value {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Self::Int(a), Self::Int(b)) = (self, other) {
            a.cmp(b)
        } else {
            self.cmp_slow(other)
        }
    }
}

impl PartialOrd for Value {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Value {
    /// Adds the value to a fingerprint. This is not `Hash`, because equal values can have different
    /// digests.
    #[inline]
    pub fn digest(&self, state: &mut impl Hasher) {
        match self {
            Self::Int(n) | Self::Timestamp(n) | Self::Timestamptz(n) => n.hash(state),
            Self::Bool(value) => value.hash(state),
            Self::Text(text) => state.write(text.as_bytes()),
            Self::Uuid(uuid) => state.write(uuid.as_bytes()),
            Self::Null => state.write_u64(u64::MAX / 3),
            other => state.write(other.to_string().as_bytes()),
        }
    }
}

impl From<bool> for Value {
    #[inline]
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<Jsonb> for Value {
    #[inline]
    fn from(json: Jsonb) -> Self {
        Self::Jsonb(Arc::new(json))
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
