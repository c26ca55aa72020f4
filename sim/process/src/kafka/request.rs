//! The requests that the broker supports, and how each is decoded and named.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};
use crashpoint_core::model::Message;
use crashpoint_core::{Digest, Name, name};
use kafka_protocol::messages::{self, ApiKey, RequestHeader};
use kafka_protocol::protocol::Decodable;

use super::offsets::describe_offsets;
use super::produce::Produce;

/// Why a request cannot be handled. The text follows "sent `HOST` ".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error(
        "a {0} request, which the model of Kafka does not support. Turn off the feature that sends it"
    )]
    UnsupportedApi(String),
    #[error(
        "version {version} of {api:?}, of which the model of Kafka supports versions {} to {}. Upgrade the client, or set its broker version to 2.3 or later",
        .versions.start(), .versions.end()
    )]
    UnsupportedVersion { api: ApiKey, version: i16, versions: RangeInclusive<i16> },
    #[error(
        "a TLS or SASL handshake, which the model of Kafka does not support. Set `security.protocol` to PLAINTEXT"
    )]
    UnsupportedSecurity,
    #[error("bytes that are not a Kafka request: {0}")]
    Malformed(String),
}

impl RequestError {
    pub fn from_cause(cause: impl std::fmt::Display) -> Self {
        Self::Malformed(cause.to_string())
    }
}

/// Declares `Body`, `APIS` and `decode_body` from one list. Each entry is an API, its versions, and the
/// function that converts the decoded request.
macro_rules! declare_apis {
    ($($api:ident($body:ty) = $versions:expr $(=> $convert:path)?,)*) => {
        #[expect(dead_code, reason = "no field of ApiVersions or FindCoordinator changes the response")]
        pub enum Body {
            $($api($body),)*
        }

        pub const APIS: &[(ApiKey, RangeInclusive<i16>)] = &[$((ApiKey::$api, $versions),)*];

        fn decode_body(api: ApiKey, version: i16, bytes: &mut Bytes) -> Result<Body, RequestError> {
            match api {
                $(ApiKey::$api => {
                    let body = Decodable::decode(bytes, version).map_err(RequestError::from_cause);
                    body$(.and_then(|body| $convert(body).map_err(RequestError::Malformed)))?.map(Body::$api)
                })*
                _ => unreachable!("the API is in `APIS`"),
            }
        }
    };
}

declare_apis! {
    Produce(Produce) = 3..=7 => Produce::from_request,
    Fetch(messages::FetchRequest) = 4..=11,
    ListOffsets(messages::ListOffsetsRequest) = 1..=3,
    Metadata(messages::MetadataRequest) = 0..=8,
    OffsetCommit(messages::OffsetCommitRequest) = 2..=7,
    OffsetFetch(messages::OffsetFetchRequest) = 1..=7,
    FindCoordinator(messages::FindCoordinatorRequest) = 0..=2,
    JoinGroup(messages::JoinGroupRequest) = 0..=5,
    Heartbeat(messages::HeartbeatRequest) = 0..=3,
    LeaveGroup(messages::LeaveGroupRequest) = 0..=3,
    SyncGroup(messages::SyncGroupRequest) = 0..=3,
    ApiVersions(messages::ApiVersionsRequest) = 0..=3,
    CreateTopics(messages::CreateTopicsRequest) = 2..=4,
    InitProducerId(messages::InitProducerIdRequest) = 0..=4,
    AddPartitionsToTxn(messages::AddPartitionsToTxnRequest) = 0..=1,
    AddOffsetsToTxn(messages::AddOffsetsToTxnRequest) = 0..=1,
    EndTxn(messages::EndTxnRequest) = 0..=1,
    TxnOffsetCommit(messages::TxnOffsetCommitRequest) = 0..=3,
}

/// What the response to a request must repeat.
#[derive(Clone, Copy)]
pub struct Header {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

pub struct Request {
    pub header: Header,
    pub body: Body,
    /// The encoded body.
    pub(super) bytes: Bytes,
}

impl Request {
    /// Returns the size of the first frame of `input`, once all of it has arrived.
    pub fn find_frame(input: &[u8]) -> Result<Option<usize>, RequestError> {
        match input.first_chunk::<4>() {
            Some([0x16, 0x03, ..]) => Err(RequestError::UnsupportedSecurity),
            // The size would be 16 MiB or more, and every byte of it is text.
            Some(start) if start.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                Err(RequestError::Malformed(format!("they start with `{}`", start.escape_ascii())))
            }
            size => Ok(size
                .map(|size| 4 + u32::from_be_bytes(*size) as usize)
                .filter(|size| *size <= input.len())),
        }
    }

    /// Decodes a `frame`, which includes its size.
    pub fn decode(frame: Vec<u8>) -> Result<Self, RequestError> {
        let mut bytes = Bytes::from(frame).slice(4..);
        let mut start = &bytes[..];
        let mut read_number = || start.try_get_i16().map_err(RequestError::from_cause);
        let (key, version) = (read_number()?, read_number()?);
        let api = ApiKey::try_from(key)
            .map_err(|()| RequestError::Malformed(format!("{key} is no API key")))?;
        let versions = match APIS.iter().find(|entry| entry.0 == api) {
            Some(entry) => entry.1.clone(),
            None if api == ApiKey::SaslHandshake => return Err(RequestError::UnsupportedSecurity),
            None => return Err(RequestError::UnsupportedApi(format!("{api:?}"))),
        };
        // A client learns the versions by sending its own latest ApiVersions.
        if !versions.contains(&version) && api != ApiKey::ApiVersions {
            return Err(RequestError::UnsupportedVersion { api, version, versions });
        }
        let RequestHeader { correlation_id, .. } =
            RequestHeader::decode(&mut bytes, api.request_header_version(version))
                .map_err(RequestError::from_cause)?;
        let body = match versions.contains(&version) {
            true => decode_body(api, version, &mut bytes.clone())?,
            false => Body::ApiVersions(messages::ApiVersionsRequest::default()),
        };
        Ok(Self { header: Header { api, version, correlation_id }, body, bytes })
    }

    /// Returns the operation and the object of the request's point, unless it is only a client's own
    /// housekeeping.
    pub fn get_point(&self) -> Option<(Name, Option<Name>)> {
        Some(match &self.body {
            Body::Produce(produce) => (name!("publish"), produce.get_first_topic()),
            Body::Fetch(_) => (name!("poll"), None),
            Body::OffsetCommit(_) => (name!("commit"), None),
            Body::InitProducerId(request) if request.transactional_id.is_some() => {
                (name!("init-transactions"), None)
            }
            Body::TxnOffsetCommit(_) => (name!("send-offsets"), None),
            Body::EndTxn(request) if request.committed => (name!("commit-transaction"), None),
            Body::EndTxn(_) => (name!("abort-transaction"), None),
            _ => return None,
        })
    }
}

impl Message for Request {
    fn digest(&self, digest: &mut Digest) {
        *digest = digest.mix(self.header.api as u64).mix_bytes(&self.bytes);
    }

    fn size(&self) -> usize {
        if let Body::Produce(_) = self.body { self.bytes.len() } else { 0 }
    }

    fn describe(&self) -> String {
        match &self.body {
            Body::Produce(produce) => produce.describe(),
            Body::Fetch(request) => {
                format!(
                    "poll {}",
                    request
                        .topics
                        .iter()
                        .map(|topic| topic.topic.as_str())
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
            Body::OffsetCommit(request) => format!("commit {}", describe_offsets(&request.into())),
            Body::TxnOffsetCommit(request) => {
                format!("add {} to the transaction", describe_offsets(&request.into()))
            }
            Body::InitProducerId(request) if let Some(id) = &request.transactional_id => {
                format!("take the transactional id {}", id.as_str())
            }
            Body::EndTxn(request) => {
                format!("{} the transaction", if request.committed { "commit" } else { "abort" })
            }
            _ => format!("{:?}", self.header.api),
        }
    }
}
