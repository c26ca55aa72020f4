//! Calls to a user-defined service.

use std::marker::PhantomData;
use std::panic::Location;

use crashpoint_core::{Name, name};
use crashpoint_models::custom::{CustomModel, JsonMessage, Service};
use heck::ToKebabCase;

use super::encode;
use crate::error::Result;
use crate::run::Cx;

/// A declared user-defined [`Service`]. A node calls it through [`Cx::ask`].
pub struct Custom<S>(pub(crate) Name, pub(crate) PhantomData<fn() -> S>);

impl Cx {
    /// Sends `request` to a user-defined service, and waits for its reply. Both are serialized as
    /// JSON.
    #[track_caller]
    pub fn ask<S: Service>(
        self,
        service: Custom<S>,
        request: S::Request,
    ) -> impl Future<Output = Result<S::Reply>> + Send + use<S> {
        let operation = serde_variant::to_variant_name(&request)
            .ok()
            .map(ToKebabCase::to_kebab_case)
            .filter(|variant_name| !variant_name.is_empty())
            .map_or(name!("call"), |variant_name| Name::new(&variant_name));
        let (source, request) = (Location::caller(), encode(&request));
        async move {
            let request = JsonMessage(request?);
            let JsonMessage(reply) = self
                .call_service::<CustomModel<S>, _>(service.0, operation, source, false, request)
                .await?;
            Ok(serde_json::from_str(&reply)?)
        }
    }
}

impl<S> Clone for Custom<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Custom<S> {}
