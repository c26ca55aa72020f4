//! An order API whose sqlxmq job sends a receipt.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use sqlx::PgPool;
use sqlxmq::{CurrentJob, JobRegistry, job};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[job(retries = 20)]
async fn send_receipt(mut job: CurrentJob) -> Result<()> {
    let order: i64 = job.json()?.ok_or("the job has no payload")?;
    let request = reqwest::Client::new()
        .post("http://mail/receipts")
        .header("Idempotency-Key", order)
        .json(&BTreeMap::from([("order", order)]))
        .timeout(Duration::from_secs(10));
    request.send().await?.error_for_status()?;
    Ok(job.complete().await?)
}

async fn create_order(State(pool): State<PgPool>, Path(order): Path<i64>) -> StatusCode {
    let mut builder = send_receipt.builder();
    match builder.set_json(&order).expect("an integer is JSON").spawn(&pool).await {
        Ok(_) => StatusCode::CREATED,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let pool = PgPool::connect(&std::env::var("DATABASE_URL")?).await?;
    let _runner = JobRegistry::new(&[send_receipt]).runner(&pool).run().await?;
    let router = axum::Router::new().route("/orders/{order}", post(create_order)).with_state(pool);
    Ok(axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8000").await?, router).await?)
}
