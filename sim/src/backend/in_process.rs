//! Implements the search's `Backend` trait for Rust scenarios.

use std::sync::Arc;

use crashpoint_engine::{RunError, RunRequest, RunResult};
use crashpoint_search::{Backend, Heartbeat, Workload, WorkloadSource};

use super::driver::{MemoryProbe, RunInput, execute_run};
use super::workloads::Setup;
use crate::runtime::{BareHost, CAN_ISOLATE, run_isolated};
use crate::scenario_error::ScenarioError;
use crate::world::World;

/// That many runs take a few seconds of one core in an optimised build. A run inside madsim costs about
/// ten times as much as a portable one.
const MAX_PORTABLE_PAIRS: usize = 50_000;
const MAX_ISOLATED_PAIRS: usize = 5_000;

#[derive(Clone)]
pub(crate) struct InProcessBackend {
    pub setup: Arc<dyn Setup>,
    /// The nodes take time, randomness and spawning from their context alone.
    pub is_portable: bool,
}

impl InProcessBackend {
    fn execute_with(
        &self,
        workload: &Workload,
        request: &RunRequest<'_>,
        heartbeat: &Heartbeat,
        is_isolated: bool,
        memory_probe: Option<MemoryProbe>,
    ) -> RunResult {
        let evaluate_setup = &|| {
            let mut world = World::new();
            self.setup.declare(&mut world, workload);
            world
        };
        let input = RunInput {
            evaluate_setup,
            request,
            heartbeat,
            is_portable: self.is_portable,
            memory_probe,
        };
        if !is_isolated {
            return execute_run(input, &mut BareHost);
        }
        // The thread's cache of schemas moves to the run's own thread and back.
        let mut cache = crashpoint_sql::swap_template_cache(Default::default());
        let result = run_isolated(request.jitter_seed.unwrap_or(0), |host| {
            crashpoint_sql::swap_template_cache(std::mem::take(&mut cache));
            crashpoint_sql::initialize_parser();
            let result = execute_run(input, host);
            cache = crashpoint_sql::swap_template_cache(Default::default());
            result
        });
        crashpoint_sql::swap_template_cache(cache);
        result.unwrap_or_else(|error| RunResult::from_error(error.into()))
    }
}

impl Backend for InProcessBackend {
    fn execute(
        &self,
        workload: &Workload,
        request: &RunRequest<'_>,
        heartbeat: &Heartbeat,
    ) -> RunResult {
        self.execute_with(workload, request, heartbeat, !self.is_portable, None)
    }

    fn has_hidden_clock(&self) -> bool {
        !self.is_portable
    }

    fn get_max_pair_count(&self) -> usize {
        if self.is_portable { MAX_PORTABLE_PAIRS } else { MAX_ISOLATED_PAIRS }
    }

    fn list_assumptions(&self) -> Vec<String> {
        vec![match self.is_portable {
            true => "nodes take time and randomness from `cx` alone".to_owned(),
            false => "`SystemTime` is never skewed: only `cx.now()` can be".to_owned(),
        }]
    }

    fn get_workloads(&self) -> Option<&dyn WorkloadSource> {
        self.setup.get_workloads()
    }

    /// Repeats a run of a portable scenario inside madsim, where the system's clock follows the
    /// simulated one and no thread can start.
    fn cross_check(
        &self,
        workload: &Workload,
        request: &RunRequest<'_>,
        heartbeat: &Heartbeat,
        fingerprint: u64,
    ) -> Result<(), RunError> {
        if !CAN_ISOLATE || !self.is_portable {
            return Ok(());
        }
        let result = self.execute_with(workload, request, heartbeat, true, None);
        // That the run has diverged is more useful than the limit that it then reached.
        let exceeds_limit = result.exceeds_limit();
        match result.error.filter(|_| !exceeds_limit) {
            Some(error) => Err(error),
            None if result.fingerprint != fingerprint => Err(ScenarioError::NotPortable.into()),
            None => Ok(()),
        }
    }

    /// A closure reads a node's memory if its result changes, and no call does, when the servers and
    /// workers get their own copy of what the setup made. One that only looks for duplicates has the same
    /// result either way in a normal run, so the experiment is also made with the workload executed twice.
    fn check_memory_isolation(
        &self,
        workload: &Workload,
        request: &RunRequest<'_>,
        heartbeat: &Heartbeat,
    ) -> Result<(), RunError> {
        for repeats_workload in [false, true] {
            let [shared, detached] = [false, true].map(|detaches_nodes| {
                let probe = Some(MemoryProbe { detaches_nodes, repeats_workload });
                self.execute_with(workload, request, heartbeat, !self.is_portable, probe)
            });
            let find_difference = |first: &RunResult, second: &RunResult| {
                let mut names = first.violations().map(|(name, _)| name);
                names.find(|name| second.violations().all(|(other, _)| other != *name))
            };
            let invariant =
                find_difference(&shared, &detached).or(find_difference(&detached, &shared));
            if let Some(invariant) =
                invariant.filter(|_| shared.fingerprint == detached.fingerprint)
            {
                return Err(ScenarioError::SharedMemory(invariant).into());
            }
        }
        Ok(())
    }
}
