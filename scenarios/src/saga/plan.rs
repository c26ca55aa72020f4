//! Parses a saga plan: its steps in order, each with its compensation.

use crashpoint::{Mistake, Scenario};

use super::pivot::{Plan, Task, build_from_plan};

pub(crate) const STEPS: [&str; 4] = ["ship", "thank", "charge", "reserve"];
/// The compensation of each of `STEPS`, at the same index.
pub(crate) const UNDOS: [&str; 4] = ["none", "apology", "refund", "release"];
const TASKS: [Task; 4] = [Task::Ship, Task::Thank, Task::Charge, Task::Reserve];

pub(crate) struct SagaPlan(Plan);

impl SagaPlan {
    /// Parses a plan such as `reserve:release charge:refund ship thank`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let find = |what, names: [&str; 4], name: &str| {
            let found = names.iter().position(|known| *known == name).map(|index| TASKS[index]);
            found.ok_or_else(|| Mistake::unknown(what, name, names).to_string())
        };
        let parse_entry = |entry: &str| {
            let (step, undo) = entry.split_once(':').unwrap_or((entry, "none"));
            Ok((find("step", STEPS, step)?, find("undo", UNDOS, undo)?))
        };
        let text = text.to_lowercase().split(':').map(str::trim).collect::<Vec<_>>().join(":");
        let entries = text.split([' ', ',']).filter(|entry| !entry.is_empty()).map(parse_entry);
        match <[_; 4]>::try_from(entries.collect::<Result<Vec<_>, String>>()?) {
            Ok(plan) if TASKS.iter().all(|task| plan.iter().any(|entry| entry.0 == *task)) => {
                Ok(Self(plan))
            }
            _ => Err(format!("name each of {} once, as in `charge:refund`", STEPS.join(", "))),
        }
    }

    pub fn build_scenario(&self) -> Scenario {
        build_from_plan(self.0)
    }

    /// Describes the first step that has the compensation of another.
    pub fn describe_wrong_compensation(&self) -> Option<String> {
        let find_index = |task| TASKS.iter().position(|known| *known == task);
        let (step, undo) =
            self.0.into_iter().find(|(step, undo)| step != undo && *undo != Task::Ship)?;
        let (step, undo) = (find_index(step)?, find_index(undo)?);
        Some(format!("`{}` compensates `{}`, and not `{}`", UNDOS[undo], STEPS[undo], STEPS[step]))
    }
}
