//! The text encoding of HTTP messages: a summary line for reports, then the message as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The maximum length of the body prefix that a report shows.
const MAX_PREVIEW_BYTES: usize = 200;

/// Header values and the body need not be UTF-8, and are in base64.
#[derive(Serialize, Deserialize)]
struct Message {
    /// The method and the path of a request, or the status of a response and an empty string.
    start: [String; 2],
    headers: Vec<[String; 2]>,
    body: String,
}

fn encode_message(summary: &str, start: [&str; 2], headers: &HeaderMap, body: &[u8]) -> String {
    let convert_header =
        |(name, value): (&HeaderName, _)| [name.to_string(), STANDARD.encode(value)];
    let headers = headers.iter().map(convert_header).collect();
    let message = Message { start: start.map(str::to_owned), headers, body: STANDARD.encode(body) };
    let preview =
        String::from_utf8_lossy(&body[..body.len().min(MAX_PREVIEW_BYTES)]).replace('\n', " ");
    format!(
        "{summary} {preview}\n{}",
        serde_json::to_string(&message).expect("a struct of strings is serializable")
    )
}

fn decode_message(text: &str) -> Result<([String; 2], HeaderMap, Bytes)> {
    let Message { start, headers, body } =
        serde_json::from_str(text.lines().last().unwrap_or_default())?;
    let decode_base64 = |text| STANDARD.decode(text).map_err(Error::other);
    let convert_header = |[name, value]: [String; 2]| {
        let value = HeaderValue::try_from(decode_base64(value)?).map_err(Error::other)?;
        Ok((HeaderName::try_from(name).map_err(Error::other)?, value))
    };
    Ok((
        start,
        headers.into_iter().map(convert_header).collect::<Result<_>>()?,
        decode_base64(body)?.into(),
    ))
}

pub(crate) fn encode_request(request: &Request<Bytes>) -> String {
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    encode_message(path, [request.method().as_str(), path], request.headers(), request.body())
}

pub(crate) fn decode_request(text: &str) -> Result<Request<Bytes>> {
    let ([method, path], headers, body) = decode_message(text)?;
    let mut request =
        Request::builder().method(&*method).uri(path).body(body).map_err(Error::other)?;
    *request.headers_mut() = headers;
    Ok(request)
}

pub(crate) fn encode_response(response: &Response<Bytes>) -> String {
    let status = response.status();
    encode_message(status.as_str(), [status.as_str(), ""], response.headers(), response.body())
}

pub(crate) fn decode_response(text: &str) -> Result<Response<Bytes>> {
    let ([status, _], headers, body) = decode_message(text)?;
    let mut response = Response::builder().status(&*status).body(body).map_err(Error::other)?;
    *response.headers_mut() = headers;
    Ok(response)
}
