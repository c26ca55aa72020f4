//! One run that the user chooses, by its faults or by its seed.

use std::cell::LazyCell;

use crashpoint_core::Mistake;
use crashpoint_core::faults::{self, CallPhase, Fault, Point};
use crashpoint_engine::{Pacing, Precision, RunResult, TraceLevel};
use crashpoint_reports::{Case, InjectionPoint, Run};

use crate::audit::resolve_runner;
use crate::fault_names::{normalize_case, validate_faults};
use crate::plan::Plan;
use crate::report::{build_report, make_inconclusive_report};
use crate::reproduce::parse_plan;
use crate::runner::with_runner;
use crate::seeds::{SeededSearch, count_points};
use crate::target::Target;
use crate::watchdog::without_logging;

/// Runs the base workload with exactly `faults`. A fault that never fires is an error.
pub fn run_faults(target: &Target, faults: &[Fault]) -> Result<Run, Mistake> {
    run_plan(target, Plan::from_faults(faults)?)
}

/// Runs the faults of `case` on its workload and with its timing. Also returns every injection point of
/// that run, both before and after its faults, for a diagram.
pub fn inspect_case(target: &Target, case: &Case) -> Result<(Run, Vec<InjectionPoint>), Mistake> {
    let plan = parse_plan(target, case)?;
    // A run that has stopped with an error has no points to offer.
    Ok((run_plan(target, plan.clone())?, list_injection_points(target, plan).unwrap_or_default()))
}

fn run_plan(target: &Target, plan: Plan) -> Result<Run, Mistake> {
    let run = with_runner(target, None, move |runner| {
        let plan = normalize_case(runner, plan);
        let runner = &resolve_runner(runner, &plan, None);
        let result = runner.run(&plan, TraceLevel::Full);
        validate_faults(runner.target, &plan, &result)?;
        Ok(build_report(runner, &plan, result, None).run)
    });
    run.unwrap_or_else(|reason| Ok(make_inconclusive_report(target, &reason).run))
}

/// Executes the run that a search with all kinds of fault makes for `seed`.
pub fn run_seed(target: &Target, seed: u64) -> Run {
    let report = with_runner(target, None, move |runner| {
        let (target, base) = (
            runner.target,
            without_logging(|| runner.run(&Plan::default(), TraceLevel::InjectionPoints)),
        );
        let (durations, point_count) = (
            &target.choose_durations(&base.timeouts, &base.timeouts),
            count_points(&base.injection_points),
        );
        let seeded =
            SeededSearch { target, root: None, kinds: target.get_kinds(), durations, point_count };
        let (plan, sampler) = seeded.make_plan(seed)?;
        let runner = &resolve_runner(runner, &plan, Some(&sampler));
        let (result, _) = runner.run_sampled(&plan, Some(&sampler), TraceLevel::Full);
        Ok(build_report(runner, &plan, result, Some(seed)))
    });
    report.flatten().unwrap_or_else(|reason| make_inconclusive_report(target, &reason)).run
}

/// Returns every fault that a search would try after `faults`, in the order of their calls.
pub fn list_next_faults(target: &Target, faults: &[Fault]) -> Result<Vec<Fault>, Mistake> {
    let points =
        list_faults_by_point(target, Plan::from_faults(faults)?, RunResult::get_remaining_points)?;
    Ok(points.into_iter().flat_map(|(_, faults)| faults).collect())
}

fn list_injection_points(target: &Target, plan: Plan) -> Result<Vec<InjectionPoint>, Mistake> {
    let (mut points, mut skews) = (Vec::<InjectionPoint>::new(), Vec::new());
    for (faults::InjectionPoint { selector, phase, .. }, faults) in
        list_faults_by_point(target, plan, |result| &result.injection_points)?
    {
        let (node, point, after) =
            (selector.node.to_string(), selector.format_call(), phase != CallPhase::Before);
        let faults: Vec<_> = faults.iter().map(Fault::to_string).collect();
        // A diagram has one gap for both the `After` and the `Idle` phase of a call.
        match points
            .iter_mut()
            .rfind(|known| (&known.node, &known.point, known.after) == (&node, &point, after))
        {
            _ if selector.point == Point::CLOCK => skews.push((node, faults)),
            Some(known) => known.faults.extend(faults),
            None => points.push(InjectionPoint { node, point, after, faults }),
        }
    }
    // A skew belongs to no call, so it is offered at its node's first.
    for (node, faults) in skews {
        let index = points.iter().position(|point| point.node == node).unwrap_or(0);
        if let Some(point) = points.get_mut(index) {
            point.faults.extend(faults);
        }
    }
    Ok(points)
}

/// Returns the points that `select` picks from the run of `plan`, each with the faults tried there.
fn list_faults_by_point(
    target: &Target,
    plan: Plan,
    select: fn(&RunResult) -> &[faults::InjectionPoint],
) -> Result<Vec<(faults::InjectionPoint, Vec<Fault>)>, Mistake> {
    let points = with_runner(target, None, move |runner| {
        let plan = normalize_case(runner, plan);
        let (target, mut runner) = (runner.target, resolve_runner(runner, &plan, None));
        runner.pacing.prevents_parking = plan.faults.is_empty();
        let [base, result] = [&plan.with_faults(&[]), &plan]
            .map(|plan| without_logging(|| runner.run(plan, TraceLevel::Full)));
        if let Some(error) = &result.error {
            return Err(Mistake::new(error));
        }
        validate_faults(target, &plan, &result)?;
        let (kinds, durations) =
            (target.get_kinds(), target.choose_durations(&base.timeouts, &result.timeouts));
        let add_faults = |point: &faults::InjectionPoint| {
            let mut faults = Vec::new();
            kinds.iter().for_each(|kind| {
                point.for_each_fault(kind, &durations, |fault| faults.push(fault))
            });
            (point.clone(), faults)
        };
        // At a lower precision, a loop with a limit on its rounds can last until it is an idle poll.
        let reference = LazyCell::new(|| {
            let pacing = Pacing { precision: Precision::Full, ..runner.pacing.clone() };
            without_logging(|| runner.execute_at(&plan, &pacing, TraceLevel::InjectionPoints))
        });
        let exists = |point: &&faults::InjectionPoint| {
            !point.selector.is_idle_poll()
                || reference.injection_points.iter().any(|other| other.selector == point.selector)
        };
        Ok(select(&result).iter().filter(exists).map(add_faults).collect())
    });
    points.map_err(Mistake::new).flatten()
}
