pub fn scenario() -> Scenario {
    Scenario::new("e5-accepted", |world| {
        let kafka = world.broker("kafka", &["orders"]);
        let runner = world.control_plane("runner", JobSettings::default());
        let scheduler = world.worker("scheduler", async move |cx| {
            let mut orders = cx.consumer(kafka, "scheduler", "orders");
            loop {
                let order = orders.next().await?;
                create_invoice(cx, runner, order.value).await?;
                orders.commit(&order).await?;
            }
        });
        world.replicas(scheduler, 2);
        world.client("shop", async move |cx| {
            Ok([1, 2].map(|id| cx.producer(kafka).send("orders", id, &id)))
        });

        let invoiced = runner.jobs(JobStatus::Succeeded, &[]).called("order");
        world.require(acked_means_done(
            kafka.committed("scheduler", "orders", &[]),
            invoiced.clone(),
        ));
        world.require(no_lost_intents(kafka.keys("orders"), invoiced.clone()));
        world.require(no_duplicate_effects(invoiced));
    })
    .portable()
}
