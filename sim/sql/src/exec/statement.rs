//! Runs one statement within its transaction.

use crashpoint_core::fail;
use crashpoint_core::value::Value;
use crashpoint_core::value::error::SqlError;

use super::context::Context;
use super::outcome::{ExecResult, StatementResult};
use crate::engine::{Block, Snapshot};
use crate::parse::Control;
use crate::plan::{Body, Plan};
use crate::statement::{Command, Statement};

impl<'c> Context<'c> {
    /// Runs `statement`, and commits if it is outside of a transaction block or ends one.
    pub(crate) fn execute(
        &mut self,
        statement: &Statement,
        params: &[Value],
    ) -> ExecResult<StatementResult> {
        (self.progress.replayed_count, self.progress.usage) = Default::default();
        let recompiled = self.recompile_for_search_path(statement);
        let statement = recompiled.as_deref().unwrap_or(statement);
        let control = if let Ok(Command::Control(control)) = &statement.command {
            Some(control)
        } else {
            None
        };
        let ends = matches!(control, Some(Control::Commit | Control::Prepare(_)));
        let recovers = ends || matches!(control, Some(Control::Rollback | Control::RollbackTo(_)));
        if self.session.block == Block::Failed
            && !recovers
            && !statement.error().is_some_and(SqlError::is_unsupported)
        {
            return Err(SqlError::transaction_aborted().into());
        }
        let is_rolled_back = ends && self.session.block == Block::Failed;
        let ends = ends && self.session.block == Block::Open;
        let mut outcome = StatementResult { is_rolled_back, ..StatementResult::default() };
        match statement.command.as_ref().map_err(SqlError::clone) {
            Ok(Command::Control(control)) => {
                if ends {
                    self.fire_deferred_triggers()?;
                }
                self.engine.execute_control(self.session, control, self.step)?;
                if matches!(control, Control::Commit) && ends {
                    self.session.block = Block::Outside;
                }
            }
            command => {
                let snapshot = self.statement_snapshot(statement.plan());
                match command? {
                    Command::Plan(plan) => {
                        let plan = self.choose_plan(plan, statement.digest);
                        outcome = self.run(plan, params, snapshot)?;
                    }
                    Command::Define(definition) => self.execute_definition(definition)?,
                    Command::Control(_) => unreachable!("control statements are handled above"),
                }
                if self.session.block == Block::Outside {
                    self.fire_deferred_triggers()?;
                }
            }
        }
        if self.session.block == Block::Outside {
            self.engine.commit(self.session, self.step)?;
        }
        Ok(outcome)
    }

    fn statement_snapshot(&mut self, plan: Option<&Plan>) -> Snapshot {
        *self.progress.snapshot.get_or_insert_with(|| {
            let txn = &mut self.session.txn;
            let snapshot = self.engine.take_snapshot(txn);
            if snapshot.commits < self.engine.commit_count {
                // A new transaction would see more commits.
                self.progress.is_volatile = true;
            }
            if plan.is_some_and(|plan| plan.properties.reads_xids) {
                self.progress.xids = Some(
                    txn.snapshot
                        .clone()
                        .map_or_else(|| self.engine.build_xid_snapshot(txn), |fixed| fixed.1),
                );
            }
            snapshot
        })
    }

    pub(crate) fn run(
        &mut self,
        plan: &Plan,
        params: &[Value],
        snapshot: Snapshot,
    ) -> ExecResult<StatementResult> {
        if plan.properties.writes && self.session.txn.read_only {
            fail!("25006", "cannot write or lock rows in a read-only transaction");
        }
        let mut exec = self.create_executor(Some(plan), params, snapshot);
        let outcome = exec.run_body(&plan.body)?;
        // A data-modifying `WITH` query runs to completion even if nothing reads it.
        for (index, cte) in plan.ctes.iter().enumerate().rev() {
            if matches!(cte.body, Body::Write(_)) {
                exec.materialize_cte(index)?;
            }
        }
        let events = std::mem::take(&mut exec.events);
        drop(exec);
        events.into_iter().try_for_each(|event| self.fire_trigger(event))?;
        Ok(outcome)
    }
}
