use crashpoint::*;

/// Pays a seller at most once. It is retried after an error. Return `Ok(true)` for a confirmed
/// payout, and `Ok(false)` to flag an unknown outcome for manual review.
async fn pay_seller(cx: Cx, bank: Provider, id: i64) -> Result<bool> {
    let payout = Action::new(Effect::Payout, id).amount(100);
    // YOUR TURN: an error does not mean that nothing was paid. See `ProviderClient::perform_keyed`.
    Ok(cx.provider(bank).perform(payout).await? == Decision::Done)
}
