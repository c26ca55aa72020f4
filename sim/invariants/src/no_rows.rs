//! The invariant that a query for violations returns nothing.

use std::collections::BTreeMap;

use crashpoint_core::checker::{
    ChangeOrigin, CheckerError, InvariantChecker, InvariantResult, Violation,
};
use crashpoint_core::state::StateView;
use crashpoint_core::value::Row;
use crashpoint_core::{Name, Time, name};
use crashpoint_reports::text::format_duration;

use crate::invariant::{CheckerSettings, Invariant};
use crate::reader::SetReaders;
use crate::rows::Rows;

/// At termination, `rows` is empty. With [`within`](Invariant::within), no row stays in it for longer.
pub fn no_rows(rows: Rows) -> Invariant {
    let services = rows.sources.iter().map(|source| source.service).collect();
    Invariant::new(name!("no-rows"), false, |settings| NoRowsChecker {
        settings,
        readers: SetReaders::new([rows]),
        services,
        rows: BTreeMap::new(),
        overdue: None,
        is_exercised: false,
    })
}

#[derive(Clone)]
struct Presence {
    count: i64,
    since: Time,
}

struct NoRowsChecker {
    settings: CheckerSettings,
    readers: SetReaders,
    services: Vec<Name>,
    rows: BTreeMap<Row, Presence>,
    /// The first row that stayed past the deadline.
    overdue: Option<(Row, Presence)>,
    /// One of `services` has changed. The set itself is empty throughout a correct run.
    is_exercised: bool,
}

impl NoRowsChecker {
    fn find_row(&self, filter: impl Fn(&Presence) -> bool) -> Option<(Row, Presence)> {
        let found = self.rows.iter().find(|(_, presence)| filter(presence));
        self.overdue.clone().or(found.map(|(row, presence)| (row.clone(), presence.clone())))
    }
}

impl InvariantChecker for NoRowsChecker {
    fn has_deadline(&self) -> bool {
        self.settings.deadline.is_some()
    }

    fn name(&self) -> Name {
        self.settings.name
    }

    fn observe(
        &mut self,
        state: &dyn StateView,
        change: Option<ChangeOrigin>,
    ) -> Result<bool, CheckerError> {
        let now = state.now();
        match change {
            Some(change) => self.is_exercised |= self.services.contains(&change.service),
            None => self.readers.open(state)?,
        }
        self.overdue = self.find_row(|presence| self.settings.is_overdue(presence.since, now));
        let deltas = self.readers.read_deltas(state, change)?;
        for (row, _, delta) in &deltas {
            self.rows.entry(row.clone()).or_insert(Presence { count: 0, since: now }).count +=
                delta;
        }
        self.rows.retain(|_, presence| presence.count > 0);
        Ok(!deltas.is_empty())
    }

    fn evaluate(
        &self,
        state: &dyn StateView,
        has_terminated: bool,
    ) -> Result<InvariantResult, CheckerError> {
        let found = self.find_row(|presence| {
            has_terminated || self.settings.is_overdue(presence.since, state.now())
        });
        let Some((row, _)) = found else {
            return Ok(if has_terminated && self.is_exercised {
                InvariantResult::Held
            } else {
                InvariantResult::Vacuous
            });
        };
        let reader = &self.readers[0];
        let columns = row.iter().enumerate().map(|(index, value)| {
            format!("{} = {}", reader.get_column_name(index), value.literal())
        });
        let observed = format!("the row with {}", columns.collect::<Vec<_>>().join(", "));
        let condition = match self.settings.deadline {
            Some(deadline) => format!("for longer than {}", format_duration(deadline)),
            None => "at the end of the run".to_owned(),
        };
        Ok(InvariantResult::Violated(Box::new(Violation {
            symptom: "broken",
            message: format!("{} returned {observed} {condition}", reader.describe()),
            expected: format!("no row {condition}"),
            observed,
            evidence: self.readers.collect_evidence(&row),
        })))
    }
}
