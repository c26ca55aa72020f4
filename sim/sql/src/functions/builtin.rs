//! Identifies the functions that the executor implements.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    TransactionTime,
    StatementTime,
    ClockTime,
    Sleep,
    Random,
    RandomUuid,
    /// For this and the next two, the binder has replaced the sequence name with its index.
    NextValue,
    CurrentValue,
    SetValue,
    LastValue,
    Xid,
    XidIfAssigned,
    Snapshot,
    Notify,
    SetConfig,
    Lock(Advisory),
    Unlock {
        shared: bool,
    },
    UnlockAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Advisory {
    pub shared: bool,
    /// Whether it is a session-level lock, which outlives the transaction.
    pub for_session: bool,
    pub wait: bool,
}

impl Builtin {
    pub(crate) fn reads_clock(self) -> bool {
        matches!(self, Self::TransactionTime | Self::StatementTime | Self::ClockTime)
    }

    /// Whether it returns the same value throughout a statement and has no side effects.
    pub(crate) fn is_stable(self) -> bool {
        matches!(self, Self::TransactionTime | Self::StatementTime | Self::Snapshot)
    }
}
