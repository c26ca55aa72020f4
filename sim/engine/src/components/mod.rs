//! The parts of the engine. Each owns its state, and none refers to the `Engine`.

pub mod calls;
pub mod cluster;
pub mod event_queue;
pub mod external_clock;
pub mod injector;
pub mod limits;
pub mod loops;
pub mod mispredictions;
pub mod monitor;
pub mod network;
pub mod repeats;
pub mod routines;
pub mod sampler;
pub mod services;
pub mod termination;
pub mod trace;
pub mod waits;
