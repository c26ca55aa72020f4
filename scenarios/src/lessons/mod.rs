//! Lessons on the catalogue. An answer is graded by running it, so any correct answer passes.

mod course;
mod grading;
mod lesson;

pub use course::LESSONS;
pub use grading::Grade;
pub use lesson::{Goal, Lesson, Shows};
