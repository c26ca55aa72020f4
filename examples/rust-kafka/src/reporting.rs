//! Adds each payment to the revenue once, however often it is delivered.

use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message};
use sqlx::PgPool;
use tokio::time::sleep;

use crate::config::{Bug, Config};
use crate::error::Result;
use crate::events::{Payment, TOPIC};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Represents a slow step, such as rendering a report. It exceeds `auto.commit.interval.ms`.
const SLOW_STEP_DURATION: Duration = Duration::from_secs(6);

pub async fn consume_payments(config: &Config, pool: PgPool) -> Result<()> {
    let uses_auto_commit = config.bug == Some(Bug::AutoCommit);
    let consumer: StreamConsumer = ClientConfig::new()
        .set("bootstrap.servers", &config.bootstrap_servers)
        .set("group.id", "reporting")
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", uses_auto_commit.to_string())
        .create()?;
    consumer.subscribe(&[TOPIC])?;
    loop {
        let message = match consumer.recv().await {
            Ok(message) => message,
            Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Err(error.into()),
            Err(error) => {
                eprintln!("cannot consume from {TOPIC}: {error}");
                continue;
            }
        };
        let payment: Payment = serde_json::from_slice(message.payload().unwrap_or_default())?;
        if uses_auto_commit {
            // BUG: `recv` has stored the offset, and the timer commits it during this step.
            sleep(SLOW_STEP_DURATION).await;
        }
        // Skipping the record would lose it, because the next commit covers its offset.
        while let Err(error) = record_revenue(&pool, payment, config.bug).await {
            eprintln!("cannot record payment {}: {error}", payment.id);
            sleep(RETRY_INTERVAL).await;
        }
        // A failed commit causes at most a redelivery. The call blocks the runtime, which has no
        // other work.
        if !uses_auto_commit && let Err(error) = consumer.commit_message(&message, CommitMode::Sync)
        {
            eprintln!("cannot commit the offset of payment {}: {error}", payment.id);
        }
    }
}

async fn record_revenue(pool: &PgPool, payment: Payment, bug: Option<Bug>) -> Result<()> {
    let mut transaction = pool.begin().await?;
    let is_first_delivery = if bug == Some(Bug::NoInbox) {
        // BUG: a redelivered record is counted again.
        true
    } else {
        let insert =
            sqlx::query("INSERT INTO inbox (payment_id) VALUES ($1) ON CONFLICT DO NOTHING");
        insert.bind(payment.id).execute(&mut *transaction).await?.rows_affected() == 1
    };
    if is_first_delivery {
        let insert = sqlx::query("INSERT INTO revenue (payment_id, amount) VALUES ($1, $2)");
        insert.bind(payment.id).bind(payment.amount).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}
