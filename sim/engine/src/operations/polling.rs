//! The rounds of the polling loops that nodes declare. The engine can park such a loop while it is idle.

use std::time::Duration;

use crashpoint_core::{IncarnationId, Time};

use super::invalidation::{invalidate_loops, invalidate_memory, schedule_timer, unpark_loop};
use crate::components::loops::{PollingLoop, find_round_start};
use crate::components::termination::{TimerKind, Trigger};
use crate::engine::Engine;
use crate::event::Event;
use crate::ids::{LoopId, WaitId};

/// Registers a loop of the current task, which sleeps for `period` between rounds.
pub fn open_loop(
    engine: &mut Engine,
    incarnation: IncarnationId,
    period: Duration,
    call_site: u64,
) -> LoopId {
    let key = engine.cluster.make_timer_key(incarnation, engine.context.task, call_site);
    engine.loops.insert(incarnation, period, key)
}

/// Removes the loop `id`.
pub fn close_loop(engine: &mut Engine, id: LoopId) {
    unpark_loop(engine, id);
    if let Some(state) = engine.loops.remove(id) {
        // The code that follows the loop may change what other loops read.
        invalidate_memory(engine, state.incarnation);
    }
}

/// Starts a round. While it executes, the back end sets `id` in [`Engine::context`].
pub fn start_round(engine: &mut Engine, id: LoopId) {
    engine.loops.get_mut(id).start_round();
}

/// Ends a round, and returns the wait for the next.
pub fn end_round(engine: &mut Engine, id: LoopId) -> WaitId {
    let state = engine.loops.get_mut(id);
    let PollingLoop { sequence, incarnation, period, key, is_invalidated, reads_clock, .. } =
        *state;
    let is_repeat = state.repeats_previous_round();
    if !is_repeat {
        // It has read something new, and may have stored that where the node's other loops read it.
        invalidate_loops(engine, |other| {
            other.incarnation == incarnation && other.sequence != sequence
        });
    }
    engine.timeouts.record_sleep(period, engine.settings.longest_stall);
    let (wait, now) = (engine.waits.insert(incarnation, engine.context.task, Some(id)), engine.now);
    if is_invalidated {
        schedule_timer(engine, wait, key, now + period, period);
        return wait;
    }
    let state = engine.loops.get_mut(id);
    let has_repeated = is_repeat && state.unchanged_since.is_some();
    let since = *state.unchanged_since.get_or_insert(now);
    state.wait = Some(wait);
    if has_repeated && !reads_clock && engine.termination.allows_parking() {
        state.parked_at = Some(now);
    } else {
        let trigger = Trigger::Timer { key, duration: period, kind: TimerKind::Unchanged };
        let at = find_round_start(since, period, Time(now.0 + 1));
        engine.events.push_with_trigger(at, Event::UnchangedRound(wait, 0), trigger);
    }
    wait
}
