//! End-to-end tests of the binary, each in a temporary directory.

mod arguments;
mod ci;
mod commands;
mod errors;
mod exercises;
mod lab;
mod lessons;
mod manual;
mod pinned;
mod runner;
mod sql;
mod starter;
