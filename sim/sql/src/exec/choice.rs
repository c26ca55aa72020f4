//! Chooses the plan that a statement runs with, from the session, the statistics and the seed.

use std::sync::Arc;

use crashpoint_core::Digest;

use super::context::Context;
use super::outcome::ExecResult;
use crate::plan::{Plan, Strategy};
use crate::qualified_name::QualifiedName;
use crate::statement::Statement;

impl Context<'_> {
    /// Returns `statement` compiled for the session's `search_path`, if it was compiled for another.
    pub(super) fn recompile_for_search_path(
        &mut self,
        statement: &Statement,
    ) -> Option<Arc<Statement>> {
        let path = *self.progress.search_path.get_or_insert(self.session.settings.search_path);
        (path != statement.search_path)
            .then(|| self.engine.schema.prepare_for_path(&statement.text, path))
    }

    /// Returns `plan` or one of its alternatives. A seed always chooses the same one for a
    /// `statement_digest`, as a server does while its statistics are unchanged.
    pub(super) fn choose_plan<'p>(&mut self, plan: &'p Plan, statement_digest: u64) -> &'p Plan {
        if plan.alternatives.is_empty() {
            return plan;
        }
        let index = match (self.progress.plan_index, self.step.jitter_seed) {
            (Some(index), _) => index,
            (None, Some(seed)) => {
                let plan_count = plan.alternatives.len() as u64 + 1;
                (Digest::of(&(seed, statement_digest)) % plan_count) as usize
            }
            (None, None) => {
                // PostgreSQL does not materialize the inner side for an estimate of one outer row.
                let heap = plan.primary_table.map(|table| &self.engine.store.tables[table]);
                let rescans_subqueries =
                    heap.is_some_and(|heap| heap.analyzed_row_count == Some(1));
                let strategy = Strategy { rescans_subqueries, ..Strategy::default() };
                let found = plan.alternatives.iter().position(|(known, _)| *known == strategy);
                found.unwrap_or(plan.alternatives.len())
            }
        };
        self.progress.plan_index = Some(index);
        plan.alternatives.get(index).map_or(plan, |(_, alternative)| alternative)
    }

    /// Records the row count of each table in `names`, or of every table if it is empty.
    pub(super) fn analyze_tables(&mut self, names: &[QualifiedName]) -> ExecResult {
        let mut tables = Vec::new();
        for name in names {
            match self.catalog.find_table(name) {
                // A view or a system catalog has no statistics in the model.
                Err(error) if error.is_unsupported() => {}
                table => tables.push(table?),
            }
        }
        if names.is_empty() {
            tables.extend(self.catalog.all_tables().map(|(table, _)| table));
        }
        let snapshot = self.engine.take_snapshot(&mut self.session.txn);
        for table in tables {
            let heap = &mut self.engine.store.tables[table];
            let visible = heap.versions.values().filter(|version| snapshot.is_visible(version));
            heap.analyzed_row_count = Some(visible.count());
        }
        Ok(())
    }
}
