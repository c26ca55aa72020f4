//! Runtime selection of a mutant in the instrumented catalogue.

use std::collections::BTreeSet;
use std::sync::{Mutex, RwLock};

pub static ACTIVE_MUTANT: RwLock<Option<&str>> = RwLock::new(None);
/// The mutants whose code was reached while no mutant was active.
pub static REACHED_MUTANTS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

pub fn is_active(name: &'static str) -> bool {
    let current = *ACTIVE_MUTANT.read().unwrap();
    if current.is_none() {
        REACHED_MUTANTS.lock().unwrap().insert(name);
    }
    current == Some(name)
}

/// Awaits `$call`. If its success type implements `Default`, `$dropped` skips the call and
/// `$ignored` replaces its error with the default value.
macro_rules! await_mutated {
    ($call:expr, $dropped:expr, $ignored:expr) => {
        match $call {
            call => {
                use crate::mutant::{Probe, WithDefault as _, WithoutDefault as _};
                let fallback = (&Probe(&call)).get_fallback();
                match fallback {
                    Some((make_default, _)) if $dropped => make_default(),
                    _ => match (call.await, fallback) {
                        (result, Some((make_default, is_error)))
                            if is_error(&result) && $ignored =>
                        {
                            make_default()
                        }
                        (result, _) => result,
                    },
                }
            }
        }
    };
}
pub(crate) use await_mutated;

pub struct Probe<'a, F>(pub &'a F);

/// A constructor of the default response, and a predicate that detects an error.
type Fallback<T> = Option<(fn() -> T, fn(&T) -> bool)>;

/// Autoref specialization: method resolution tries this before `WithoutDefault`, which needs one
/// more reference.
pub trait WithDefault<T> {
    fn get_fallback(&self) -> Fallback<T>;
}

impl<F: Future<Output = crashpoint::Result<T>>, T: Default> WithDefault<F::Output>
    for Probe<'_, F>
{
    fn get_fallback(&self) -> Fallback<F::Output> {
        Some((|| Ok(T::default()), Result::is_err))
    }
}

pub trait WithoutDefault<T> {
    fn get_fallback(&self) -> Fallback<T> {
        None
    }
}

impl<F: Future> WithoutDefault<F::Output> for &Probe<'_, F> {}
