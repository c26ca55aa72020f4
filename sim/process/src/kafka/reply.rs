//! An encoded response.

use crashpoint_core::Digest;
use crashpoint_core::model::Message;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::Encodable;

pub struct Reply {
    body: Vec<u8>,
    text: String,
    is_error: bool,
}

impl Reply {
    /// Encodes `response` at `version`. A report shows it as `ok`.
    pub fn encode(response: &impl Encodable, version: i16) -> Self {
        let mut body = Vec::new();
        response.encode(&mut body, version).expect("a response has only the fields of its version");
        Self { body, text: "ok".to_owned(), is_error: false }
    }

    /// Has a report show it as `text`.
    pub fn with_text(self, text: String) -> Self {
        Self { text, ..self }
    }

    /// Has a report show it as the first of the error `codes`, unless all are zero.
    pub fn with_errors(self, codes: impl IntoIterator<Item = i16>) -> Self {
        match codes.into_iter().find_map(ResponseError::try_from_code) {
            Some(error) => Self { text: format!("refused: {error:?}"), is_error: true, ..self },
            None => self,
        }
    }

    /// Returns the bytes on the wire, for the request `correlation_id` to `version` of `api`.
    pub fn encode_frame(&self, api: ApiKey, version: i16, correlation_id: i32) -> Vec<u8> {
        let header = ResponseHeader::default().with_correlation_id(correlation_id);
        let header = Self::encode(&header, api.response_header_version(version)).body;
        [&((header.len() + self.body.len()) as u32).to_be_bytes()[..], &header, &self.body].concat()
    }
}

impl Message for Reply {
    fn digest(&self, digest: &mut Digest) {
        *digest = digest.mix_bytes(&self.body);
    }

    fn describe(&self) -> String {
        self.text.clone()
    }

    fn is_error(&self) -> bool {
        self.is_error
    }
}
