//! The sending half of an outbox: the API that fills it, and the relay that drains it.

use std::time::Duration;

use crashpoint::{Broker, Cx, Database, Db, Node, Result, World};

use super::setting::{Api, Payment, Services};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const UNSENT: &str =
    "SELECT id, payment, amount FROM outbox WHERE NOT sent ORDER BY id LIMIT 100";

/// Declares an API that commits the payment and its outbox row in one transaction.
pub(super) fn declare_api(world: &mut World, shop: Database) -> Api {
    world.server("api", async move |cx, payment: Payment| {
        let tx = cx.db(shop).begin().await?;
        if payment.record(&tx).await? {
            let stage = "INSERT INTO outbox (payment, amount) VALUES ($1, $2)";
            tx.execute(stage, &[&payment.id, &payment.amount]).await?;
        }
        tx.commit().await
    })
}

/// Declares a relay that calls `send` with the id and the payment of each unsent row.
pub(super) fn declare_poller(
    world: &mut World,
    shop: Database,
    send: impl AsyncFn(Cx, i64, Payment) -> Result + 'static,
) -> Node {
    world.worker("relay", async move |cx| {
        cx.every(POLL_INTERVAL, async || {
            for row in cx.db(shop).query(UNSENT, &[]).await? {
                send(cx, row.get("id"), Payment::from_row(&row)).await?;
            }
            Ok(())
        })
        .await
    })
}

/// Declares a relay that marks a row only after the broker's acknowledgment.
pub(super) fn declare_correct(world: &mut World, Services { shop, kafka, .. }: Services) -> Node {
    declare_publisher(world, shop, kafka)
}

pub(super) fn declare_publisher(world: &mut World, shop: Database, kafka: Broker) -> Node {
    declare_poller(world, shop, async move |cx, row, payment| {
        payment.publish(cx, kafka).await?;
        mark_sent(&cx.db(shop), row).await
    })
}

/// Declares the API and a correct relay.
pub(super) fn outbox(world: &mut World, services: Services) -> Api {
    declare_correct(world, services);
    declare_api(world, services.shop)
}

pub(super) async fn mark_sent(shop: &Db, row: i64) -> Result {
    shop.execute("UPDATE outbox SET sent = true WHERE id = $1", &[&row]).await.map(drop)
}
