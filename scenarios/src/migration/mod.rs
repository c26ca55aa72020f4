//! Migrates accounts from an old store to a new one during concurrent deposits.
//!
//! Every design mirrors its writes durably and fences its cutover. Rows that are never written need
//! a backfill, which is another writer and can write stale data. Each step of a plan is idempotent,
//! so a migrator that crashes restarts from the first step.

mod stores;

use std::time::Duration;

use crashpoint::{Cx, Database, Result, Scenario, sometimes, sometimes_noted};

use stores::{ALL_ROWS, COPY_IF_NEWER, FENCED_NOTE, UNMIRRORED, build, copy_rows, set_role};

const OVERWRITE: &str = "
    INSERT INTO accounts VALUES ($1, $2, $3)
    ON CONFLICT (id) DO UPDATE SET version = excluded.version, balance = excluded.balance";
const REPAIR_NOTE: &str = "the comparison repairs a row";
const SOAK_TIME: Duration = Duration::from_secs(2);

pub(crate) fn designs() -> Vec<Scenario> {
    vec![
        build("migration/no-backfill", no_backfill, |_, _, _| {})
            .described("Reads switch to a new store that has only the dual-written rows.")
            .breaks("stores-agree"),
        build("migration/racing-backfill", racing_backfill, |_, _, _| {})
            .described("The backfill overwrites a newer dual write.")
            .breaks("stores-agree"),
        build("migration/staged", staged, |world, old, new| {
            world.require(sometimes_noted(FENCED_NOTE));
            world.require(sometimes_noted(REPAIR_NOTE));
            world.require(sometimes(
                "the new store takes a deposit and is rolled back",
                move |state| {
                    !state.query(new, "SELECT 1 FROM deposits").is_empty()
                        && !state
                            .query(old, "SELECT 1 FROM role WHERE leads AND stage > 0")
                            .is_empty()
                },
            ));
        })
        .described("Mirror, backfill by version, fence, compare and repair, switch, roll back."),
    ]
}

async fn no_backfill(cx: Cx, old: Database, new: Database) -> Result {
    cx.sleep(SOAK_TIME).await;
    // The mirror has copied only the rows written since it started.
    cut_over(cx, old, new, 1, UNMIRRORED).await
}

async fn racing_backfill(cx: Cx, old: Database, new: Database) -> Result {
    // A row can become stale between this read and its write.
    copy_rows(cx, old, new, ALL_ROWS, OVERWRITE).await?;
    no_backfill(cx, old, new).await
}

async fn staged(cx: Cx, old: Database, new: Database) -> Result {
    copy_rows(cx, old, new, ALL_ROWS, COPY_IF_NEWER).await?;
    cx.sleep(SOAK_TIME).await;
    cut_over(cx, old, new, 1, ALL_ROWS).await?;
    // The mirror now runs in reverse, so the cutover can be rolled back.
    cx.sleep(SOAK_TIME).await;
    cut_over(cx, new, old, 2, ALL_ROWS).await
}

/// Fences `from`, copies `rows`, and only then enables writes on `to`.
async fn cut_over(cx: Cx, from: Database, to: Database, stage: i64, rows: &str) -> Result {
    set_role(cx, from, stage, false).await?;
    if copy_rows(cx, from, to, rows, COPY_IF_NEWER).await? > 0 {
        cx.note(REPAIR_NOTE);
    }
    set_role(cx, to, stage, true).await
}
