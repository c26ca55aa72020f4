//! Resolves relation and column names in the enclosing scopes.

use crashpoint_core::value::Base;
use crashpoint_core::value::error::Result;
use crashpoint_core::{fail, unsupported};
use smol_str::SmolStr;

use super::binder::Binder;
use super::scope::{
    Columns, Field, Relation, RelationKind, Scope, find_unique_field, list_visible_fields,
};
use crate::catalog::Table;
use crate::plan::{Expr, Kind, Slot};

impl Binder<'_> {
    pub(super) fn current_scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("there is always a scope")
    }

    pub(super) fn with_scope<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(Scope::default());
        let bound = bind(self);
        self.scopes.pop();
        bound
    }

    /// Runs `bind` with the first `count` relations of the current scope hidden.
    pub(super) fn with_hidden_relations<T>(
        &mut self,
        count: usize,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let hidden: Vec<_> = self.current_scope().relations.drain(..count).collect();
        let bound = bind(self);
        self.current_scope().relations.splice(..0, hidden);
        bound
    }

    pub(super) fn add_table(
        &mut self,
        table: &Table,
        id: Option<usize>,
        name: SmolStr,
        slot: Slot,
    ) {
        let fields = table.live_columns().map(|(index, column)| Field {
            name: column.name.clone(),
            expr: column.ty.clone().map(|ty| Expr::column(slot, index, ty)),
            hidden: false,
        });
        let kind = id.map_or(RelationKind::Other, RelationKind::Table);
        self.current_scope().relations.push(Relation {
            name,
            slot,
            kind,
            fields: fields.collect(),
            nullable: false,
        });
    }

    pub(super) fn add_rows(
        &mut self,
        name: SmolStr,
        slot: Slot,
        kind: RelationKind,
        columns: Columns,
    ) {
        let field = |(index, (name, ty))| Field {
            name,
            expr: Ok(Expr::column(slot, index, ty)),
            hidden: false,
        };
        let fields = columns.into_iter().enumerate().map(field).collect();
        self.current_scope().relations.push(Relation { name, slot, kind, fields, nullable: false });
    }

    fn find_relation(&self, name: &str) -> Result<&Relation> {
        match self
            .scopes
            .iter()
            .rev()
            .flat_map(|scope| &scope.relations)
            .find(|relation| relation.name == name)
        {
            Some(relation) => Ok(relation),
            None => fail!("42P01", "missing FROM-clause entry for table \"{name}\""),
        }
    }

    /// Records the column references in `expr`.
    fn record_references(&mut self, expr: Expr) -> Expr {
        for part in std::iter::once(&expr)
            .chain(&expr.args)
            .chain(expr.args.iter().flat_map(|arg| &arg.args))
        {
            if let Kind::Column(slot, index) = part.kind {
                self.references.push((slot, index));
            }
        }
        expr
    }

    pub(super) fn has_column(&mut self, name: &str) -> bool {
        self.current_scope()
            .relations
            .iter()
            .flat_map(|relation| &relation.fields)
            .any(|field| field.name == name)
    }

    pub(super) fn resolve_column(&mut self, relation: Option<&str>, name: &str) -> Result<Expr> {
        let found = match relation {
            Some(relation) => find_unique_field(self.find_relation(relation)?.fields.iter(), name)?,
            None => {
                let mut levels =
                    self.scopes.iter().rev().map(|scope| {
                        find_unique_field(list_visible_fields(&scope.relations), name)
                    });
                levels.find_map(Result::transpose).transpose()?
            }
        };
        match found.map(|field| field.expr.clone()) {
            Some(expr) => Ok(self.record_references(expr?)),
            None if relation.is_none() && self.find_relation(name).is_ok() => {
                self.bind_whole_row(name)
            }
            None if ["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"].contains(&name) => {
                unsupported!("the system column {name}")
            }
            None if ["current_role", "current_schema", "system_user"].contains(&name) => {
                unsupported!("{name}")
            }
            None => fail!("42703", "column \"{name}\" does not exist"),
        }
    }

    /// Expands `*` or `relation.*`.
    pub(super) fn expand_wildcard(
        &mut self,
        relation: Option<&str>,
    ) -> Result<Vec<(SmolStr, Expr)>> {
        let named = |field: &Field| Ok((field.name.clone(), field.expr.clone()?));
        let fields: Result<Vec<_>> = match relation {
            Some(name) => self.find_relation(name)?.fields.iter().map(named).collect(),
            None if self.current_scope().relations.is_empty() => {
                fail!("42601", "SELECT * with no tables specified is not valid")
            }
            None => list_visible_fields(&self.current_scope().relations).map(named).collect(),
        };
        Ok(fields?.into_iter().map(|(name, expr)| (name, self.record_references(expr))).collect())
    }

    pub(super) fn bind_whole_row(&mut self, relation: &str) -> Result<Expr> {
        let present = Expr::boolean(Kind::Present(self.find_relation(relation)?.slot), []);
        let (names, fields): (Vec<_>, Vec<_>) =
            self.expand_wildcard(Some(relation))?.into_iter().unzip();
        if self.find_relation(relation)?.kind == RelationKind::Scalar {
            return Ok(fields[0].clone());
        }
        let record = Expr::new(Kind::Record(names.into()), fields, Base::Record.one());
        Ok(Expr::new(Kind::Case, [present, record, Expr::null()], Base::Record.one()))
    }
}
