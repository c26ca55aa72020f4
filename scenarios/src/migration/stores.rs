//! The two stores of a migration, the API that writes to the primary, and the mirror.

use std::time::Duration;

use crashpoint::{Cx, Database, Error, Result, Row, Scenario, World, eventually, stores_agree};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

/// `deposits` records the deposits that each store accepted, and is not migrated.
const SCHEMA: &str = "
    CREATE TABLE accounts (
        id bigint PRIMARY KEY,
        version bigint NOT NULL,
        balance bigint NOT NULL,
        mirrored boolean NOT NULL DEFAULT true
    );
    CREATE TABLE deposits (amount bigint NOT NULL);
    CREATE TABLE role (stage bigint NOT NULL, leads boolean NOT NULL);";
const OLD: &str = "
    INSERT INTO role VALUES (0, true);
    INSERT INTO accounts VALUES (1, 1, 100), (2, 1, 200);
    INSERT INTO deposits VALUES (100), (200);";
const NEW: &str = "INSERT INTO role VALUES (0, false);";

/// Locks the `role` row until commit, so a fence waits for it. `mirrored = false` is the durable
/// intent to mirror. Changes no row unless the store is the primary.
const DEPOSIT: &str = "
    WITH leading_role AS (SELECT 1 FROM role WHERE leads FOR SHARE),
         recorded AS (INSERT INTO deposits SELECT $2 FROM leading_role)
    INSERT INTO accounts SELECT $1, 1, $2, false FROM leading_role
    ON CONFLICT (id) DO UPDATE
    SET version = accounts.version + 1, balance = accounts.balance + $2, mirrored = false";

pub(super) const ALL_ROWS: &str = "SELECT id, version, balance FROM accounts ORDER BY id";
pub(super) const UNMIRRORED: &str =
    "SELECT id, version, balance FROM accounts WHERE NOT mirrored ORDER BY id";
pub(super) const COPY_IF_NEWER: &str = "
    INSERT INTO accounts VALUES ($1, $2, $3)
    ON CONFLICT (id) DO UPDATE SET version = excluded.version, balance = excluded.balance
    WHERE accounts.version < excluded.version";

pub(super) const FENCED_NOTE: &str = "a deposit meets the fence";

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Deposit {
    account: i64,
    amount: i64,
    after_ms: u64,
}

fn generate_deposits() -> impl Strategy<Value = Vec<Deposit>> {
    let deposit = (1..=3i64, 1..100i64, 0..2_500u64);
    let deposit =
        deposit.prop_map(|(account, amount, after_ms)| Deposit { account, amount, after_ms });
    prop::collection::vec(deposit, 1..=4)
}

/// `plan` and `require` receive the old store and then the new store.
pub(super) fn build(
    name: &str,
    plan: impl AsyncFn(Cx, Database, Database) -> Result + Copy + Send + Sync + 'static,
    require: fn(&mut World, Database, Database),
) -> Scenario {
    let schemas = [OLD, NEW].map(|rows| [SCHEMA, rows].concat());
    let base = [50, 3_000].map(|after_ms| Deposit { account: 1, amount: 10, after_ms });
    Scenario::with_workload(name, base.to_vec(), generate_deposits, move |world, deposits| {
        let (old, new) = (world.database("old", &schemas[0]), world.database("new", &schemas[1]));
        let api = world.server("api", async move |cx, (account, amount): (i64, i64)| {
            for store in [old, new] {
                if cx.db(store).execute(DEPOSIT, &[&account, &amount]).await? == 1 {
                    return Ok(());
                }
            }
            cx.note(FENCED_NOTE);
            Err(Error::other("neither store takes writes"))
        });
        world.worker("mirror", async move |cx| {
            let round = async || sync_rows(cx, old, new).await.and(sync_rows(cx, new, old).await);
            cx.every(Duration::from_millis(100), round).await
        });
        world.worker("migrator", async move |cx| plan(cx, old, new).await);

        let deposits = deposits.clone();
        world.client("customer", async move |cx| {
            for Deposit { account, amount, after_ms } in deposits {
                cx.sleep(Duration::from_millis(after_ms)).await;
                cx.spawn(cx.call(api, (account, amount)));
            }
            Ok(())
        });

        world.require(stores_agree(
            old.rows(ALL_ROWS).called("account"),
            new.rows(ALL_ROWS).called("account"),
        ));
        world.require(eventually("no-lost-deposits", move |state| {
            let sum =
                |store, sql| state.query(store, sql).iter().map(|row| row.get::<i64>(0)).sum();
            let taken = [old, new].map(|store| sum(store, "SELECT amount FROM deposits"));
            let (taken, held): (i64, i64) =
                (taken.iter().sum(), sum(new, "SELECT balance FROM accounts"));
            (taken == held)
                .then_some(())
                .ok_or(format!("{taken} was deposited, and new holds {held}"))
        }));
        require(world, old, new);
    })
}

async fn sync_rows(cx: Cx, from: Database, to: Database) -> Result {
    for row in cx.db(from).query(UNMIRRORED, &[]).await? {
        write_account(cx, to, &row, COPY_IF_NEWER).await?;
        let mark_mirrored =
            "UPDATE accounts SET mirrored = true WHERE id = $1 AND version = $2 AND balance = $3";
        write_account(cx, from, &row, mark_mirrored).await?;
    }
    Ok(())
}

/// Executes `sql` on `to` for each of `rows` in `from`. Returns the number of changed rows.
pub(super) async fn copy_rows(
    cx: Cx,
    from: Database,
    to: Database,
    rows: &str,
    sql: &str,
) -> Result<u64> {
    let mut changed_count = 0;
    for row in cx.db(from).query(rows, &[]).await? {
        changed_count += write_account(cx, to, &row, sql).await?;
    }
    Ok(changed_count)
}

async fn write_account(cx: Cx, store: Database, account: &Row, sql: &str) -> Result<u64> {
    let [id, version, balance]: [i64; 3] = [0, 1, 2].map(|column| account.get(column));
    cx.db(store).execute(sql, &[&id, &version, &balance]).await
}

/// `stage` only increases, so a delayed duplicate of this call changes nothing.
pub(super) async fn set_role(cx: Cx, store: Database, stage: i64, is_primary: bool) -> Result {
    let set = "UPDATE role SET stage = $1, leads = $2 WHERE stage < $1";
    cx.db(store).execute(set, &[&stage, &is_primary]).await.map(drop)
}
