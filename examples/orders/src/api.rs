//! `POST /orders`

use std::ops::DerefMut;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use tokio_postgres::Client;

use crate::{Error, Order};

/// The API's connection source. In production, deadpool or bb8 implements it.
pub trait Pool: Clone + Send + Sync + 'static {
    /// Checks out a client.
    fn get(
        &self,
    ) -> impl Future<Output = Result<impl DerefMut<Target = Client> + Send, Error>> + Send;
}

/// Builds the API's router.
pub fn router<P: Pool>(pool: P) -> Router {
    Router::new().route("/orders", post(create_order::<P>)).with_state(pool)
}

async fn create_order<P: Pool>(State(pool): State<P>, Json(order): Json<Order>) -> StatusCode {
    match async { store_order(&mut *pool.get().await?, order).await }.await {
        Ok(()) => StatusCode::CREATED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// Inserts `order` and its outbox event in one transaction, unless the order exists.
async fn store_order(client: &mut Client, order: Order) -> Result<(), Error> {
    let (key, payload) = (order.id.to_string(), serde_json::to_string(&order)?);
    let insert = "INSERT INTO orders (id, cents) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    let stage = "INSERT INTO outbox (key, payload) VALUES ($1, $2)";

    let tx = client.transaction().await?;
    if tx.execute(insert, &[&order.id, &order.cents]).await? == 1 {
        tx.execute(stage, &[&key, &payload]).await?;
    }
    Ok(tx.commit().await?)
}
