//! The protocol of `outbox/polling` written without crashpoint: on madsim's RPC and seed runner, or
//! on turmoil, with plain maps for state and faults sampled at each call.
//!
//! Every simplification favours the peers. Their stores have no SQL, locks or consumer groups, the
//! call timeout is 1 s instead of 30 s, and a run ends as soon as the stores agree.

mod nemesis;
mod net;
pub mod on_madsim;
pub mod on_turmoil;
mod protocol;
mod stores;
pub mod totals;
