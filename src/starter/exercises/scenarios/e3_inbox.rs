pub fn scenario() -> Scenario {
    Scenario::new("e3-inbox", |world| {
        let schema = "CREATE TABLE inbox (order_id bigint PRIMARY KEY); CREATE TABLE sales (order_id bigint)";
        let (stats, kafka) = (world.database("stats", schema), world.broker("kafka", &["orders"]));
        let reporting = world.worker("reporting", async move |cx| {
            let mut orders = cx.consumer(kafka, "reporting", "orders");
            loop {
                let order = orders.next().await?;
                record_sale(cx, stats, order.value).await?;
                orders.commit(&order).await?;
            }
        });
        world.replicas(reporting, 2);
        world.client("shop", async move |cx| Ok([1, 2].map(|id| cx.producer(kafka).send("orders", id, &id))));

        let sales = stats.rows("SELECT order_id FROM sales").called("order");
        world.require(no_lost_intents(kafka.keys("orders"), sales.clone()));
        world.require(no_duplicate_effects(sales));
    })
    .portable()
}
