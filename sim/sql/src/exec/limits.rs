//! Resource limits that stop a statement before it exhausts memory or time.

use crashpoint_core::value::error::SqlError;
use crashpoint_core::value::{Row, Value};

use super::context::Context;
use super::outcome::ExecResult;

const MAX_ROWS_READ: u64 = 20_000_000;
const MAX_BUFFERED_ROWS: usize = 1_000_000;
/// Limits both the values that one statement computes and the total written to one database.
const MAX_BYTES: usize = 256 << 20;
/// The estimated cost of a row in the store, its indexes and the invariants, excluding its values.
const ROW_OVERHEAD_BYTES: usize = 512;

fn check_limit(is_exceeded: bool, construct: &str) -> ExecResult {
    if is_exceeded { Err(SqlError::unsupported(construct).into()) } else { Ok(()) }
}

pub(super) fn check_buffered_rows(rows: usize) -> ExecResult {
    check_limit(
        rows > MAX_BUFFERED_ROWS,
        "a statement that returns, sorts or groups over a million rows",
    )
}

impl Context<'_> {
    pub(super) fn count_read(&mut self) -> ExecResult {
        self.progress.usage.read += 1;
        check_limit(
            self.progress.usage.read > MAX_ROWS_READ,
            "a statement that reads over 20 million rows",
        )
    }

    pub(super) fn count_computed(&mut self, value: Value) -> ExecResult<Value> {
        self.progress.usage.computed += value.estimate_size();
        check_limit(
            self.progress.usage.computed > MAX_BYTES,
            "a statement that computes over 256 MiB",
        )?;
        Ok(value)
    }

    pub(super) fn count_written(&mut self, row: &Row) -> ExecResult {
        self.engine.store.written_bytes +=
            ROW_OVERHEAD_BYTES + row.iter().map(Value::estimate_size).sum::<usize>();
        let construct = "writing over 256 MiB or half a million rows in one run (look for a loop that never stops)";
        check_limit(self.engine.store.written_bytes > MAX_BYTES, construct)
    }
}
