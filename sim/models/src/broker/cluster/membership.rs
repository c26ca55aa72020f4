//! The group coordinator of Kafka's classic protocol: join, sync, heartbeat and leave.
//!
//! Subscriptions and assignments are opaque here. The leader among the members computes the assignment,
//! so eager and cooperative rebalancing differ only in the clients.

use std::time::Duration;

use crashpoint_core::model::{Caller, Step};
use crashpoint_core::{IncarnationId, Name, Time};
use crashpoint_reports::text::format_duration;
use smallvec::SmallVec;

use super::error::{ErrorCode, Result};

/// A subscription or an assignment, as a client encodes it.
pub type Payload = SmallVec<[u8; 16]>;

/// Identifies a member within its group. No member has the default id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemberId(pub u64);

/// How a request identifies a member.
#[derive(Clone, Copy, Debug)]
pub struct MemberKey {
    /// The id that the coordinator has given it.
    pub id: MemberId,
    /// The `group.instance.id` of a static member.
    pub instance_id: Option<Name>,
}

/// A request to join a group.
pub struct JoinRequest {
    /// The client.
    pub caller: Caller,
    /// `None` at the first attempt.
    pub member_id: Option<MemberId>,
    /// The `group.instance.id` of a static member.
    pub instance_id: Option<Name>,
    /// The member is evicted after this long without a heartbeat.
    pub session_timeout: Duration,
    /// A rebalance waits this long for the member to join again.
    pub rebalance_timeout: Duration,
    /// The assignors that it supports, in order of preference, each with its subscription.
    pub protocols: SmallVec<[(Name, Payload); 1]>,
}

/// The response to a join.
pub struct Generation<'a> {
    /// The number of the generation.
    pub number: u32,
    /// The assignor that the members have chosen.
    pub protocol: Name,
    /// The member that must compute the assignment.
    pub leader: MemberId,
    /// For the leader, every member with its subscription. Otherwise it is empty.
    pub members: Vec<(MemberKey, &'a Payload)>,
}

struct Member {
    id: MemberId,
    request: JoinRequest,
    assignment: Payload,
    /// It waits for the response to a join, or to a sync, and so sends no heartbeats.
    is_waiting: bool,
    /// It has replaced a static member without a rebalance, and keeps that member's assignment.
    is_replacement: bool,
    /// The time of its latest heartbeat, or `None` while heartbeats arrive without being simulated.
    heartbeat_at: Option<Time>,
}

impl Member {
    fn get_deadline(&self) -> Option<Time> {
        Some(self.heartbeat_at.filter(|_| !self.is_waiting)? + self.request.session_timeout)
    }

    fn renew_session(&mut self, now: Time) {
        self.heartbeat_at = self.heartbeat_at.map(|_| now);
    }

    fn stop_waiting(&mut self, now: Time) {
        if std::mem::take(&mut self.is_waiting) {
            self.renew_session(now);
        }
    }

    fn find_subscription(&self, protocol: Name) -> Option<&Payload> {
        self.request.protocols.iter().find(|entry| entry.0 == protocol).map(|entry| &entry.1)
    }
}

/// Each phase of a rebalance holds the time at which it started.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Also the phase of a group with no members.
    #[default]
    Stable,
    Joining(Time),
    Syncing(Time),
}

/// The members of a group, and the state of its rebalance.
#[derive(Default)]
pub struct Membership {
    members: Vec<Member>,
    phase: Phase,
    generation: u32,
    protocol: Option<Name>,
    leader: MemberId,
    last_id: u64,
    /// The ids that have been handed out and not yet used in a join.
    reserved_ids: Vec<MemberId>,
    /// The distinct timeouts of all current and past members.
    timeouts: SmallVec<[Duration; 2]>,
}

impl Membership {
    /// Returns an id with which a new member can join.
    pub fn reserve_id(&mut self) -> MemberId {
        self.last_id += 1;
        self.reserved_ids.push(MemberId(self.last_id));
        MemberId(self.last_id)
    }

    fn find_instance(&self, instance_id: Option<Name>) -> Option<usize> {
        instance_id?;
        self.members.iter().position(|member| member.request.instance_id == instance_id)
    }

    fn find_member(&self, key: MemberKey) -> Result<usize> {
        match self.find_instance(key.instance_id) {
            Some(index) if self.members[index].id != key.id => Err(ErrorCode::FencedInstanceId),
            _ => self
                .members
                .iter()
                .position(|member| member.id == key.id)
                .ok_or(ErrorCode::UnknownMemberId),
        }
    }

    /// Fails unless `key` is a member.
    pub fn check_member(&self, key: MemberKey) -> Result {
        self.find_member(key).map(drop)
    }

    /// Fails unless `key` is a member and `generation` is the current one. Returns the member's index.
    pub(super) fn check_generation(&self, key: MemberKey, generation: u32) -> Result<usize> {
        let index = self.find_member(key)?;
        if generation == self.generation { Ok(index) } else { Err(ErrorCode::IllegalGeneration) }
    }

    /// Fails unless `member`, a key and a generation, may commit offsets. `None` is a consumer that
    /// assigns partitions to itself.
    pub(super) fn accept_commit(&mut self, now: Time, member: Option<(MemberKey, u32)>) -> Result {
        let Some((key, generation)) = member else {
            return if self.is_empty() { Ok(()) } else { Err(ErrorCode::UnknownMemberId) };
        };
        let index = self.check_generation(key, generation)?;
        if let Phase::Syncing(_) = self.phase {
            return Err(ErrorCode::RebalanceInProgress);
        }
        // A commit counts as a heartbeat.
        self.members[index].renew_session(now);
        Ok(())
    }

    /// Adds or updates a member, and returns its id. [`find_generation`](Self::find_generation) has the
    /// response.
    pub fn join(&mut self, now: Time, request: JoinRequest) -> Result<MemberId> {
        let instance_id = request.instance_id;
        let index = match request.member_id {
            None => self.find_instance(instance_id),
            Some(id) if self.reserved_ids.contains(&id) => None,
            Some(id) => Some(self.find_member(MemberKey { id, instance_id })?),
        };
        let is_common = |(protocol, _): &(Name, Payload)| {
            let mut members = self.members.iter().enumerate();
            members.all(|(other, member)| {
                Some(other) == index || member.find_subscription(*protocol).is_some()
            })
        };
        if !request.protocols.iter().any(is_common) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        for timeout in [request.session_timeout, request.rebalance_timeout] {
            if !self.timeouts.contains(&timeout) {
                self.timeouts.push(timeout);
            }
        }
        let id = request.member_id.unwrap_or_else(|| self.reserve_id());
        self.reserved_ids.retain(|reserved| *reserved != id);
        let previous = index.map(|index| &self.members[index]);
        let is_replacement = previous.is_some_and(|previous| previous.id != id);
        let keeps_generation = previous.is_some_and(|previous| match self.phase {
            Phase::Stable if is_replacement => {
                request.protocols.iter().any(|entry| Some(entry.0) == self.protocol)
            }
            Phase::Stable => id != self.leader && previous.request.protocols == request.protocols,
            Phase::Syncing(_) => !is_replacement && previous.request.protocols == request.protocols,
            Phase::Joining(_) => false,
        });
        let assignment = previous.map(|previous| previous.assignment.clone()).unwrap_or_default();
        if previous.is_some_and(|previous| previous.id == self.leader) {
            self.leader = id;
        }
        if !keeps_generation {
            self.start_rebalance(now);
        }
        let member = Member {
            id,
            request,
            assignment,
            is_waiting: !keeps_generation,
            is_replacement,
            heartbeat_at: Some(now),
        };
        match index {
            Some(index) => self.members[index] = member,
            None => self.members.push(member),
        }
        Ok(id)
    }

    fn start_rebalance(&mut self, now: Time) {
        if !self.is_joining() {
            self.members.iter_mut().for_each(|member| member.stop_waiting(now));
            self.phase = Phase::Joining(now);
        }
    }

    /// Returns whether the members must join again.
    pub fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Joining(_))
    }

    /// Starts the next generation if every member has joined, or the others have timed out. Returns
    /// whether it did.
    pub(super) fn complete_join(&mut self, step: &mut Step, group: Name) -> bool {
        if !self.is_joining() {
            return false;
        }
        let now = step.now;
        if self.get_rebalance_deadline().is_some_and(|(deadline, _)| deadline <= now) {
            // A static member stays until its session expires.
            self.evict(step, group, |member| {
                let is_absent = !member.is_waiting && member.request.instance_id.is_none();
                is_absent.then_some((member.request.rebalance_timeout, "join"))
            });
            self.phase = Phase::Joining(now);
        } else if self.members.iter().any(|member| !member.is_waiting) {
            return false;
        }
        let waiting = self.members.iter().filter(|member| member.is_waiting);
        let leader = waiting.min_by_key(|member| member.id != self.leader).map(|member| member.id);
        if leader.is_none() && !self.is_empty() {
            return false;
        }
        (self.generation, self.protocol) = (self.generation + 1, self.elect_protocol());
        self.leader = leader.unwrap_or_default();
        self.phase = if self.is_empty() { Phase::Stable } else { Phase::Syncing(now) };
        for member in &mut self.members {
            member.is_replacement = false;
            member.stop_waiting(now);
        }
        if self.generation > 1 && !self.is_empty() {
            step.record_note(|| {
                let mut names: Vec<_> =
                    self.members.iter().map(|member| member.request.caller.name.as_str()).collect();
                names.sort_unstable();
                names.dedup();
                format!("gives group {group}'s partitions to {}", names.join(", "))
            });
        }
        true
    }

    /// Each member votes for the first of its protocols that all members support.
    fn elect_protocol(&self) -> Option<Name> {
        let is_common = |protocol: &Name| {
            self.members.iter().all(|member| member.find_subscription(*protocol).is_some())
        };
        let votes = self.members.iter().filter_map(|member| {
            member.request.protocols.iter().map(|entry| entry.0).find(is_common)
        });
        votes
            .clone()
            .rev()
            .max_by_key(|protocol| votes.clone().filter(|vote| vote == protocol).count())
    }

    /// Returns the response to the join of `key`, or `None` while it must wait.
    pub fn find_generation(&self, key: MemberKey) -> Result<Option<Generation<'_>>> {
        let member = &self.members[self.find_member(key)?];
        let Some(protocol) = self.protocol.filter(|_| !(self.is_joining() && member.is_waiting))
        else {
            return Ok(None);
        };
        let leader = if member.is_replacement { MemberId::default() } else { self.leader };
        let members = self.members.iter().filter(|_| leader == key.id).filter_map(|member| {
            let key = MemberKey { id: member.id, instance_id: member.request.instance_id };
            Some((key, member.find_subscription(protocol)?))
        });
        Ok(Some(Generation {
            number: self.generation,
            protocol,
            leader,
            members: members.collect(),
        }))
    }

    /// Accepts the `assignments` of the leader. [`find_assignment`](Self::find_assignment) has the response.
    pub fn sync(
        &mut self,
        now: Time,
        key: MemberKey,
        generation: u32,
        assignments: &[(MemberId, Payload)],
    ) -> Result {
        let index = self.check_generation(key, generation)?;
        self.members[index].renew_session(now);
        match self.phase {
            Phase::Joining(_) => return Err(ErrorCode::RebalanceInProgress),
            Phase::Syncing(_) if key.id == self.leader => {
                for member in &mut self.members {
                    let assignment = assignments.iter().find(|entry| entry.0 == member.id);
                    member.assignment = assignment.map(|entry| entry.1.clone()).unwrap_or_default();
                    member.stop_waiting(now);
                }
                self.phase = Phase::Stable;
            }
            Phase::Syncing(_) => self.members[index].is_waiting = true,
            Phase::Stable => {}
        }
        Ok(())
    }

    /// Returns the response to the sync of `key`, or `None` while it must wait for the leader.
    pub fn find_assignment(&self, key: MemberKey, generation: u32) -> Result<Option<&Payload>> {
        let member = &self.members[self.find_member(key)?];
        if self.is_joining() || generation != self.generation {
            return Err(ErrorCode::RebalanceInProgress);
        }
        Ok((self.phase == Phase::Stable).then_some(&member.assignment))
    }

    /// Renews the session of `key`. Fails if it must join again.
    pub fn receive_heartbeat(&mut self, now: Time, key: MemberKey, generation: u32) -> Result {
        let index = self.check_generation(key, generation)?;
        self.members[index].renew_session(now);
        if self.is_joining() { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    /// Stands for the heartbeats of a client whose own are not simulated: they arrive from `now` on if
    /// `is_active`, and otherwise the last one has arrived.
    pub fn set_heartbeats(&mut self, now: Time, id: MemberId, is_active: bool) {
        if let Some(member) = self.members.iter_mut().find(|member| member.id == id) {
            member.heartbeat_at = if is_active { None } else { member.heartbeat_at.or(Some(now)) };
        }
    }

    /// Removes the member `key`. A static member may be named by its instance id alone.
    pub fn leave(&mut self, now: Time, key: MemberKey) -> Result {
        let instance =
            self.find_instance(key.instance_id).filter(|_| key.id == MemberId::default());
        self.members.remove(instance.map_or_else(|| self.find_member(key), Ok)?);
        self.start_rebalance(now);
        Ok(())
    }

    pub(super) fn remove_incarnation(&mut self, now: Time, incarnation: IncarnationId) {
        if self.has_incarnation(incarnation) {
            self.members.retain(|member| member.request.caller.incarnation != incarnation);
            self.start_rebalance(now);
        }
    }

    /// Removes each member for which `find_cause` returns a timeout and the request that it has missed.
    fn evict(
        &mut self,
        step: &mut Step,
        group: Name,
        find_cause: impl Fn(&Member) -> Option<(Duration, &'static str)>,
    ) {
        let member_count = self.members.len();
        self.members.retain(|member| {
            let cause = find_cause(member);
            if let Some((timeout, request)) = cause {
                let name = member.request.caller.name;
                step.record_note(|| {
                    format!(
                        "evicts {name} from group {group}: {} without a {request}",
                        format_duration(timeout)
                    )
                });
            }
            cause.is_none()
        });
        if self.members.len() < member_count {
            self.start_rebalance(step.now);
        }
    }

    /// Evicts the members whose sessions have expired, and a leader that has sent no assignment in time.
    pub(super) fn evict_expired(&mut self, step: &mut Step, group: Name) {
        let (now, leader) = (step.now, self.leader);
        let expired_sync = self
            .get_rebalance_deadline()
            .filter(|(deadline, _)| *deadline <= now && !self.is_joining());
        self.evict(step, group, |member| match member.get_deadline() {
            Some(deadline) if deadline <= now => {
                Some((member.request.session_timeout, "heartbeat"))
            }
            _ => expired_sync.filter(|_| member.id == leader).map(|(_, timeout)| (timeout, "sync")),
        });
    }

    /// Returns the deadline of the present phase of a rebalance, with its timeout.
    pub(super) fn get_rebalance_deadline(&self) -> Option<(Time, Duration)> {
        let (Phase::Joining(start) | Phase::Syncing(start)) = self.phase else { return None };
        let timeout = self.members.iter().map(|member| member.request.rebalance_timeout).max()?;
        Some((start + timeout, timeout))
    }

    /// Iterates over the sessions that can expire, each as its deadline and its member's request.
    pub(super) fn list_sessions(&self) -> impl Iterator<Item = (Time, &JoinRequest)> {
        self.members.iter().filter_map(|member| Some((member.get_deadline()?, &member.request)))
    }

    pub(super) fn list_timeouts(&self) -> impl Iterator<Item = Duration> {
        self.timeouts.iter().copied()
    }

    pub(super) fn has_incarnation(&self, incarnation: IncarnationId) -> bool {
        self.members.iter().any(|member| member.request.caller.incarnation == incarnation)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Returns the number of the current generation.
    pub fn get_generation(&self) -> u32 {
        self.generation
    }
}
