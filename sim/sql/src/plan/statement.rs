//! The plan of a whole statement: a query or a write, with its `WITH` queries.

use crashpoint_core::value::Type;
use smol_str::SmolStr;

use super::tree::{Expr, Select, Slot, Slots, Source};

#[derive(Debug)]
pub(crate) struct Plan {
    pub body: Body,
    /// The queries of every `WITH` clause in the statement.
    pub ctes: Vec<Cte>,
    pub parameters: Vec<Type>,
    pub columns: Vec<(SmolStr, Type)>,
    pub slot_count: usize,
    pub subquery_count: usize,
    /// The table that the statement writes, or else the first table that it reads.
    pub primary_table: Option<usize>,
    pub properties: PlanProperties,
    /// The other plans that PostgreSQL could choose, where their results or locks can differ.
    pub alternatives: Vec<(Strategy, Plan)>,
}

/// The planner's choices that a statement with side effects can observe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Strategy {
    /// A subquery that locks rows or is volatile is the inner side of a nested loop, and runs again
    /// for each outer row. Otherwise it runs once.
    pub rescans_subqueries: bool,
    /// A table with a volatile condition is scanned sequentially, before any join. Otherwise the
    /// condition is tested after index conditions and joins.
    pub tests_volatile_first: bool,
}

/// Properties of a statement, including its subqueries.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PlanProperties {
    /// Whether it writes or locks rows.
    pub writes: bool,
    pub volatile: bool,
    pub reads_clock: bool,
    pub reads_xids: bool,
}

#[derive(Debug)]
pub(crate) enum Body {
    Select(Select),
    Write(Write),
}

#[derive(Debug)]
pub(crate) struct Cte {
    pub body: Body,
    /// Whether it references an enclosing query, so that its result cannot be cached.
    pub correlated: bool,
    /// Its only reader runs once and can stop early, so only the rows that are read are computed.
    pub streamed: bool,
}

impl Body {
    pub(crate) fn find_limited_cte(&self) -> Option<usize> {
        match self {
            Self::Select(select) => select.find_limited_cte(false),
            Self::Write(write) => write.source.find_limited_cte(false),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Write {
    pub table: usize,
    /// Holds the row that is being written.
    pub slot: Slot,
    pub source: Source,
    /// The slots that `source` fills.
    pub slots: Slots,
    pub action: Action,
    pub returning: Vec<Expr>,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Each of `rows` has a value for every column, and is inserted once for each source row.
    Insert {
        rows: Vec<Vec<Expr>>,
        conflict: Option<Conflict>,
    },
    Update(Assignments),
    Delete,
}

/// Pairs of column index and value, sorted by column index.
pub(crate) type Assignments = Vec<(usize, Expr)>;

#[derive(Debug)]
pub(crate) struct Conflict {
    /// The unique indexes that are checked for a conflict.
    pub arbiters: Vec<usize>,
    /// `None` is `DO NOTHING`.
    pub update: Option<Upsert>,
}

#[derive(Debug)]
pub(crate) struct Upsert {
    pub excluded: Slot,
    pub set: Assignments,
    pub condition: Option<Expr>,
}
