use crashpoint::*;

/// Submits the job that creates the invoice for order `id`. The offset is committed after this
/// returns `Ok`, and an error causes a retry. The control plane runs one job at a time, and rejects
/// any other.
async fn create_invoice(cx: Cx, runner: ControlPlane, id: i64) -> Result {
    let mut attempt = 1;
    loop {
        let job = format!("{id}/{attempt}");
        cx.jobs(runner).submit_as(&job, &id).await?;
        match cx.jobs(runner).status(&job).await? {
            Some(JobStatus::Succeeded) => return Ok(()),
            Some(JobStatus::Rejected | JobStatus::Failed) => attempt += 1,
            _ => cx.sleep(std::time::Duration::from_secs(1)).await,
        }
    }
}
