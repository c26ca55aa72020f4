//! The relations and columns that are visible in one query.

use crashpoint_core::fail;
use crashpoint_core::value::Type;
use crashpoint_core::value::error::Result;
use smol_str::SmolStr;

use crate::plan::{Aggregate, Expr, Slot};

/// The names and types of a query's outputs.
pub(super) type Columns = Vec<(SmolStr, Type)>;

#[derive(Default)]
pub(super) struct Scope {
    pub relations: Vec<Relation>,
    pub ctes: Vec<NamedCte>,
    /// The slot for aggregate results, and the aggregates bound so far. `None` where aggregates are
    /// not allowed.
    pub aggregates: Option<(Slot, Vec<Aggregate>)>,
    /// The same for set-returning functions in the select list.
    pub set_functions: Option<(Slot, Vec<Expr>)>,
}

pub(super) struct NamedCte {
    pub name: SmolStr,
    pub index: usize,
    pub columns: Columns,
    pub outer: Vec<(Slot, usize)>,
}

pub(super) struct Relation {
    /// Empty for the columns that `USING` merges.
    pub name: SmolStr,
    pub slot: Slot,
    pub kind: RelationKind,
    pub fields: Vec<Field>,
    /// Whether it is on the nullable side of an outer join.
    pub nullable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RelationKind {
    Table(usize),
    Subquery,
    /// A function with one output column, which the alias also refers to.
    Scalar,
    Other,
}

pub(super) struct Field {
    pub name: SmolStr,
    pub expr: Result<Expr>,
    /// Whether `USING` merged it, so that only its qualified name resolves to it.
    pub hidden: bool,
}

pub(super) fn list_visible_fields(relations: &[Relation]) -> impl Iterator<Item = &Field> {
    relations.iter().flat_map(|relation| &relation.fields).filter(|field| !field.hidden)
}

pub(super) fn find_unique_field<'a>(
    fields: impl Iterator<Item = &'a Field>,
    name: &str,
) -> Result<Option<&'a Field>> {
    let mut named = fields.filter(|field| field.name == name);
    match (named.next(), named.next()) {
        (field, None) => Ok(field),
        _ => fail!("42702", "column reference \"{name}\" is ambiguous"),
    }
}
