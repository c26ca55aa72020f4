//! Job control plane semantics.

use crashpoint::{Job, JobSettings, JobStatus, Jobs, Verdict, acked_means_done};

use crate::*;

/// Runs `script` once as a client. A failed assertion in it is a violation.
fn build_job_scenario(
    settings: JobSettings,
    script: impl AsyncFn(Cx, Jobs) -> Result + Copy + Send + Sync + 'static,
) -> Scenario {
    Scenario::new("test", move |world| {
        let runner = world.control_plane("runner", settings);
        let jobs = |status| runner.jobs(status, &[]).called("job");
        world.client("scheduler", async move |cx| {
            script(cx, cx.jobs(runner)).await.unwrap();
            Ok(())
        });
        world.total("ran", jobs(JobStatus::Running));
        world.require(acked_means_done(jobs(JobStatus::Queued), jobs(JobStatus::Succeeded)));
    })
    .portable()
}

#[test]
fn job_status_goes_from_queued_to_running_to_succeeded() {
    let scenario = build_job_scenario(JobSettings::default(), async |cx, jobs| {
        assert_eq!(jobs.status("nothing").await?, None);
        let id = jobs.submit(&1).await?;
        for status in [JobStatus::Queued, JobStatus::Running, JobStatus::Succeeded] {
            assert_eq!(jobs.status(&id).await?, Some(status));
            cx.sleep(2 * SECOND).await;
        }
        Ok(())
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
}

#[test]
fn job_over_quota_is_accepted_and_silently_rejected() {
    let script = async |_, jobs: Jobs| {
        jobs.submit(&1).await?;
        jobs.submit(&2).await.map(drop)
    };
    let over_quota = run_scenario(&build_job_scenario(JobSettings::default(), script), &[]);
    assert_eq!(
        (list_violations(&over_quota), get_measure(&over_quota, "ran").value),
        (vec!["acked-means-done"], 1.0)
    );
    let views = over_quota.views.unwrap();
    assert_eq!(
        views.reported,
        ["scheduler: no error", "runner: accepted 2 jobs, and refused none"]
    );
    assert_eq!(views.actual[1..], ["runner: job #2 was rejected over the quota, and never ran"]);

    let larger_quota = JobSettings { quota: 2, ..JobSettings::default() };
    assert_eq!(
        run_scenario(&build_job_scenario(larger_quota, script), &[]).verdict,
        Verdict::Holds
    );
}

#[test]
fn job_can_run_and_fail() {
    let settings = JobSettings { fails: |job| job.payload == 1, ..JobSettings::default() };
    let scenario = build_job_scenario(settings, async |cx, jobs| {
        jobs.submit_as("a", &1).await?;
        cx.sleep(HOUR).await;
        assert_eq!(jobs.status("a").await?, Some(JobStatus::Failed));
        jobs.submit_as("b", &2).await
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!(
        (list_violations(&run), get_measure(&run, "ran").value),
        (vec!["acked-means-done"], 3.0)
    );
    assert!(run.violations[0].message.starts_with("job 1 was submitted to runner"));
}

#[test]
fn caller_supplied_id_makes_submit_idempotent() {
    let scenario = build_job_scenario(JobSettings::default(), async |cx, jobs| {
        for _ in 0..2 {
            jobs.submit_as("a", &1).await?;
            cx.sleep(HOUR).await;
            jobs.submit(&10).await?;
            cx.sleep(HOUR).await;
        }
        Ok(())
    });
    assert_eq!(get_measure(&run_scenario(&scenario, &[]), "ran").value, 21.0);
}

#[test]
fn accepted_job_survives_control_plane_crash() {
    let scenario = build_job_scenario(JobSettings::default(), async |_, jobs| {
        assert!(jobs.submit(&1).await.is_err());
        Ok(())
    });
    let run = run_scenario(&scenario, &["crash runner after scheduler calls runner.submit"]);
    assert_eq!((run.verdict, get_measure(&run, "ran").value), (Verdict::Holds, 1.0));
}

#[test]
fn webhook_reports_final_status_of_each_job() {
    let scenario = build_db_scenario(|world, db| {
        let runner = world.control_plane("runner", JobSettings::default());
        let webhook = world.server("api", async move |cx, job: Job| match job.status {
            JobStatus::Succeeded | JobStatus::Rejected => {
                insert_effect(cx, db, job.payload.as_i64().unwrap()).await
            }
            _ => Ok(()),
        });
        world.webhook(runner, webhook);
        world.client("scheduler", async move |cx| {
            for id in [1, 2] {
                insert_intent(cx, db, id).await?;
                cx.jobs(runner).submit(&id).await?;
            }
            Ok(())
        });
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!(
        (run.verdict, find_event_times(&run, "effects VALUES")),
        (Verdict::Holds, vec![0, 2])
    );
}

#[test]
fn custom_invariant_reads_jobs_and_records() {
    let scenario = Scenario::new("test", |world| {
        let (runner, kafka) =
            (world.control_plane("runner", JobSettings::default()), world.broker("kafka", &["t"]));
        world.client("scheduler", async move |cx| {
            cx.producer(kafka).publish("t", 1, &7).await?;
            cx.jobs(runner).submit(&7).await
        });
        world.require(crashpoint::eventually("seen", move |state| {
            Err(format!(
                "{:?} and {} job",
                state.records::<i64>(kafka, "t"),
                state.jobs(runner).len()
            ))
        }));
    });
    assert_eq!(run_scenario(&scenario.portable(), &[]).violations[0].message, "[7] and 1 job");
}
