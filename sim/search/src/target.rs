//! What a search is about.

use std::sync::{Arc, OnceLock};

use crashpoint_core::faults::{FaultDurations, FaultKind, FaultKindSet, ObservedTimeouts};
use crashpoint_engine::{MAX_NEW_ROUNDS, Precision, RunSettings, Usage};
use crashpoint_reports::text::{format_count, format_duration};
use crashpoint_reports::{Case, ScenarioInfo};

use crate::backend::Backend;

/// A scenario, as the search sees it.
#[derive(Clone)]
pub struct Target {
    /// Its name, its description and the invariant that it is expected to violate.
    pub info: ScenarioInfo,
    /// Executes its runs.
    pub backend: Arc<dyn Backend>,
    /// The settings of all of its runs.
    pub settings: RunSettings,
    /// The kinds of fault that it assumes never happen, each with the reason.
    pub excluded_kinds: Vec<(FaultKind, String)>,
    /// Whether its base run has a job that runs only if every loop is treated as a scheduler.
    pub(crate) has_hidden_scheduler: Arc<OnceLock<bool>>,
}

impl Target {
    /// Returns a target with the default settings.
    pub fn new(name: &str, backend: impl Backend) -> Self {
        Self {
            info: ScenarioInfo { name: name.to_owned(), breaks: None, description: String::new() },
            backend: Arc::new(backend),
            settings: RunSettings::default(),
            excluded_kinds: Vec::new(),
            has_hidden_scheduler: Arc::default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.info.name
    }

    pub(crate) fn matches_case(&self, case: &Case) -> bool {
        case.scenario.trim().eq_ignore_ascii_case(self.name().trim())
    }

    /// Returns the kinds of fault that are not excluded.
    pub(crate) fn get_kinds(&self) -> FaultKindSet {
        let is_allowed =
            |kind: &FaultKind| self.excluded_kinds.iter().all(|entry| entry.0 != *kind);
        FaultKindSet::ALL.iter().filter(is_allowed).collect()
    }

    /// Returns the durations to try after a run that used `latest`. A timeout may be used only after a
    /// fault, so they can differ from those of the base run, which used `base`.
    pub(crate) fn choose_durations(
        &self,
        base: &ObservedTimeouts,
        latest: &ObservedTimeouts,
    ) -> FaultDurations {
        let mut timeouts = base.clone();
        timeouts.merge(latest);
        FaultDurations {
            allows_delays: self.get_kinds().contains(FaultKind::Delay),
            ..FaultDurations::new(
                &timeouts,
                self.settings.longest_stall,
                self.settings.max_clock_skew,
            )
        }
    }

    /// Returns the scenario's assumptions, those of its `models` and its back end, and those that `usage` adds.
    pub(crate) fn list_assumptions(&self, models: &[String], usage: Usage) -> Vec<String> {
        let settings = self.settings;
        let mut assumptions =
            vec![format!("no stall lasts longer than {}", format_duration(settings.longest_stall))];
        assumptions.extend(
            self.excluded_kinds.iter().map(|(kind, reason)| format!("no {kind}: {reason}")),
        );
        assumptions.extend_from_slice(models);
        assumptions.extend(self.backend.list_assumptions());
        if usage.reads_clock && self.get_kinds().contains(FaultKind::Skew) {
            let max_skew = format_duration(settings.max_clock_skew);
            assumptions.push(format!("no clock is skewed by more than {max_skew}"));
        }
        if usage.skips_rounds {
            let rounds = format_count(Precision::Full.get_exact_round_count().into(), "round");
            let horizon =
                settings.quiet_horizon.map(|horizon| format!(" and {}", format_duration(horizon)));
            let horizon = horizon.unwrap_or_default();
            assumptions.push(format!("a loop that is idle for {rounds}{horizon} acts again only on a change or a deadline"));
        }
        let mut add_if =
            |is_used: bool, text: &str| assumptions.extend(is_used.then(|| text.to_owned()));
        add_if(
            usage.samples_clock,
            "no condition on the clock is true only during a time jump; audited runs visit each minute of the first 25 hours",
        );
        add_if(
            usage.exhausts_allowance,
            &format!(
                "a call needs no fault after {MAX_NEW_ROUNDS} rounds that change nothing an invariant reads"
            ),
        );
        add_if(
            usage.skips_routine_calls,
            "a periodic call needs no fault in a round that changes only its timestamps and tokens",
        );
        add_if(
            usage.nests_connections,
            "no more requests run at once than the workload makes, though a task holds two pooled connections",
        );
        add_if(
            usage.captures_memory,
            "no invariant's closure reads the memory of a server or a worker",
        );
        assumptions
    }
}
