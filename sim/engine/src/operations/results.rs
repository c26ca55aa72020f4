//! Builds the result of a run that is over.

use crashpoint_core::checker::{Gauge, InvariantResult};
use crashpoint_core::{Measures, Name};
use crashpoint_reports::text::{format_count, format_duration};
use smallvec::SmallVec;

use super::checking::{has_violation, stop_uncheckable};
use crate::components::calls::Call;
use crate::components::injector::InjectionReport;
use crate::components::monitor::NO_PANICS;
use crate::components::network::NETWORK_TIMEOUT;
use crate::components::termination::HORIZON;
use crate::components::trace::Trace;
use crate::engine::Engine;
use crate::error::RunError;
use crate::result::RunResult;
use crate::usage::Usage;

/// Evaluates the invariants, and returns the result. `gauges` are ignored at `TraceLevel::Verdict`.
pub fn finish_run(mut engine: Engine, gauges: Vec<Gauge>) -> RunResult {
    let measures = collect_measures(&mut engine, gauges);
    // Below the reference precision, a jump may have passed the job that would have met a deadline.
    let is_reference = engine.termination.is_reference();
    let has_permanent_violation = engine.monitor.has_panic()
        || (is_reference
            || engine.termination.listed_timers.is_some()
            || engine.termination.has_too_many_suspects())
            && has_violation(&engine, is_reference);
    let has_missed_deadline =
        has_permanent_violation && !engine.monitor.has_panic() && !has_violation(&engine, false);
    let invariants = evaluate_invariants(&mut engine);
    let assumptions =
        if engine.injector.lists_points() { list_assumptions(&engine) } else { Vec::new() };
    let trace = engine.trace.take().map(|trace| finish_trace(&engine, trace));
    engine.timeouts.record_timeout(NETWORK_TIMEOUT);
    for service in engine.services.iter() {
        service.model.list_timeouts(&mut |duration| engine.timeouts.record_timeout(duration));
    }
    // A loop that is still parked has skipped all of its later rounds.
    for key in engine.loops.list_parked() {
        engine.termination.record_skipped_rounds(key, HORIZON, true);
    }
    let idle = engine.termination.into_report(engine.repeats.behavior);
    let mispredicted_calls = engine.mispredictions.finish(&mut engine.injector);
    let InjectionReport { fired, unfired, points, next_point_index } =
        engine.injector.into_report();
    RunResult {
        fingerprint: engine.fingerprint.value(),
        call_count: engine.calls.executed_count,
        fired,
        unfired,
        mispredicted_calls,
        injection_points: points,
        next_point_index,
        timeouts: engine.timeouts,
        error: engine.error,
        invariants,
        usage: Usage {
            samples_clock: idle.samples_clock,
            skips_rounds: !idle.signatures.is_empty(),
            ..engine.usage
        },
        idle,
        behavior: engine.repeats.behavior,
        has_permanent_violation,
        has_missed_deadline,
        measures,
        assumptions,
        trace,
    }
}

fn collect_measures(engine: &mut Engine, gauges: Vec<Gauge>) -> Measures {
    let mut measures = Measures::default();
    if engine.injector.lists_points()
        && let Err(cause) = gauges.into_iter().try_for_each(|gauge| gauge(engine, &mut measures))
    {
        engine.stop(RunError::UnmeasurableTotal(cause.into()));
    }
    engine.monitor.checkers.iter().for_each(|checker| checker.measure(engine.now, &mut measures));
    engine.services.iter().for_each(|service| service.model.measure(engine.now, &mut measures));
    engine.monitor.measure(&mut measures);
    measures
}

fn evaluate_invariants(engine: &mut Engine) -> SmallVec<[(Name, InvariantResult); 6]> {
    let has_terminated = engine.error.is_none();
    let mut results: SmallVec<_> =
        engine.monitor.check_panics().map(|result| (NO_PANICS, result)).into_iter().collect();
    for checker in std::mem::take(&mut engine.monitor.checkers) {
        match checker.evaluate(engine, has_terminated) {
            Ok(result) => results.push((checker.name(), result)),
            Err(cause) => stop_uncheckable(engine, checker.name(), cause),
        }
    }
    results
}

fn finish_trace(engine: &Engine, mut trace: Box<Trace>) -> Box<Trace> {
    let replicas = || engine.cluster.replicas.iter();
    trace.hosts = replicas()
        .map(|replica| replica.name)
        .chain(engine.services.iter().map(|service| service.name))
        .collect();
    trace.clients =
        replicas().filter(|replica| replica.node.is_client).map(|replica| replica.name).collect();
    let is_pending = |call: &Call| call.is_serving() && engine.cluster[call.caller].is_alive;
    for id in engine.calls.select(is_pending) {
        trace.record_pending_call(engine.calls[id].trace_index, engine.now);
    }
    trace.finish(engine.now, |id| engine.cluster[id].is_alive);
    // A fault can name a replicated node, which has no lane of its own.
    trace.hosts.extend(
        replicas()
            .filter(|replica| replica.node.name != replica.name)
            .map(|replica| replica.node.name),
    );
    for replica in replicas() {
        let errors = match trace.get_error_count(replica.name) {
            0 => "no error".to_owned(),
            count => format_count(count, "error"),
        };
        trace.status.reported.push(format!("{}: {errors}", replica.name));
    }
    for service in engine.services.iter() {
        let status = service.model.describe().status;
        let add_name = |text| format!("{}: {text}", service.name);
        trace.status.reported.extend(status.reported.into_iter().map(add_name));
        trace.status.actual.extend(status.actual.into_iter().map(add_name));
    }
    trace
}

fn list_assumptions(engine: &Engine) -> Vec<String> {
    let of_services = engine.services.iter().flat_map(|service| {
        let assumptions = service.model.describe().assumptions.into_iter();
        assumptions.map(|text| format!("{}: {text}", service.name))
    });
    let of_nodes = engine.cluster.list_subscribed_nodes().map(|node| {
        let grace_period = format_duration(node.grace_period);
        format!("{}: is killed {grace_period} after the termination signal", node.name)
    });
    of_services.chain(of_nodes).collect()
}
