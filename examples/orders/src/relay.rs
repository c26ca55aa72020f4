//! Publishes events from the outbox to the broker.

use tokio_postgres::Client;

use crate::Error;
use crate::broker::Publisher;

/// Publishes and deletes up to 100 outbox rows. Call it in a loop.
pub async fn drain(client: &Client, publisher: &impl Publisher) -> Result<(), Error> {
    for row in client.query("SELECT * FROM outbox ORDER BY position LIMIT 100", &[]).await? {
        let position: i64 = row.get("position");
        publisher.publish(row.get("key"), row.get("payload")).await?;
        client.execute("DELETE FROM outbox WHERE position = $1", &[&position]).await?;
    }
    Ok(())
}
