//! Runs work on a thread that can be abandoned, because a loop that never awaits cannot be stopped.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use crashpoint_core::panic::catch_panic;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use crate::error::Inconclusive;
use crate::heartbeat::Heartbeat;
use crate::target::Target;

/// The timeouts count watchdog ticks, so a suspended machine does not consume them.
const TICK: Duration = Duration::from_millis(100);
const MAX_TICKS_PER_STEP: u32 = 150;
/// A search of runs that each take longer than this could not finish.
const MAX_TICKS_PER_RUN: u32 = 600;
const MAX_TICKS_PER_SLOW_RUN: u32 = 6_000;
/// For how long a search may continue once it should have stopped, or one run while it shrinks a failure.
const GRACE_TICKS: u32 = 20;

/// Futures and SQL expressions nest deeply in an unoptimised build. Untouched stack costs nothing.
pub(crate) const STACK_SIZE: usize = 64 << 20;

/// The threads that execute one piece of supervised work.
#[derive(Default)]
pub(crate) struct WorkerRegistry {
    workers: Mutex<Vec<Worker>>,
    /// The number of runs so far, for the progress report.
    pub run_count: AtomicU64,
    /// How many runs are expected in all, or zero.
    pub planned_count: AtomicU64,
    /// A failure is being shrunk, which may continue past the time limit.
    pub has_failure: AtomicBool,
    pub is_abandoned: AtomicBool,
}

#[derive(Default)]
struct Worker {
    heartbeat: Weak<Heartbeat>,
    steps: CounterSample,
    runs: CounterSample,
}

#[derive(Default)]
struct CounterSample {
    value: u64,
    unchanged_ticks: u32,
}

impl CounterSample {
    /// Returns for how many ticks `counter` has not changed.
    fn update(&mut self, counter: &AtomicU64) -> u32 {
        let previous = std::mem::replace(&mut self.value, counter.load(Relaxed));
        self.unchanged_ticks = if self.value == previous { self.unchanged_ticks + 1 } else { 0 };
        self.unchanged_ticks
    }
}

impl WorkerRegistry {
    /// Returns a heartbeat that is monitored until it is dropped.
    pub fn register(&self) -> Arc<Heartbeat> {
        let heartbeat = Arc::<Heartbeat>::default();
        self.lock_workers()
            .push(Worker { heartbeat: Arc::downgrade(&heartbeat), ..Worker::default() });
        heartbeat
    }

    fn lock_workers(&self) -> MutexGuard<'_, Vec<Worker>> {
        self.workers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Samples every heartbeat, and returns why the work must be abandoned, if it must.
    /// `cancellation` is why it should have stopped `overdue_ticks` ago.
    fn tick(
        &self,
        max_run_ticks: u32,
        cancellation: Option<Inconclusive>,
        overdue_ticks: u32,
    ) -> Option<Inconclusive> {
        let (mut step_ticks, mut run_ticks) = (0, 0);
        self.lock_workers().retain_mut(|Worker { heartbeat, steps, runs }| {
            let Some(heartbeat) = heartbeat.upgrade() else { return false };
            step_ticks = steps.update(&heartbeat.step_count).max(step_ticks);
            run_ticks = runs.update(&heartbeat.run_count).max(run_ticks);
            true
        });
        if step_ticks >= MAX_TICKS_PER_STEP {
            Some(Inconclusive::NoProgress(TICK * MAX_TICKS_PER_STEP))
        } else if run_ticks >= max_run_ticks {
            Some(Inconclusive::RunTooSlow(TICK * max_run_ticks))
        } else {
            let ticks = if self.has_failure.load(Relaxed) {
                run_ticks
            } else {
                overdue_ticks.max(run_ticks)
            };
            cancellation.filter(|_| ticks >= GRACE_TICKS)
        }
    }

    fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
        for heartbeat in self.lock_workers().iter().filter_map(|worker| worker.heartbeat.upgrade())
        {
            heartbeat.is_abandoned.store(true, Relaxed);
        }
    }
}

/// Calls `work` on another thread. At each tick, `poll_budget` receives the runs made and planned, and
/// returns why the work should have stopped, if it should.
pub(crate) fn supervise<T: Send + 'static>(
    target: &Target,
    poll_budget: impl Fn((u64, u64)) -> Option<Inconclusive>,
    work: impl FnOnce(&WorkerRegistry) -> T + Send + 'static,
) -> Result<T, Inconclusive> {
    let max_run_ticks =
        if target.backend.has_slow_runs() { MAX_TICKS_PER_SLOW_RUN } else { MAX_TICKS_PER_RUN };
    let (workers, (sender, receiver)) = (Arc::<WorkerRegistry>::default(), channel());
    let (shared, subscriber) =
        (Arc::clone(&workers), tracing::dispatcher::get_default(Clone::clone));
    let body = move || {
        _ = sender
            .send(tracing::dispatcher::with_default(&subscriber, || catch_panic(|| work(&shared))))
    };
    thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn(body)
        .map_err(Inconclusive::ThreadNotStarted)?;
    let mut overdue_ticks = 0;
    loop {
        match receiver.recv_timeout(TICK) {
            Ok(result) => return result.map_err(Inconclusive::SearchPanicked),
            Err(RecvTimeoutError::Disconnected) => return Err(Inconclusive::NoResult),
            Err(RecvTimeoutError::Timeout) => {
                let run_counts =
                    (workers.run_count.load(Relaxed), workers.planned_count.load(Relaxed));
                let cancellation = poll_budget(run_counts);
                // A run that awaits returns as soon as it is abandoned, so the search can still report its coverage.
                let awaits_result = cancellation.is_some();
                overdue_ticks += u32::from(awaits_result);
                if let Some(reason) = workers.tick(max_run_ticks, cancellation, overdue_ticks) {
                    workers.abandon();
                    let result =
                        awaits_result.then(|| receiver.recv_timeout(TICK * GRACE_TICKS).ok()?.ok());
                    return result.flatten().ok_or(reason);
                }
            }
        }
    }
}

/// Calls `work` with logging off, so that the logs show only the run that is reported.
pub(crate) fn without_logging<T>(work: impl FnOnce() -> T) -> T {
    // With `Dispatch::none`, tracing would permanently disable a call site that is first reached here.
    static NO_SUBSCRIBER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
    tracing::dispatcher::with_default(&NO_SUBSCRIBER, work)
}
