pub fn scenario() -> Scenario {
    Scenario::new("e2-relay", |world| {
        let shop = world.database("shop", "CREATE TABLE outbox (order_id bigint PRIMARY KEY)");
        let kafka = world.broker("kafka", &["orders"]);
        world.worker("relay", async move |cx| {
            cx.every(std::time::Duration::from_millis(100), async || relay(cx, shop, kafka).await)
                .await
        });
        world.client("customer", async move |cx| {
            cx.db(shop).execute("INSERT INTO outbox VALUES (1), (2)", &[]).await
        });

        let outbox_rows = shop.rows("SELECT order_id FROM outbox").called("order");
        world.require(no_lost_intents(outbox_rows.clone(), kafka.keys("orders")));
        world.require(makes_progress(outbox_rows.clone(), outbox_rows.removed()));
    })
    .portable()
}
