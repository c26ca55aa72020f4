//! Samples faults at the rates of crashpoint's seeded runs, and detects the end of a run.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tokio::sync::Notify;

use super::net::Host;
use super::stores::{Request, Stores};
use super::totals::Totals;
use crate::workload::Workload;

/// Measured in a run with no fault.
const CALLS_PER_INTENT: i64 = 13;
pub const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Fault {
    CrashBefore,
    CrashAfter,
    CrashCallee,
    LoseRequest,
    LoseResponse,
    /// A delay or a pause.
    Stall(Duration),
    /// An outage or a partition.
    Partition(Duration),
    Duplicate,
}

/// An action that only the simulator's driver can execute.
#[derive(Clone, Copy)]
pub enum Command {
    Kill(Host),
    Restart(Host),
    Partition(Host, Host),
    Heal(Host, Host),
}

/// The state that survives a host crash.
pub struct World {
    pub workload: Workload,
    pub published: Notify,
    pub command_added: Notify,
    state: Mutex<State>,
}

pub struct State {
    pub stores: Stores,
    /// The number of pending customer requests.
    pub requests: i64,
    rng: Xoshiro256PlusPlus,
    fault_probability: f64,
    budget: u64,
    injected: u64,
    /// Each command with its remaining delay.
    commands: Vec<(Duration, Command)>,
}

impl World {
    pub fn new(workload: Workload, seed: u64) -> Arc<Self> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let expected = f64::from(1 << rng.random_range(0..4));
        let state = State {
            stores: Stores::default(),
            requests: workload.intents,
            fault_probability: expected / (CALLS_PER_INTENT * workload.intents) as f64,
            budget: rng.random_range(1..=6),
            injected: 0,
            commands: Vec::new(),
            rng,
        };
        let (published, command_added) = Default::default();
        Arc::new(Self { workload, published, command_added, state: Mutex::new(state) })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn sample_fault(&self, request: Request) -> Option<Fault> {
        let state = &mut *self.state();
        let is_eligible = state.injected < state.budget && !state.stores.is_idle(request);
        (is_eligible && state.rng.random_bool(state.fault_probability)).then_some(())?;
        state.injected += 1;
        let duration = Duration::from_secs(*self.workload.stalls.choose(&mut state.rng)?);
        let crashes = [Fault::CrashBefore, Fault::CrashAfter, Fault::CrashCallee];
        let kinds = [
            *crashes.choose(&mut state.rng)?,
            Fault::LoseRequest,
            Fault::LoseResponse,
            Fault::Stall(duration),
            Fault::Stall(duration),
            Fault::Partition(duration),
            Fault::Partition(duration),
            Fault::Duplicate,
        ];
        let can_duplicate = matches!(request, Request::Pay(_));
        kinds[..kinds.len() - usize::from(!can_duplicate)].choose(&mut state.rng).copied()
    }

    pub fn schedule_fault(&self, inject: Command, delay: Duration, recover: Command) {
        self.state().commands.extend([(Duration::ZERO, inject), (delay, recover)]);
        self.command_added.notify_one();
    }

    /// Advances time by `elapsed`, and returns the commands that are due.
    pub fn take_due(&self, elapsed: Duration) -> Vec<Command> {
        let commands = &mut self.state().commands;
        let is_due = |(remaining, _): &mut (Duration, Command)| {
            *remaining = remaining.saturating_sub(elapsed);
            remaining.is_zero()
        };
        commands.extract_if(.., is_due).map(|command| command.1).collect()
    }

    /// Returns `None` while work is pending.
    pub fn get_totals(&self) -> Option<Totals> {
        let State { stores, requests, injected, .. } = &*self.state();
        let totals =
            || Totals { runs: 1, faults: *injected, violations: (!stores.is_consistent()).into() };
        (*requests == 0 && stores.is_drained()).then(totals)
    }
}
