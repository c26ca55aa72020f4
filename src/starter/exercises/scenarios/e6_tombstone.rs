pub fn scenario() -> Scenario {
    Scenario::new("e6-tombstone", |world| {
        let stock = world
            .database("stock-db", "CREATE TABLE holds (order_id bigint PRIMARY KEY, state text)");
        let reserve_route =
            world.server("stock.reserve", async move |cx, id| reserve(cx, stock, id).await);
        let release_route =
            world.server("stock.release", async move |cx, id| release(cx, stock, id).await);
        // Each card is declined, so each order is cancelled.
        world.client("orders", async move |cx| {
            let timeout = std::time::Duration::from_secs(5);
            for id in [1i64, 2] {
                let _ = cx.timeout(timeout, cx.call(reserve_route, id)).await;
                while cx.call(release_route, id).await.is_err() {
                    cx.sleep(timeout).await;
                }
            }
            Ok(())
        });

        let holds =
            |state| stock.rows(&format!("SELECT order_id FROM holds WHERE state = '{state}'"));
        let step = Step::new("reserve", holds("held"), holds("released")).with_tombstones();
        world.require(balanced_compensations(holds("sold").called("order"), [step]));
        world.require(sometimes("an item is held", move |state| {
            !state.query(stock, "SELECT 1 FROM holds WHERE state = 'held'").is_empty()
        }));
    })
    .portable()
}
