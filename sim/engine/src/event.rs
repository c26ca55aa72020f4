//! The events that the engine schedules.

use crashpoint_core::{CallId, ConnectionId, IncarnationId};

use crate::ids::{ReplicaId, WaitId};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// A request reaches its callee.
    RequestArrives(CallId),
    /// The outcome of a call reaches its caller.
    ResponseArrives(CallId),
    /// A caller gets an error for a call that is still in flight.
    CallTimesOut(CallId),
    /// The caller of this request disconnects from its server.
    CallerDisconnects(CallId),
    TimerFires(WaitId),
    /// The next round of a loop whose inputs have not changed, unless `Wait::generation` differs.
    UnchangedRound(WaitId, u32),
    Boot(ReplicaId),
    Resume(IncarnationId),
    /// The tasks that a pause blocked have run, and may have changed what a parked loop reads.
    Resumed(IncarnationId),
    /// A service learns that a connection has closed.
    ConnectionCloses(ConnectionId),
    /// An outage or a partition ends.
    Heal,
    TerminationSignal(IncarnationId),
    GracePeriodEnds(IncarnationId),
    /// The tasks of a terminating incarnation have been cancelled.
    Exit(IncarnationId),
}
