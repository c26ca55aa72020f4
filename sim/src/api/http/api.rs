//! Requests to an outside API with routes of its own.

use bytes::Bytes;
use crashpoint_core::Name;
use crashpoint_core::faults::Point;
use crashpoint_engine::CallSpec;
use crashpoint_engine::operations::calls;
use crashpoint_models::api::{ApiRequest, ApiResponse, name_path};
use http::header::CONTENT_TYPE;
use http::{Request, Response};

use crate::api::waiting::{make_call_spec, take_response};
use crate::error::{Error, Result};
use crate::run::{Cx, Source};

/// A declared outside API. A node calls it through [`Cx::http`], with its name as the host.
#[derive(Clone, Copy, Debug)]
pub struct Api(pub(crate) Name);

pub(super) async fn send_request(
    cx: Cx,
    Api(callee): Api,
    source: Source,
    request: Request<Bytes>,
) -> Result<Response<Bytes>> {
    let (uri, headers, method) =
        (request.uri(), request.headers(), request.method().as_str().to_lowercase());
    let point =
        Point { callee, operation: Name::new(&method), object: Some(name_path(uri.path())) };
    let request = ApiRequest {
        method,
        target: uri.path_and_query().map_or("/", |target| target.as_str()).to_owned(),
        key: headers.get("idempotency-key").map(|key| key.as_bytes().to_vec()),
        body: request.body().to_vec(),
        is_form: headers.get(CONTENT_TYPE).is_some_and(|value| {
            value.as_bytes().starts_with(b"application/x-www-form-urlencoded")
        }),
    };
    let spec = CallSpec { is_http: true, names_object: true, ..make_call_spec(point, source) };
    let call = cx.wait(move |run, caller| {
        Some(calls::start_call(&mut run.engine, caller, spec, Box::new(request)))
    });
    let ApiResponse { status, body } = match call.await {
        Err(Error::Status { code, reason }) => {
            ApiResponse { status: code, body: serde_json::json!({ "error": reason }).to_string() }
        }
        result => take_response(result?),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json")
        .body(body.into())
        .map_err(Error::other)
}
