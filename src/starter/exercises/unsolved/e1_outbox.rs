use crashpoint::*;

/// Stores an order, which must also be published for reporting. A running relay publishes each row
/// of the table `outbox (order_id)`, and then deletes it.
async fn place_order(cx: Cx, shop: Database, kafka: Broker, id: i64) -> Result {
    let tx = cx.db(shop).begin().await?;
    tx.execute("INSERT INTO orders VALUES ($1)", &[&id]).await?;
    // YOUR TURN: a crash between these two lines loses the order.
    tx.commit().await?;
    cx.producer(kafka).publish("orders", id, &id).await
}
