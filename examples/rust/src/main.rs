//! An order API whose receipts go through a transactional outbox.

use std::env;
use std::error::Error;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::net::TcpListener;

const POLL_INTERVAL: Duration = Duration::from_secs(5);
const MAIL_TIMEOUT: Duration = Duration::from_secs(30);

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Deserialize)]
struct Order {
    id: i64,
    email: String,
}

#[derive(Serialize)]
struct Receipt {
    order: i64,
    email: String,
}

/// Writes `order` and its outbox row atomically. A repeated order id changes nothing.
async fn create_order(State(pool): State<PgPool>, Json(order): Json<Order>) -> StatusCode {
    let insert = sqlx::query(
        "WITH created AS (
             INSERT INTO orders (id, email) VALUES ($1, $2)
             ON CONFLICT DO NOTHING RETURNING id, email
         )
         INSERT INTO outbox (order_id, email) SELECT id, email FROM created",
    );
    match insert.bind(order.id).bind(order.email).execute(&pool).await {
        Ok(_) => StatusCode::CREATED,
        Err(error) => {
            eprintln!("cannot insert order {}: {error}", order.id);
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

struct Relay {
    pool: PgPool,
    client: reqwest::Client,
    mail_url: String,
    is_fixed: bool,
}

impl Relay {
    async fn poll_outbox(self) {
        loop {
            if let Err(error) = self.relay_batch().await {
                eprintln!("cannot relay the outbox: {error}");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn relay_batch(&self) -> Result<()> {
        let rows: Vec<(i64, String)> = sqlx::query_as(
            "SELECT order_id, email FROM outbox WHERE sent_at IS NULL ORDER BY order_id LIMIT 100",
        )
        .fetch_all(&self.pool)
        .await?;
        for (order, email) in rows {
            let receipt = Receipt { order, email };
            if self.is_fixed {
                self.send_receipt(&receipt).await?;
                self.mark_sent(order).await?;
            } else {
                // BUG: after a failure between these two calls, no poll selects the row again.
                self.mark_sent(order).await?;
                self.send_receipt(&receipt).await?;
            }
        }
        Ok(())
    }

    async fn send_receipt(&self, receipt: &Receipt) -> Result<()> {
        let key = format!("receipt-{}", receipt.order);
        let request = self.client.post(&self.mail_url).header("Idempotency-Key", key);
        request.json(receipt).send().await?.error_for_status()?;
        Ok(())
    }

    async fn mark_sent(&self, order_id: i64) -> Result<()> {
        let update = sqlx::query("UPDATE outbox SET sent_at = now() WHERE order_id = $1");
        update.bind(order_id).execute(&self.pool).await?;
        Ok(())
    }
}

fn get_variable(name: &str) -> Result<String> {
    env::var(name).map_err(|error| format!("cannot read {name}: {error}").into())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let pool = PgPoolOptions::new()
        .max_connections(2)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_lazy(&get_variable("DATABASE_URL")?)?;
    let relay = Relay {
        pool: pool.clone(),
        client: reqwest::Client::builder().timeout(MAIL_TIMEOUT).build()?,
        mail_url: get_variable("MAIL_URL")?,
        is_fixed: env::var("FIXED").is_ok_and(|value| value == "1"),
    };
    tokio::spawn(relay.poll_outbox());

    let listener = TcpListener::bind(format!("127.0.0.1:{}", get_variable("PORT")?)).await?;
    let router = Router::new().route("/orders", post(create_order)).with_state(pool);
    Ok(axum::serve(listener, router).await?)
}
