//! The public entry point: a scenario, its settings, and the ways to run it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crashpoint_core::Mistake;
use crashpoint_core::faults::{Fault, FaultKind};
use crashpoint_reports::{Case, Check, InjectionPoint, Matrix, Replay, Run, ScenarioInfo};
use crashpoint_search::{Budget, Target};
use proptest::strategy::Strategy;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::{FixedSetup, GeneratedSetup, InProcessBackend};
use crate::world::World;

/// The fault language cannot express more.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(365 * 24 * 3_600);

/// A cluster, its workload and its invariants, ready to be checked.
///
/// [`assert_holds`](Self::assert_holds) checks it in a test. [`check`](Self::check),
/// [`run`](Self::run) and [`replay`](Self::replay) return reports.
#[derive(Clone)]
#[must_use = "a scenario does nothing until it is checked or run"]
pub struct Scenario {
    pub(crate) target: Target,
}

impl Scenario {
    /// Creates a scenario with a fixed workload. `declare` is called for every run.
    pub fn new(name: &str, declare: impl Fn(&mut World) + Send + Sync + 'static) -> Self {
        let setup = Arc::new(FixedSetup(declare));
        Self { target: Target::new(name, InProcessBackend { setup, is_portable: false }) }
    }

    /// Creates a scenario with a generated workload. The exhaustive search uses `base`, so give
    /// that at least two intents that can interfere. Each seed draws a workload from the proptest
    /// strategy that `strategy` returns. A failing workload is shrunk and stored in its case.
    pub fn with_workload<W, S>(
        name: &str,
        base: W,
        strategy: impl Fn() -> S + Send + Sync + 'static,
        declare: impl Fn(&mut World, &W) + Send + Sync + 'static,
    ) -> Self
    where
        W: Serialize + DeserializeOwned + Send + Sync + 'static,
        S: Strategy<Value = W, Tree: 'static>,
    {
        let setup = Arc::new(GeneratedSetup { base, make_strategy: strategy, declare });
        Self { target: Target::new(name, InProcessBackend { setup, is_portable: false }) }
    }

    /// Wraps the target of another back end.
    #[doc(hidden)]
    pub fn from_target(target: Target) -> Self {
        Self { target }
    }

    /// Declares that the nodes take time, randomness, spawning and racing from [`Cx`](crate::Cx)
    /// alone, depend on no hash order, and share no memory with each other.
    ///
    /// A portable scenario is searched fastest, and runs in any build. Any other runs inside
    /// madsim, on a thread for each run, and needs `--cfg madsim --cfg tokio_unstable`.
    pub fn portable(mut self) -> Self {
        if let Some(backend) =
            (&*self.target.backend as &dyn Any).downcast_ref::<InProcessBackend>()
        {
            self.target.backend =
                Arc::new(InProcessBackend { is_portable: true, ..backend.clone() });
        }
        self
    }

    /// Sets a one-line description of the design, for listings.
    pub fn described(mut self, description: &str) -> Self {
        self.target.info.description = description.to_owned();
        self
    }

    /// Declares that the design is expected to violate `invariant`. [`matrix`](crate::matrix())
    /// compares this expectation with the runs. It never affects a verdict.
    pub fn breaks(mut self, invariant: &str) -> Self {
        self.target.info.breaks = Some(invariant.to_owned());
        self
    }

    /// Excludes faults of `kind` from every search. Every result prints `reason`.
    pub fn assume_no(mut self, kind: FaultKind, reason: &str) -> Self {
        self.target.excluded_kinds.push((kind, reason.to_owned()));
        self
    }

    /// Sets the maximum duration of a delay, pause, outage or partition, and of the database locks
    /// of a lost host. A search tries this exact duration. The default is an hour.
    pub fn longest_stall(mut self, duration: Duration) -> Self {
        self.target.settings.longest_stall = duration;
        self
    }

    /// Sets the maximum offset of [`Cx::now`](crate::Cx::now) on one replica, in either direction.
    /// The default is a minute.
    pub fn max_clock_skew(mut self, offset: Duration) -> Self {
        self.target.settings.max_clock_skew = offset.min(MAX_CLOCK_SKEW);
        self
    }

    /// Sets how long after a state change an audited run executes every round of every loop, before
    /// any round is skipped. The default is 1,024 rounds, and five minutes for a loop with a plain
    /// sleep. Raise it for a loop that counts more rounds than that before it acts.
    pub fn quiet_horizon(mut self, duration: Duration) -> Self {
        self.target.settings.quiet_horizon = Some(duration);
        self
    }

    /// Returns the scenario's name, its description and the invariant that it is expected to
    /// violate.
    #[doc(hidden)]
    pub fn get_info(&self) -> &ScenarioInfo {
        &self.target.info
    }

    /// Returns whether a run takes about a second, as one of programs does.
    #[doc(hidden)]
    pub fn has_slow_runs(&self) -> bool {
        self.target.backend.has_slow_runs()
    }

    /// Returns the scenario's name.
    pub fn name(&self) -> &str {
        &self.target.info.name
    }

    /// Searches for a run that violates an invariant.
    ///
    /// A [`Mistake`] is always in `budget`: an invariant that the scenario does not have, more
    /// faults than a run can take, or an invalid shard. An error in the scenario itself makes the
    /// check inconclusive.
    pub fn check(&self, budget: &Budget) -> Result<Check, Mistake> {
        crashpoint_search::check(&self.target, budget)
    }

    /// Executes the base run with exactly `faults`. A fault that never fires is a [`Mistake`].
    pub fn run(&self, faults: &[Fault]) -> Result<Run, Mistake> {
        crashpoint_search::run_faults(&self.target, faults)
    }

    /// Executes the run that a search with all fault kinds generates for `seed`.
    pub fn run_seed(&self, seed: u64) -> Run {
        crashpoint_search::run_seed(&self.target, seed)
    }

    /// Lists every fault that a search would try after `faults`, in call order.
    pub fn points(&self, faults: &[Fault]) -> Result<Vec<Fault>, Mistake> {
        crashpoint_search::list_next_faults(&self.target, faults)
    }

    /// Runs exactly the faults of `case`, and also returns the injection points of that run.
    #[doc(hidden)]
    pub fn inspect_case(&self, case: &Case) -> Result<(Run, Vec<InjectionPoint>), Mistake> {
        crashpoint_search::inspect_case(&self.target, case)
    }

    /// Replays `case` against the current scenario.
    ///
    /// If one of its faults no longer matches a call, running the others would prove nothing. The
    /// case's workload is then searched again, with as many faults as the case had, and the verdict
    /// is that of the search.
    pub fn replay(&self, case: &Case) -> Result<Replay, Mistake> {
        self.replay_within(case, &Budget::default())
    }

    /// Like [`replay`](Self::replay), with a `budget` for the fallback search. `case` determines
    /// the number of faults.
    #[doc(hidden)]
    pub fn replay_within(&self, case: &Case, budget: &Budget) -> Result<Replay, Mistake> {
        crashpoint_search::replay(&self.target, case, budget)
    }
}

/// Checks each scenario with no fault, with each of the budget's kinds alone, and with all of them
/// mixed, and compares the results with what it declares through [`Scenario::breaks`].
///
/// Every cell covers every plan with the budget's number of faults, which defaults to one. The
/// mixed cell gets the budget's seeds, and each other cell a tenth as many. A time limit applies to
/// each cell.
pub fn matrix(scenarios: &[Scenario], budget: &Budget) -> Result<Matrix, Mistake> {
    crashpoint_search::build_matrix(scenarios.iter().map(|scenario| &scenario.target), budget)
}
