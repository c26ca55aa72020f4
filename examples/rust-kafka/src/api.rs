//! `POST /payments`.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use sqlx::{PgExecutor, PgPool};
use tokio::net::TcpListener;

use crate::config::{Bug, Config, get_variable};
use crate::error::Result;
use crate::events::{Payment, Publisher};

#[derive(Clone)]
struct ApiState {
    pool: PgPool,
    /// Present only with `BUG=dual-write`.
    publisher: Option<Publisher>,
}

pub async fn serve_requests(config: &Config, pool: PgPool) -> Result<()> {
    let publisher = match config.bug {
        Some(Bug::DualWrite) => Some(Publisher::new(&config.bootstrap_servers)?),
        _ => None,
    };
    let state = ApiState { pool, publisher };
    let router = Router::new().route("/payments", post(create_payment)).with_state(state);
    let listener = TcpListener::bind(format!("127.0.0.1:{}", get_variable("PORT")?)).await?;
    Ok(axum::serve(listener, router).await?)
}

async fn create_payment(State(state): State<ApiState>, Json(payment): Json<Payment>) -> StatusCode {
    let result = match &state.publisher {
        None => store_with_outbox(&state.pool, payment).await,
        Some(publisher) => store_and_publish(&state.pool, publisher, payment).await,
    };
    match result {
        Ok(()) => StatusCode::CREATED,
        Err(error) => {
            eprintln!("cannot create payment {}: {error}", payment.id);
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

/// Writes `payment` and its outbox row atomically. A repeated payment id changes nothing.
async fn store_with_outbox(pool: &PgPool, payment: Payment) -> Result<()> {
    let mut transaction = pool.begin().await?;
    if insert_payment(&mut *transaction, payment).await? {
        let insert = sqlx::query("INSERT INTO outbox (payment_id, amount) VALUES ($1, $2)");
        insert.bind(payment.id).bind(payment.amount).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

async fn store_and_publish(pool: &PgPool, publisher: &Publisher, payment: Payment) -> Result<()> {
    if insert_payment(pool, payment).await? {
        // BUG: the payment is committed, and nothing publishes it after a failure here.
        publisher.publish_payment(payment).await?;
    }
    Ok(())
}

/// Returns `false` if a payment with the same id exists.
async fn insert_payment(executor: impl PgExecutor<'_>, payment: Payment) -> Result<bool> {
    let insert =
        sqlx::query("INSERT INTO payments (id, amount) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    let result = insert.bind(payment.id).bind(payment.amount).execute(executor).await?;
    Ok(result.rows_affected() == 1)
}
