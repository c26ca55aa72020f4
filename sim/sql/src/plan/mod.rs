//! Plans. The binder builds a plan once, and the executor runs it many times.

mod comparison;
mod expr;
mod lock;
mod select;
mod statement;
mod tree;

pub(crate) use comparison::Comparison;
pub(crate) use lock::{LockMode, LockWaitPolicy};
pub(crate) use statement::{
    Action, Assignments, Body, Conflict, Cte, Plan, PlanProperties, Strategy, Upsert, Write,
};
pub(crate) use tree::{
    Aggregate, Caching, Expr, FromItem, Grouping, IndexScan, Kind, RowLock, Rows, Select,
    SelectInput, SetOperator, Slot, Slots, SortKey, Source, Subquery, SubqueryKind, TABLE_ROW_SLOT,
    Test,
};
