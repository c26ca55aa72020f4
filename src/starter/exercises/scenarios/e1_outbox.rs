pub fn scenario() -> Scenario {
    Scenario::new("e1-outbox", |world| {
        let schema =
            "CREATE TABLE orders (id bigint PRIMARY KEY); CREATE TABLE outbox (order_id bigint)";
        let (shop, kafka) = (world.database("shop", schema), world.broker("kafka", &["orders"]));
        let api = world.server("api", async move |cx, id| place_order(cx, shop, kafka, id).await);
        world.worker("relay", async move |cx| {
            cx.every(std::time::Duration::from_millis(100), async || {
                for row in cx.db(shop).query("SELECT order_id FROM outbox", &[]).await? {
                    let id: i64 = row.get("order_id");
                    cx.producer(kafka).publish("orders", id, &id).await?;
                    cx.db(shop).execute("DELETE FROM outbox WHERE order_id = $1", &[&id]).await?;
                }
                Ok(())
            })
            .await
        });
        world.client("customer", async move |cx| Ok([1, 2].map(|id| cx.spawn(cx.call(api, id)))));

        let orders = shop.rows("SELECT id FROM orders").called("order");
        world.require(no_lost_intents(orders.clone(), kafka.keys("orders")));
        world.require(no_ghost_events(orders, kafka.keys("orders")));
    })
    .portable()
}
