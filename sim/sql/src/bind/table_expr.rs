//! Binds the expressions of a table definition: defaults, checks and index keys.

use crashpoint_core::fail;
use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, Coercion, Type};
use sqlparser::ast;

use super::binder::Binder;
use super::compare;
use crate::catalog::{Catalog, Table};
use crate::functions::{Body, Function};
use crate::parse::SearchPath;
use crate::plan::{Expr, Kind, TABLE_ROW_SLOT};

/// The role of an expression in a table definition.
#[derive(Clone, Copy)]
pub(crate) enum ExprUsage {
    /// A column's default, which cannot read the row.
    Default(Type),
    /// A column value that is computed from the other columns of the row.
    Value(Type),
    Check,
    /// An index's key, or with `true` its predicate.
    Index(bool),
}

/// Binds an expression in the definition of `table`.
pub(crate) fn bind_table_expr(
    catalog: &Catalog,
    search_path: SearchPath,
    table: &Table,
    expr: &ast::Expr,
    usage: ExprUsage,
) -> Result<Expr> {
    let mut binder = Binder::new(catalog, search_path);
    // A default is evaluated on use, so constant folding must not report its errors.
    binder.conditional_depth = 1;
    if !matches!(usage, ExprUsage::Default(_)) {
        binder.add_table(table, None, table.name.name.clone(), TABLE_ROW_SLOT);
    }
    let bound = binder.bind_expr(expr)?;
    if bound.contains(&|kind| matches!(kind, Kind::Subquery(_) | Kind::Param(_))) {
        fail!("0A000", "cannot use a subquery or a parameter in a table's definition");
    }
    let is_mutable =
        |kind: &Kind| matches!(kind, Kind::Call(Function { body: Body::Session(_), .. }));
    match usage {
        ExprUsage::Default(ty) | ExprUsage::Value(ty) => {
            binder.coerce(bound, ty, Coercion::Assignment)
        }
        ExprUsage::Index(_) if bound.contains(&is_mutable) => {
            fail!("42P17", "functions in an index must be immutable")
        }
        ExprUsage::Index(false) => {
            binder.default_to_text(bound).and_then(compare::require_orderable)
        }
        ExprUsage::Check | ExprUsage::Index(true) => {
            binder.coerce(bound, Base::Bool.one(), Coercion::Implicit)
        }
    }
}
