use crashpoint::*;

/// Publishes each outbox row to the broker. It is called periodically.
async fn relay(cx: Cx, shop: Database, kafka: Broker) -> Result {
    for row in cx.db(shop).query("SELECT order_id FROM outbox", &[]).await? {
        let id: i64 = row.get("order_id");
        // YOUR TURN: `send` only puts the event in a buffer. See also `Producer::publish`.
        cx.db(shop).execute("DELETE FROM outbox WHERE order_id = $1", &[&id]).await?;
        cx.producer(kafka).send("orders", id, &id);
    }
    Ok(())
}
