use crashpoint::*;

/// Inserts order `id` into `sales` exactly once, even if it is redelivered. You can use the table
/// `inbox (order_id PRIMARY KEY)`.
async fn record_sale(cx: Cx, stats: Database, id: i64) -> Result {
    let insert_inbox = "INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING";
    // YOUR TURN: these are two commits. See `Db::begin`.
    if cx.db(stats).execute(insert_inbox, &[&id]).await? == 1 {
        cx.db(stats).execute("INSERT INTO sales VALUES ($1)", &[&id]).await?;
    }
    Ok(())
}
