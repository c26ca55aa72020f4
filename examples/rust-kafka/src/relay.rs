//! Publishes each outbox row at least once.

use std::time::Duration;

use sqlx::PgPool;

use crate::config::{Bug, Config};
use crate::error::Result;
use crate::events::{Payment, Publisher};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub async fn poll_outbox(config: &Config, pool: PgPool) -> Result<()> {
    let publisher = Publisher::new(&config.bootstrap_servers)?;
    loop {
        if let Err(error) = relay_batch(&pool, &publisher, config.bug).await {
            eprintln!("cannot relay the outbox: {error}");
            publisher.check_health()?;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn relay_batch(pool: &PgPool, publisher: &Publisher, bug: Option<Bug>) -> Result<()> {
    let rows: Vec<(i64, i64)> = sqlx::query_as(
        "SELECT payment_id, amount FROM outbox
         WHERE published_at IS NULL ORDER BY payment_id LIMIT 100",
    )
    .fetch_all(pool)
    .await?;
    for (id, amount) in rows {
        let payment = Payment { id, amount };
        if bug == Some(Bug::MarkBeforeAck) {
            // BUG: the record is only in memory when the row is marked.
            drop(publisher.enqueue_payment(payment)?);
        } else {
            publisher.publish_payment(payment).await?;
        }
        let update = sqlx::query("UPDATE outbox SET published_at = now() WHERE payment_id = $1");
        update.bind(id).execute(pool).await?;
    }
    Ok(())
}
