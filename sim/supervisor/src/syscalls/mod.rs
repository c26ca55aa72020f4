//! The handlers of the intercepted system calls.

pub mod attempt;
pub mod call;
pub mod futex;
pub mod process;
pub mod sockets;
pub mod splice;
pub mod streams;
pub mod system;
pub mod time;
pub mod timers;
pub mod transfer;
pub mod waits;
