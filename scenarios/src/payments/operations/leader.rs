//! Two replicas elect a leader with a session advisory lock. The leader adds up the revenue.
//!
//! The lock is released when its connection closes. If that connection is idle, its owner never
//! detects a reset, and keeps working concurrently with the new leader. A write on the lock's own
//! connection cannot succeed after the lock is lost.

use std::time::Duration;

use crashpoint::{Cx, Database, Db, Result, Scenario, no_duplicate_effects, no_lost_intents};

use super::api::declare_api;
use crate::payments::reporting::add_revenue;
use crate::payments::setting::{Payment, build_with_customers};

const SCHEMA: &str = "
    CREATE TABLE payments (id bigint PRIMARY KEY, amount bigint NOT NULL);
    CREATE TABLE revenue (payment bigint NOT NULL, amount bigint NOT NULL)";
const UNCOUNTED: &str =
    "SELECT id AS payment, amount FROM payments EXCEPT SELECT * FROM revenue ORDER BY 1";

pub(super) fn designs() -> Vec<Scenario> {
    vec![
        build_scenario("leader/idle-lock", false)
            .described(
                "The leader's lock is on an idle connection, and its writes go through the pool.",
            )
            .breaks("no-duplicate-effects"),
        build_scenario("leader/lock-connection", true)
            .described("The leader writes on the connection that holds its lock."),
    ]
}

async fn lead(cx: Cx, shop: Database, uses_lock_connection: bool) -> Result {
    let (lock, pool) = (cx.db(shop).connect(), cx.db(shop));
    lock.execute("SELECT pg_advisory_lock(1)", &[]).await?;
    // With the pool, writes continue after the lock is lost.
    let database: &Db = if uses_lock_connection { &lock } else { &pool };
    cx.every(Duration::from_secs(1), async || {
        for row in database.query(UNCOUNTED, &[]).await? {
            // Models the latency of a currency conversion.
            cx.sleep(Duration::from_secs(2)).await;
            add_revenue(database, Payment::from_row(&row)).await?;
        }
        Ok(())
    })
    .await
}

fn build_scenario(name: &str, uses_lock_connection: bool) -> Scenario {
    build_with_customers(name, move |world| {
        let shop = world.database("shop", SCHEMA);
        let counter =
            world.worker("counter", async move |cx| lead(cx, shop, uses_lock_connection).await);
        world.replicas(counter, 2);
        let revenue = shop.rows("SELECT payment FROM revenue").called("payment");
        world.require(no_lost_intents(shop.rows("SELECT id FROM payments"), revenue.clone()));
        world.require(no_duplicate_effects(revenue));
        declare_api(world, shop)
    })
}
