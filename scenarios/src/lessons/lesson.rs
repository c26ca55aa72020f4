//! The types that describe a lesson and its expected answer.

use serde::Serialize;

/// One lesson.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Lesson {
    /// A one-word identifier.
    pub name: &'static str,
    /// The topic.
    pub title: &'static str,
    /// The estimated duration.
    pub minutes: u32,
    /// Whether it is on the 90-minute route.
    pub on_route: bool,
    /// A short description of the system.
    pub setting: &'static str,
    /// A prediction to make before the first run.
    pub question: &'static str,
    /// The exercise.
    pub task: &'static str,
    /// Hints, from the least to the most specific.
    pub hints: &'static [&'static str],
    /// The answer to `question`, shown after the exercise.
    pub explanation: &'static str,
    /// The form of an answer, and the condition under which it passes.
    pub goal: Goal,
    /// One correct answer.
    pub solution: &'static [&'static str],
    /// A plausible incorrect answer.
    pub near_miss: &'static [&'static str],
}

/// The form of an answer to a [`Lesson`].
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Goal {
    /// One fault, which must cause the expected outcome in each design.
    Faults {
        /// Whether the fault must be a crash.
        crash: bool,
        /// Each design name with its expected outcome.
        designs: &'static [(&'static str, Shows)],
    },
    /// One crash, which must make an unmodified program violate an invariant.
    Program {
        /// The directory of its `crashpoint.toml`, relative to a checkout.
        path: &'static str,
        /// The name of the invariant.
        invariant: &'static str,
    },
    /// The name of a design that holds.
    Choose {
        /// The designs to choose from.
        among: &'static [&'static str],
    },
    /// A saga that holds: its steps in order, each as `step:undo`.
    Design {
        /// The steps, each of which must occur once.
        steps: [&'static str; 4],
        /// The available compensations.
        undos: [&'static str; 4],
    },
}

/// The expected outcome of a run.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shows {
    /// The run violates this invariant.
    Breaks(&'static str),
    /// The run holds.
    Holds,
    /// The run holds, and a measure reaches a minimum: `(name, minimum, description)`.
    Measures(&'static str, f64, &'static str),
}
