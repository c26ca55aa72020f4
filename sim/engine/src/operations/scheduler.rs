//! Advances simulated time, and applies the termination rule.
//!
//! Whenever no task can run, a back end calls [`plan_advance`], lets its own clock advance, and
//! reports the result with [`finish_advance`] or [`handle_external_timer`].

use crashpoint_core::Time;

use super::calls::receive_request;
use super::checking::{has_outstanding_work, has_violation};
use super::connections::{heal_network, receive_close};
use super::faults::{inject_at_idle_callers, step_service};
use super::invalidation::{invalidate_loops, invalidate_memory};
use super::nodes::resume;
use super::shutdown::{deliver_signal, end_grace_period, finish_exit};
use super::transport::{cancel_handler, receive_outcome, time_out_call};
use super::waits::complete_wait;
use crate::command::Command;
use crate::components::cluster::Cluster;
use crate::components::event_queue::EventQueue;
use crate::components::limits::YEAR;
use crate::components::services::ServiceTable;
use crate::components::termination::ListedTimer;
use crate::components::termination::{Decision, Schedule, Trigger};
use crate::components::waits::{WaitOutput, WaitTable};
use crate::engine::Engine;
use crate::error::RunError;
use crate::event::Event;

/// How far the back end lets time pass.
#[derive(Clone, Copy)]
pub struct Advance {
    /// Its clock first jumps to this time, at which all of its earlier timers fire together.
    pub jump_to: Option<Time>,
    /// Its clock then runs until this time, or until one of its own timers fires.
    pub until: Time,
    /// Whether an event is due at `until`.
    has_event: bool,
}

/// Tells the termination rule of the back end's pending timers. A back end that can list them calls this
/// before each [`plan_advance`].
pub fn list_external_timers(engine: &mut Engine, timers: Vec<ListedTimer>) {
    engine.termination.set_listed_timers(timers, engine.now);
}

/// Returns whether the engine has no pending event.
pub fn is_quiet(engine: &mut Engine) -> bool {
    find_next_event(engine).is_none()
}

/// Returns how far time passes next, or `None` if the run is over.
pub fn plan_advance(engine: &mut Engine) -> Option<Advance> {
    if let Err(error) = engine.limits.count_step(engine.termination.get_last_change_time()) {
        engine.stop(error);
    }
    if engine.termination.has_too_many_suspects()
        || engine.termination.ends_at_violation() && has_violation(engine, false)
    {
        engine.stop(RunError::EndlessChanges);
    }
    inject_at_idle_callers(engine);
    if engine.error.is_some() {
        return None;
    }
    find_advance(engine).or_else(|| {
        (engine.termination.can_wait_for_late_work() && has_outstanding_work(engine)).then(
            || {
                engine.termination.wait_for_late_work();
                find_advance(engine)
            },
        )?
    })
}

fn find_advance(engine: &mut Engine) -> Option<Advance> {
    if engine.termination.take_restore_request() {
        let (termination, now) = (&engine.termination, engine.now);
        engine.events.update_schedules(|schedule| termination.restore(schedule, now));
        engine.services.update_schedules(|schedule| termination.restore(schedule, now));
    }
    let due_at = loop {
        let Some((next, service)) = find_next_event(engine) else { break None };
        let Engine { termination, events, cluster, waits, services, .. } = engine;
        match (termination.decide(next, || list_pending(events, cluster, waits, services)), service)
        {
            (Decision::Fire, _) => break Some(next.at),
            (Decision::Stop, _) => return None,
            (Decision::Postpone(at), Some(service)) => services.postpone_deadline(service, at),
            (Decision::Postpone(at), None) => events.postpone_first(at),
        }
    };
    if engine.external_clock.has_timers {
        return plan_external_advance(engine, due_at);
    }
    engine.external_clock.target = due_at?;
    Some(Advance { jump_to: None, until: due_at?, has_event: true })
}

fn plan_external_advance(engine: &mut Engine, due_at: Option<Time>) -> Option<Advance> {
    let Engine {
        termination, events, cluster, waits, services, external_clock: clock, now, ..
    } = engine;
    let until = due_at.or((!clock.is_exhausted).then(|| *now + YEAR))?;
    let jump_to = match termination.decide_external_jump(
        *now,
        until,
        list_pending(events, cluster, waits, services),
    ) {
        Decision::Fire => None,
        Decision::Postpone(at) => Some(at),
        Decision::Stop => return None,
    };
    (clock.target, clock.has_fired, clock.requested_at) =
        (until, false, jump_to.is_none().then_some(*now));
    Some(Advance { jump_to, until, has_event: due_at.is_some() })
}

/// Time has passed as specified by `advance`, with no external timer. Executes the event that is due.
pub fn finish_advance(engine: &mut Engine, advance: Advance) {
    if !advance.has_event {
        engine.external_clock.is_exhausted = true;
        return;
    }
    engine.now = engine.now.max(advance.until);
    let Some((schedule, service)) = find_next_event(engine) else { return };
    engine.termination.record_event(schedule, engine.now);
    match service {
        Some(service) => {
            engine.services.set_deadline(service, None, engine.now);
            step_service(engine, service, |model, step| model.tick(step));
        }
        None => {
            let event = engine.events.pop();
            execute_event(engine, event, schedule.trigger);
        }
    }
}

/// Executes the next event if it is due by `time`. Returns whether there was one.
pub fn execute_event_due_by(engine: &mut Engine, time: Time) -> bool {
    let due_at = find_next_event(engine)
        .map(|(next, _)| next.at)
        .filter(|at| *at <= time && engine.error.is_none());
    due_at
        .map(|until| finish_advance(engine, Advance { jump_to: None, until, has_event: true }))
        .is_some()
}

fn execute_event(engine: &mut Engine, event: Event, trigger: Trigger) {
    match event {
        Event::RequestArrives(call) => receive_request(engine, call),
        Event::ResponseArrives(call) => receive_outcome(engine, call),
        Event::CallTimesOut(call) => time_out_call(engine, call),
        Event::CallerDisconnects(call) => cancel_handler(engine, call),
        Event::TimerFires(id) | Event::UnchangedRound(id, _) => {
            if let (Trigger::Timer { key, .. }, Some(wait)) =
                (trigger, engine.waits.get_pending(id))
            {
                engine.cluster.get_task_mut(wait.incarnation, wait.task).timer =
                    Some((key, engine.now));
            }
            complete_wait(engine, id, Ok(WaitOutput::default()));
        }
        Event::Boot(replica) => engine.commands.push(Command::Boot(replica)),
        Event::Resume(incarnation) => resume(engine, incarnation),
        Event::Resumed(incarnation) => invalidate_memory(engine, incarnation),
        Event::ConnectionCloses(connection) => receive_close(engine, connection),
        Event::Heal => heal_network(engine),
        Event::TerminationSignal(incarnation) => deliver_signal(engine, incarnation),
        Event::GracePeriodEnds(incarnation) => end_grace_period(engine, incarnation),
        Event::Exit(incarnation) => finish_exit(engine, incarnation),
    }
}

/// Moves the clock to `reached`, where code that an external timer woke is about to call the engine.
pub fn synchronize_clock(engine: &mut Engine, reached: Time) {
    engine.now = engine.now.max(reached.min(engine.external_clock.target));
    if !std::mem::replace(&mut engine.external_clock.has_fired, true) {
        engine.termination.record_external_timer(engine.now);
    }
}

/// One of the back end's own timers has fired at `reached`, before the end of the advance.
pub fn handle_external_timer(engine: &mut Engine, reached: Time) {
    if let Some(requested_at) = engine.external_clock.requested_at
        && engine.termination.listed_timers.is_none()
    {
        // The back end does not expose its timers, but one of them was at least this long.
        engine.timeouts.record_sleep(reached - requested_at, engine.settings.longest_stall);
    }
    synchronize_clock(engine, reached);
    // The back end does not say which node ran.
    invalidate_loops(engine, |_| true);
}

/// Returns the earliest event, and the index of its service if it is a service's deadline.
fn find_next_event(engine: &mut Engine) -> Option<(Schedule, Option<usize>)> {
    let event = engine.events.peek(|event| is_active(event, &engine.cluster, &engine.waits));
    match engine.services.get_next_deadline() {
        Some((deadline, service)) if event.is_none_or(|event| deadline.at <= event.at) => {
            Some((deadline, Some(service)))
        }
        _ => Some((event?, None)),
    }
}

fn list_pending(
    events: &EventQueue<Event>,
    cluster: &Cluster,
    waits: &WaitTable,
    services: &ServiceTable,
) -> impl Iterator<Item = Schedule> {
    events.list_schedules(|event| is_active(event, cluster, waits)).chain(services.list_deadlines())
}

/// An event that no longer applies must not keep the run going or move its clock.
fn is_active(event: Event, cluster: &Cluster, waits: &WaitTable) -> bool {
    let find_wait = |id| waits.get_pending(id).filter(|wait| cluster[wait.incarnation].is_alive);
    match event {
        Event::TimerFires(id) => find_wait(id).is_some(),
        Event::UnchangedRound(id, generation) => {
            find_wait(id).is_some_and(|wait| wait.generation == generation)
        }
        Event::TerminationSignal(id) | Event::GracePeriodEnds(id) | Event::Exit(id) => {
            cluster[id].is_alive
        }
        _ => true,
    }
}
