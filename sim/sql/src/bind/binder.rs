//! The state of binding one statement, and its size limits.

use crashpoint_core::value::Type;
use crashpoint_core::value::error::Result;
use crashpoint_core::{fail, unsupported};
use sqlparser::ast;

use super::scope::Scope;
use crate::catalog::Catalog;
use crate::parse::SearchPath;
use crate::plan::{Cte, Plan, PlanProperties, Slot, Slots, Strategy, TABLE_ROW_SLOT};

/// Some constructs copy an operand, so a short statement can expand to very many nodes.
const MAX_EXPR_NODES: usize = 1_000_000;

/// Each full join doubles the size of the plan.
const MAX_FULL_JOINS: usize = 8;

pub(super) struct Binder<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) search_path: SearchPath,
    pub(super) strategy: Strategy,
    /// The options of `strategy` that affect this statement.
    pub(super) applicable: Strategy,
    /// The indexes of the `WITH` queries to bind as subqueries.
    pub(super) inlined_ctes: &'a [usize],
    pub(super) cte_usage: Vec<CteUsage>,
    /// The indexes of the `WITH` queries that have a reader which runs once and can stop early.
    pub(super) limited_ctes: Vec<usize>,
    /// The scopes of the enclosing queries, innermost last.
    pub(super) scopes: Vec<Scope>,
    pub(super) parameters: Vec<Option<Type>>,
    pub(super) ctes: Vec<Cte>,
    pub(super) slot_count: usize,
    pub(super) subquery_count: usize,
    /// The column references bound so far.
    pub(super) references: Vec<(Slot, usize)>,
    pub(super) primary_table: Option<usize>,
    pub(super) properties: PlanProperties,
    /// The number of enclosing constructs that evaluate conditionally, such as `CASE`.
    pub(super) conditional_depth: usize,
    pub(super) node_count: usize,
    pub(super) full_join_count: usize,
}

pub(super) struct CteUsage {
    /// It is a query with no side effects, and is not declared `MATERIALIZED`.
    pub(super) can_inline: bool,
    pub(super) reference_count: usize,
}

impl<'a> Binder<'a> {
    pub(super) fn new(catalog: &'a Catalog, search_path: SearchPath) -> Self {
        Self {
            catalog,
            search_path,
            strategy: Strategy::default(),
            applicable: Strategy::default(),
            inlined_ctes: &[],
            cte_usage: Vec::new(),
            limited_ctes: Vec::new(),
            scopes: vec![Scope::default()],
            parameters: Vec::new(),
            ctes: Vec::new(),
            slot_count: TABLE_ROW_SLOT + 1,
            subquery_count: 0,
            references: Vec::new(),
            primary_table: None,
            properties: PlanProperties::default(),
            conditional_depth: 0,
            node_count: 0,
            full_join_count: 0,
        }
    }

    pub(super) fn build_plan(&mut self, statement: &ast::Statement) -> Result<Plan> {
        let (body, columns) = self.bind_statement(statement)?;
        let typed = |(index, ty): (usize, &Option<Type>)| match ty {
            Some(ty) => Ok(*ty),
            None => fail!("42P18", "could not determine data type of parameter ${}", index + 1),
        };
        let parameters = self.parameters.iter().enumerate().map(typed).collect::<Result<_>>()?;
        self.limited_ctes.extend(body.find_limited_cte());
        let mut ctes = std::mem::take(&mut self.ctes);
        for index in &self.limited_ctes {
            ctes[*index].streamed = self.cte_usage[*index].reference_count == 1;
        }
        let Self {
            slot_count: slots, subquery_count: subqueries, primary_table, properties, ..
        } = *self;
        let alternatives = Vec::new();
        Ok(Plan {
            body,
            ctes,
            parameters,
            columns,
            slot_count: slots,
            subquery_count: subqueries,
            primary_table,
            properties,
            alternatives,
        })
    }

    pub(super) fn count_nodes(&mut self, node_count: usize) -> Result<()> {
        self.node_count += node_count;
        if self.node_count > MAX_EXPR_NODES {
            unsupported!("a statement with over a million expression nodes");
        }
        Ok(())
    }

    pub(super) fn count_full_join(&mut self) -> Result<()> {
        self.full_join_count += 1;
        if self.full_join_count > MAX_FULL_JOINS {
            unsupported!("a statement with more than {MAX_FULL_JOINS} full joins");
        }
        Ok(())
    }

    pub(super) fn new_slot(&mut self) -> Result<Slot> {
        if self.slot_count == Slots::BITS as usize {
            unsupported!(
                "a statement of over {} tables, with each query in it counted as up to three",
                Slots::BITS - 1
            );
        }
        self.slot_count += 1;
        Ok(self.slot_count - 1)
    }

    /// Runs `bind`, and also returns the columns of enclosing queries that it references.
    pub(super) fn track_outer_references<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<(Slot, usize)>)> {
        let (first_slot, first_reference) = (self.slot_count, self.references.len());
        let bound = bind(self)?;
        let outer =
            self.references[first_reference..].iter().filter(|(slot, _)| *slot < first_slot);
        Ok((bound, outer.copied().collect()))
    }
}

/// Formats the start of `sql` for an error message.
pub(super) fn format_excerpt(sql: impl ToString) -> String {
    format!("`{}`", sql.to_string().chars().take(80).collect::<String>())
}
