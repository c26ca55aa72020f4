//! The client of a job control plane.

use std::fmt::Display;
use std::panic::Location;

use crashpoint_core::{Name, name};
use crashpoint_models::jobs::{self, JobStatus, Reply, Request};
use serde::Serialize;
use smol_str::SmolStr;

use super::encode;
use crate::error::Result;
use crate::run::{Cx, Source};

/// A declared job control plane. A node calls it through [`Cx::jobs`].
#[derive(Clone, Copy, Debug)]
pub struct ControlPlane(pub(crate) Name);

/// Submits jobs and queries their status. The only other source of a job's status is a
/// [webhook](crate::World::webhook).
#[derive(Clone, Copy, Debug)]
pub struct Jobs {
    cx: Cx,
    plane: Name,
}

impl Cx {
    /// Returns a client of `plane`.
    pub fn jobs(self, plane: ControlPlane) -> Jobs {
        Jobs { cx: self, plane: plane.0 }
    }
}

impl Jobs {
    /// Submits a new job and returns its id. An accepted job may still fail, or never run.
    #[track_caller]
    pub fn submit<T: Serialize + ?Sized>(
        self,
        payload: &T,
    ) -> impl Future<Output = Result<String>> + Send + use<T> {
        self.submit_at(Location::caller(), None, encode(payload))
    }

    /// Submits a job under `id`. If a job with that id exists, it is unchanged, whatever its
    /// status, and the call still succeeds.
    #[track_caller]
    pub fn submit_as<I: Display, T: Serialize + ?Sized>(
        self,
        id: I,
        payload: &T,
    ) -> impl Future<Output = Result> + Send + use<I, T> {
        let call = self.submit_at(Location::caller(), Some(id.to_string()), encode(payload));
        async { call.await.map(drop) }
    }

    /// Returns the status of the job `id`, or `None` if there is no such job.
    #[track_caller]
    pub fn status<I: Display>(
        self,
        id: I,
    ) -> impl Future<Output = Result<Option<JobStatus>>> + Send + use<I> {
        let (source, request) = (Location::caller(), Request::GetStatus(id.to_string()));
        let call = self.cx.call_service::<jobs::ControlPlane, _>(
            self.plane,
            name!("status"),
            source,
            false,
            request,
        );
        async {
            let Reply::Status(status) = call.await? else {
                unreachable!("the reply variant matches the request")
            };
            Ok(status)
        }
    }

    async fn submit_at(
        self,
        source: Source,
        id: Option<String>,
        payload: Result<SmolStr>,
    ) -> Result<String> {
        let request = Request::Submit(id, payload?);
        let call = self.cx.call_service::<jobs::ControlPlane, _>(
            self.plane,
            name!("submit"),
            source,
            false,
            request,
        );
        let Reply::Accepted(id) = call.await? else {
            unreachable!("the reply to `Submit` is `Accepted`")
        };
        Ok(id)
    }
}
