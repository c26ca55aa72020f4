//! SQL types.

use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

/// A SQL type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    /// The scalar type, or the element type of an array.
    pub base: Base,
    /// Whether it is an array of `base`. Arrays have one dimension.
    pub array: bool,
    /// The length or precision.
    pub modifier: TypeModifier,
}

/// A type without its array flag and modifier. Each numeric or date/time type converts implicitly
/// to the later ones of its category.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    /// The type of a quoted literal, a null or a parameter before type resolution.
    Unknown,
    /// `boolean`
    Bool,
    /// `smallint`
    Int2,
    /// `integer`
    Int4,
    /// `bigint`
    Int8,
    /// `numeric`
    Numeric,
    /// `double precision`
    Float8,
    /// `character`
    Char,
    /// `character varying`
    Varchar,
    /// `text`
    Text,
    /// `date`
    Date,
    /// `timestamp without time zone`
    Timestamp,
    /// `timestamp with time zone`
    Timestamptz,
    /// `interval`
    Interval,
    /// `uuid`
    Uuid,
    /// `bytea`
    Bytea,
    /// `json`
    Json,
    /// `jsonb`
    Jsonb,
    /// `xid8`
    Xid8,
    /// `pg_snapshot`
    Snapshot,
    /// `void`
    Void,
    /// `record`
    Record,
    /// An enum type, by its index in the catalog.
    Enum(u16),
    /// In a function signature, matches any type.
    Any,
    /// In a function signature, matches any type, which must be the same at each occurrence.
    Element,
}

/// The type modifier of `varchar(20)`, `numeric(12, 2)` or `timestamp(3)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeModifier {
    /// The type has no modifier.
    None,
    /// The maximum number of characters.
    Length(u32),
    /// The precision and scale of a `numeric`.
    Digits {
        /// The total number of digits.
        precision: u16,
        /// The number of fractional digits.
        scale: i16,
    },
    /// The number of fractional digits of a second.
    Fraction(u8),
}

/// A user-defined enum type.
#[derive(Clone, Debug)]
pub struct EnumType {
    /// The labels, in sort order.
    pub labels: Vec<Arc<Label>>,
}

/// A value of an enum type.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// The sort key. Ranks have gaps, so that a label can be inserted between two others.
    pub rank: i64,
    /// The name of the label.
    pub text: SmolStr,
}

impl Base {
    /// Returns the scalar type, without a modifier.
    #[inline]
    pub const fn one(self) -> Type {
        Type { base: self, array: false, modifier: TypeModifier::None }
    }

    /// Returns the array type, without a modifier.
    #[inline]
    pub const fn array(self) -> Type {
        Type { array: true, ..self.one() }
    }

    /// Whether it is `smallint`, `integer` or `bigint`.
    #[inline]
    pub fn is_integer(self) -> bool {
        (Self::Int2..=Self::Int8).contains(&self)
    }

    /// Whether it is an integer type, `numeric` or `double precision`.
    #[inline]
    pub fn is_number(self) -> bool {
        (Self::Int2..=Self::Float8).contains(&self)
    }

    /// Whether it is a string type.
    #[inline]
    pub fn is_text(self) -> bool {
        (Self::Char..=Self::Text).contains(&self)
    }

    /// Whether it is `date` or a timestamp type.
    #[inline]
    pub fn is_time(self) -> bool {
        (Self::Date..=Self::Timestamptz).contains(&self)
    }
}

impl Type {
    /// Whether it is the scalar type `base`, with any modifier.
    #[inline]
    pub fn is(self, base: Base) -> bool {
        self.base == base && !self.array
    }

    /// Returns the same type without its modifier.
    #[inline]
    pub fn without_modifier(self) -> Self {
        Self { modifier: TypeModifier::None, ..self }
    }

    /// Returns the element type of an array, or the type itself.
    #[inline]
    pub fn element(self) -> Self {
        Self { array: false, ..self }
    }

    /// Whether values of the two types can be compared without a cast.
    #[inline]
    pub fn compares_with(self, other: Self) -> bool {
        let is_exact = |base: Base| base.is_number() && base != Base::Float8;
        let is_timestamp = |base: Base| base.is_time() && base != Base::Date;
        let (a, b) = (self.base, other.base);
        self.array == other.array
            && (a == b
                || is_exact(a) && is_exact(b)
                || a.is_text() && b.is_text()
                || is_timestamp(a) && is_timestamp(b))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.base {
            Base::Unknown => "unknown",
            Base::Bool => "boolean",
            Base::Int2 => "smallint",
            Base::Int4 => "integer",
            Base::Int8 => "bigint",
            Base::Numeric => "numeric",
            Base::Float8 => "double precision",
            Base::Char => "character",
            Base::Varchar => "character varying",
            Base::Text => "text",
            Base::Date => "date",
            Base::Timestamp => "timestamp without time zone",
            Base::Timestamptz => "timestamp with time zone",
            Base::Interval => "interval",
            Base::Uuid => "uuid",
            Base::Bytea => "bytea",
            Base::Json => "json",
            Base::Jsonb => "jsonb",
            Base::Xid8 => "xid8",
            Base::Snapshot => "pg_snapshot",
            Base::Void => "void",
            Base::Record => "record",
            Base::Enum(_) => "enum",
            Base::Any | Base::Element => "any",
        };
        write!(f, "{name}{}", if self.array { "[]" } else { "" })
    }
}
