//! The main loop of a run: poll the tasks that are ready, then advance to the next event.

use crashpoint_core::panic::{Panic, catch_panic};
use crashpoint_core::{IncarnationId, Time};
use crashpoint_engine::operations::{nodes, results, scheduler, setup, shutdown, timers};
use crashpoint_engine::{Engine, ReplicaId, RunError, RunRequest, RunResult, TaskId, TraceLevel};
use crashpoint_search::Heartbeat;

use crate::run::{DeferredAction, NodeCode, RunState, install_run, take_run, with_run};
use crate::runtime::{Host, NodeControl, executor};
use crate::scenario_error::ScenarioError;
use crate::world::{ServiceDeclaration, World};

/// How many tasks may be polled with no time passing, before that counts as a livelock.
const MAX_POLLS_PER_INSTANT: u64 = 1_000_000;

/// Makes a run an experiment that shows whether an invariant's closure reads a node's memory.
#[derive(Clone, Copy)]
pub(super) struct MemoryProbe {
    /// Servers and workers take their code from another evaluation of the setup, as after a restart.
    pub detaches_nodes: bool,
    /// At termination the databases are reset and the clients run again, so the nodes repeat their work.
    pub repeats_workload: bool,
}

/// Everything that one run needs, other than its host.
#[derive(Clone, Copy)]
pub(super) struct RunInput<'a> {
    pub evaluate_setup: &'a (dyn Fn() -> World + Sync),
    pub request: &'a RunRequest<'a>,
    pub heartbeat: &'a Heartbeat,
    pub is_portable: bool,
    pub memory_probe: Option<MemoryProbe>,
}

/// Executes one run on this thread.
pub(super) fn execute_run(input: RunInput<'_>, host: &mut dyn Host) -> RunResult {
    let result = catch_panic(|| Driver { input, host, initial_code: Vec::new() }.run());
    drop(take_run());
    executor::reset();
    result
        .map_err(ScenarioError::Panicked)
        .flatten()
        .unwrap_or_else(|error| RunResult::from_error(error.into()))
}

struct Driver<'a> {
    input: RunInput<'a>,
    host: &'a mut dyn Host,
    /// By replica, the code from the first evaluation of the setup, until an incarnation takes it.
    initial_code: Vec<Option<NodeCode>>,
}

impl Driver<'_> {
    fn run(mut self) -> Result<RunResult, ScenarioError> {
        let mut world = (self.input.evaluate_setup)();
        let gauges = std::mem::take(&mut world.gauges);
        self.start(world)?;
        while self.run_step() {}
        if self.input.memory_probe.is_some_and(|probe| probe.repeats_workload) {
            let services = (self.input.evaluate_setup)().services.into_iter();
            let databases =
                services.filter(ServiceDeclaration::is_database).filter_map(|database| {
                    database.start(self.input.request.settings.longest_stall).ok()
                });
            with_run(|run| setup::repeat_workload(&mut run.engine, databases));
            while self.run_step() {}
        }
        Ok(results::finish_run(take_run().expect("a run is in progress").engine, gauges))
    }

    fn start(&mut self, world: World) -> Result<(), ScenarioError> {
        let World {
            services, nodes, mut checkers, leases, observed_nodes, pool_sizes, error, ..
        } = world;
        error.map_or(Ok(()), Err)?;
        let RunInput { request, is_portable, memory_probe, .. } = self.input;
        let mut engine = Engine::new(request, !is_portable);
        leases.into_iter().for_each(|duration| timers::declare_lease(&mut engine, duration));
        for service in services {
            setup::add_service(&mut engine, service.start(request.settings.longest_stall)?);
        }
        for (mut spec, code) in nodes {
            spec.routes = code.routes.iter().map(|route| route.0).collect();
            setup::add_node(&mut engine, &spec);
            let is_detached =
                !spec.is_client && memory_probe.is_some_and(|probe| probe.detaches_nodes);
            self.initial_code.push(Some(code).filter(|_| !is_detached));
            self.initial_code.extend((1..spec.replica_count).map(|_| None));
        }
        observed_nodes.into_iter().for_each(|node| setup::enable_exchanges(&mut engine, node));
        checkers.retain(|checker| memory_probe.is_none() || checker.captures_memory());
        setup::start_checkers(&mut engine, checkers);
        install_run(engine, pool_sizes);
        Ok(())
    }

    /// Returns whether the run continues.
    fn run_step(&mut self) -> bool {
        if !self.input.heartbeat.record_step() {
            with_run(|run| run.engine.stop(RunError::Abandoned));
        }
        self.execute_deferred_actions();
        for (task, poll_count) in std::iter::from_fn(executor::pop_ready_task).zip(1..) {
            self.poll_task(task);
            if poll_count == MAX_POLLS_PER_INSTANT {
                with_run(|run| run.stop(ScenarioError::Livelock));
                break;
            }
        }
        let Some(advance) = with_run(|run| scheduler::plan_advance(&mut run.engine)) else {
            return false;
        };
        let interruption = self.host.advance(advance.jump_to, advance.until);
        with_run(|run| match interruption {
            Err(panic) => handle_panic(run, None, panic),
            Ok(Some(reached)) => scheduler::handle_external_timer(&mut run.engine, reached),
            Ok(None) => scheduler::finish_advance(&mut run.engine, advance),
        });
        true
    }

    fn poll_task(&mut self, task: TaskId) {
        let Some(incarnation) = with_run(|run| nodes::enter_task(&mut run.engine, task)) else {
            return;
        };
        let _span = (self.input.request.trace_level == TraceLevel::Full).then(|| {
            let (name, now) = with_run(|run| {
                (run.engine.get_replica_name(incarnation), run.engine.state().now())
            });
            tracing::error_span!("node", name = %name, time = ?(now - Time::default())).entered()
        });
        let result = self.host.poll(incarnation, task, executor::poll);
        let is_finished = !executor::is_pending(task);
        with_run(|run| {
            nodes::leave_task(&mut run.engine, incarnation, task, is_finished);
            if let Err(panic) = result {
                handle_panic(run, Some(incarnation), panic);
            }
            shutdown::exit_if_drained(&mut run.engine, incarnation);
        });
        self.execute_deferred_actions();
    }

    fn execute_deferred_actions(&mut self) {
        let take_actions = |run: &mut RunState| {
            (!run.deferred_actions.is_empty()).then(|| std::mem::take(&mut run.deferred_actions))
        };
        while let Some(actions) = with_run(take_actions) {
            for action in actions {
                match action {
                    DeferredAction::Boot(replica) => self.boot(replica),
                    DeferredAction::Control(incarnation, control) => {
                        self.host.control(incarnation, control)
                    }
                    DeferredAction::DiscardTask(task) => executor::discard(task),
                    DeferredAction::CancelTask(task) => executor::cancel(task),
                    DeferredAction::Exit(incarnation) => {
                        self.host.control(incarnation, NodeControl::Kill);
                        with_run(|run| nodes::exit(&mut run.engine, incarnation));
                    }
                }
            }
        }
    }

    /// Every incarnation but a node's first takes its code from a new evaluation of the setup, so that
    /// it shares no memory with any other.
    fn boot(&mut self, replica: ReplicaId) {
        if let Some(code) = self.initial_code[replica.0].take() {
            return with_run(|run| run.boot(replica, code));
        }
        let mut world = (self.input.evaluate_setup)();
        with_run(|run| {
            let spec = nodes::describe_replica(&run.engine, replica).0;
            let name = spec.name;
            run.engine.usage.redeclares_node |= !spec.is_client;
            match world.nodes.iter_mut().find(|(spec, _)| spec.name == name) {
                Some((_, code)) => run.boot(replica, std::mem::take(code)),
                None => run.stop(ScenarioError::MissingNode(name)),
            }
        });
    }
}

/// `incarnation` is `None` if the panic came from a task that only the host knows of.
fn handle_panic(run: &mut RunState, incarnation: Option<IncarnationId>, panic: Panic) {
    match requires_real_runtime(&panic) {
        true => run.stop(ScenarioError::RealRuntimeUsed(panic)),
        false => nodes::record_panic(&mut run.engine, incarnation, panic),
    }
}

/// Whether `panic` came from asking for a real timer, socket or thread, which says nothing about the
/// protocol. tokio and the standard library report that only in the text of a panic.
fn requires_real_runtime(panic: &Panic) -> bool {
    let messages =
        ["no reactor running", "A Tokio 1.x context was found", "spawn thread", "spawn worker"];
    // madsim refuses a thread by failing the first system call that would create one.
    messages.iter().any(|message| panic.message.contains(message))
        || panic.source.contains("std/src/sys/thread")
}
