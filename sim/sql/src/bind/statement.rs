//! Plans a statement once for each applicable strategy.

use crashpoint_core::value::error::Result;
use sqlparser::ast;

use super::binder::{Binder, CteUsage};
use crate::catalog::Catalog;
use crate::parse::SearchPath;
use crate::plan::{Plan, Strategy};

/// Plans a query or a write, with an alternative plan for each strategy that affects it.
pub(crate) fn plan_statement(
    catalog: &Catalog,
    search_path: SearchPath,
    statement: &ast::Statement,
) -> Result<Plan> {
    let mut binder = Binder::new(catalog, search_path);
    let mut plan = binder.build_plan(statement)?;
    // PostgreSQL inlines a `WITH` query that is read once, which only a volatile condition can observe.
    let is_inlined = |usage: &CteUsage| usage.can_inline && usage.reference_count == 1;
    let inlined_ctes: Vec<_> = (0..binder.cte_usage.len())
        .filter(|index| plan.properties.volatile && is_inlined(&binder.cte_usage[*index]))
        .collect();
    let create_binder = |strategy| Binder {
        strategy,
        inlined_ctes: &inlined_ctes,
        ..Binder::new(catalog, search_path)
    };
    if !inlined_ctes.is_empty() {
        binder = create_binder(Strategy::default());
        plan = binder.build_plan(statement)?;
    }
    for (rescans_subqueries, tests_volatile_first) in [(true, false), (false, true), (true, true)] {
        if (binder.applicable.rescans_subqueries || !rescans_subqueries)
            && (binder.applicable.tests_volatile_first || !tests_volatile_first)
        {
            let strategy = Strategy { rescans_subqueries, tests_volatile_first };
            plan.alternatives.push((strategy, create_binder(strategy).build_plan(statement)?));
        }
    }
    Ok(plan)
}
