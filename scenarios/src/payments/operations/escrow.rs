//! Each payment is held for half a minute, in which it can be cancelled, and is then released.
//!
//! The database sets the deadline. A worker that compares it with its local clock releases early if
//! that clock is ahead. The same clock must set and check the deadline.

use std::time::Duration;

use crashpoint::{Cx, Database, Result, Scenario, always, makes_progress};

use super::api::declare_api;
use crate::payments::setting::build_with_customers;

const SCHEMA: &str = "
    CREATE TABLE payments (
        id bigint PRIMARY KEY, amount bigint NOT NULL,
        held_until timestamptz NOT NULL DEFAULT now() + interval '30 seconds', released_at timestamptz
    )";

pub(super) fn designs() -> Vec<Scenario> {
    vec![
        build_scenario("escrow/node-clock", release_by_node_clock)
            .described("A worker compares the database's deadline with its own clock.")
            .breaks("never-early"),
        build_scenario("escrow/database-clock", release_by_database_clock)
            .described("The database's clock both sets the deadline and checks it."),
    ]
}

async fn release_by_node_clock(cx: Cx, shop: Database) -> Result<u64> {
    let release =
        "UPDATE payments SET released_at = now() WHERE released_at IS NULL AND held_until <= $1";
    cx.db(shop).execute(release, &[&cx.now()]).await
}

async fn release_by_database_clock(cx: Cx, shop: Database) -> Result<u64> {
    let release =
        "UPDATE payments SET released_at = now() WHERE released_at IS NULL AND held_until <= now()";
    cx.db(shop).execute(release, &[]).await
}

fn build_scenario(
    name: &str,
    release: impl AsyncFn(Cx, Database) -> Result<u64> + Copy + Send + Sync + 'static,
) -> Scenario {
    build_with_customers(name, move |world| {
        let shop = world.database("shop", SCHEMA);
        world.worker("releaser", async move |cx| {
            cx.every(Duration::from_secs(5), async || release(cx, shop).await.map(drop)).await
        });
        let released = shop.rows("SELECT id FROM payments WHERE released_at IS NOT NULL");
        world.require(makes_progress(
            shop.rows("SELECT id FROM payments").called("payment"),
            released,
        ));
        world.require(always("never-early", move |state| {
            match state
                .query(shop, "SELECT id FROM payments WHERE released_at < held_until")
                .first()
            {
                Some(row) => {
                    Err(format!("payment {} was released during its hold", row.get::<i64>("id")))
                }
                None => Ok(()),
            }
        }));
        declare_api(world, shop)
    })
}
