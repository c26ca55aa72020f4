//! What tasks are blocked on.

use crashpoint_core::model::Message;
use crashpoint_core::{CallId, IncarnationId};
use slotmap::SlotMap;

use crate::error::CallError;
use crate::ids::{LoopId, TaskId, WaitId};

/// What a completed wait gives its task.
#[derive(Default)]
pub struct WaitOutput {
    /// The response to a call. It is `None` for a timer or a signal.
    pub response: Option<Box<dyn Message>>,
    /// The response is a delivery that the client must make twice.
    pub is_duplicated: bool,
}

pub type WaitOutcome = Result<WaitOutput, CallError>;

pub struct Wait {
    pub incarnation: IncarnationId,
    pub task: Option<TaskId>,
    /// The polling loop in whose round it was created.
    pub polling_loop: Option<LoopId>,
    pub call: Option<CallId>,
    /// Incremented to cancel its pending `Event::UnchangedRound`.
    pub generation: u32,
    /// Its task has asked for the outcome, and so needs to be woken.
    pub is_polled: bool,
    outcome: Option<WaitOutcome>,
}

#[derive(Default)]
pub struct WaitTable(SlotMap<WaitId, Wait>);

impl WaitTable {
    pub fn insert(
        &mut self,
        incarnation: IncarnationId,
        task: Option<TaskId>,
        polling_loop: Option<LoopId>,
    ) -> WaitId {
        let (call, outcome) = (None, None);
        self.0.insert(Wait {
            incarnation,
            task,
            polling_loop,
            call,
            generation: 0,
            is_polled: false,
            outcome,
        })
    }

    pub fn get_mut(&mut self, id: WaitId) -> Option<&mut Wait> {
        self.0.get_mut(id)
    }

    /// Returns the wait, unless it has an outcome or has been removed.
    pub fn get_pending(&self, id: WaitId) -> Option<&Wait> {
        self.0.get(id).filter(|wait| wait.outcome.is_none())
    }

    pub fn get_loop(&self, id: WaitId) -> Option<LoopId> {
        self.0.get(id)?.polling_loop
    }

    /// Stores `outcome` and returns the wait, unless it was not pending.
    pub fn complete(&mut self, id: WaitId, outcome: WaitOutcome) -> Option<&Wait> {
        let wait = self.0.get_mut(id).filter(|wait| wait.outcome.is_none())?;
        wait.outcome = Some(outcome);
        Some(wait)
    }

    /// Removes the wait and returns its outcome, if it has one.
    pub fn poll(&mut self, id: WaitId) -> Option<WaitOutcome> {
        let wait = &mut self.0[id];
        wait.is_polled = true;
        let outcome = wait.outcome.take()?;
        self.0.remove(id);
        Some(outcome)
    }

    /// Removes the wait, and returns it if it was pending.
    pub fn cancel(&mut self, id: WaitId) -> Option<Wait> {
        self.0.remove(id).filter(|wait| wait.outcome.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_outcome_is_delivered_once() {
        let mut waits = WaitTable::default();
        let id = waits.insert(IncarnationId(0), None, None);
        assert!(waits.poll(id).is_none());
        assert!(waits.complete(id, Err(CallError::NoResponse("db"))).unwrap().is_polled);
        assert!(waits.complete(id, Ok(WaitOutput::default())).is_none());
        assert_eq!(waits.poll(id).unwrap().err(), Some(CallError::NoResponse("db")));
        assert!(waits.get_mut(id).is_none());
    }
}
