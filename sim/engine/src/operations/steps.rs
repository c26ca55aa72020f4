//! Passes the output of a service's step to the invariants, the polling loops and the trace.

use crashpoint_core::checker::ChangeOrigin;
use crashpoint_core::model::Response;
use smallvec::SmallVec;

use super::checking::observe_change;
use super::classification::{classify_result, promote_call, record_visible_change};
use super::invalidation::{invalidate_memory, invalidate_resources};
use super::recording::{record_service_notes, record_service_step};
use super::tasks::start_webhooks;
use super::transport::reset_connection;
use crate::components::calls::Call;
use crate::components::repeats::CallClass;
use crate::engine::Engine;
use crate::error::RunError;

/// Consumes the output of the latest step of `service`. Returns the responses that are yet to be
/// sent, and the hash of each.
pub fn process_step(engine: &mut Engine, service: usize) -> (Vec<Response>, SmallVec<[u64; 2]>) {
    let spec = &engine.services[service].spec;
    let (name, deadline) = (spec.name, spec.model.get_deadline());
    engine.services.set_deadline(service, deadline, engine.now);
    let step = &mut engine.services.step;
    let has_effect = std::mem::take(&mut step.has_effect);
    let has_durable_change = std::mem::take(&mut step.has_durable_change);
    let invalidated = std::mem::take(&mut step.invalidated);
    let responses = std::mem::take(&mut step.responses);
    if let Some((call, reason)) = step.unsupported.take() {
        engine
            .stop(RunError::UnsupportedCall { location: engine.calls[call].spec.location, reason });
    }
    let note_index = record_service_notes(engine, name);
    for event in std::mem::take(&mut engine.services.step.webhook_events) {
        start_webhooks(engine, name, &event);
    }
    for connection in std::mem::take(&mut engine.services.step.closed_connections) {
        reset_connection(engine, connection);
    }
    invalidate_resources(engine, service, invalidated);

    let class = if has_effect { CallClass::Write } else { CallClass::Read };
    let (mut hashes, mut is_new) = (SmallVec::new(), responses.is_empty());
    for response in &responses {
        let hash = response.message.compute_hash();
        is_new |= classify_result(engine, response.call, class, Some((&*response.message, hash)));
        record_read(engine, service, response, hash, has_effect);
        hashes.push(hash);
    }
    if has_durable_change {
        let cause = responses.first().map(|response| response.call);
        let source = cause.and_then(|call| engine.calls[call].spec.location);
        let next_index = engine.trace.as_ref().map(|trace| trace.get_next_event_index());
        let has_next_event =
            cause.is_some() || note_index.is_none() && !engine.services.step.row_edits.is_empty();
        let event_index = if has_next_event { next_index } else { note_index };
        if observe_change(engine, Some(ChangeOrigin { service: name, source, event_index })) {
            is_new = true;
            record_visible_change(engine);
            cause.into_iter().for_each(|call| promote_call(engine, call));
        }
        engine.injector.record_durable_effect(cause.and_then(|call| engine.calls[call].numbered));
    }
    if has_effect && is_new && engine.services[service].spec.has_sessions {
        engine.termination.record_session_change(engine.now);
    }
    // A repeated write, such as a heartbeat, must not make the service's other calls count as new.
    engine.services[service].effect_count += u64::from(has_effect && is_new);
    engine.repeats.effect_count += u64::from(has_effect && is_new);
    if engine.trace.is_some() {
        record_service_step(engine, name, &responses, note_index.is_some());
    }
    (responses, hashes)
}

/// Adds `response` to the round of the polling loop that made its call, if one did.
fn record_read(
    engine: &mut Engine,
    service: usize,
    response: &Response,
    hash: u64,
    has_effect: bool,
) {
    let Call { wait, caller, identity, .. } = engine.calls[response.call];
    if response.reads_clock {
        engine.termination.record_clock_read();
    }
    let Some(state) = engine.loops.find(engine.waits.get_loop(wait)) else { return };
    state.reads_clock |= response.reads_clock;
    state.record_call(identity.key, hash, service, response.read_set);
    if has_effect {
        // A round that has an effect may also have changed its node's memory.
        invalidate_memory(engine, caller);
    }
}
