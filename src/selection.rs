//! Resolves the names on a command line to scenarios: registered ones, or those of `crashpoint.toml` files.

use std::collections::BTreeMap;
use std::path::Path;

use crashpoint::Scenario;
use crashpoint_reports::Case;

use crate::error::CliError;
use crate::registry::ScenarioRegistry;

/// The file that a command uses if it is given no name.
const DEFAULT_FILE: &str = "crashpoint.toml";

pub(crate) struct Selector<'a> {
    pub registry: ScenarioRegistry<'a>,
    /// The values of `--env`.
    pub variables: BTreeMap<String, String>,
}

pub(crate) fn find_default_name() -> Option<String> {
    (cfg!(feature = "programs") && Path::new(DEFAULT_FILE).exists())
        .then(|| DEFAULT_FILE.to_owned())
}

impl Selector<'_> {
    /// A registered name takes precedence over a path.
    pub fn select(&self, name: &str) -> Result<Scenario, CliError> {
        let registered = self.registry.find(name);
        #[cfg(feature = "programs")]
        if registered.is_err()
            && let Some(scenario) = crate::programs::open_project(Path::new(name), &self.variables)?
        {
            return Ok(scenario);
        }
        registered.and_then(|scenario| self.reject_variables().map(|()| scenario.clone()))
    }

    /// Returns every registered scenario.
    pub fn select_all(&self) -> Result<Vec<Scenario>, CliError> {
        self.reject_variables().map(|()| self.registry.0.to_vec())
    }

    /// Returns the scenarios whose names start with one of `prefixes`, and the files among those.
    pub fn select_by_prefixes(&self, prefixes: Vec<String>) -> Result<Vec<Scenario>, CliError> {
        let is_path = |prefix: &String| {
            let path = Path::new(prefix);
            path.extension().is_some_and(|extension| extension == "toml")
                || path.join(DEFAULT_FILE).exists()
        };
        let (paths, prefixes): (Vec<_>, Vec<_>) = prefixes.into_iter().partition(is_path);
        let mut scenarios =
            paths.iter().map(|path| self.select(path)).collect::<Result<Vec<_>, _>>()?;
        if paths.is_empty() || !prefixes.is_empty() {
            self.reject_variables()?;
            scenarios.extend(self.registry.filter_by_prefixes(&prefixes)?);
        }
        Ok(scenarios)
    }

    /// Finds the scenario `name`. `--fault` takes several values, so a name that follows it is parsed
    /// into `faults`, and is removed from there.
    pub fn select_among_faults(
        &self,
        name: Option<String>,
        faults: &mut Vec<String>,
    ) -> Result<Scenario, CliError> {
        let name = name.or_else(|| {
            let is_quoted = |value: &String| value.trim().contains(' ');
            let name_index = faults.iter().rposition(|value| self.registry.find(value).is_ok());
            // Among quoted faults, a single word is a path or a misspelled name.
            let unquoted_index = faults.iter().rposition(|value| !is_quoted(value));
            let index = name_index.or(unquoted_index.filter(|_| faults.iter().any(is_quoted)));
            index.filter(|_| faults.len() > 1).map(|index| faults.remove(index))
        });
        self.select(&name.or_else(find_default_name).ok_or(CliError::MissingScenarioName)?)
    }

    /// Finds the scenario of `case`. The variables of `--env` are added to those that the case has stored.
    pub fn select_for_case(self, case: &mut Case) -> Result<Scenario, CliError> {
        if self.registry.find(&case.scenario).is_ok() {
            return self.select(&case.scenario);
        }
        let stored =
            case.workload.iter().flat_map(|[workload]| workload["env"].as_object()).flatten();
        let stored =
            stored.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
        let selector = Self { variables: stored.chain(self.variables).collect(), ..self };
        if !selector.variables.is_empty() {
            case.workload = Some([serde_json::json!({ "env": selector.variables })]);
        }
        selector.select(&case.scenario)
    }

    fn reject_variables(&self) -> Result<(), CliError> {
        if self.variables.is_empty() { Ok(()) } else { Err(CliError::UnusedVariables) }
    }
}
