//! Looks up the command line's scenarios by name.

use std::collections::BTreeSet;

use crashpoint::{Mistake, Scenario};

use crate::error::CliError;

#[derive(Clone, Copy)]
pub(crate) struct ScenarioRegistry<'a>(pub &'a [Scenario]);

impl<'a> ScenarioRegistry<'a> {
    fn names(self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|scenario| scenario.name())
    }

    pub fn validate_unique_names(self) -> Result<(), CliError> {
        let mut seen = BTreeSet::new();
        self.names()
            .find(|name| !seen.insert(name.to_ascii_lowercase()))
            .map_or(Ok(()), |name| Err(CliError::DuplicateScenario { name: name.to_owned() }))
    }

    pub fn find(self, name: &str) -> Result<&'a Scenario, CliError> {
        let found =
            self.0.iter().find(|scenario| scenario.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| {
            CliError::UnknownScenario(Mistake::unknown("scenario", name, self.names()))
        })
    }

    /// Returns the scenarios whose names start with one of `prefixes`, or all if `prefixes` is
    /// empty.
    pub fn filter_by_prefixes(self, prefixes: &[String]) -> Result<Vec<Scenario>, Mistake> {
        let unmatched_prefix =
            prefixes.iter().find(|prefix| !self.names().any(|name| name.starts_with(*prefix)));
        if let Some(unmatched_prefix) = unmatched_prefix {
            let families = self.names().filter_map(|name| name.split('/').next());
            return Err(Mistake::unknown(
                "scenario that begins with",
                unmatched_prefix,
                families.chain(self.names()),
            ));
        }
        let is_selected = |scenario: &&Scenario| {
            prefixes.is_empty() || prefixes.iter().any(|prefix| scenario.name().starts_with(prefix))
        };
        Ok(self.0.iter().filter(is_selected).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn duplicate_names_are_rejected() {
        let scenarios = ["a", "b", "a"].map(|name| Scenario::new(name, |_| {}));
        assert!(ScenarioRegistry(&scenarios[..2]).validate_unique_names().is_ok());
        let error = ScenarioRegistry(&scenarios).validate_unique_names().unwrap_err();
        assert_eq!(error.to_string(), "two scenarios are named `a`. Rename one");
    }
}
