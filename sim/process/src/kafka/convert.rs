//! Converts between the types of the wire format and those of the model.

use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_models::broker::cluster::{
    Cluster, MemberId, MemberKey, PartitionId, ProducerEpoch, Result,
};
use kafka_protocol::messages::{ProducerId, TopicName};
use kafka_protocol::protocol::StrBytes;

const MEMBER_PREFIX: &str = "member-";

pub fn get_error_code<T>(result: &Result<T>) -> i16 {
    result.as_ref().err().map_or(0, |error| *error as i16)
}

/// A negative duration is zero.
pub fn convert_milliseconds(milliseconds: i32) -> Duration {
    Duration::from_millis(milliseconds.max(0) as u64)
}

pub fn encode_name(name: Name) -> StrBytes {
    StrBytes::from_static_str(name.as_str())
}

pub fn find_partition(cluster: &Cluster, topic: &TopicName, index: i32) -> Result<PartitionId> {
    cluster.find_partition(Name::new(topic), index.try_into().unwrap_or(usize::MAX))
}

/// Returns `None` for the negative id of a producer that is not idempotent.
pub fn decode_producer(id: ProducerId, epoch: i16) -> Option<ProducerEpoch> {
    Some(ProducerEpoch { id: id.0.try_into().ok()?, epoch: epoch.try_into().ok()? })
}

/// The padding makes assignors, which sort the ids, see the members in the order of their joining.
pub fn encode_member(id: MemberId) -> StrBytes {
    format!("{MEMBER_PREFIX}{:06}", id.0).into()
}

/// Returns `None` for the empty id of a new member.
pub fn decode_member_id(text: &str) -> Option<MemberId> {
    let number = text.strip_prefix(MEMBER_PREFIX).and_then(|digits| digits.parse().ok());
    (!text.is_empty()).then_some(MemberId(number.unwrap_or(u64::MAX)))
}

pub fn decode_member(id: &str, instance_id: Option<&str>) -> MemberKey {
    MemberKey {
        id: decode_member_id(id).unwrap_or_default(),
        instance_id: instance_id.map(Name::new),
    }
}
