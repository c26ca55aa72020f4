//! Describes injection points, so that the injector can tell which faults apply at each.

use crashpoint_core::faults::{CallPhase, CallSelector, ConnectionName, InjectionPoint};
use crashpoint_core::{CallId, ConnectionId, IncarnationId};

use crate::components::calls::Call;
use crate::components::injector::{FaultTarget, NumberedCall};
use crate::components::mispredictions::{RoundOwner, SentCall};
use crate::components::network::Connection;
use crate::engine::Engine;
use crate::ids::TaskId;

/// Describes `phase` of the call `id`, which is in flight.
pub fn describe_call_point(
    engine: &Engine,
    selector: CallSelector,
    id: CallId,
    phase: CallPhase,
    can_duplicate: bool,
) -> InjectionPoint {
    let Call { spec, caller, task, service, holds_idempotency_key, can_reverse, .. } =
        engine.calls[id];
    let calls_provider =
        service.is_some_and(|index| engine.services[index].spec.crash_status.is_some());
    let connections = name_connections(engine, |id, connection| match phase {
        CallPhase::Before => connection.owner == caller || Some(connection.service) == service,
        _ => Some(id) == spec.connection,
    });
    InjectionPoint {
        can_duplicate,
        calls_node: service.is_none(),
        awaits_late_response: spec.is_http || holds_idempotency_key,
        is_http: spec.is_http || calls_provider,
        calls_provider,
        can_reverse,
        groups: engine.services.list_groups(caller),
        connections: connections.map(|(_, name)| name).collect(),
        ..describe_caller(engine, (caller, task), selector, phase)
    }
}

/// Keeps `phase` of the call `id`, a predicted repeat, in case its round turns out not to be idle. The loss
/// of its response differs from that of its request only if it has an effect.
pub fn defer_call_point(engine: &mut Engine, id: CallId, phase: CallPhase, can_duplicate: bool) {
    let Call { caller, task, spec, identity, request_digest, sent_at, has_effect, .. } =
        engine.calls[id];
    let owner = get_round_owner(engine, caller, task);
    if phase == CallPhase::Before {
        let call = SentCall {
            id,
            callee: spec.point.callee,
            identity: identity.key,
            request: request_digest,
            sent_at,
            epoch: engine.repeats.get_epoch(None),
            fired_count: engine.injector.get_fired_count(),
            points: Vec::new(),
        };
        engine.mispredictions.record_repeat(owner, call);
    }
    if engine.injector.lists_points() && (phase == CallPhase::Before || has_effect) {
        let selector =
            CallSelector { node: engine.get_replica_name(caller), point: spec.point, nth: 0 };
        let point = describe_call_point(engine, selector, id, phase, can_duplicate);
        engine.mispredictions.record_point(owner, id, point);
    }
}

/// Lists the sending of the call `id` as the idle poll `numbered`.
pub fn list_idle_poll(engine: &mut Engine, id: CallId, numbered: NumberedCall) {
    let point = describe_call_point(engine, numbered.selector, id, CallPhase::Before, false);
    engine.injector.add_points(vec![InjectionPoint { is_idle_poll: true, ..point }]);
}

/// The tasks of a process stand for its connections, and one round may use several.
pub fn get_round_owner(engine: &Engine, caller: IncarnationId, task: Option<TaskId>) -> RoundOwner {
    (caller, task.filter(|_| engine.termination.listed_timers.is_none()))
}

/// Describes the wait of a caller that has its response and makes no further call.
pub fn describe_idle_point(engine: &Engine, target: &FaultTarget) -> InjectionPoint {
    let services = engine.cluster[target.caller].used_services.iter();
    let connections = name_connections(engine, |_, connection| connection.owner == target.caller);
    InjectionPoint {
        services: services.map(|index| engine.services[*index].spec.name).collect(),
        connections: connections.map(|(_, name)| name).collect(),
        ..describe_caller(
            engine,
            (target.caller, target.task),
            target.numbered.selector,
            CallPhase::Idle,
        )
    }
}

fn describe_caller(
    engine: &Engine,
    (caller, task): (IncarnationId, Option<TaskId>),
    selector: CallSelector,
    phase: CallPhase,
) -> InjectionPoint {
    let is_client = engine.cluster.get_replica(caller).node.is_client;
    InjectionPoint {
        is_handler: find_handled_request(engine, task).is_some(),
        is_connected: engine.network.is_connected(caller),
        ..InjectionPoint::new(selector, phase, is_client)
    }
}

/// Returns the request that `task` handles, if its caller is still connected.
pub fn find_handled_request(engine: &Engine, task: Option<TaskId>) -> Option<CallId> {
    let request = engine.cluster.get_task(task?).request;
    request.filter(|id| engine.calls.get(*id).is_some_and(|call| call.handler.is_some()))
}

/// Returns the resettable connections that match `filter`, each with its name in a fault.
pub fn name_connections(
    engine: &Engine,
    filter: impl Fn(ConnectionId, &Connection) -> bool,
) -> impl Iterator<Item = (ConnectionId, ConnectionName)> {
    let matching =
        engine.network.list_resettable().filter(move |(id, connection, _)| filter(*id, connection));
    matching.map(|(id, Connection { owner, service, .. }, nth)| {
        let (replica, service) =
            (engine.get_replica_name(owner), engine.services[service].spec.name);
        (id, ConnectionName { replica, service, nth })
    })
}
