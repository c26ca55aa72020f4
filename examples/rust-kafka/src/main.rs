//! A payment API, an outbox relay and a reporting consumer, connected by Kafka.

mod api;
mod config;
mod error;
mod events;
mod relay;
mod reporting;

use std::env;

use sqlx::postgres::PgPoolOptions;

use crate::config::Config;
use crate::error::Result;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let config = Config::from_env()?;
    let pool = PgPoolOptions::new()
        .max_connections(2)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_lazy(&config.database_url)?;
    match env::args().nth(1).as_deref() {
        Some("api") => api::serve_requests(&config, pool).await,
        Some("relay") => relay::poll_outbox(&config, pool).await,
        Some("reporting") => reporting::consume_payments(&config, pool).await,
        _ => Err("usage: kafka-example api|relay|reporting".into()),
    }
}
