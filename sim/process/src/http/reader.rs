//! Reads the requests of one connection.

use crashpoint_models::api::METHODS;

use super::message::{Malformed, Request};
use crate::socket::Socket;

#[derive(Default)]
pub struct RequestReader {
    /// The request that is arriving has had its `100 Continue`.
    has_continued: bool,
}

impl RequestReader {
    /// A request that upgrades the connection, as for a WebSocket, is not one that the proxy can carry.
    pub fn read_request(&mut self, socket: &mut Socket) -> Result<Option<Request>, Malformed> {
        let input = &socket.input;
        let Some((mut request, head_size)) = Request::parse_head(input)? else {
            // The parser would otherwise wait for the end of a method that no client sends.
            let method = String::from_utf8_lossy(
                input.split(|byte| *byte == b' ').next().unwrap_or_default(),
            )
            .to_lowercase();
            return if METHODS.iter().any(|known| known.starts_with(method.trim_start())) {
                Ok(None)
            } else {
                Err(Malformed)
            };
        };
        if !METHODS.contains(&request.method.as_str())
            || request.content.has_token("upgrade", "websocket")
        {
            return Err(Malformed);
        }
        let Some(body_size) = request.read_body(&input[head_size..])? else {
            if request.content.has_token("expect", "100-continue")
                && !std::mem::replace(&mut self.has_continued, true)
            {
                socket.send(b"HTTP/1.1 100 Continue\r\n\r\n");
            }
            return Ok(None);
        };
        socket.take_input(head_size + body_size);
        self.has_continued = false;
        Ok(Some(request))
    }
}
