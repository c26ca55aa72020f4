//! Inserts each order into `sales` exactly once.

use tokio_postgres::Client;

use crate::broker::Subscriber;
use crate::{Error, Order};

/// Handles events until there is an error, or the subscriber stops.
pub async fn run(client: &mut Client, events: &mut impl Subscriber) -> Result<(), Error> {
    while let Some(payload) = events.next().await? {
        let order: Order = serde_json::from_str(&payload)?;
        let tx = client.transaction().await?;
        let mark = "INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING";
        if tx.execute(mark, &[&order.id]).await? == 1 {
            tx.execute("INSERT INTO sales VALUES ($1, $2)", &[&order.id, &order.cents]).await?;
        }
        tx.commit().await?;
        events.commit().await?;
    }
    Ok(())
}
