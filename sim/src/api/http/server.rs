//! The handle of a node that serves HTTP.

use bytes::Bytes;
use crashpoint_core::Name;
use http::{Request, Response};

use super::text;
use crate::error::Result;

/// A node that serves HTTP. It converts into a [`Node`](crate::Node).
#[derive(Clone, Copy, Debug)]
pub struct HttpServer(pub(crate) Name);

impl HttpServer {
    /// Decodes a recorded request and its response, for an invariant.
    pub(crate) fn decode_exchange(
        request: &str,
        response: &str,
    ) -> Result<(Request<Bytes>, Response<Bytes>)> {
        Ok((text::decode_request(request)?, text::decode_response(response)?))
    }
}
