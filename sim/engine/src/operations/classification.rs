//! Compares each call with earlier ones, and tells the termination rule which are new.

use std::hash::Hash;

use crashpoint_core::faults::{CallPhase, Point};
use crashpoint_core::model::Message;
use crashpoint_core::{CallId, Digest, IncarnationId, Name, Time};

use super::checking::{count_bytes, count_call};
use super::invalidation::invalidate_round;
use super::points::get_round_owner;
use crate::components::calls::CallKind;
use crate::components::calls::{Call, CallSpec, RoutineState};
use crate::components::injector::NumberedCall;
use crate::components::network::MAX_ROUND_TRIP;
use crate::components::repeats::{CallClass, CallIdentity};
use crate::components::routines::Prediction;
use crate::components::termination::{TimerKind, Trigger};
use crate::engine::Engine;
use crate::ids::TaskId;

/// A task that makes this many repeated calls without sleeping is a loop that has no timer.
const MIN_BUSY_CALLS: u32 = 64;

/// Returns a number that stays the same while nothing happens that a call to `service`, or to any node
/// if it is `None`, could observe.
pub fn get_epoch(engine: &Engine, service: Option<usize>) -> u64 {
    engine.repeats.get_epoch(service.map(|index| engine.services[index].effect_count))
}

/// Returns the digest of [`CallIdentity::site`].
pub fn identify_site(
    engine: &Engine,
    caller: IncarnationId,
    spec: &CallSpec,
    service: Option<usize>,
) -> Digest {
    let mut site = Digest::new().mix(spec.call_site);
    (engine.get_replica_name(caller), spec.point.callee, spec.point.operation).hash(&mut site);
    // The paths of HTTP requests are not bounded in number, as tables and topics are.
    spec.point.object.filter(|_| service.is_some()).hash(&mut site);
    site
}

/// Numbers the first call of `request` at `site` long after the last change. The code that handles its failure may act
/// differently on rows of that age, as a collector does that takes an error for an empty list.
pub fn number_idle_poll(
    engine: &mut Engine,
    caller: IncarnationId,
    spec: &CallSpec,
    (site, request): (Digest, Digest),
) -> Option<NumberedCall> {
    let is_point = engine.termination.is_long_idle(engine.now)
        && spec.kind != CallKind::Incidental
        && engine.injector.needs_points()
        && engine.repeats.record_idle_poll(site.value(), request.value());
    if !is_point {
        return None;
    }
    let point = Point { operation: Point::IDLE, object: Some(spec.point.operation), ..spec.point };
    engine.injector.number_repeat(engine.get_replica_name(caller), point, true)
}

/// Identifies a call of the current task, given the digests of its `site` and its `request`. Also returns whether it
/// repeats a call of the previous round of an unchanged polling loop.
pub fn identify_call(
    engine: &mut Engine,
    caller: IncarnationId,
    site: Digest,
    service: Option<usize>,
    request: Digest,
) -> (CallIdentity, bool) {
    let (now, epoch) = (engine.now, get_epoch(engine, service));
    let task = engine.cluster.get_task_mut(caller, engine.context.task);
    let polling_loop = engine.loops.find(engine.context.polling_loop);
    let is_unchanged =
        polling_loop.is_some_and(|state| state.match_call(request.mix(task.lineage).value()));
    if task.last_response_at < now && !is_unchanged {
        task.start_round(now);
    }
    // A request that may hold a timestamp or a random token is compared by its site alone.
    let is_varying = task.varied_at >= Some(task.woke_at);
    let key = if is_varying { site } else { request }.mix(task.lineage).value();
    (CallIdentity { key, site: site.value(), epoch, round: task.round_started_at }, is_unchanged)
}

/// Predicts whether `request`, which the current task is about to send to `callee`, is a repeat.
pub fn predict_repeat(
    engine: &mut Engine,
    caller: IncarnationId,
    callee: Name,
    identity: CallIdentity,
    request: &dyn Message,
) -> (bool, RoutineState) {
    let task = engine.cluster.get_task_mut(caller, engine.context.task);
    let mut is_repeat = engine.repeats.is_repeat(identity, task.progressed_at..task.woke_at);
    let mut routine = RoutineState::default();
    if engine.termination.listed_timers.is_some()
        && let Some(request) = request.mask()
    {
        engine.routines.set_generation(engine.repeats.get_generation());
        let (key, prediction) = engine.routines.record_request(identity.site, request, engine.now);
        routine.key = Some(key);
        if matches!(prediction, Prediction::Seen | Prediction::Routine(_)) {
            routine.seen_in = Some(engine.repeats.get_generation());
        }
        match prediction {
            Prediction::Unseen => is_repeat = false,
            Prediction::Routine(is_early) => {
                // An idle poll is no point at any precision, unless its response keeps changing.
                if is_early && (!is_repeat || engine.routines.has_varying_result(key)) {
                    routine.numbered = number_routine_call(engine, caller, callee);
                }
                (is_repeat, routine.is_predicted) = (true, true);
            }
            _ => {}
        }
    }
    let task = engine.cluster.get_task_mut(caller, engine.context.task);
    task.repeat_count = if is_repeat { task.repeat_count.saturating_add(1) } else { 0 };
    (is_repeat, routine)
}

/// Records one of the first rounds of a routine call, which only the reference lists as points.
fn number_routine_call(
    engine: &mut Engine,
    caller: IncarnationId,
    callee: Name,
) -> Option<NumberedCall> {
    let is_reference = engine.termination.is_reference();
    engine.usage.skips_routine_calls |= !is_reference;
    engine.termination.extend_horizon(engine.now);
    let point = Point { callee, operation: Point::REPEAT, object: None };
    engine.injector.number_repeat(engine.get_replica_name(caller), point, is_reference)
}

/// Returns whether the request of the call `id` has had this masked result before.
fn record_masked_result(
    engine: &mut Engine,
    id: CallId,
    class: CallClass,
    response: Option<&dyn Message>,
    response_hash: u64,
) -> bool {
    let call = &mut engine.calls[id];
    let Some(key) = call.routine.key else { return false };
    let masked = response.filter(|response| !response.is_error()).and_then(Message::mask);
    engine.routines.set_generation(engine.repeats.get_generation());
    let is_known = engine.routines.record_result(
        key,
        masked.map(|masked| (masked.without_times, response_hash)),
        class == CallClass::Write,
    );
    if !is_known && call.routine.seen_in.take().is_some() && call.numbered.is_some() {
        engine.termination.record_unconfirmed_change(engine.now);
    }
    is_known
}

/// Returns whether a call has been seen with the same content, and no fault has been injected since.
fn is_seen(engine: &Engine, routine: RoutineState) -> bool {
    routine.seen_in == Some(engine.repeats.get_generation())
}

/// Ends the run of repeats of a `task` that makes a new call in `epoch`. The first rounds of a process
/// interleave with its start-up, so its repeats become points only after a jump.
pub fn end_round(
    engine: &mut Engine,
    caller: IncarnationId,
    task: Option<TaskId>,
    epoch: Option<u64>,
) {
    if engine.injector.needs_points() {
        let (owner, node) =
            (get_round_owner(engine, caller, task), engine.get_replica_name(caller));
        let epoch = epoch.filter(|_| {
            engine.termination.listed_timers.is_none() || engine.termination.has_jumped()
        });
        engine.mispredictions.end_round(owner, node, epoch, &mut engine.injector);
    }
}

/// Makes a new call an injection point, or the one that it has been `assigned`. Unless it has been seen, it is a
/// change for the termination rule.
pub fn number_call(
    engine: &mut Engine,
    caller: IncarnationId,
    spec: &CallSpec,
    routine: RoutineState,
    assigned: Option<NumberedCall>,
) -> NumberedCall {
    count_call(engine);
    if is_seen(engine, routine) {
        engine.termination.extend_horizon(engine.now);
    } else {
        engine.termination.record_unconfirmed_change(engine.now);
    }
    // For a process, the result shows whether the call is periodic.
    if engine.termination.listed_timers.is_none() {
        engine.termination.confirm_suspect();
    }
    engine.network.mark_used(spec.connection);
    let node = engine.get_replica_name(caller);
    assigned.unwrap_or_else(|| engine.injector.number_call(node, spec.point, spec.names_object))
}

/// Numbers a call whose result has shown that it is not a repeat.
pub fn promote_call(engine: &mut Engine, id: CallId) {
    let call = &engine.calls[id];
    if call.numbered.is_none() && !call.is_duplicate() {
        let Call { caller, task, spec, routine, service, sent_at, .. } = *call;
        // A call that a service has blocked was a repeat when it was sent.
        let has_blocked = service.is_some() && engine.now - sent_at > MAX_ROUND_TRIP;
        let owner = get_round_owner(engine, caller, task);
        let sent = engine.mispredictions.take_call(owner, id).filter(|_| !has_blocked);
        end_round(engine, caller, task, sent.as_ref().map(|sent| sent.epoch));
        let numbered = number_call(engine, caller, &spec, routine, None);
        engine.calls[id].numbered = Some(numbered);
        if let Some(sent) = sent {
            engine.mispredictions.record_new_result(sent, numbered, &mut engine.injector);
        }
    }
}

/// Records the result of a call: its `response` and the hash of that, unless it is lost. Returns whether
/// the call is new.
pub fn classify_result(
    engine: &mut Engine,
    id: CallId,
    class: CallClass,
    response: Option<(&dyn Message, u64)>,
) -> bool {
    let (response, response_hash) =
        (response.map(|entry| entry.0), response.map_or(0, |entry| entry.1));
    let is_known = record_masked_result(engine, id, class, response, response_hash);
    let call = &mut engine.calls[id];
    call.has_effect = class == CallClass::Write;
    engine.termination.calls.has_loss |= class == CallClass::Lost;
    if call.spec.kind == CallKind::Incidental && class != CallClass::Write {
        // A loop that reconnects may count its attempts.
        if class == CallClass::Lost && engine.termination.listed_timers.is_some() {
            let shape = Digest::of(&(call.spec.point.callee, engine.injector.has_outage()));
            engine.termination.calls.record_poll(shape);
        }
        return false;
    }
    let Call { identity, caller, task, service, request_digest, uncounted_size, .. } = *call;
    let (is_numbered, is_duplicate) = (call.numbered.is_some(), call.is_duplicate());
    let shape = Digest::of(&(call.spec.call_site, call.spec.point.operation, class));
    let (point, polling_loop) = (call.spec.point, engine.waits.get_loop(call.wait));
    let (mut is_new, mut differs) = (false, false);
    let has_effect = engine.termination.listed_timers.is_some()
        && (class != CallClass::Read || !engine.repeats.has_same_response(identity, response_hash));
    let is_as_expected = call.is_unchanged
        && class == CallClass::Read
        && engine
            .loops
            .find(polling_loop)
            .is_some_and(|state| state.matches_response(identity.key, response_hash));
    if !(is_as_expected || is_known && call.routine.is_predicted) {
        if std::mem::take(&mut call.is_unchanged) {
            invalidate_round(engine, polling_loop);
        }
        (differs, is_new) =
            engine.repeats.record_result(identity, (class, response_hash), is_numbered, engine.now);
        engine.usage.exhausts_allowance |= differs && !is_new;
        if differs && is_new && !is_duplicate {
            engine.cluster.get_task_mut(caller, task).progressed_at = engine.now;
            promote_call(engine, id);
        }
    }
    if class == CallClass::Write {
        count_bytes(engine, uncounted_size);
    }
    if is_new {
        if !is_known {
            engine.routines.record_novelty();
        }
        if !engine.repeats.is_periodic(identity, class) {
            engine.termination.confirm_suspect();
        }
        if has_effect {
            engine.termination.record_effect();
        }
        engine.repeats.record_new_call(shape, engine.termination.listed_timers.is_some());
    } else if engine.termination.listed_timers.is_some() {
        if class != CallClass::Lost {
            engine.termination.calls.record_poll(shape);
        }
    } else if let Some((key, _)) = engine.cluster.get_task_mut(caller, task).timer {
        let writes = class == CallClass::Write || service.is_none();
        let values = request_digest.mix(response_hash).value();
        engine.termination.record_repeated_call(key, shape, values, writes);
        if differs && class != CallClass::Lost {
            engine.termination.record_varying_call(key);
        }
    }
    if class == CallClass::Lost {
        // Each call may have its own limit on attempts, which fail much faster in an outage than in a partition.
        let has_outage = engine.injector.has_outage();
        let is_audited = !is_new && (has_outage || engine.termination.listed_timers.is_some());
        let retry_shape = is_audited.then(|| Digest::of(&(shape, point, has_outage)));
        engine.termination.calls.record_lost_request(Digest::of(&point), retry_shape);
    }
    is_new
}

/// Records that the caller of `id` gets an error. An audit of processes takes seconds, so for them this counts only
/// if the call had an effect, which a late retry would repeat.
pub fn record_failure(engine: &mut Engine, id: CallId) {
    let Call { spec, has_effect, .. } = engine.calls[id];
    if has_effect || engine.termination.listed_timers.is_none() {
        let shape = Digest::of(&(spec.call_site, spec.point.operation, has_effect));
        engine.termination.calls.record_failure(shape);
    }
}

/// Records a change to rows that an invariant reads.
pub fn record_visible_change(engine: &mut Engine) {
    engine.repeats.behavior = engine.repeats.behavior.wrapping_add(1);
    engine.repeats.reset_allowances();
    engine.termination.record_visible_change(engine.now);
    engine.mispredictions.record_visible_change(&mut engine.injector);
}

/// Returns what the `leg` of a call that ends at `end` means to the termination rule.
pub fn classify_leg(engine: &mut Engine, id: CallId, leg: CallPhase, end: Time) -> Trigger {
    let call = &engine.calls[id];
    let is_point = call.numbered.or(call.routine.numbered).is_some();
    if is_point && !is_seen(engine, call.routine) || call.is_duplicate() {
        return Trigger::OneOff;
    }
    let task = engine.cluster.get_task_mut(call.caller, call.task);
    if leg == CallPhase::After && task.repeat_count >= MIN_BUSY_CALLS {
        let key = engine.cluster.make_timer_key(call.caller, call.task, call.spec.call_site);
        return Trigger::Timer { key, duration: end - engine.now, kind: TimerKind::Unchanged };
    }
    // The only timer of a process that the engine has is its restart, which starts no loop of calls.
    Trigger::Leg(
        task.timer.map(|(key, _)| key).filter(|_| engine.termination.listed_timers.is_none()),
    )
}
