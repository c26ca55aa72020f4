//! The rules of the simulation, as functions that coordinate the components of an
//! [`Engine`](crate::Engine). The public modules are the interface for back ends.
//!
//! Each module imports only those that are declared before it.

// Bookkeeping.
mod recording;

mod invalidation;

mod checking;

mod classification;

pub mod tasks;
pub mod waits;

// Moving messages and stepping services.
mod transport;

mod points;
mod steps;

mod faults;

// What nodes do.
pub mod calls;
pub mod connections;
pub mod nodes;
pub mod polling;
pub mod services;
pub mod timers;

pub mod shutdown;

// A run from its start to its result.
pub mod results;
pub mod scheduler;
pub mod setup;
