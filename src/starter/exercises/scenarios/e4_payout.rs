pub fn scenario() -> Scenario {
    Scenario::new("e4-payout", |world| {
        let shop =
            world.database("shop", "CREATE TABLE payouts (id bigint PRIMARY KEY, paid boolean)");
        let bank = world.provider("bank", ProviderSettings::default());
        world.worker("payer", async move |cx| {
            cx.every(std::time::Duration::from_secs(1), async || {
                for row in
                    cx.db(shop).query("SELECT id FROM payouts WHERE paid IS NULL", &[]).await?
                {
                    let id = row.get("id");
                    let paid = pay_seller(cx, bank, id).await?;
                    cx.db(shop)
                        .execute("UPDATE payouts SET paid = $2 WHERE id = $1", &[&id, &paid])
                        .await?;
                }
                Ok(())
            })
            .await
        });
        world.client("seller", async move |cx| {
            cx.db(shop).execute("INSERT INTO payouts VALUES (1), (2)", &[]).await
        });

        let payouts = |condition| shop.rows(&format!("SELECT id FROM payouts WHERE {condition}"));
        let completed = bank.references(Effect::Payout).called("payout");
        world.require(no_duplicate_effects(completed.clone()));
        world.require(acked_means_done(payouts("paid"), completed));
        world
            .require(makes_progress(payouts("true").called("payout"), payouts("paid IS NOT NULL")));
    })
    .assume_no(FaultKind::Reverse, "a payout that fails later is settled by hand")
    .portable()
}
