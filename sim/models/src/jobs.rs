//! A job control plane. It accepts every job immediately, and checks its quota only when the job is
//! due to start.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::time::Duration;

use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, ResourceMask, Response, ServiceEvent, Step,
};
use crashpoint_core::{Digest, Time, cells};
use crashpoint_reports::StatusReport;
use crashpoint_reports::text::format_count;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

const JOB_COLUMNS: &[&str] = &["id", "status", "payload"];

/// The settings of a `ControlPlane`. Seeded runs add jitter to both durations.
#[derive(Clone, Copy, Debug)]
pub struct JobSettings {
    /// The maximum number of running jobs. A job that is due to start while this many are running
    /// is rejected. The default is 1.
    pub quota: usize,
    /// How long a job is queued. The default is 500 ms.
    pub queued_for: Duration,
    /// How long a job runs. The default is 2 seconds.
    pub runs_for: Duration,
    /// Returns whether a job fails at the end of its run. By default, none does.
    pub fails: fn(&Job) -> bool,
}

impl Default for JobSettings {
    fn default() -> Self {
        let (queued_for, runs_for) = (Duration::from_millis(500), Duration::from_secs(2));
        Self { quota: 1, queued_for, runs_for, fails: |_| false }
    }
}

/// A job that a control plane has accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// The id that the submitter chose, or else one that the control plane generated.
    pub id: String,
    /// The current status.
    pub status: JobStatus,
    /// The submitted payload.
    pub payload: serde_json::Value,
}

impl Job {
    fn describe_status(&self) -> String {
        let description = match self.status {
            JobStatus::Queued => "is queued",
            JobStatus::Running => "runs",
            JobStatus::Succeeded => "succeeded",
            JobStatus::Failed => "failed",
            JobStatus::Rejected => "was rejected over the quota, and never ran",
        };
        format!("job {} {description}", self.id)
    }
}

/// The status of a [`Job`]. `Succeeded`, `Failed` and `Rejected` are terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    /// The job was accepted, and has not started.
    Queued,
    /// The job has started.
    Running,
    /// The job finished successfully.
    Succeeded,
    /// The job ran and failed.
    Failed,
    /// The job exceeded the quota, and never ran.
    Rejected,
}

/// A request to a [`ControlPlane`].
#[derive(Hash)]
pub enum Request {
    /// Submits a job, with an optional id and a JSON payload.
    Submit(Option<String>, SmolStr),
    /// Reads the status of the job with this id.
    GetStatus(String),
}

/// A response from a [`ControlPlane`].
#[derive(Hash)]
pub enum Reply {
    /// The id of the submitted job.
    Accepted(String),
    /// The job's status, or `None` if the id is unknown.
    Status(Option<JobStatus>),
}

/// The model of a job control plane.
#[derive(Default)]
pub struct ControlPlane {
    settings: JobSettings,
    /// All accepted jobs, in the order of submission.
    pub jobs: Vec<Job>,
    indexes_by_id: BTreeMap<String, usize>,
    /// The time of the next status transition of each unfinished job, with its index in `jobs`.
    transitions: BTreeSet<(Time, usize)>,
    running_count: usize,
    /// Each status that a job has reached, with the job's payload, in order.
    pub history: Vec<(JobStatus, SmolStr)>,
}

impl ControlPlane {
    /// Returns a control plane with no jobs.
    pub fn new(settings: JobSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    fn set_status(&mut self, step: &mut Step, index: usize, status: JobStatus) {
        let job = &mut self.jobs[index];
        let old = Some(std::mem::replace(&mut job.status, status)).filter(|old| *old != status);
        let make_row =
            |status: JobStatus| cells![job.id, format!("{status:?}").to_lowercase(), job.payload];
        step.record_edit("jobs", JOB_COLUMNS, || [old.and_then(make_row), make_row(status)]);
        let duration = match status {
            JobStatus::Queued => Some(self.settings.queued_for),
            JobStatus::Running => Some(self.settings.runs_for),
            _ => None,
        };
        let salt = Digest::of(&(&job.id, status));
        self.transitions.extend(
            duration.map(|duration| (step.now + step.apply_jitter(duration, 4, salt), index)),
        );
        self.history.push((status, job.payload.to_string().into()));
        (step.has_effect, step.has_durable_change, step.invalidated) =
            (true, true, ResourceMask::ALL);
    }

    fn list_assumptions(&self) -> Vec<String> {
        vec![format!("runs {} at a time", format_count(self.settings.quota as u64, "job"))]
    }

    fn report_status(&self) -> StatusReport {
        let accepted = format_count(self.jobs.len() as u64, "job");
        let unsuccessful = self.jobs.iter().filter(|job| job.status != JobStatus::Succeeded);
        StatusReport {
            reported: vec![format!("accepted {accepted}, and refused none")],
            actual: unsuccessful.map(Job::describe_status).collect(),
        }
    }
}

impl Model for ControlPlane {
    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        if let ServiceEvent::TraceStarted = event {
            step.record_edit("jobs", JOB_COLUMNS, Default::default);
        }
    }

    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let reply = match request.into_concrete() {
            Request::GetStatus(id) => {
                Reply::Status(self.indexes_by_id.get(&id).map(|index| self.jobs[*index].status))
            }
            Request::Submit(Some(id), _) if self.indexes_by_id.contains_key(&id) => {
                Reply::Accepted(id)
            }
            Request::Submit(id, payload) => {
                let index = self.jobs.len();
                let mut candidate_ids = (index + 1..).map(|number| format!("#{number}"));
                let id =
                    id.or_else(|| candidate_ids.find(|id| !self.indexes_by_id.contains_key(id)));
                let id = id.expect("the range of candidate ids is unbounded");
                let payload = serde_json::from_str(&payload).unwrap_or_default();
                self.indexes_by_id.insert(id.clone(), index);
                self.jobs.push(Job { id: id.clone(), status: JobStatus::Queued, payload });
                self.set_status(step, index, JobStatus::Queued);
                Reply::Accepted(id)
            }
        };
        step.responses.push(Response::new(caller.call, reply));
    }

    /// Jobs are durable, and run elsewhere.
    fn crash(&mut self, _: &mut Step) {}

    fn get_deadline(&self) -> Option<Time> {
        self.transitions.first().map(|(time, _)| *time)
    }

    fn tick(&mut self, step: &mut Step) {
        let Some((_, index)) = self.transitions.pop_first() else { return };
        let job = &self.jobs[index];
        let status = match job.status {
            JobStatus::Queued if self.running_count >= self.settings.quota => JobStatus::Rejected,
            JobStatus::Queued => JobStatus::Running,
            _ if (self.settings.fails)(job) => JobStatus::Failed,
            _ => JobStatus::Succeeded,
        };
        self.running_count -= usize::from(job.status == JobStatus::Running);
        self.running_count += usize::from(status == JobStatus::Running);
        self.set_status(step, index, status);
        step.record_note(|| self.jobs[index].describe_status());
        step.emit_webhook(&self.jobs[index]);
    }

    /// A stall that exceeds a job's lifetime lets the job finish unobserved.
    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        record(self.settings.queued_for + self.settings.runs_for);
    }

    fn describe(&self) -> ModelDescription {
        ModelDescription { status: self.report_status(), assumptions: self.list_assumptions() }
    }
}

impl Message for Request {
    fn size(&self) -> usize {
        if let Self::Submit(_, payload) = self { payload.len() } else { 0 }
    }

    fn digest(&self, digest: &mut Digest) {
        self.hash(digest);
    }

    fn describe(&self) -> String {
        match self {
            Self::Submit(Some(id), payload) => format!("submit {payload} as {id}"),
            Self::Submit(None, payload) => format!("submit {payload}"),
            Self::GetStatus(id) => format!("status of job {id}"),
        }
    }
}

impl Message for Reply {
    fn digest(&self, digest: &mut Digest) {
        self.hash(digest);
    }

    fn describe(&self) -> String {
        match self {
            Self::Accepted(_) => "accepted".to_owned(),
            Self::Status(Some(status)) => format!("{status:?}").to_lowercase(),
            Self::Status(None) => "no such job".to_owned(),
        }
    }
}
