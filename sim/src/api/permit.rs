//! A permit for one connection of a node's pool.

use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_engine::WaitOutput;
use crashpoint_engine::operations::waits::{complete_wait, create_external_wait};

use crate::error::Result;
use crate::run::Cx;

/// How long a task waits for a free connection. It is the default of sqlx, bb8 and HikariCP.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns its connection to the pool when it is dropped.
pub(super) struct Permit {
    cx: Cx,
    database: Name,
    claim: u64,
}

impl Permit {
    pub async fn acquire(cx: Cx, database: Name) -> Result<Self> {
        let claimed = cx.enter(|run| {
            let task = run.engine.context.task;
            let pool = run.get_pool(cx.incarnation, database);
            let (is_nested, claimed) = (pool.is_held_by(task), pool.add_claim(task));
            run.engine.usage.nests_connections |= is_nested;
            claimed
        });
        let (claim, is_granted) = claimed.unwrap_or_default();
        let permit = Self { cx, database, claim };
        if !is_granted {
            // Boxed, so that the rare wait does not enlarge the future of every statement.
            Box::pin(permit.wait_for_connection()).await?;
        }
        Ok(permit)
    }

    async fn wait_for_connection(&self) -> Result {
        let Self { cx, database, claim } = *self;
        let granted = cx.wait(move |run, incarnation| {
            let wait = create_external_wait(&mut run.engine, incarnation);
            if run.get_pool(incarnation, database).set_wait(claim, wait) {
                complete_wait(&mut run.engine, wait, Ok(WaitOutput::default()));
            }
            Some(wait)
        });
        cx.timeout(ACQUIRE_TIMEOUT, granted).await.map(drop)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.cx.enter(|run| {
            if let Some(wait) =
                run.get_pool(self.cx.incarnation, self.database).release_claim(self.claim)
            {
                complete_wait(&mut run.engine, wait, Ok(WaitOutput::default()));
            }
        });
    }
}
