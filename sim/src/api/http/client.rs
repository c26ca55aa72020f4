//! The HTTP client.

use std::fmt::Display;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use crashpoint_core::Name;
use crashpoint_core::faults::Point;
use crashpoint_models::api::Api as ApiModel;
use crashpoint_models::provider::Provider as ProviderModel;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use tower_service::Service;

use super::api::{self, Api};
use super::{provider, text};
use crate::api::Provider;
use crate::error::{Error, Result};
use crate::run::{Cx, Payload, Source};
use crate::scenario_error::InvalidCall;

/// Sends HTTP requests. A URL's host is the name of an [`HttpServer`](crate::HttpServer), of an [`Api`]
/// or of a [provider](crate::World::provider). It is also a `tower::Service`.
#[derive(Clone, Copy, Debug)]
pub struct HttpClient {
    cx: Cx,
    source: Source,
}

impl Cx {
    /// Returns an HTTP client. Reports attribute its requests to the line of this call.
    #[track_caller]
    pub fn http(self) -> HttpClient {
        HttpClient { cx: self, source: Location::caller() }
    }
}

impl HttpClient {
    /// Sends `request`. Any response is `Ok`, whatever its status. As in hyper and reqwest, there
    /// is no timeout: add one with [`Cx::timeout`].
    pub async fn send(self, request: Request<impl Into<Bytes>>) -> Result<Response<Bytes>> {
        let (Self { cx, source }, request) = (self, request.map(Into::into));
        let host = request.uri().host().map(Name::new);
        let host = cx.enter(|run| {
            let host = run.validate(
                source,
                host.ok_or_else(|| InvalidCall::MissingHost(request.uri().to_string())),
            )?;
            let state = run.engine.state();
            Some((
                host,
                state.get_model::<ProviderModel>(host).is_ok(),
                state.get_model::<ApiModel>(host).is_ok(),
            ))
        });
        let callee = match host.flatten() {
            Some((host, _, true)) => {
                return api::send_request(cx, Api(host), source, request).await;
            }
            Some((host, true, _)) => {
                let mut client = cx.provider(Provider(host));
                client.is_http = true;
                return provider::send_request(client, source, &request).await;
            }
            Some((host, ..)) => host,
            None => return std::future::pending().await,
        };
        let operation = Name::new(&request.method().as_str().to_lowercase());
        let point = Point { callee, operation, object: Some(Name::new(request.uri().path())) };
        let response = match cx
            .call_node(point, source, text::encode_request(&request).into())
            .await
        {
            Err(Error::Status { code, reason }) => {
                return Response::builder().status(code).body(reason.into()).map_err(Error::other);
            }
            result => result?,
        };
        match response {
            Payload(Ok(response)) => text::decode_response(&response),
            Payload(Err(error)) => {
                let text = error.to_string();
                text::decode_response(&text).map_err(|_| Error::Remote(text))
            }
        }
    }

    /// Sends a `GET`.
    pub async fn get(self, url: &str) -> Result<Response<Bytes>> {
        self.send(Request::get(url).body(Bytes::new()).map_err(Error::other)?).await
    }

    /// Sends a `POST` with a JSON body.
    pub async fn post(self, url: &str, body: &impl serde::Serialize) -> Result<Response<Bytes>> {
        let request = Request::builder().method(Method::POST).uri(url);
        let request = request.header(http::header::CONTENT_TYPE, "application/json");
        self.send(request.body(serde_json::to_vec(body)?).map_err(Error::other)?).await
    }
}

impl<B> Service<Request<B>> for HttpClient
where
    B: http_body::Body<Data: Send, Error: Display> + Send + 'static,
{
    type Response = Response<Full<Bytes>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (client, (parts, body)) = (*self, request.into_parts());
        Box::pin(async move {
            let body = body.collect().await.map_err(Error::other)?.to_bytes();
            Ok(client.send(Request::from_parts(parts, body)).await?.map(Full::new))
        })
    }
}
