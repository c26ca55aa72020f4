//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::ops::RangeInclusive;

use bytes::Bytes;
use crashpoint_core::Name;
use crashpoint_core::model::{Caller, Step};
use crashpoint_models::broker::cluster::{
    Cluster, JoinRequest, MemberKey, Membership, Payload, Result,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::convert::{
    convert_milliseconds, decode_member, decode_member_id, encode_member, encode_name,
    get_error_code,
};

/// Kafka's default `group.min.session.timeout.ms` and `group.max.session.timeout.ms`.
const SESSION_TIMEOUTS_MS: RangeInclusive<i32> = 6_000..=1_800_000;
/// From this version of JoinGroup on, a new member must first ask for an id.
const MEMBER_ID_VERSION: i16 = 4;

/// A member that waits for the response to a join or a sync.
#[derive(Clone, Copy)]
pub struct Waiter {
    /// The index of its group.
    group: usize,
    key: MemberKey,
    generation: u32,
}

fn open_group<'a>(
    step: &mut Step,
    cluster: &'a mut Cluster,
    name: &GroupId,
) -> (usize, &'a mut Membership) {
    let index = cluster.open_group(step, Name::new(name));
    (index, cluster.get_membership_mut(index))
}

fn make_join_error(code: i16) -> JoinGroupResponse {
    JoinGroupResponse::default().with_error_code(code).with_generation_id(-1)
}

/// The error is the response to a request that does not wait.
pub fn start_join(
    step: &mut Step,
    cluster: &mut Cluster,
    caller: Caller,
    request: JoinGroupRequest,
    version: i16,
) -> std::result::Result<Waiter, Box<JoinGroupResponse>> {
    let (group, membership) = open_group(step, cluster, &request.group_id);
    let (member_id, instance_id) =
        (decode_member_id(&request.member_id), request.group_instance_id.as_deref().map(Name::new));
    if !SESSION_TIMEOUTS_MS.contains(&request.session_timeout_ms) {
        return Err(make_join_error(ResponseError::InvalidSessionTimeout.code()).into());
    } else if member_id.is_none() && instance_id.is_none() && version >= MEMBER_ID_VERSION {
        let response = make_join_error(ResponseError::MemberIdRequired.code());
        return Err(response.with_member_id(encode_member(membership.reserve_id())).into());
    }
    let rebalance_timeout_ms =
        if version == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    let protocols = request
        .protocols
        .iter()
        .map(|protocol| (Name::new(&protocol.name), Payload::from_slice(&protocol.metadata)));
    let request = JoinRequest {
        caller,
        member_id,
        instance_id,
        session_timeout: convert_milliseconds(request.session_timeout_ms),
        rebalance_timeout: convert_milliseconds(rebalance_timeout_ms),
        protocols: protocols.collect(),
    };
    let id = membership.join(step.now, request).map_err(|error| make_join_error(error as i16))?;
    Ok(Waiter { group, key: MemberKey { id, instance_id }, generation: 0 })
}

/// Returns the response to a join, or `None` while it must wait.
pub fn finish_join(
    cluster: &Cluster,
    Waiter { group, key, .. }: Waiter,
    version: i16,
) -> Option<JoinGroupResponse> {
    let generation = match cluster.get_group(group).membership.find_generation(key) {
        Ok(generation) => generation?,
        Err(error) => return Some(make_join_error(error as i16)),
    };
    let members = generation.members.iter().map(|(key, subscription)| {
        JoinGroupResponseMember::default()
            .with_member_id(encode_member(key.id))
            .with_group_instance_id(key.instance_id.filter(|_| version >= 5).map(encode_name))
            .with_metadata(Bytes::copy_from_slice(subscription))
    });
    let response = JoinGroupResponse::default()
        .with_generation_id(generation.number as i32)
        .with_protocol_name(Some(encode_name(generation.protocol)))
        .with_leader(encode_member(generation.leader))
        .with_member_id(encode_member(key.id));
    Some(response.with_members(members.collect()))
}

pub fn start_sync(
    step: &mut Step,
    cluster: &mut Cluster,
    request: SyncGroupRequest,
) -> Result<Waiter> {
    let (key, generation) = (
        decode_member(&request.member_id, request.group_instance_id.as_deref()),
        request.generation_id as u32,
    );
    let assignments = request.assignments.iter().map(|entry| {
        (decode_member(&entry.member_id, None).id, Payload::from_slice(&entry.assignment))
    });
    let (group, membership) = open_group(step, cluster, &request.group_id);
    membership.sync(step.now, key, generation, &assignments.collect::<Vec<_>>())?;
    Ok(Waiter { group, key, generation })
}

/// Returns the response to a sync, given what `start_sync` returned, or `None` while it must wait.
pub fn finish_sync(cluster: &Cluster, waiter: Result<Waiter>) -> Option<SyncGroupResponse> {
    let find_assignment = |Waiter { group, key, generation }| {
        cluster.get_group(group).membership.find_assignment(key, generation)
    };
    Some(match waiter.and_then(find_assignment) {
        Ok(assignment) => {
            SyncGroupResponse::default().with_assignment(Bytes::copy_from_slice(assignment?))
        }
        Err(error) => SyncGroupResponse::default().with_error_code(error as i16),
    })
}

pub fn receive_heartbeat(
    step: &mut Step,
    cluster: &mut Cluster,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let key = decode_member(&request.member_id, request.group_instance_id.as_deref());
    let result = open_group(step, cluster, &request.group_id).1.receive_heartbeat(
        step.now,
        key,
        request.generation_id as u32,
    );
    HeartbeatResponse::default().with_error_code(get_error_code(&result))
}

pub fn leave_group(
    step: &mut Step,
    cluster: &mut Cluster,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    let (_, membership) = open_group(step, cluster, &request.group_id);
    if version < 3 {
        let result = membership.leave(step.now, decode_member(&request.member_id, None));
        return LeaveGroupResponse::default().with_error_code(get_error_code(&result));
    }
    let members = request.members.into_iter().map(|member| {
        let result = membership
            .leave(step.now, decode_member(&member.member_id, member.group_instance_id.as_deref()));
        let response = MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id);
        response.with_error_code(get_error_code(&result))
    });
    LeaveGroupResponse::default().with_members(members.collect())
}
