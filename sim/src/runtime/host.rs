//! The environment in which futures are polled.

use crashpoint_core::panic::{Panic, catch_panic};
use crashpoint_core::{IncarnationId, Time};
use crashpoint_engine::TaskId;

/// A change to an incarnation, which a host applies to the tasks that only it knows of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NodeControl {
    Pause,
    Resume,
    Kill,
}

pub(crate) trait Host {
    /// Calls `poll` on `task`, as a part of `incarnation`.
    fn poll(
        &mut self,
        incarnation: IncarnationId,
        task: TaskId,
        poll: fn(TaskId),
    ) -> Result<(), Panic>;

    /// Moves the clock to `jump_to` at once, and then lets time pass until `until`. Returns the earlier
    /// time at which one of the host's own timers woke a node, if one did.
    fn advance(&mut self, jump_to: Option<Time>, until: Time) -> Result<Option<Time>, Panic>;

    fn control(&mut self, incarnation: IncarnationId, control: NodeControl);
}

/// The host of portable scenarios, which use nothing but their context.
pub(crate) struct BareHost;

impl Host for BareHost {
    fn poll(&mut self, _: IncarnationId, task: TaskId, poll: fn(TaskId)) -> Result<(), Panic> {
        catch_panic(|| poll(task))
    }

    fn advance(&mut self, _: Option<Time>, _: Time) -> Result<Option<Time>, Panic> {
        Ok(None)
    }

    fn control(&mut self, _: IncarnationId, _: NodeControl) {}
}
