//! The sleeps, timeouts and clocks of nodes.

use std::time::{Duration, SystemTime};

use crashpoint_core::{IncarnationId, Time};
use crashpoint_reports::EventKind;
use crashpoint_reports::text::format_duration;

use super::faults::inject_at_clock;
use super::invalidation::{invalidate_current_round, schedule_timer};
use super::recording::record_node_event;
use super::waits::create_wait;
use crate::engine::Engine;
use crate::ids::WaitId;

/// Returns a wait that completes after `duration`.
pub fn start_sleep(
    engine: &mut Engine,
    incarnation: IncarnationId,
    duration: Duration,
    call_site: u64,
) -> WaitId {
    engine.timeouts.record_sleep(duration, engine.settings.longest_stall);
    // An unchanged round is executed in one instant, which a round that sleeps cannot be.
    invalidate_current_round(engine);
    start_timer(engine, incarnation, duration, call_site)
}

/// Like [`start_sleep`], for a timer that limits other work. A search tries stalls that exceed it.
pub fn start_timeout(
    engine: &mut Engine,
    incarnation: IncarnationId,
    duration: Duration,
    call_site: u64,
) -> WaitId {
    engine.timeouts.record_timeout(duration);
    start_timer(engine, incarnation, duration, call_site)
}

fn start_timer(
    engine: &mut Engine,
    incarnation: IncarnationId,
    duration: Duration,
    call_site: u64,
) -> WaitId {
    let wait = create_wait(engine, incarnation);
    let key = engine.cluster.make_timer_key(incarnation, engine.context.task, call_site);
    engine.termination.record_timer_start(key, engine.now);
    engine.repeats.record_timer_start(key.site);
    schedule_timer(engine, wait, key, engine.now + duration, duration);
    wait
}

/// Has the search try stalls that exceed `duration`, a timeout that the engine does not run.
pub fn declare_timeout(engine: &mut Engine, duration: Duration) {
    if !duration.is_zero() {
        engine.timeouts.record_timeout(duration);
    }
}

/// Like [`declare_timeout`], for a lease that the user declares. No number of other timeouts displaces it.
pub fn declare_lease(engine: &mut Engine, duration: Duration) {
    engine.timeouts.record_lease(duration);
}

/// Records in the trace that a timeout of `duration` has expired.
pub fn record_expired_timeout(engine: &mut Engine, incarnation: IncarnationId, duration: Duration) {
    let make_text = || format!("stops waiting after {}", format_duration(duration));
    record_node_event(engine, incarnation, EventKind::Error, make_text);
}

/// Returns the time by which a client library measures durations. It is never skewed.
pub fn read_monotonic_clock(engine: &mut Engine) -> Time {
    engine.termination.record_clock_read();
    engine.now
}

/// Returns the wall clock of a replica. Its first read is the point at which a skew is injected.
pub fn read_wall_clock(engine: &mut Engine, incarnation: IncarnationId) -> SystemTime {
    let now = read_monotonic_clock(engine);
    engine.usage.reads_clock = true;
    let task = engine.cluster.get_task_mut(incarnation, engine.context.task);
    task.varied_at = Some(now);
    if let Some((key, _)) = task.timer {
        engine.termination.record_wall_clock_read(key);
    }
    invalidate_current_round(engine);
    if !std::mem::replace(&mut engine.cluster.get_replica_mut(incarnation).has_read_clock, true) {
        inject_at_clock(engine, incarnation);
    }
    let replica = engine.cluster.get_replica(incarnation);
    now.to_system() + replica.clock_lead - replica.clock_lag
}
