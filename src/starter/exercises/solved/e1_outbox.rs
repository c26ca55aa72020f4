use crashpoint::*;

/// Stores an order, which reporting must hear of. A relay is running: it publishes each row of the
/// table `outbox (order_id)`, and then deletes it.
async fn place(cx: Cx, shop: Database, kafka: Broker, id: i64) -> Result {
    let tx = cx.db(shop).begin().await?;
    tx.execute("INSERT INTO orders VALUES ($1)", &[&id]).await?;
    let _ = kafka;
    tx.execute("INSERT INTO outbox VALUES ($1)", &[&id]).await?;
    tx.commit().await
}
