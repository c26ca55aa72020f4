use crashpoint::*;

/// Holds an item for an order. `holds` has one row for each order, so a repeat does nothing.
async fn reserve(cx: Cx, stock: Database, id: i64) -> Result {
    let hold = "INSERT INTO holds VALUES ($1, 'held') ON CONFLICT DO NOTHING";
    cx.db(stock).execute(hold, &[&id]).await.map(drop)
}

/// Undoes `reserve`. It is called when that has timed out too, so it may come first.
async fn release(cx: Cx, stock: Database, id: i64) -> Result {
    let release = "INSERT INTO holds VALUES ($1, 'released')
                   ON CONFLICT (order_id) DO UPDATE SET state = 'released'";
    cx.db(stock).execute(release, &[&id]).await.map(drop)
}
