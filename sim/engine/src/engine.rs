//! The components of one run.

use std::time::Duration;

use crashpoint_core::faults::ObservedTimeouts;
use crashpoint_core::model::{Model, apply_jitter};
use crashpoint_core::state::{Exchange, StateView};
use crashpoint_core::{Digest, IncarnationId, Name, Time};

use crate::command::Command;
use crate::components::calls::CallTable;
use crate::components::cluster::Cluster;
use crate::components::event_queue::EventQueue;
use crate::components::external_clock::ExternalClock;
use crate::components::injector::FaultInjector;
use crate::components::limits::Limits;
use crate::components::loops::LoopTracker;
use crate::components::mispredictions::Mispredictions;
use crate::components::monitor::Monitor;
use crate::components::network::Network;
use crate::components::repeats::RepeatDetector;
use crate::components::routines::RoutineDetector;
use crate::components::services::ServiceTable;
use crate::components::termination::Termination;
use crate::components::trace::Trace;
use crate::components::waits::WaitTable;
use crate::error::RunError;
use crate::event::Event;
use crate::ids::{LoopId, TaskId, WaitId};
use crate::request::{RunRequest, RunSettings, TraceLevel};
use crate::usage::Usage;

/// The state of one run. The functions in [`operations`](crate::operations) change it.
pub struct Engine {
    /// On whose behalf the back end is calling.
    pub context: TaskContext,
    /// The actions that the back end has yet to take.
    pub commands: Vec<Command>,
    /// The features that the run has used.
    pub usage: Usage,

    pub(crate) settings: RunSettings,
    pub(crate) jitter_seed: Option<u64>,
    pub(crate) now: Time,
    pub(crate) fingerprint: Digest,
    pub(crate) error: Option<RunError>,
    pub(crate) timeouts: ObservedTimeouts,

    pub(crate) events: EventQueue<Event>,
    pub(crate) cluster: Cluster,
    pub(crate) services: ServiceTable,
    pub(crate) network: Network,
    pub(crate) calls: CallTable,
    pub(crate) waits: WaitTable,
    pub(crate) injector: FaultInjector,
    pub(crate) mispredictions: Mispredictions,
    pub(crate) loops: LoopTracker,
    pub(crate) repeats: RepeatDetector,
    pub(crate) routines: RoutineDetector,
    pub(crate) termination: Termination,
    pub(crate) limits: Limits,
    pub(crate) monitor: Monitor,
    pub(crate) external_clock: ExternalClock,
    pub(crate) trace: Option<Box<Trace>>,
}

/// The activity that is running.
#[derive(Clone, Copy, Default)]
pub struct TaskContext {
    /// The task. It is `None` for code that the back end runs outside of any task of the engine's.
    pub task: Option<TaskId>,
    /// The polling loop whose round the task is executing.
    pub polling_loop: Option<LoopId>,
}

impl Engine {
    /// Returns an engine with no nodes or services. `has_external_timers` means that nodes can read
    /// a clock and sleep without calling the engine.
    pub fn new(request: &RunRequest<'_>, has_external_timers: bool) -> Self {
        let RunRequest { settings, jitter_seed, trace_level, .. } = *request;
        let mut pacing = request.pacing.clone();
        pacing.assumes_clock_reads |= has_external_timers;
        pacing.prevents_parking |= request.faults.iter().any(|fault| fault.selector.is_idle_poll());
        let lists_points = trace_level != TraceLevel::Verdict;
        let trace_enabled = trace_level == TraceLevel::Full;
        Self {
            context: TaskContext::default(),
            commands: Vec::new(),
            usage: Usage::default(),
            settings,
            jitter_seed,
            now: Time::default(),
            fingerprint: Digest::new(),
            error: None,
            timeouts: ObservedTimeouts::default(),
            events: EventQueue::default(),
            cluster: Cluster::default(),
            services: ServiceTable::new(jitter_seed, trace_enabled),
            network: Network::default(),
            calls: CallTable::default(),
            waits: WaitTable::default(),
            injector: FaultInjector::new(request.faults, request.sampler.cloned(), lists_points),
            mispredictions: Mispredictions::new(request.mispredicted_calls),
            loops: LoopTracker::default(),
            repeats: RepeatDetector::default(),
            routines: RoutineDetector::default(),
            termination: Termination::new(pacing, settings.quiet_horizon),
            limits: Limits::default(),
            monitor: Monitor::new(request.invariant),
            external_clock: ExternalClock {
                has_timers: has_external_timers,
                ..ExternalClock::default()
            },
            trace: trace_enabled.then(Box::default),
        }
    }

    /// Stops the run with `error`, unless it has stopped already.
    pub fn stop(&mut self, error: RunError) {
        self.error.get_or_insert(error);
    }

    /// Returns whether `incarnation` is alive and the run has not stopped.
    #[inline]
    pub fn is_running(&self, incarnation: IncarnationId) -> bool {
        self.cluster[incarnation].is_alive && self.error.is_none()
    }

    /// Returns whether a fault has paused `incarnation`.
    pub fn is_paused(&self, incarnation: IncarnationId) -> bool {
        self.cluster[incarnation].paused_until.is_some()
    }

    /// Returns the name of the replica of `incarnation`.
    #[inline]
    pub fn get_replica_name(&self, incarnation: IncarnationId) -> Name {
        self.cluster.get_replica(incarnation).name
    }

    /// Returns whether any fault has been injected.
    pub fn has_faults(&self) -> bool {
        self.injector.has_fired()
    }

    /// Returns whether the run has stopped with an error.
    pub fn has_stopped(&self) -> bool {
        self.error.is_some()
    }

    /// Returns the error with which the run has stopped.
    pub fn get_error(&self) -> Option<&RunError> {
        self.error.as_ref()
    }

    /// Returns the run's jitter seed.
    pub fn jitter_seed(&self) -> Option<u64> {
        self.jitter_seed
    }

    /// Returns the state that invariants read.
    #[inline]
    pub fn state(&self) -> &dyn StateView {
        self
    }

    pub(crate) fn apply_jitter(&self, base: Duration, max_factor: u64, salt: u64) -> Duration {
        apply_jitter(self.jitter_seed, base, max_factor, salt)
    }

    /// Adds `hash` and the current time to the fingerprint.
    pub(crate) fn update_fingerprint(&mut self, hash: u64) {
        self.fingerprint = self.fingerprint.mix(self.now.0).mix(hash);
    }

    /// Whether a live task is still waiting for the outcome of `id`.
    pub(crate) fn is_awaited(&self, id: WaitId) -> bool {
        self.waits.get_pending(id).is_some_and(|wait| self.cluster[wait.incarnation].is_alive)
    }
}

impl StateView for Engine {
    fn find_model(&self, name: Name) -> Option<&dyn Model> {
        Some(&*self.services[self.services.find(name)?].spec.model)
    }

    fn has_note(&self, label: &str) -> bool {
        self.monitor.has_note(label)
    }

    fn get_exchanges(&self, node: Name) -> &[Exchange] {
        self.monitor.get_exchanges(node)
    }

    fn now(&self) -> Time {
        self.now
    }

    fn is_traced(&self) -> bool {
        self.trace.is_some()
    }
}
