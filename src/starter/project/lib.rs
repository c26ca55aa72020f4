//! An API stores orders, and the reporting service must record each order exactly once.

use std::time::Duration;

use crashpoint::{
    Broker, Cx, Database, Result, Scenario, no_duplicate_effects, no_ghost_events, no_lost_intents,
};
use proptest::prelude::*;

const SHOP: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY);
    CREATE TABLE outbox (position bigserial PRIMARY KEY, order_id bigint NOT NULL);";

const STATS: &str = "
    CREATE TABLE inbox (order_id bigint PRIMARY KEY);
    CREATE TABLE sales (order_id bigint NOT NULL);";

/// Inserts the order and its outbox row in one transaction. To introduce a dual-write bug, move the
/// insert into `outbox` below the commit.
async fn place_order(cx: Cx, shop: Database, id: i64) -> Result {
    let db = cx.db(shop).connect();
    db.execute("BEGIN", &[]).await?;
    db.execute("INSERT INTO orders VALUES ($1)", &[&id]).await?;
    db.execute("INSERT INTO outbox (order_id) VALUES ($1)", &[&id]).await?;
    db.execute("COMMIT", &[]).await?;
    Ok(())
}

/// Publishes each outbox row, and deletes it only after the broker acknowledges it.
async fn relay(cx: Cx, shop: Database, kafka: Broker) -> Result {
    for row in cx.db(shop).query("SELECT * FROM outbox ORDER BY position", &[]).await? {
        let (position, id): (i64, i64) = (row.get("position"), row.get("order_id"));
        cx.producer(kafka).publish("orders", id, &id).await?;
        cx.db(shop).execute("DELETE FROM outbox WHERE position = $1", &[&position]).await?;
    }
    Ok(())
}

/// Inserts the inbox row and the sale in one transaction, so a redelivery finds both or neither.
async fn report(cx: Cx, stats: Database, kafka: Broker) -> Result {
    let mut orders = cx.consumer(kafka, "reporting", "orders");
    loop {
        let order = orders.next::<i64>().await?;
        let tx = cx.db(stats).begin().await?;
        let insert_inbox = "INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING";
        if tx.execute(insert_inbox, &[&order.value]).await? == 1 {
            tx.execute("INSERT INTO sales VALUES ($1)", &[&order.value]).await?;
        }
        tx.commit().await?;
        orders.commit(&order).await?;
    }
}

pub fn orders() -> Scenario {
    let ids = || prop::collection::vec(1..10i64, 1..5);
    Scenario::with_workload("orders", vec![1, 2], ids, |world, ids| {
        let (shop, stats) = (world.database("shop", SHOP), world.database("stats", STATS));
        let kafka = world.broker("kafka", &["orders"]);

        let api = world.server("api", async move |cx, id| place_order(cx, shop, id).await);
        world.worker("relay", async move |cx| {
            cx.every(Duration::from_millis(100), async || relay(cx, shop, kafka).await).await
        });
        world.worker("reporting", async move |cx| report(cx, stats, kafka).await);

        let ids = ids.clone();
        world.client("customer", async move |cx| {
            for id in ids {
                cx.spawn(cx.call(api, id));
            }
            Ok(())
        });

        let placed = shop.rows("SELECT id FROM orders").called("order");
        let sold = stats.rows("SELECT order_id FROM sales").called("order");
        world.require(no_lost_intents(placed.clone(), sold.clone()));
        world.require(no_ghost_events(placed, sold.clone()));
        world.require(no_duplicate_effects(sold));
    })
    // Remove this if your code uses the system's clock, randomness or hash order, or madsim-tokio.
    .portable()
}
