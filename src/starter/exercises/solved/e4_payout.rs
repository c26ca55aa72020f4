use crashpoint::*;

/// Pays a seller at most once. It is retried after an error. Return `Ok(true)` for a confirmed
/// payout, and `Ok(false)` to flag an unknown outcome for manual review.
async fn pay_seller(cx: Cx, bank: Provider, id: i64) -> Result<bool> {
    let payout = Action::new(Effect::Payout, id).amount(100);
    match cx.provider(bank).perform_keyed(id, payout).await {
        Err(Error::Status { code: 500, .. }) => Ok(false),
        decision => Ok(decision? == Decision::Done),
    }
}
