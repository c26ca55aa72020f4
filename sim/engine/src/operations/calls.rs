//! The path of a call. [`start_call`] numbers it, injects its faults and sends it. When it arrives, a
//! service's model or a node's handler responds. The response gets its own faults, and completes the
//! caller's wait.

use std::hash::Hash;

use crashpoint_core::checker::ChangeOrigin;
use crashpoint_core::faults::{CallPhase, Point};
use crashpoint_core::model::{Caller, Message, ServiceEvent};
use crashpoint_core::state::Exchange;
use crashpoint_core::{CallId, Digest, IncarnationId, Mistake};
use smol_str::SmolStr;

use super::checking::{count_bytes, count_call, observe_change};
use super::classification::{
    classify_result, end_round, get_epoch, identify_call, identify_site, number_call,
    number_idle_poll, predict_repeat, promote_call, record_visible_change,
};
use super::faults::{inject_at_call, notify_service, send_response, step_service};
use super::invalidation::{invalidate_current_round, invalidate_round};
use super::points::list_idle_poll;
use super::recording::{
    record_arrival, record_call, record_node_request, record_node_response, record_observed_outcome,
};
use super::tasks::add_task;
use super::transport::send_error;
use super::transport::{
    find_failure, is_reachable, lose_message, notify_server_of_disconnect, send_request,
};
use super::waits::{complete_wait, create_wait};
use crate::command::Command;
use crate::components::calls::CallKind;
use crate::components::calls::{Call, CallFaults, CallSpec, RoutineState, Stage};
use crate::components::injector::NumberedCall;
use crate::components::mispredictions::Misprediction;
use crate::components::network::NetworkFailure;
use crate::components::repeats::CallClass;
use crate::components::waits::Wait;
use crate::engine::Engine;
use crate::error::{CallError, RunError};
use crate::event::Event;
use crate::ids::WaitId;

/// Sends `request` from the current task of `caller`. Returns the wait for its outcome.
pub fn start_call(
    engine: &mut Engine,
    caller: IncarnationId,
    spec: CallSpec,
    request: Box<dyn Message>,
) -> WaitId {
    let wait = create_wait(engine, caller);
    let service = engine.services.find(spec.point.callee);
    if service.is_none() {
        invalidate_current_round(engine);
        check_route(engine, &spec);
        if engine.cluster.get_replica(caller).node.is_workload() {
            engine.monitor.record_request();
        }
    }
    if spec.connection.is_some_and(|connection| engine.network.is_closed(connection)) {
        invalidate_current_round(engine);
        count_call(engine);
        complete_wait(engine, wait, Err(CallError::NoResponse(spec.point.callee.as_str())));
        return wait;
    }
    let task = engine.context.task;
    engine.injector.remove_idle_caller(caller, task);
    let mut request_digest = Digest::new();
    (engine.get_replica_name(caller), spec.point).hash(&mut request_digest);
    request.digest(&mut request_digest);
    let misprediction =
        engine.mispredictions.find_known(request_digest, engine.now, &engine.injector);
    let site = identify_site(engine, caller, &spec, service);
    let idle_poll = number_idle_poll(engine, caller, &spec, (site, request_digest));
    let selected_poll = idle_poll.filter(NumberedCall::is_selected);
    let needs_fault = misprediction.is_some() || selected_poll.is_some();
    if needs_fault {
        invalidate_current_round(engine);
    }
    let (identity, is_unchanged) = identify_call(engine, caller, site, service, request_digest);
    let (is_repeat, routine) = if is_unchanged || spec.kind == CallKind::Incidental {
        (true, RoutineState::default())
    } else {
        predict_repeat(engine, caller, spec.point.callee, identity, &*request)
    };
    let is_repeat = is_repeat && !needs_fault;
    if engine.termination.listed_timers.is_some() {
        engine.termination.record_process_call(identity.site, engine.now);
    }
    if !is_unchanged {
        engine.update_fingerprint(request_digest.value());
        engine.calls.executed_count += 1;
    }
    let numbered = (!is_repeat).then(|| {
        let assigned = match misprediction {
            Some(Misprediction::NewSuccessor(index)) => {
                Some(engine.injector.number_selected_call(index))
            }
            _ => selected_poll,
        };
        end_round(engine, caller, task, assigned.is_none().then(|| get_epoch(engine, None)));
        number_call(engine, caller, &spec, routine, assigned)
    });
    let size = request.size();
    count_bytes(engine, if is_repeat { 0 } else { size });
    let trace_index = record_call(
        engine,
        caller,
        task.filter(|_| !is_unchanged && spec.kind != CallKind::Incidental),
        &spec,
        numbered,
        &*request,
    );
    let used_services = &mut engine.cluster[caller].used_services;
    if let Some(service) = service.filter(|service| !used_services.contains(service)) {
        used_services.push(service);
    }
    let id = engine.calls.insert(Call {
        spec,
        caller,
        task,
        service,
        wait,
        numbered,
        routine,
        identity,
        request_digest,
        is_unchanged,
        has_effect: false,
        sent_at: engine.now,
        uncounted_size: if is_repeat { size } else { 0 },
        trace_index,
        stage: Stage::Outbound(request),
        handler: None,
        survives_crash: false,
        holds_idempotency_key: false,
        can_reverse: false,
        faults: CallFaults::default(),
    });
    engine.waits.get_mut(wait).expect("it was just created").call = Some(id);
    let can_duplicate = service.is_none() && spec.kind != CallKind::Segment;
    if let Some(numbered) = idle_poll.filter(|call| !call.is_selected()) {
        list_idle_poll(engine, id, numbered);
    }
    inject_at_call(engine, id, CallPhase::Before, can_duplicate);
    send_request(engine, id);
    wait
}

fn check_route(engine: &mut Engine, &CallSpec { point, location, .. }: &CallSpec) {
    let nodes = || engine.cluster.replicas.iter().map(|replica| &replica.node);
    if !nodes().any(|node| node.name == point.callee && node.routes.contains(&point.operation)) {
        let routes = nodes()
            .flat_map(|node| node.routes.iter().map(|route| format!("{}.{route}", node.name)));
        let mistake = Mistake::unknown("server", &point.to_string(), routes);
        engine.stop(RunError::UnknownName { location, mistake });
    }
}

pub(crate) fn receive_request(engine: &mut Engine, id: CallId) {
    let Call { wait, service, spec, faults, .. } = engine.calls[id];
    if faults.is_withheld && !engine.is_awaited(wait) {
        // A process has already written the later requests of its pipeline, which cannot arrive without this one.
        engine.network.mark_request_lost(
            spec.connection.filter(|_| engine.termination.listed_timers.is_some()),
        );
        return engine.calls.remove(id);
    }
    let server =
        if service.is_none() { engine.cluster.choose_server(spec.point.callee) } else { None };
    let Stage::Outbound(request) =
        std::mem::replace(&mut engine.calls[id].stage, Stage::Serving(server))
    else {
        unreachable!("a request arrives once");
    };
    let is_accepted = !faults.is_dropped
        && match service {
            Some(index) => {
                engine.network.accept_request(spec.connection, engine.services[index].crash_count)
            }
            None => server.is_some(),
        };
    let failure = find_failure(engine, id, CallPhase::Before)
        .or((!is_accepted).then_some(NetworkFailure::Refused));
    match (failure, service) {
        (Some(failure), _) => lose_message(engine, id, CallPhase::Before, failure),
        (None, Some(service)) => call_service(engine, service, id, request),
        (None, None) => {
            start_handler(engine, server.expect("the request was accepted"), id, request)
        }
    }
}

fn call_service(engine: &mut Engine, service: usize, id: CallId, request: Box<dyn Message>) {
    let Call { caller: incarnation, spec, wait, .. } = engine.calls[id];
    let name = engine.get_replica_name(incarnation);
    let caller = Caller { call: id, connection: spec.connection, incarnation, name };
    record_arrival(engine, id);
    step_service(engine, service, |model, step| model.handle(step, caller, request));
    if engine.calls.get(id).is_some_and(Call::is_serving) {
        invalidate_round(engine, engine.waits.get_loop(wait));
        if !engine.is_awaited(wait) {
            cancel_call(engine, id);
        }
    }
    // This may be the service's first request from a process whose heartbeats have stopped.
    if !is_reachable(engine, incarnation, spec.point.callee) {
        notify_service(
            engine,
            service,
            ServiceEvent::ReachabilityChanged { incarnation, is_reachable: false },
        );
    }
}

fn start_handler(
    engine: &mut Engine,
    server: IncarnationId,
    id: CallId,
    request: Box<dyn Message>,
) {
    let Call { spec, request_digest, caller, task, wait, faults, .. } = engine.calls[id];
    let route = spec.point.operation;
    let state = engine.cluster.get_task_mut(caller, task).make_handler(
        server,
        id,
        route,
        request_digest,
        engine.now,
    );
    let handler = add_task(engine, state);
    engine.commands.push(Command::StartHandler {
        task: handler,
        incarnation: server,
        call: id,
        route,
        request,
    });
    // A caller that stopped waiting before its request arrived cannot disconnect again.
    engine.calls[id].handler = Some(handler).filter(|_| engine.is_awaited(wait));
    if faults.disconnects {
        engine.events.push(engine.now, Event::CallerDisconnects(id));
    }
    record_node_request(engine, id, handler);
}

/// Sends a handler's `response` to the call `id`. `exchange` is the text of the request and of the
/// response, for invariants, if the handler succeeded.
pub fn respond(
    engine: &mut Engine,
    id: CallId,
    response: Box<dyn Message>,
    exchange: Option<[SmolStr; 2]>,
) {
    let Some(call) = engine.calls.get_mut(id).filter(|call| call.is_serving()) else { return };
    call.handler = None;
    let (Point { callee, operation: route, .. }, epoch) = (call.spec.point, call.identity.epoch);
    let class = if epoch == get_epoch(engine, None) { CallClass::Read } else { CallClass::Write };
    let hash = response.compute_hash();
    classify_result(engine, id, class, Some((&*response, hash)));
    let event_index = record_node_response(engine, id, &*response);
    if let (Some(exchanges), Some([request, response])) =
        (engine.monitor.get_exchanges_mut(callee), exchange)
    {
        exchanges.push(Exchange { route, request, response });
        if observe_change(engine, Some(ChangeOrigin { service: callee, source: None, event_index }))
        {
            record_visible_change(engine);
            promote_call(engine, id);
        }
    }
    engine.injector.record_durable_effect(engine.calls[id].numbered);
    send_response(engine, id, response, hash, false);
}

/// Fails the call `id`, whose server has closed the connection without a response.
pub fn abort_response(engine: &mut Engine, id: CallId) {
    if let Some(call) = engine.calls.get_mut(id).filter(|call| call.is_serving()) {
        call.handler = None;
        classify_result(engine, id, CallClass::Lost, None);
        send_error(engine, id);
    }
}

/// The task stops waiting for `id`. A call that it has sent may still take effect.
pub fn cancel_wait(engine: &mut Engine, id: WaitId) {
    if let Some(Wait { call: Some(call), polling_loop, is_polled, .. }) = engine.waits.cancel(id) {
        // A call that was never awaited does not depend on its task.
        if let Some(call) = engine.calls.get_mut(call).filter(|_| !is_polled) {
            call.faults.is_withheld = false;
        }
        record_observed_outcome(engine, call, || Some("It stopped waiting.".to_owned()));
        invalidate_round(engine, polling_loop);
        cancel_call(engine, call);
    }
}

fn cancel_call(engine: &mut Engine, id: CallId) {
    notify_server_of_disconnect(engine, id);
    if let Some(&Call { service: Some(service), stage: Stage::Serving(_), .. }) =
        engine.calls.get(id)
        && step_service(engine, service, |model, step| model.cancel(step, id))
    {
        classify_result(engine, id, CallClass::Lost, None);
        engine.calls.remove(id);
    }
}
