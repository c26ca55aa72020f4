//! Executes plans on one thread.

use std::sync::Arc;

use crashpoint_core::Name;
use crashpoint_engine::{
    FaultSampler, Pacing, Precision, RunError, RunRequest, RunResult, TraceLevel,
};

use crate::backend::{Backend, Workload};
use crate::error::Inconclusive;
use crate::heartbeat::Heartbeat;
use crate::plan::Plan;
use crate::refinement::refine;
use crate::target::Target;
use crate::watchdog::{WorkerRegistry, supervise, without_logging};

/// Numbering a call earlier can give its number to a concurrent one, which then needs an execution too.
const MAX_CALLS_PER_FAULT: usize = 8;

#[derive(Clone)]
pub(crate) struct Runner<'a> {
    pub target: &'a Target,
    /// The only invariant to check.
    pub invariant: Option<Name>,
    pub pacing: Pacing,
    /// The error of [`Backend::check_memory_isolation`](crate::Backend::check_memory_isolation).
    pub isolation_error: Option<RunError>,
    heartbeat: Arc<Heartbeat>,
}

impl<'a> Runner<'a> {
    /// The watchdog expects progress from the runner for as long as it exists.
    pub fn new(target: &'a Target, invariant: Option<Name>, workers: &WorkerRegistry) -> Self {
        Self {
            target,
            invariant,
            pacing: Pacing::default(),
            isolation_error: None,
            heartbeat: workers.register(),
        }
    }

    /// Runs `plan`. If the run does not hold, it is repeated with shorter time jumps, to rule out a false alarm.
    pub fn run(&self, plan: &Plan, trace_level: TraceLevel) -> RunResult {
        self.run_sampled(plan, None, trace_level).0
    }

    /// Like [`run`](Self::run), with further faults from `sampler`. Also returns the refined pacing.
    pub fn run_sampled(
        &self,
        plan: &Plan,
        sampler: Option<&FaultSampler>,
        trace_level: TraceLevel,
    ) -> (RunResult, Pacing) {
        self.run_refined(plan, sampler, self.pacing.clone(), false, trace_level)
    }

    /// Returns the result and its refined pacing. With `is_exact`, a run that holds is refined too.
    pub fn run_refined(
        &self,
        plan: &Plan,
        sampler: Option<&FaultSampler>,
        pacing: Pacing,
        is_exact: bool,
        trace_level: TraceLevel,
    ) -> (RunResult, Pacing) {
        refine(pacing, is_exact, self.target.backend.has_slow_runs(), &|pacing| {
            let request = RunRequest { sampler, trace_level, ..self.make_request(plan, pacing) };
            let mut result = self.execute_request(plan, request, Backend::execute);
            if result.usage.redeclares_node && self.isolation_error.is_some() {
                result.invariants.clear();
                result.error = self.isolation_error.clone();
            }
            result
        })
    }

    /// Executes `plan` once, with no refinement.
    pub fn execute(&self, plan: &Plan, pacing: &Pacing) -> RunResult {
        self.execute_at(plan, pacing, TraceLevel::Verdict)
    }

    pub fn execute_at(&self, plan: &Plan, pacing: &Pacing, trace_level: TraceLevel) -> RunResult {
        let request = RunRequest { trace_level, ..self.make_request(plan, pacing) };
        self.execute_request(plan, request, Backend::execute)
    }

    /// Executes `plan` once, even if the back end has cached its result.
    pub fn execute_again(
        &self,
        plan: &Plan,
        pacing: &Pacing,
        trace_level: TraceLevel,
    ) -> RunResult {
        let request = RunRequest { trace_level, ..self.make_request(plan, pacing) };
        self.execute_request(plan, request, Backend::execute_again)
    }

    /// Has `execute` execute `request`, and again for each call that needs a fault before it is known to be new.
    fn execute_request(
        &self,
        plan: &Plan,
        request: RunRequest<'_>,
        execute: fn(&(dyn Backend + 'static), &Workload, &RunRequest<'_>, &Heartbeat) -> RunResult,
    ) -> RunResult {
        let scheduled = (request.pacing.precision == Precision::Full
            && self.has_hidden_scheduler())
        .then(|| Pacing { assumes_schedulers: true, ..request.pacing.clone() });
        let (pacing, mut calls) = (scheduled.as_ref().unwrap_or(request.pacing), Vec::new());
        loop {
            let request = RunRequest { pacing, mispredicted_calls: &calls, ..request };
            let result = execute(&*self.target.backend, &plan.workload, &request, self.start_run());
            let mut known_calls = result.mispredicted_calls.clone();
            // A later fault may have fired first, and removed the call that shows where an earlier one belongs.
            let missed = request.faults.iter().position(|fault| result.unfired.contains(fault));
            if let Some(index) = missed.filter(|index| index + 1 < request.faults.len())
                && known_calls.len() == calls.len()
            {
                let prevents_parking = pacing.prevents_parking
                    || request.faults.iter().any(|fault| fault.selector.is_idle_poll());
                let pacing = &Pacing { prevents_parking, ..pacing.clone() };
                let prefix = RunRequest { faults: &request.faults[..=index], pacing, ..request };
                let prefix_calls = self.execute_request(plan, prefix, execute).mispredicted_calls;
                known_calls.extend(prefix_calls.into_iter().filter(|key| !calls.contains(key)));
            }
            if known_calls.len() <= calls.len()
                || calls.len() >= MAX_CALLS_PER_FAULT * request.faults.len()
            {
                return result;
            }
            calls = known_calls;
        }
    }

    /// Returns whether treating every loop as a scheduler changes the calls of the base run. That takes
    /// about a second for each loop, so the target keeps the result.
    fn has_hidden_scheduler(&self) -> bool {
        let Target { backend, has_hidden_scheduler: cached, .. } = self.target;
        if !backend.has_hidden_clock() {
            return false;
        }
        cached.get().copied().unwrap_or_else(|| {
            let plan = Plan::default();
            let [plain, scheduled] = [false, true].map(|assumes_schedulers| {
                let pacing = Pacing { assumes_schedulers, ..Pacing::new(Precision::Full) };
                let mut request = self.make_request(&plan, &pacing);
                (request.invariant, request.settings.quiet_horizon) = (None, None);
                without_logging(|| backend.execute(&plan.workload, &request, self.start_run()))
            });
            let differs = plain.behavior != scheduled.behavior;
            if !matches!(scheduled.error, Some(RunError::Abandoned)) {
                _ = cached.set(differs);
            }
            differs
        })
    }

    /// Has the back end cross-check `expected`, the run of `plan` at `pacing`.
    pub fn cross_check(
        &self,
        plan: &Plan,
        pacing: &Pacing,
        expected: &RunResult,
    ) -> Result<(), RunError> {
        self.target.backend.cross_check(
            &plan.workload,
            &RunRequest {
                mispredicted_calls: &expected.mispredicted_calls,
                ..self.make_request(plan, pacing)
            },
            self.start_run(),
            expected.fingerprint,
        )
    }

    pub fn find_isolation_error(&self, plan: &Plan) -> Option<RunError> {
        let (plan, pacing) = (plan.with_faults(&[]), Pacing::default());
        let request = self.make_request(&plan, &pacing);
        self.target.backend.check_memory_isolation(&plan.workload, &request, self.start_run()).err()
    }

    fn start_run(&self) -> &Heartbeat {
        self.heartbeat.record_run();
        &self.heartbeat
    }

    fn make_request<'r>(&self, plan: &'r Plan, pacing: &'r Pacing) -> RunRequest<'r> {
        RunRequest {
            settings: self.target.settings,
            faults: &plan.faults,
            mispredicted_calls: &[],
            sampler: None,
            jitter_seed: plan.jitter_seed,
            invariant: self.invariant,
            pacing,
            trace_level: TraceLevel::Verdict,
        }
    }
}

/// Calls `work` with a runner of `target`, under the watchdog.
pub(crate) fn with_runner<T: Send + 'static>(
    target: &Target,
    invariant: Option<Name>,
    work: impl FnOnce(&Runner<'_>) -> T + Send + 'static,
) -> Result<T, Inconclusive> {
    let owned_target = target.clone();
    supervise(
        target,
        |_| None,
        move |workers| work(&Runner::new(&owned_target, invariant, workers)),
    )
}
