//! The programs under test. The output of a comparable one does not depend on timing or on scheduling.

mod descriptors;
mod fixtures;
mod futexes;
mod processes;
mod support;
mod time;

use super::Tests;

const COMPARABLE: [Tests; 4] =
    [descriptors::PROGRAMS, futexes::PROGRAMS, processes::PROGRAMS, time::PROGRAMS];

pub fn iter_comparable() -> impl Iterator<Item = &'static (&'static str, fn())> {
    COMPARABLE.into_iter().flatten()
}

pub fn find_program(name: &str) -> fn() {
    iter_comparable().chain(fixtures::PROGRAMS).find(|program| program.0 == name).unwrap().1
}
