//! Parses and encodes HTTP/1.1 messages, and names the calls that they make.

use std::hash::Hash;

use crashpoint_core::Digest;
use crashpoint_core::model::{MaskedDigest, Message};
use crashpoint_models::api::{ApiRequest, ApiResponse, is_safe_method};
use http::StatusCode;
use httparse::Status;

const MAX_HEADERS: usize = 256;
/// The headers that describe one connection. The proxy frames each message anew.
const CONNECTION_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "expect",
    "http2-settings",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
];

/// The bytes are not an HTTP/1.x message.
#[derive(Debug, PartialEq)]
pub struct Malformed;

/// A message and the number of bytes that it took, or `None` if more input is needed.
pub type Parsed<T> = Result<Option<(T, usize)>, Malformed>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Content {
    fn from_headers(headers: &[httparse::Header<'_>]) -> Self {
        let headers =
            headers.iter().map(|header| (header.name.to_owned(), header.value.to_owned()));
        Self { headers: headers.collect(), body: Vec::new() }
    }

    pub fn get_header(&self, name: &str) -> Option<&[u8]> {
        self.headers
            .iter()
            .find(|header| header.0.eq_ignore_ascii_case(name))
            .map(|header| &header.1[..])
    }

    /// Returns whether the header `name` contains `token`, which is in lower case.
    pub fn has_token(&self, name: &str, token: &str) -> bool {
        self.get_header(name)
            .is_some_and(|value| String::from_utf8_lossy(value).to_lowercase().contains(token))
    }

    pub fn is_form(&self) -> bool {
        self.has_token("content-type", "x-www-form-urlencoded")
    }

    fn get_length(&self) -> Result<Option<usize>, Malformed> {
        let parse = |value| String::from_utf8_lossy(value).trim().parse().map_err(|_| Malformed);
        self.get_header("content-length").map(parse).transpose()
    }

    /// Reads the body from `input`, and returns its encoded size if it is complete. `default_size`
    /// applies if no header gives one.
    fn read_body(
        &mut self,
        input: &[u8],
        default_size: Option<usize>,
    ) -> Result<Option<usize>, Malformed> {
        if self.has_token("transfer-encoding", "chunked") {
            return self.read_chunks(input);
        }
        let body = self.get_length()?.or(default_size).and_then(|size| input.get(..size));
        self.body = body.unwrap_or_default().to_vec();
        Ok(body.map(<[u8]>::len))
    }

    fn read_chunks(&mut self, input: &[u8]) -> Result<Option<usize>, Malformed> {
        let mut rest = input;
        loop {
            let Status::Complete((start, size)) =
                httparse::parse_chunk_size(rest).map_err(|_| Malformed)?
            else {
                return Ok(None);
            };
            rest = &rest[start..];
            if size == 0 {
                let mut trailers = [httparse::EMPTY_HEADER; MAX_HEADERS];
                return Ok(
                    match httparse::parse_headers(rest, &mut trailers).map_err(|_| Malformed)? {
                        Status::Complete((size, _)) => Some(input.len() - rest.len() + size),
                        Status::Partial => None,
                    },
                );
            }
            let Some((chunk, tail)) = rest.split_at_checked((size as usize).saturating_add(2))
            else {
                return Ok(None);
            };
            self.body.extend_from_slice(chunk.strip_suffix(b"\r\n").ok_or(Malformed)?);
            rest = tail;
        }
    }

    fn encode(&self, start_line: &str, added_headers: &str) -> Vec<u8> {
        let mut bytes = format!("{start_line}\r\n").into_bytes();
        for (name, value) in &self.headers {
            if !CONNECTION_HEADERS.contains(&name.to_lowercase().as_str()) {
                bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
            }
        }
        [&bytes, added_headers.as_bytes(), b"\r\n", &self.body].concat()
    }

    fn describe(&self, prefix: &str) -> String {
        format!("{prefix} {}", String::from_utf8_lossy(&self.body).trim()).trim_end().to_owned()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// In lower case.
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub content: Content,
    /// The caller expects the connection to close after the response.
    pub closes_connection: bool,
}

impl Request {
    /// Parses the request line and the headers.
    pub fn parse_head(input: &[u8]) -> Parsed<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let Status::Complete(size) = head.parse(input).map_err(|_| Malformed)? else {
            return Ok(None);
        };
        let content = Content::from_headers(head.headers);
        let request = Self {
            method: head.method.unwrap_or_default().to_lowercase(),
            target: head.path.unwrap_or_default().to_owned(),
            closes_connection: head.version == Some(0) || content.has_token("connection", "close"),
            content,
        };
        Ok(Some((request, size)))
    }

    /// Reads the body from the `input` after the head, and returns its encoded size if it is complete.
    pub fn read_body(&mut self, input: &[u8]) -> Result<Option<usize>, Malformed> {
        self.content.read_body(input, Some(0))
    }

    pub fn encode(&self) -> Vec<u8> {
        let length = match self.content.body.len() {
            0 if self.is_safe() => String::new(),
            length => format!("Content-Length: {length}\r\n"),
        };
        self.content
            .encode(&format!("{} {} HTTP/1.1", self.method.to_uppercase(), self.target), &length)
    }

    /// Returns whether its method is one that only reads.
    pub fn is_safe(&self) -> bool {
        is_safe_method(&self.method)
    }

    pub fn get_path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn into_api_request(self) -> ApiRequest {
        let (key, is_form) =
            (self.get_idempotency_key().map(<[u8]>::to_vec), self.content.is_form());
        ApiRequest {
            method: self.method,
            target: self.target,
            key,
            body: self.content.body,
            is_form,
        }
    }

    fn get_idempotency_key(&self) -> Option<&[u8]> {
        self.content.get_header("idempotency-key")
    }
}

impl Message for Request {
    fn digest(&self, digest: &mut Digest) {
        (&self.method, &self.target, self.get_idempotency_key(), &self.content.body).hash(digest);
    }

    fn mask(&self) -> Option<MaskedDigest> {
        let key = self.get_idempotency_key().unwrap_or_default();
        Some(MaskedDigest::of([self.target.as_bytes(), key, &self.content.body]))
    }

    fn describe(&self) -> String {
        let key = self
            .get_idempotency_key()
            .map(|key| format!(" (key {})", String::from_utf8_lossy(key)));
        self.content.describe(&self.target) + &key.unwrap_or_default()
    }

    fn size(&self) -> usize {
        self.content.body.len()
    }

    fn duplicate(&self) -> Option<Box<dyn Message>> {
        Some(Box::new(self.clone()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub content: Content,
}

impl Response {
    pub fn from_json(status: u16, body: &str) -> Self {
        let headers = vec![("Content-Type".to_owned(), b"application/json".to_vec())];
        Self { status, content: Content { headers, body: body.into() } }
    }

    pub fn from_api(response: ApiResponse) -> Self {
        Self::from_json(response.status, &response.body)
    }

    pub fn from_error(status: u16, message: &str) -> Self {
        Self::from_json(status, &serde_json::json!({ "error": message }).to_string())
    }

    /// Parses the final response to `request`. `is_closed` means that `input` is all that will arrive.
    pub fn parse(
        input: &[u8],
        request: &Request,
        is_closed: bool,
    ) -> Result<Option<Self>, Malformed> {
        let mut rest = input;
        loop {
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut head = httparse::Response::new(&mut headers);
            let Status::Complete(size) = head.parse(rest).map_err(|_| Malformed)? else {
                return Ok(None);
            };
            rest = &rest[size..];
            let mut response = Self {
                status: head.code.unwrap_or_default(),
                content: Content::from_headers(head.headers),
            };
            if response.status >= 200 {
                let is_complete = !response.has_body(request)
                    || response.content.read_body(rest, is_closed.then_some(rest.len()))?.is_some();
                return Ok(is_complete.then_some(response));
            }
        }
    }

    fn has_body(&self, request: &Request) -> bool {
        request.method != "head" && ![204, 304].contains(&self.status)
    }

    pub fn encode(mut self, request: &Request) -> Vec<u8> {
        let length = match self.has_body(request) {
            true => Some(self.content.body.len()),
            false => {
                self.content.body.clear();
                self.content.get_length().ok().flatten()
            }
        };
        let length =
            length.map(|length| format!("Content-Length: {length}\r\n")).unwrap_or_default();
        let close = if request.closes_connection { "Connection: close\r\n" } else { "" };
        let reason =
            StatusCode::from_u16(self.status).ok().and_then(|status| status.canonical_reason());
        self.content.encode(
            &format!("HTTP/1.1 {} {}", self.status, reason.unwrap_or_default()),
            &(length + close),
        )
    }
}

impl Message for Response {
    fn digest(&self, digest: &mut Digest) {
        (self.status, &self.content.body).hash(digest);
    }

    fn mask(&self) -> Option<MaskedDigest> {
        Some(MaskedDigest::of([self.status.to_string().as_bytes(), &self.content.body]))
    }

    fn describe(&self) -> String {
        self.content.describe(&self.status.to_string())
    }

    fn is_error(&self) -> bool {
        self.status >= 400
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_request(input: &[u8]) -> Parsed<Request> {
        let Some((mut request, head_size)) = Request::parse_head(input)? else { return Ok(None) };
        Ok(request.read_body(&input[head_size..])?.map(|size| (request, head_size + size)))
    }

    fn make_request(line: &str) -> Request {
        parse_request(format!("{line} HTTP/1.1\r\n\r\n").as_bytes()).unwrap().unwrap().0
    }

    #[test]
    fn ids_are_not_part_of_a_name() {
        for (target, expected) in [
            ("/v1/orders/17/cancel?reason=1", "/v1/orders/*/cancel"),
            ("/charges/ch_3MmlLrLkdIwHu7ix", "/charges/*"),
            ("/oauth2/users/a@example.com", "/oauth2/users/*"),
            ("/orders/order-1", "/orders/*"),
        ] {
            assert_eq!(
                crashpoint_models::api::name_path(
                    make_request(&format!("GET {target}")).get_path()
                )
                .as_str(),
                expected
            );
        }
    }

    #[test]
    fn mask_distinguishes_idempotency_keys() {
        let mask = |key| {
            let input = format!("POST /charges HTTP/1.1\r\nIdempotency-Key: {key}\r\n\r\n");
            parse_request(input.as_bytes()).unwrap().unwrap().0.mask().unwrap().without_tokens
        };
        assert_ne!(mask("order-1"), mask("order-2"));
    }

    #[test]
    fn response_ends_by_length_chunks_or_close() {
        let parse = |input: &str, line, is_closed| {
            let response =
                Response::parse(input.as_bytes(), &make_request(line), is_closed).unwrap();
            response.map(|response| response.describe())
        };
        let continued =
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\nok";
        assert_eq!(parse(continued, "POST /", false).unwrap(), "201 ok");
        assert_eq!(parse("HTTP/1.0 200 OK\r\n\r\nok", "GET /", false), None);
        assert_eq!(parse("HTTP/1.0 200 OK\r\n\r\nok", "GET /", true).unwrap(), "200 ok");
        assert_eq!(
            parse("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", "HEAD /", false).unwrap(),
            "200"
        );
        assert_eq!(parse("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok", "GET /", true), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn chunked_request_is_complete_only_at_its_end(chunks in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..20), 0..4)) {
            let mut input = b"POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".to_vec();
            for chunk in &chunks {
                input.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            }
            input.extend(b"0\r\nTrailer: 1\r\n\r\n");
            for size in 0..input.len() {
                prop_assert_eq!(parse_request(&input[..size]), Ok(None));
            }
            let (request, size) = parse_request(&[&input[..], b"GET"].concat()).unwrap().unwrap();
            prop_assert_eq!((size, &request.content.body), (input.len(), &chunks.concat()));
            prop_assert_eq!(parse_request(&request.encode()).unwrap().unwrap().0.content.body, chunks.concat());
        }
    }
}
