//! Calls from one node to a route of another.

use std::marker::PhantomData;
use std::panic::Location;

use crashpoint_core::Name;
use crashpoint_core::faults::Point;
use serde::Serialize;
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use super::encode;
use crate::error::{Error, Result};
use crate::run::{Cx, Payload, Source};

/// One route of a server, to be called with [`Cx::call`].
pub struct Server<Request, Response> {
    pub(crate) node: Name,
    pub(crate) route: Name,
    types: PhantomData<fn(Request) -> Response>,
}

impl<Request, Response> Server<Request, Response> {
    /// Returns the route that [`World::server`](crate::World::server) declares as `name`, even
    /// before it is declared. Servers that call each other need this.
    pub fn named(name: &str) -> Self {
        let (node, route) = name.split_once('.').unwrap_or((name, "call"));
        Self { node: Name::new(node), route: Name::new(route), types: PhantomData }
    }
}

impl Cx {
    /// Sends a request to a server and waits for its response. Both are serialized as JSON.
    #[track_caller]
    pub fn call<Request: Serialize, Response: DeserializeOwned>(
        self,
        server: Server<Request, Response>,
        request: Request,
    ) -> impl Future<Output = Result<Response>> + Send + use<Request, Response> {
        let (source, request) = (Location::caller(), encode(&request));
        async move { Ok(serde_json::from_str(&self.call_with_json(source, server, request?).await?)?) }
    }

    /// Sends the JSON text `request`, and returns the JSON text of the response.
    pub(crate) async fn call_with_json<Request, Response>(
        self,
        source: Source,
        server: Server<Request, Response>,
        request: SmolStr,
    ) -> Result<SmolStr> {
        let point = Point { callee: server.node, operation: server.route, object: None };
        let Payload(response) = self.call_node(point, source, request).await?;
        response.map_err(|error| Error::Remote(error.to_string()))
    }
}

impl<Request, Response> Clone for Server<Request, Response> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Request, Response> Copy for Server<Request, Response> {}
