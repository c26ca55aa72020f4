//! Injects faults, and applies them.
//!
//! The functions here are mutually recursive. A response is an injection point, a fault there can
//! step a service, and that step can produce more responses.

use std::time::Duration;

use crashpoint_core::Time;
use crashpoint_core::faults::{
    CallPhase, ConnectionName, Fault, FaultAction, HTTP_ERRORS, InjectionPoint, Point,
};
use crashpoint_core::model::{Message, Model, ServiceEvent, Step};
use crashpoint_core::{CallId, ConnectionId, Digest, IncarnationId, Name};

use super::invalidation::invalidate_all;
use super::points::{
    defer_call_point, describe_call_point, describe_idle_point, find_handled_request,
    name_connections,
};
use super::recording::record_fault;
use super::steps::process_step;
use super::transport::{
    break_connection, close_connection, fail_calls, find_failure, find_fault_target, get_latency,
    is_reachable, lose_message, notify_server_of_disconnect, reset_connection, send_outcome,
};
use crate::command::Command;
use crate::components::calls::CallKind;
use crate::components::calls::Stage;
use crate::components::cluster::RESTART_DELAY;
use crate::components::injector::FaultTarget;
use crate::components::network::{LATENCY, NETWORK_TIMEOUT, NetworkFailure, Partition};
use crate::components::termination::{TimerKind, Trigger};
use crate::components::waits::WaitOutput;
use crate::engine::Engine;
use crate::event::Event;

/// Calls `action` on the model of `service`, and sends the responses that it produces.
pub fn step_service<T>(
    engine: &mut Engine,
    service: usize,
    action: impl FnOnce(&mut dyn Model, &mut Step) -> T,
) -> T {
    let result = engine.services.call_model(service, engine.now, action);
    finish_step(engine, service);
    result
}

fn finish_step(engine: &mut Engine, service: usize) {
    let (mut responses, hashes) = process_step(engine, service);
    for (response, hash) in responses.drain(..).zip(hashes) {
        // A fault at an earlier response may have crashed the service and failed this call.
        let call = &mut engine.calls[response.call];
        if call.is_serving() {
            call.survives_crash = response.survives_crash;
            call.holds_idempotency_key = response.holds_idempotency_key;
            call.can_reverse = response.can_reverse;
            send_response(engine, response.call, response.message, hash, response.can_duplicate);
        }
    }
    engine.services.step.responses = responses;
}

pub fn notify_service(engine: &mut Engine, service: usize, event: ServiceEvent<'_>) {
    step_service(engine, service, |model, step| model.notify(step, event));
}

/// Sends the `response` to a call that has taken effect, after injecting the faults of that phase.
pub fn send_response(
    engine: &mut Engine,
    id: CallId,
    response: Box<dyn Message>,
    hash: u64,
    can_duplicate: bool,
) {
    if !engine.calls[id].is_unchanged {
        engine.update_fingerprint(hash);
    }
    let earlier_failure = find_failure(engine, id, CallPhase::After);
    if engine.is_awaited(engine.calls[id].wait) {
        inject_at_call(engine, id, CallPhase::After, can_duplicate);
    }
    let call = &engine.calls[id];
    // A crash of the callee has just failed the call.
    if matches!(call.stage, Stage::Inbound(_)) {
        return;
    }
    let failure = match call.faults {
        faults if faults.is_dropped => Some(NetworkFailure::Refused),
        faults if faults.delay > NETWORK_TIMEOUT && !call.spec.is_http => {
            Some(NetworkFailure::Dropped { until: engine.now + faults.delay })
        }
        _ if call.survives_crash => earlier_failure,
        _ => find_failure(engine, id, CallPhase::After),
    };
    if let Some(failure) = failure {
        return lose_message(engine, id, CallPhase::After, failure);
    }
    let arrival = engine.now + get_latency(engine, call, CallPhase::After) + call.faults.delay;
    let output = WaitOutput {
        response: Some(response),
        is_duplicated: call.faults.duplicate_delay.is_some(),
    };
    send_outcome(engine, id, arrival, Ok(output));
}

/// Injects the faults that select this `phase` of a call.
pub fn inject_at_call(engine: &mut Engine, id: CallId, phase: CallPhase, can_duplicate: bool) {
    let call = &engine.calls[id];
    if call.numbered.is_none()
        && engine.injector.needs_points()
        && call.spec.kind != CallKind::Incidental
        && !call.is_duplicate()
    {
        defer_call_point(engine, id, phase, can_duplicate);
    }
    if let Some(target) = find_fault_target(engine, id, phase) {
        inject(
            engine,
            &target,
            describe_call_point(engine, target.numbered.selector, id, phase, can_duplicate),
        );
    }
}

pub fn inject_at_idle_callers(engine: &mut Engine) {
    while let Some(target) = engine.injector.pop_idle_caller() {
        let caller = &engine.cluster[target.caller];
        if caller.is_alive && caller.paused_until.is_none() {
            inject(engine, &target, describe_idle_point(engine, &target));
        }
    }
}

pub fn inject_at_clock(engine: &mut Engine, caller: IncarnationId) {
    let numbered =
        engine.injector.number_call(engine.get_replica_name(caller), Point::CLOCK, false);
    let target =
        FaultTarget { caller, task: engine.context.task, numbered, call: None, trace_index: None };
    let is_client = engine.cluster.get_replica(caller).node.is_client;
    inject(engine, &target, InjectionPoint::new(numbered.selector, CallPhase::Before, is_client));
}

fn inject(engine: &mut Engine, target: &FaultTarget, point: InjectionPoint) {
    let phase = point.phase;
    for fault in engine.injector.select_faults(&target.numbered, point) {
        // The selector is left out, so that two spellings of one call give one fingerprint.
        engine.update_fingerprint(Digest::of(&fault.action));
        record_fault(engine, target, fault, phase);
        invalidate_all(engine);
        engine.termination.record_change(engine.now);
        apply_fault(engine, target, fault);
    }
}

fn apply_fault(
    engine: &mut Engine,
    &FaultTarget { caller, task, call, .. }: &FaultTarget,
    fault: Fault,
) {
    let now = engine.now;
    match fault.action {
        FaultAction::Crash { target, downtime, .. } => {
            crash(engine, call, target, downtime.unwrap_or(RESTART_DELAY))
        }
        FaultAction::HostLoss { duration, .. } => {
            for id in engine
                .network
                .select(|connection| connection.owner == caller && connection.closes_on_error)
            {
                close_connection(engine, id, duration);
            }
            kill_incarnation(engine, caller, RESTART_DELAY);
        }
        FaultAction::Pause { duration, .. } => {
            let paused_until = &mut engine.cluster[caller].paused_until;
            *paused_until = Some(now + duration).max(*paused_until);
            engine.events.push(now + duration, Event::Resume(caller));
            engine.commands.push(Command::Pause(caller));
            update_reachability(engine, caller);
        }
        FaultAction::Outage { target, duration } => {
            add_partition(engine, Partition::outage(target, now + duration))
        }
        FaultAction::Partition { from, to, both_ways: is_bidirectional, duration } => {
            add_partition(
                engine,
                Partition { from, to: Some(to), is_bidirectional, until: now + duration },
            );
        }
        FaultAction::Rebalance { group } => {
            for service in 0..engine.services.len() {
                notify_service(
                    engine,
                    service,
                    ServiceEvent::Rebalanced { group, incarnation: caller },
                );
            }
        }
        FaultAction::Reset { connection, .. } => {
            find_connection(engine, connection)
                .into_iter()
                .for_each(|id| reset_connection(engine, id));
        }
        FaultAction::Disconnect { server, phase } if server == fault.selector.node => {
            withhold_call(engine, call, phase);
            if let Some(request) = find_handled_request(engine, task) {
                engine.events.push(now, Event::CallerDisconnects(request));
            }
        }
        FaultAction::Terminate { node, .. } if node != fault.selector.node => {
            if let Some(server) = call.and_then(|id| engine.calls[id].get_server()) {
                engine.events.push(now, Event::TerminationSignal(server));
            }
        }
        FaultAction::Terminate { phase, .. } => {
            withhold_call(engine, call, phase);
            engine.events.push(now, Event::TerminationSignal(caller));
        }
        FaultAction::Skew { is_ahead, offset } => {
            let replica = engine.cluster.get_replica_mut(caller);
            *if is_ahead { &mut replica.clock_lead } else { &mut replica.clock_lag } += offset;
        }
        action => apply_call_fault(engine, call.expect("the point is a call in flight"), action),
    }
}

fn apply_call_fault(engine: &mut Engine, id: CallId, action: FaultAction) {
    let call = &mut engine.calls[id];
    match action {
        FaultAction::LoseRequest | FaultAction::LoseResponse => call.faults.is_dropped = true,
        FaultAction::Disconnect { .. } => call.faults.disconnects = true,
        FaultAction::Delay { duration, .. } => {
            call.faults.delay += duration;
            if let Some(service) = call.service.filter(|_| call.holds_idempotency_key) {
                notify_service(engine, service, ServiceEvent::ResponseDelayed(id, duration));
            }
        }
        FaultAction::Duplicate { later } => {
            call.faults.duplicate_delay = Some(later.unwrap_or_default());
            if let Some(service) = call.service {
                notify_service(engine, service, ServiceEvent::DeliveryDuplicated(id));
            }
        }
        FaultAction::Reverse { delay } => {
            let service = call.service.expect("only a service's response can be reversed");
            notify_service(engine, service, ServiceEvent::ActionReversed(id, delay));
        }
        FaultAction::HttpError { status, landing, .. } => {
            call.faults.status = HTTP_ERRORS.into_iter().find(|error| error.0 == status);
            match landing {
                None => call.faults.is_dropped = true,
                Some(delay) => {
                    call.faults.delay += delay + LATENCY;
                    engine.events.push(engine.now + LATENCY, Event::CallTimesOut(id));
                    if let (Some(service), Stage::Outbound(request)) = (call.service, &call.stage)
                        && engine.services[service]
                            .spec
                            .crash_status
                            .is_some_and(|error| error.0 == status)
                    {
                        let event = ServiceEvent::CallInterrupted(id, Some(&**request));
                        engine.services.call_model(service, engine.now, |model, step| {
                            model.notify(step, event)
                        });
                    }
                }
            }
        }
        _ => unreachable!("`apply_fault` handles the faults that do not change the call"),
    }
}

fn find_connection(engine: &Engine, name: ConnectionName) -> Option<ConnectionId> {
    name_connections(engine, |_, _| true).find(|entry| entry.1 == name).map(|entry| entry.0)
}

/// A task that is cancelled before its call does not send it.
fn withhold_call(engine: &mut Engine, call: Option<CallId>, phase: CallPhase) {
    if let (Some(id), CallPhase::Before) = (call, phase) {
        engine.calls[id].faults.is_withheld = true;
    }
}

/// `target` is a service, a replica, or a node, which stands for the replica that has `call`.
fn crash(engine: &mut Engine, call: Option<CallId>, target: Name, downtime: Duration) {
    if let Some(service) = engine.services.find(target) {
        engine.services[service].crash_count += 1;
        interrupt_calls(engine, service, call);
        fail_calls(engine, |call| call.service == Some(service));
        step_service(engine, service, |model, step| model.crash(step));
        return add_partition(engine, Partition::outage(target, engine.now + downtime));
    }
    let replica = engine.cluster.replicas.iter().find(|replica| replica.name == target);
    let incarnation = match (replica, call.and_then(|id| engine.calls[id].get_server())) {
        (Some(replica), _) => replica.incarnation,
        (None, Some(server)) if engine.cluster.get_replica(server).node.name == target => {
            Some(server)
        }
        (None, _) => engine.cluster.choose_server(target),
    };
    incarnation.into_iter().for_each(|id| kill_incarnation(engine, id, downtime));
}

/// Has an HTTP API that is about to crash fail its calls in progress with its crash status. Those
/// include `faulted_call`, even if its request has not arrived.
fn interrupt_calls(engine: &mut Engine, service: usize, faulted_call: Option<CallId>) {
    let Some(status) = engine.services[service].spec.crash_status else { return };
    for (id, call) in engine.calls.iter_mut().filter(|(_, call)| call.service == Some(service)) {
        let request = match &call.stage {
            Stage::Outbound(request) if Some(id) == faulted_call => Some(&**request),
            Stage::Serving(_) => None,
            _ => continue,
        };
        let event = ServiceEvent::CallInterrupted(id, request);
        engine.services.call_model(service, engine.now, |model, step| model.notify(step, event));
        (call.faults.status, call.faults.is_dropped) = (Some(status), true);
    }
}

/// Ends an incarnation, and restarts its replica after `downtime`. It is marked dead first, so nothing
/// that its destructors do has an effect.
pub fn kill_incarnation(engine: &mut Engine, id: IncarnationId, downtime: Duration) {
    if !engine.cluster.end_incarnation(id) {
        return;
    }
    engine.cluster[id].unsent_calls.drain(..).for_each(|call| engine.calls.remove(call));
    engine.commands.extend(engine.cluster.list_tasks(id).map(Command::DiscardTask));
    engine.commands.push(Command::Kill(id));
    engine.loops.remove_incarnation(id);
    for connection in engine.network.select(|connection| connection.owner == id) {
        break_connection(engine, connection);
    }
    fail_calls(engine, |call| call.get_server() == Some(id));
    for call in engine.calls.select(|call| call.caller == id && call.handler.is_some()) {
        notify_server_of_disconnect(engine, call);
    }
    update_reachability(engine, id);
    let replica = engine.cluster.get_replica(id);
    if replica.node.restarts {
        let salt = Digest::of(&(replica.name, replica.incarnation_count));
        let duration = if downtime != RESTART_DELAY {
            downtime
        } else if replica.node.has_aligned_restarts && engine.jitter_seed.is_none() {
            let restart_time = (engine.now + downtime).0;
            Time((restart_time + 500_000) / 1_000_000 * 1_000_000) - engine.now
        } else {
            engine.apply_jitter(downtime, 2, salt)
        };
        let trigger =
            Trigger::Timer { key: replica.make_restart_key(), duration, kind: TimerKind::Plain };
        engine.events.push_with_trigger(
            engine.now + duration,
            Event::Boot(engine.cluster[id].replica),
            trigger,
        );
    }
}

fn add_partition(engine: &mut Engine, partition: Partition) {
    engine.network.add_partition(partition);
    engine.events.push(partition.until, Event::Heal);
    update_all_reachability(engine);
}

/// Tells every service whether the heartbeats of `incarnation` reach it.
pub fn update_reachability(engine: &mut Engine, incarnation: IncarnationId) {
    for service in 0..engine.services.len() {
        let is_reachable = is_reachable(engine, incarnation, engine.services[service].spec.name);
        notify_service(
            engine,
            service,
            ServiceEvent::ReachabilityChanged { incarnation, is_reachable },
        );
    }
}

pub fn update_all_reachability(engine: &mut Engine) {
    for index in 0..engine.cluster.replicas.len() {
        if let Some(incarnation) = engine.cluster.replicas[index].incarnation {
            update_reachability(engine, incarnation);
        }
    }
}
