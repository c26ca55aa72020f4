//! Wakes the polling loops whose next round might differ from their last.

use std::time::Duration;

use crashpoint_core::model::ResourceMask;
use crashpoint_core::{IncarnationId, Time};

use crate::components::limits::YEAR;
use crate::components::loops::{PollingLoop, find_round_start};
use crate::components::termination::{TimerKey, TimerKind, Trigger};
use crate::engine::Engine;
use crate::event::Event;
use crate::ids::{LoopId, WaitId};

/// A timer of this duration or more never fires.
const INFINITE_DURATION: Duration = YEAR.saturating_mul(100);

/// Completes `wait` at `at`, as a timer that was set for `duration`.
pub fn schedule_timer(
    engine: &mut Engine,
    wait: WaitId,
    key: TimerKey,
    at: Time,
    duration: Duration,
) {
    if duration < INFINITE_DURATION {
        let trigger = Trigger::Timer { key, duration, kind: TimerKind::Plain };
        engine.events.push_with_trigger(at, Event::TimerFires(wait), trigger);
    }
}

pub fn invalidate_loops(engine: &mut Engine, filter: impl Fn(&PollingLoop) -> bool) {
    for id in engine.loops.invalidate(filter) {
        resume_loop(engine, id);
    }
}

/// Code other than an unchanged round ran in `incarnation`, and may have changed its memory.
pub fn invalidate_memory(engine: &mut Engine, incarnation: IncarnationId) {
    for id in engine.loops.invalidate_incarnation(incarnation) {
        resume_loop(engine, id);
    }
}

/// The round of `polling_loop` did something whose outcome the engine cannot predict.
pub fn invalidate_round(engine: &mut Engine, polling_loop: Option<LoopId>) {
    if let Some(incarnation) = engine.loops.find(polling_loop).map(|state| state.incarnation) {
        invalidate_memory(engine, incarnation);
    }
}

pub fn invalidate_current_round(engine: &mut Engine) {
    invalidate_round(engine, engine.context.polling_loop);
}

pub fn invalidate_resources(engine: &mut Engine, service: usize, resources: ResourceMask) {
    if resources != ResourceMask::default() {
        invalidate_loops(engine, |state| state.has_read(service, resources));
    }
}

/// A fault has started or ended, so no earlier result predicts a later one.
pub fn invalidate_all(engine: &mut Engine) {
    engine.repeats.record_disturbance();
    invalidate_loops(engine, |_| true);
}

/// Tells the termination rule of the rounds that the loop skipped, if it is parked.
pub fn unpark_loop(engine: &mut Engine, id: LoopId) {
    if let Some(state) = engine.loops.find(Some(id))
        && let Some(parked_at) = state.parked_at.take()
    {
        engine.termination.record_skipped_rounds(state.key, engine.now - parked_at, false);
    }
}

/// Ends the unchanged state. The next round starts when it would have in exact time.
fn resume_loop(engine: &mut Engine, id: LoopId) {
    unpark_loop(engine, id);
    let state = engine.loops.get_mut(id);
    let PollingLoop { key, period, .. } = *state;
    if let (Some(since), Some(wait)) = (state.unchanged_since.take(), state.wait.take())
        && let Some(pending) = engine.waits.get_mut(wait)
    {
        pending.generation += 1;
        let at = find_round_start(since, period, engine.now.max(Time(since.0 + 1)));
        schedule_timer(engine, wait, key, at, period);
    }
}
