//! End-to-end tests of the process back end. Each runs the binary as a user who is not root.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod commands;
mod containment;
mod examples;
mod failures;
mod http;
mod limits;
mod postgres;
mod project;
#[path = "../../scenarios/tests/reports/properties.rs"]
mod properties;
mod snapshots;
mod termination;
mod tutorial;
mod verdicts;
