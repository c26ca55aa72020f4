//! The calls after which rounds were skipped, and for each of which a search audits one run: those that
//! failed, those that were being retried, and those that processes were repeating.

use std::collections::{BTreeMap, BTreeSet};

use super::IdleSignature;

#[derive(Default)]
pub struct AuditedCalls {
    /// The shapes of the calls that have been repeated since the last change, each with whether it is at `first_lost_point`.
    polls: BTreeMap<u64, bool>,
    /// The point of the first request of the run that was lost.
    first_lost_point: Option<u64>,
    /// A request or a connection attempt of the run did not arrive.
    pub has_loss: bool,
    /// The shapes of the calls that have failed in the run.
    failures: BTreeSet<u64>,
    /// For each shape, the magnitude of the longest jump that followed it.
    magnitudes: BTreeMap<u64, u32>,
}

impl AuditedCalls {
    /// Records a repeated call of a process, whose loops cannot be told apart by their timers.
    pub fn record_poll(&mut self, shape: u64) {
        self.polls.insert(shape, false);
    }

    /// Records that a request at `point` did not arrive. If it repeats an earlier one, `retry_shape` identifies it.
    pub fn record_lost_request(&mut self, point: u64, retry_shape: Option<u64>) {
        let is_first = *self.first_lost_point.get_or_insert(point) == point;
        self.polls.extend(retry_shape.map(|shape| (shape, is_first)));
    }

    pub fn clear_polls(&mut self) {
        self.polls.clear();
    }

    /// Records that a call of `shape` has failed. Its caller may count rounds until it tries again.
    pub fn record_failure(&mut self, shape: u64) {
        self.failures.insert(shape);
    }

    pub fn record_jump(&mut self, magnitude: u32) {
        let failures = self.failures.iter().map(|shape| (shape, &false));
        for (shape, is_first) in self.polls.iter().chain(failures) {
            // If an earlier call failed too, the retries may have no work to lose. So that run ranks lower.
            let known = self.magnitudes.entry(*shape).or_default();
            *known = (2 * magnitude + u32::from(*is_first)).max(*known);
        }
    }

    pub fn list_signatures(&self) -> impl Iterator<Item = IdleSignature> {
        self.magnitudes.iter().map(|(&shape, &magnitude)| IdleSignature {
            magnitude,
            shape,
            values: shape,
        })
    }
}
