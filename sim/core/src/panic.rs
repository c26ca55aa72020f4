//! Converts panics in users' code to values, without printing them.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

/// A caught panic.
#[derive(Clone, Debug, Default)]
pub struct Panic {
    /// The panic's message.
    pub message: String,
    /// Its location, as `file:line`.
    pub source: String,
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<Panic>> = const { RefCell::new(None) };
}

/// Calls `body`, and returns its result or its panic.
pub fn catch_panic<T>(body: impl FnOnce() -> T) -> Result<T, Panic> {
    let was_catching = start_catching();
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING.set(was_catching);
    result.map_err(|_| LAST_PANIC.take().unwrap_or_default())
}

/// Returns the previous value of `IS_CATCHING`.
#[inline]
fn start_catching() -> bool {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);
    IS_CATCHING.replace(true)
}

fn install_hook() {
    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !IS_CATCHING.get() {
            return previous_hook(info);
        }
        let message = info.payload_as_str().unwrap_or("(no message)").to_owned();
        let source = info.location().map(|at| format!("{}:{}", at.file(), at.line()));
        LAST_PANIC.set(Some(Panic { message, source: source.unwrap_or_default() }));
    }));
}
