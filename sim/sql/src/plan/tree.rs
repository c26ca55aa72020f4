//! The nodes of a query tree. Expressions and queries are defined together because each contains the
//! other.

use std::cmp::Ordering;
use std::sync::Arc;

use crashpoint_core::value::{Type, Value};
use smol_str::SmolStr;

use super::comparison::Comparison;
use super::lock::{LockMode, LockWaitPolicy};
use crate::functions::Function;

/// The stages of a query, in the order in which rows pass through them.
#[derive(Clone, Debug)]
pub(crate) struct Select {
    /// What `source` and `order` were planned from.
    pub input: Arc<SelectInput>,
    pub source: Source,
    /// The slots that hold one intermediate row.
    pub slots: Slots,
    pub grouping: Option<Grouping>,
    pub order: Vec<SortKey>,
    pub distinct: Option<Vec<Expr>>,
    pub locks: Vec<RowLock>,
    pub offset: Option<Expr>,
    pub limit: Option<Expr>,
    pub outputs: Vec<Expr>,
}

/// A plan node that produces rows by filling slots.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// One row with no columns.
    Unit,
    Scan {
        slot: Slot,
        table: usize,
        index_scan: Option<IndexScan>,
    },
    Rows {
        slot: Slot,
        rows: Arc<Rows>,
        caching: Caching,
    },
    Filter(Box<Source>, Vec<Expr>),
    /// A nested loop join. If `right` produces no row for a row of `left`, the slots in `outer` are
    /// null-extended.
    Join {
        left: Box<Source>,
        right: Box<Source>,
        outer: Option<Slots>,
    },
    /// A full join: a left join, followed by the rows of `right` that have no match in `left`.
    Full {
        left_join: Box<Source>,
        right: Box<Source>,
        left: Box<Source>,
        left_slots: Slots,
    },
}

/// Whether the rows of a [`Source::Rows`] are reused when it is read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    Never,
    /// They are reused once a reader has consumed all of them.
    Lazy,
    /// All of them are computed at the first read, so that side effects happen once.
    Eager,
}

#[derive(Clone, Debug)]
pub(crate) enum Rows {
    Select(Box<Select>),
    Cte(usize),
    /// `pg_prepared_xacts`
    Prepared,
    Values(Vec<Vec<Expr>>),
    /// One column for each set-returning function call, followed by the row number.
    Functions(Vec<Expr>),
    Set {
        operator: SetOperator,
        all: bool,
        left: Box<Select>,
        right: Box<Select>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetOperator {
    Union,
    Intersect,
    Except,
}

/// The index range that contains all matching rows. The conditions are still evaluated on each row.
#[derive(Clone, Debug)]
pub(crate) struct IndexScan {
    pub index: usize,
    /// For each leading key, its value or (if `true`) an array of its values.
    pub equal: Vec<(Expr, bool)>,
    /// Inclusive bounds on the next key.
    pub low: Option<Expr>,
    pub high: Option<Expr>,
    /// Requests index order with `Some(false)`, and reverse index order with `Some(true)`.
    pub backwards: Option<bool>,
}

#[derive(Clone, Debug)]
pub(crate) struct Grouping {
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    /// Holds the aggregates' results.
    pub slot: Slot,
    pub having: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Aggregate {
    pub function: &'static Function,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<SortKey>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RowLock {
    pub slot: Slot,
    pub table: usize,
    pub mode: LockMode,
    pub wait_policy: LockWaitPolicy,
}

#[derive(Clone, Debug)]
pub(crate) struct Subquery {
    /// Its index within the statement, which is the key of its cached result.
    pub id: usize,
    pub select: Select,
    pub kind: SubqueryKind,
    /// The columns of enclosing queries that it reads.
    pub outer_columns: Vec<(Slot, usize)>,
    pub volatile: bool,
}

/// Determines how the rows of a subquery are reduced to one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SubqueryKind {
    Exists,
    Scalar,
    Array,
    /// The right side of `IN`, `ANY` or `ALL`, as an array.
    Set {
        sorted: bool,
    },
}

impl SubqueryKind {
    pub(crate) fn is_set(self) -> bool {
        matches!(self, Self::Set { .. })
    }
}

impl Subquery {
    pub(crate) fn outer_slots(&self) -> Slots {
        self.outer_columns.iter().fold(0, |slots, (slot, _)| slots | 1 << slot)
    }
}

impl PartialEq for Subquery {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// Each relation in a statement, however deeply nested, has a slot that holds its current row.
pub(crate) type Slot = usize;

/// The slot that table expressions read: checks, index keys and generated columns.
pub(crate) const TABLE_ROW_SLOT: Slot = 0;

/// A bit set of slots.
pub(crate) type Slots = u128;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    pub kind: Kind,
    pub args: Vec<Expr>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Const(Value),
    Param(usize),
    Column(Slot, usize),
    /// False if the slot is null-extended by an outer join.
    Present(Slot),
    And,
    Or,
    Not,
    IsNull,
    IsDistinct,
    Compare(Comparison),
    /// Compares the first argument with each element of the second. `sorted` allows a binary
    /// search.
    Quantified {
        test: Test,
        all: bool,
        sorted: bool,
    },
    /// The arguments are alternating conditions and results, followed by the `ELSE` result.
    Case,
    Coalesce,
    /// `GREATEST` or `LEAST`.
    Extreme(Ordering),
    Array,
    Record(Arc<[SmolStr]>),
    Cast {
        explicit: bool,
    },
    Call(&'static Function),
    Subquery(Arc<Subquery>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Test {
    Compare(Comparison),
    Call(&'static Function),
}

/// A bound `FROM` clause before join ordering. Joins hold their `ON` conditions.
#[derive(Clone, Debug)]
pub(crate) enum FromItem {
    Table {
        slot: Slot,
        table: usize,
    },
    /// `required_slots` must be filled before it is read. With `is_cacheable`, its rows can be
    /// reused within the statement.
    Rows {
        slot: Slot,
        rows: Arc<Rows>,
        required_slots: Slots,
        is_cacheable: bool,
    },
    Inner(Vec<FromItem>, Vec<Expr>),
    Left(Box<[FromItem; 2]>, Vec<Expr>),
    Full(Box<[FromItem; 2]>, Vec<Expr>),
}

/// The clauses of a query that its source is planned from. A query keeps them, because it is planned
/// again when a condition is pushed into it.
#[derive(Clone, Debug)]
pub(crate) struct SelectInput {
    pub(crate) item: FromItem,
    pub(crate) conditions: Vec<Expr>,
    pub(crate) order: Vec<SortKey>,
    pub(crate) grouped: bool,
    /// The set-returning functions of the select list, and their slot.
    pub(crate) set_functions: Option<(Slot, Arc<Rows>)>,
}
