use crashpoint::*;

/// Reserves an item for order `id`. `holds` has one row per order, so this is idempotent.
async fn reserve(cx: Cx, stock: Database, id: i64) -> Result {
    let hold = "INSERT INTO holds VALUES ($1, 'held') ON CONFLICT DO NOTHING";
    cx.db(stock).execute(hold, &[&id]).await.map(drop)
}

/// Compensates `reserve`. It is also called after `reserve` times out, so it may execute first.
async fn release(cx: Cx, stock: Database, id: i64) -> Result {
    // YOUR TURN: if there is no row yet, nothing prevents a later insert.
    let release = "UPDATE holds SET state = 'released' WHERE order_id = $1";
    cx.db(stock).execute(release, &[&id]).await.map(drop)
}
