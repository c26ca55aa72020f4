//! Carries requests and outcomes over the network, and closes connections.

use std::time::Duration;

use crashpoint_core::faults::CallPhase;
use crashpoint_core::{CallId, ConnectionId, Digest, IncarnationId, Name, Time};
use crashpoint_reports::EventKind;

use super::classification::{classify_leg, classify_result, record_failure};
use super::invalidation::invalidate_round;
use super::recording::{
    mark_last_event_notable, record_call_error, record_event, record_loss, record_observed_outcome,
};
use super::waits::complete_wait;
use crate::command::Command;
use crate::components::calls::CallKind;
use crate::components::calls::RoutineState;
use crate::components::calls::{Call, CallFaults, Stage};
use crate::components::injector::FaultTarget;
use crate::components::network::{
    LATENCY, MAX_ROUND_TRIP, NETWORK_TIMEOUT, NetworkFailure, Partition,
};
use crate::components::repeats::CallClass;
use crate::components::termination::Trigger;
use crate::components::waits::{WaitOutcome, WaitOutput};
use crate::engine::Engine;
use crate::event::Event;
use crate::ids::WaitId;

/// How long a service takes to detect a dead connection, in the base schedule.
const DETECTION_DELAY: Duration = Duration::from_secs(10);

/// Returns the latency of the request (`Before`) or the response (`After`) of `call`.
pub fn get_latency(engine: &Engine, call: &Call, leg: CallPhase) -> Duration {
    if call.is_unchanged {
        return Duration::ZERO;
    }
    let salt = call.numbered.map_or(0, |call| call.hash).wrapping_add(leg as u64);
    engine.apply_jitter(LATENCY, 8, salt)
}

/// Returns what stops the request (`Before`) or the response (`After`) of a call at this instant.
pub fn find_failure(engine: &Engine, id: CallId, leg: CallPhase) -> Option<NetworkFailure> {
    if engine.network.is_healthy() {
        return None;
    }
    let call = &engine.calls[id];
    let caller = engine.cluster.get_endpoint(call.caller);
    let callee = call
        .get_server()
        .map_or([call.spec.point.callee; 2], |server| engine.cluster.get_endpoint(server));
    let (from, to) = if leg == CallPhase::Before { (caller, callee) } else { (callee, caller) };
    engine.network.find_partition(from, to).map(Partition::get_failure)
}

/// Whether the heartbeats of `incarnation` get to `service` and back.
pub fn is_reachable(engine: &Engine, incarnation: IncarnationId, service: Name) -> bool {
    let is_blocked = || {
        let process = engine.cluster.get_endpoint(incarnation);
        engine.network.list_partitions(process, [service; 2]).next().is_some()
    };
    let state = &engine.cluster[incarnation];
    state.is_alive && state.paused_until.is_none() && (engine.network.is_healthy() || !is_blocked())
}

fn schedule_leg(engine: &mut Engine, id: CallId, leg: CallPhase, end: Time) {
    let event = if leg == CallPhase::Before {
        Event::RequestArrives(id)
    } else {
        Event::ResponseArrives(id)
    };
    let trigger = classify_leg(engine, id, leg, end);
    match engine.calls[id].is_unchanged && end == engine.now {
        true => engine.events.push_immediate(end, event, trigger),
        false => engine.events.push_with_trigger(end, event, trigger),
    }
}

/// Sends the request of a call, unless its caller is dead or paused.
pub fn send_request(engine: &mut Engine, id: CallId) {
    let call = &engine.calls[id];
    let caller = &mut engine.cluster[call.caller];
    if !caller.is_alive {
        return engine.calls.remove(id);
    }
    if caller.paused_until.is_some() {
        return caller.unsent_calls.push(id);
    }
    let (delay, is_http) = (call.faults.delay, call.spec.is_http);
    let arrival = engine.now + get_latency(engine, call, CallPhase::Before) + delay;
    let arrival = engine.network.order_arrival(call.spec.connection, arrival);
    schedule_leg(engine, id, CallPhase::Before, arrival);
    if delay > NETWORK_TIMEOUT && !is_http {
        engine.events.push(engine.now + NETWORK_TIMEOUT, Event::CallTimesOut(id));
    }
    let call = &mut engine.calls[id];
    call.faults.delay = Duration::ZERO;
    if let (Some(delay), Stage::Outbound(request)) =
        (call.faults.duplicate_delay.take(), &call.stage)
    {
        let stage =
            Stage::Outbound(request.duplicate().expect("a request to a node can be duplicated"));
        let faults = CallFaults { status: call.faults.status, ..CallFaults::default() };
        // Nothing waits for the duplicate, and no fault can name it.
        let duplicate = Call {
            wait: WaitId::default(),
            numbered: None,
            routine: RoutineState::default(),
            stage,
            faults,
            ..*call
        };
        let duplicate = engine.calls.insert(duplicate);
        engine.events.push(arrival + delay, Event::RequestArrives(duplicate));
    }
}

/// Loses a `leg` of a call. The caller cannot tell from the error or its time which leg it was.
pub fn lose_message(engine: &mut Engine, id: CallId, leg: CallPhase, failure: NetworkFailure) {
    if leg == CallPhase::Before {
        classify_result(engine, id, CallClass::Lost, None);
        engine.network.mark_request_lost(engine.calls[id].spec.connection);
    }
    record_loss(engine, id, leg);
    let call = &engine.calls[id];
    let latency = get_latency(engine, call, CallPhase::After);
    let delay = match failure {
        NetworkFailure::Refused => latency,
        NetworkFailure::Dropped { until } if call.spec.is_http => until - engine.now + latency,
        NetworkFailure::Dropped { .. } => NETWORK_TIMEOUT,
    };
    send_outcome(engine, id, engine.now + delay, Err(call.make_error()));
}

/// Has `outcome` reach the caller at `arrival`.
pub fn send_outcome(engine: &mut Engine, id: CallId, arrival: Time, outcome: WaitOutcome) {
    engine.calls[id].stage = Stage::Inbound(outcome);
    schedule_leg(engine, id, CallPhase::After, arrival);
}

pub fn send_error(engine: &mut Engine, id: CallId) {
    let call = &engine.calls[id];
    let arrival = engine.now + get_latency(engine, call, CallPhase::After);
    send_outcome(engine, id, arrival, Err(call.make_error()));
}

/// Fails the calls that match `filter` and that a dead callee had received and not responded to.
pub fn fail_calls(engine: &mut Engine, filter: impl Fn(&Call) -> bool) {
    for id in engine.calls.select(|call| call.is_serving() && !call.survives_crash && filter(call))
    {
        send_error(engine, id);
    }
}

pub fn receive_outcome(engine: &mut Engine, id: CallId) {
    let Stage::Inbound(outcome) =
        std::mem::replace(&mut engine.calls[id].stage, Stage::Serving(None))
    else {
        unreachable!("a call returns once");
    };
    complete_call(engine, id, outcome);
    engine.calls.remove(id);
}

/// Gives the caller an error. The call stays in flight, and may still take effect.
pub fn time_out_call(engine: &mut Engine, id: CallId) {
    if let Some(call) = engine.calls.get(id) {
        complete_call(engine, id, Err(call.make_error()));
    }
}

fn complete_call(engine: &mut Engine, id: CallId, outcome: WaitOutcome) {
    let call = &engine.calls[id];
    let Call { wait, caller, task, service, is_unchanged, sent_at, .. } = *call;
    let (is_numbered, is_incidental) =
        (call.numbered.is_some(), call.spec.kind == CallKind::Incidental);
    if let (Err(_), Some(connection)) = (&outcome, call.spec.connection) {
        break_connection(engine, connection);
    }
    if !engine.is_awaited(wait) {
        return;
    }
    record_observed_outcome(engine, id, || {
        Some(format!("It got an error: {}.", outcome.as_ref().err()?))
    });
    let is_error =
        |output: &WaitOutput| output.response.as_ref().is_some_and(|response| response.is_error());
    if is_numbered && outcome.as_ref().ok().is_none_or(is_error) {
        record_failure(engine, id);
    }
    match &outcome {
        Err(error) => {
            engine.update_fingerprint(Digest::of(error));
            invalidate_round(engine, engine.waits.get_loop(wait));
            if is_numbered {
                record_call_error(engine, id, error);
            }
        }
        Ok(output) => {
            if service.is_none()
                && engine.cluster.get_replica(caller).node.is_workload()
                && output.response.as_ref().is_some_and(|response| !response.is_error())
            {
                engine.monitor.record_success();
            }
        }
    }
    let state = engine.cluster.get_task_mut(caller, task);
    if !is_unchanged {
        state.last_response_at = engine.now;
    }
    if engine.now - sent_at > MAX_ROUND_TRIP {
        state.round_started_at = engine.now;
        // After a jump, a process wakes at the instant at which its long poll ends. Its rounds must not add
        // up to a busy loop, whose responses would be postponed.
        if is_incidental && engine.termination.listed_timers.is_some() {
            state.repeat_count = 0;
        }
    }
    if let Some(target) = find_fault_target(engine, id, CallPhase::Idle) {
        engine.injector.add_idle_caller(target);
    }
    complete_wait(engine, wait, outcome);
}

/// Returns `None` unless the injector must see this `phase` of the call.
pub fn find_fault_target(engine: &Engine, id: CallId, phase: CallPhase) -> Option<FaultTarget> {
    let Call { numbered, routine, caller, task, trace_index, .. } = &engine.calls[id];
    let numbered = *numbered
        .as_ref()
        .or(routine.numbered.as_ref())
        .filter(|call| engine.injector.needs_point(call, phase))?;
    let call = Some(id).filter(|_| phase != CallPhase::Idle);
    Some(FaultTarget {
        caller: *caller,
        task: *task,
        numbered,
        call,
        trace_index: Some(*trace_index),
    })
}

/// The caller of a request has gone. An HTTP server cancels the handler, as hyper does, unless it does
/// not learn of that: across a blocked link or, with some seeds, behind a proxy.
pub fn notify_server_of_disconnect(engine: &mut Engine, id: CallId) {
    let Some(&Call { spec, handler: Some(handler), .. }) = engine.calls.get(id) else { return };
    let lineage = engine.cluster.get_task(handler).lineage;
    let is_proxied =
        engine.jitter_seed.is_some_and(|seed| Digest::of(&(seed, lineage)).is_multiple_of(2));
    if spec.is_http && !is_proxied && find_failure(engine, id, CallPhase::Before).is_none() {
        cancel_handler(engine, id);
    }
}

/// Cancels the handler of a request, and fails the call.
pub fn cancel_handler(engine: &mut Engine, id: CallId) {
    let Some(call) = engine.calls.get_mut(id) else { return };
    let (Some(server), Some(handler)) = (call.get_server(), call.handler.take()) else { return };
    engine.commands.push(Command::CancelTask(handler));
    // A process learns only that the connection has closed, and may let the handler finish.
    let text = match engine.termination.listed_timers {
        Some(_) => "loses the connection to the caller of a request",
        None => "drops a handler, because its caller has disconnected",
    };
    let make_text = || text.to_owned();
    record_event(
        engine,
        Some(handler),
        EventKind::Note,
        engine.get_replica_name(server),
        make_text,
    );
    mark_last_event_notable(engine);
    send_error(engine, id);
}

/// The owner drops a connection without closing it. The service keeps its transaction open until it
/// detects that.
pub fn break_connection(engine: &mut Engine, id: ConnectionId) {
    if let Some(connection) = engine.network.get(id).filter(|connection| connection.closes_on_error)
    {
        let salt = Digest::of(&engine.get_replica_name(connection.owner));
        close_connection(engine, id, engine.apply_jitter(DETECTION_DELAY, 2, salt));
    }
}

/// Closes the owner's end of an open connection. The service learns of that `delay` after the last message.
pub fn close_connection(engine: &mut Engine, id: ConnectionId, delay: Duration) {
    if !engine.network.is_closed(id)
        && let Some(last_arrival) = engine.network.close(id)
    {
        schedule_close(engine, id, last_arrival.max(engine.now) + delay);
    }
}

/// Closes both ends of a connection at once. Its calls in flight fail, and so does the next.
pub fn reset_connection(engine: &mut Engine, id: ConnectionId) {
    for (_, call) in engine.calls.iter_mut().filter(|(_, call)| call.spec.connection == Some(id)) {
        call.faults.is_dropped = true;
    }
    if engine.network.close(id).is_some() {
        schedule_close(engine, id, engine.now);
    }
}

pub fn schedule_close(engine: &mut Engine, id: ConnectionId, at: Time) {
    let is_used = engine.network.get(id).is_some_and(|connection| connection.is_used);
    if is_used && engine.termination.listed_timers.is_some() {
        // A jump can expire a server's idle timeout, and the client may repair a loss when it reconnects.
        engine.termination.record_possible_result(engine.now);
    }
    let trigger = if is_used { Trigger::OneOff } else { Trigger::Leg(None) };
    engine.events.push_with_trigger(at, Event::ConnectionCloses(id), trigger);
}
