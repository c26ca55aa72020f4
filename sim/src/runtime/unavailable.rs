//! Replaces `isolated.rs` in a build without madsim's simulator.

use crashpoint_core::Time;

use super::host::Host;
use crate::scenario_error::ScenarioError;

pub(crate) const CAN_ISOLATE: bool = false;

pub(crate) fn run_isolated<T: Send>(
    _seed: u64,
    _run: impl FnOnce(&mut dyn Host) -> T + Send,
) -> Result<T, ScenarioError> {
    Err(ScenarioError::SimulatorUnavailable)
}

pub(crate) fn interrupt_advance() -> Option<Time> {
    None
}
