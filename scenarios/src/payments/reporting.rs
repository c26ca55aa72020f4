//! The consumer that adds each payment to the revenue.

use crashpoint::{Cx, Database, Db, Node, Result, World};

use super::setting::{Payment, Services, TOPIC};

pub(super) const DUPLICATE_NOTE: &str = "a repeat is absorbed by the inbox";

pub(super) fn declare_with_inbox(world: &mut World, services: Services) {
    consume(world, services, apply_once);
}

pub(super) fn declare_without_inbox(world: &mut World, services: Services) {
    consume(world, services, async |cx, stats, payment| add_revenue(&cx.db(stats), payment).await);
}

/// Commits the inbox row and the effect atomically, so a redelivery finds both or neither.
pub(super) async fn apply_once(cx: Cx, stats: Database, payment: Payment) -> Result {
    let tx = cx.db(stats).begin().await?;
    match insert_inbox(&tx, payment).await? {
        true => add_revenue(&tx, payment).await?,
        false => cx.note(DUPLICATE_NOTE),
    }
    tx.commit().await
}

/// Inserts `payment` into the inbox, and returns whether it is new.
pub(super) async fn insert_inbox(stats: &Db, payment: Payment) -> Result<bool> {
    let insert = "INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING";
    Ok(stats.execute(insert, &[&payment.id]).await? == 1)
}

pub(super) async fn add_revenue(stats: &Db, Payment { id, amount }: Payment) -> Result {
    stats.execute("INSERT INTO revenue VALUES ($1, $2)", &[&id, &amount]).await.map(drop)
}

/// Commits the offset after `handle`, so each record is handled at least once.
pub(super) fn consume(
    world: &mut World,
    services: Services,
    handle: impl AsyncFn(Cx, Database, Payment) -> Result + 'static,
) -> Node {
    world.worker("reporting", async move |cx| {
        let mut payments = cx.consumer(services.kafka, "reporting", TOPIC);
        loop {
            let record = payments.next().await?;
            handle(cx, services.stats, record.value).await?;
            payments.commit(&record).await?;
        }
    })
}
