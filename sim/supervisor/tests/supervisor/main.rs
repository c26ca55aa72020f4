//! Tests of the supervisor. This executable has three roles, which its first argument selects:
//!
//! - `program NAME` is a program under test. It prints what it observes of the kernel.
//! - `worker NAME` is the body of a test, in a sandbox.
//! - Otherwise it runs the tests. If it is root, it starts each worker as another user.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linux;

fn main() {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    linux::dispatch_role();
}
