use crashpoint::*;

/// Submits the job that creates the invoice for order `id`. The offset is committed after this
/// returns `Ok`, and an error causes a retry. The control plane runs one job at a time, and rejects
/// any other.
async fn create_invoice(cx: Cx, runner: ControlPlane, id: i64) -> Result {
    // YOUR TURN: "accepted" is not "done". See `Jobs::status`, and note that a rejected job keeps its id.
    cx.jobs(runner).submit_as(id, &id).await
}
