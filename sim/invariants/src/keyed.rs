//! The checker of most stock invariants. It counts each row's copies in several sets, and applies a
//! [`Rule`] to each row that changes.

use std::collections::BTreeMap;

use crashpoint_core::checker::{
    ChangeOrigin, CheckerError, InvariantChecker, InvariantResult, Violation,
};
use crashpoint_core::sorting::sort_by;
use crashpoint_core::state::StateView;
use crashpoint_core::value::Row;
use crashpoint_core::{Measures, Name, Time};
use crashpoint_reports::text::{format_count, format_duration};
use smallvec::{SmallVec, smallvec};

use crate::backlog::Backlog;
use crate::error::InvariantError;
use crate::format::{Counterpart, describe_row, get_noun};
use crate::intent_counts::Bounds;
use crate::invariant::{CheckerSettings, Invariant};
use crate::reader::SetReaders;
use crate::row_counts::RowCounts;
use crate::rows::Rows;
use crate::rule::{Explanation, Rule, RuleOptions, ViolatingRow};

/// Returns the invariant `name`, which applies `rule` to each row of `sets`. If `is_continuous`, it
/// must hold after every change, and otherwise at termination.
pub(crate) fn make_keyed_invariant(
    name: Name,
    is_continuous: bool,
    sets: impl IntoIterator<Item = Rows>,
    rule: impl Rule,
) -> Invariant {
    declare_checker(name, is_continuous, SetReaders::new(sets), Box::new(rule))
}

fn declare_checker(
    name: Name,
    is_continuous: bool,
    readers: SetReaders,
    rule: Box<dyn Rule>,
) -> Invariant {
    Invariant::new(name, is_continuous, |settings| KeyedChecker {
        settings,
        options: rule.get_options(),
        rule,
        readers,
        key_width: 0,
        entries: BTreeMap::new(),
        origins: Vec::new(),
        first_overdue: None,
        overdue_counterpart: None,
        first_ambiguous_overdue: None,
        backlog: Backlog::default(),
    })
}

struct KeyedChecker {
    settings: CheckerSettings,
    rule: Box<dyn Rule>,
    options: RuleOptions,
    readers: SetReaders,
    /// The number of columns in the keys of `entries`.
    key_width: usize,
    entries: BTreeMap<Row, Entry>,
    /// The changes that affected any of the sets. The change numbered `n` is at index `n - 1`.
    origins: Vec<ChangeOrigin>,
    /// The first row that missed the deadline, with its entry at that time and the time of
    /// detection.
    first_overdue: Option<(Row, Entry, Time)>,
    /// The counterpart that the row of `first_overdue` had at that time.
    overdue_counterpart: Option<Counterpart>,
    /// The first row that missed the deadline only if its equal copies are separate intents.
    first_ambiguous_overdue: Option<(Row, Entry)>,
    backlog: Backlog,
}

#[derive(Clone)]
struct Entry {
    counts: SmallVec<[RowCounts; 2]>,
    /// The start time of each possible violation by a copy of the row, oldest first.
    pending_since: SmallVec<[Time; 1]>,
    /// The number of those violations, counted from the newest, that are certain.
    certain_count: usize,
}

impl Entry {
    /// Returns the start time of the oldest certain violation.
    fn get_violation_start(&self) -> Option<Time> {
        self.pending_since.get(self.pending_since.len() - self.certain_count).copied()
    }

    fn set_violations(&mut self, count: Bounds, now: Time, backlog: &mut Backlog) {
        let (old_count, new_count) = (self.pending_since.len(), count.max as usize);
        if new_count < old_count {
            backlog.max_resolved_duration =
                backlog.max_resolved_duration.max(Some(now - self.pending_since[0]));
            self.pending_since.drain(..old_count - new_count);
        }
        self.pending_since.resize(new_count, now);
        self.certain_count = count.min as usize;
        backlog.pending_count = backlog.pending_count + new_count as u64 - old_count as u64;
        backlog.peak_count = backlog.peak_count.max(backlog.pending_count);
    }
}

/// Formats the suffix of `Violation::observed` for `row_count` further violating rows.
fn format_remaining_rows(row_count: usize) -> String {
    let verb = if row_count == 1 { "differs" } else { "differ" };
    format!(" ({} {verb})", format_count(row_count as u64, "more row"))
}

impl KeyedChecker {
    fn open(&mut self, state: &dyn StateView) -> Result<(), InvariantError> {
        self.readers.open(state)?;
        self.key_width = self.rule.get_key_width(&self.readers)?;
        (0..self.options.intent_set_count.min(self.readers.len()))
            .for_each(|set_index| self.readers.enable_intent_counting(set_index));
        self.readers.align_columns(self.key_width, self.options.has_amounts.into())
    }

    fn make_ambiguity_error(&self, row: &Row, entry: &Entry) -> InvariantError {
        let sets = 0..self.readers.len();
        let get_count = |set_index: &usize| entry.counts[*set_index].intents.total.max;
        let larger = sets.clone().max_by_key(get_count).unwrap_or_default();
        let others = sets.filter(|set_index| *set_index != larger);
        let smaller =
            others.min_by_key(|set_index| entry.counts[*set_index].present).unwrap_or_default();
        let smaller = &self.readers[smaller];
        InvariantError::AmbiguousDuplicates {
            row: describe_row(&self.readers, row),
            count: get_count(&larger),
            larger_set: self.readers[larger].describe(),
            smaller_set: smaller.describe(),
            is_deduplicated: smaller.is_deduplicated(),
        }
    }

    /// Returns the result for the case that no row certainly violates the rule.
    fn evaluate_without_violation(
        &self,
        has_terminated: bool,
    ) -> Result<InvariantResult, CheckerError> {
        let pending = self.entries.iter().find(|(_, entry)| !entry.pending_since.is_empty());
        let overdue = self.first_ambiguous_overdue.as_ref().map(|(row, entry)| (row, entry));
        if let Some((row, entry)) =
            pending.or(overdue).filter(|_| has_terminated && !self.options.is_measure_only)
        {
            return Err(self.make_ambiguity_error(row, entry).into());
        }
        // A row that no change has affected is a fixture, and counts as checked only if it has a
        // pending violation, which is measured.
        let is_checked = |Entry { counts, pending_since, .. }: &Entry| {
            self.rule.is_exercised(counts)
                && (counts.iter().any(|set_counts| set_counts.last_change > 0)
                    || !pending_since.is_empty())
        };
        Ok(if self.entries.values().any(is_checked) {
            InvariantResult::Held
        } else {
            InvariantResult::Vacuous
        })
    }

    fn make_violation(&self, row: &Row, entry: &Entry) -> Violation {
        let (name, noun) = (describe_row(&self.readers, row), get_noun(&self.readers));
        let subject = ViolatingRow {
            name,
            noun,
            counts: &entry.counts,
            readers: &self.readers,
            origins: &self.origins,
        };
        let Explanation { symptom, message, expected, observed } = self.rule.explain(&subject);
        let evidence = self.readers.collect_evidence(row);
        Violation { symptom, message, expected, observed, evidence }
    }

    /// Finds the row that one of two sets has in place of `row`. No third row has their first column.
    fn find_counterpart(&self, row: &Row, entry: &Entry) -> Option<Counterpart> {
        let find_only_set = |entry: &Entry| match &entry.counts[..] {
            [first, second] if (first.present > 0) != (second.present > 0) => {
                Some(usize::from(second.present > 0))
            }
            _ => None,
        };
        let (set_index, id) = (1 - find_only_set(entry)?, row.first()?);
        let others =
            self.entries.range(Row::from([id.clone()])..).take_while(|(other, _)| other[0] == *id);
        let mut others = others.filter(|(other, entry)| {
            *other != row && entry.counts.iter().any(|counts| counts.present > 0)
        });
        let (row, other) = others.next().filter(|_| others.next().is_none())?;
        (find_only_set(other) == Some(set_index))
            .then(|| Counterpart { row: row.clone(), set_index })
    }
}

impl InvariantChecker for KeyedChecker {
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
        if change.is_none() {
            self.open(state)?;
        }
        // One commit can affect several sets, so a row is checked only after all of its deltas are
        // applied.
        let mut deltas = self.readers.read_deltas(state, change)?;
        let (key_width, was_overdue) = (self.key_width, self.first_overdue.is_some());
        self.origins.extend(change.filter(|_| !deltas.is_empty()));
        let (change, now, set_count) = (self.origins.len() as u32, state.now(), self.readers.len());
        sort_by(&mut deltas, |a, b| (&a.0[..key_width], a.1).cmp(&(&b.0[..key_width], b.1)));
        // These deltas may end a violation that has outlasted its deadline.
        let mut rows = deltas
            .iter()
            .map(|delta| &delta.0[..key_width])
            .take_while(|_| !was_overdue && self.settings.deadline.is_some());
        let earlier_counterpart = rows.find_map(|row| {
            let (row, entry) = self.entries.get_key_value(row)?;
            self.settings
                .is_overdue(entry.get_violation_start()?, now)
                .then(|| (row.clone(), self.find_counterpart(row, entry)))
        });
        for deltas in deltas.chunk_by(|a, b| a.0[..key_width] == b.0[..key_width]) {
            let full_row = &deltas[0].0;
            let row: Row = if full_row.len() == key_width {
                full_row.clone()
            } else {
                full_row[..key_width].into()
            };
            let entry = self.entries.entry(row.clone()).or_insert_with(|| Entry {
                counts: smallvec![RowCounts::default(); set_count],
                pending_since: SmallVec::new(),
                certain_count: 0,
            });
            let mut check_deadline = |entry: &Entry| {
                let is_overdue = |since: Time| self.settings.is_overdue(since, now);
                if entry.get_violation_start().is_some_and(is_overdue) {
                    self.first_overdue.get_or_insert_with(|| (row.clone(), entry.clone(), now));
                } else if entry.pending_since.first().copied().is_some_and(is_overdue) {
                    self.first_ambiguous_overdue
                        .get_or_insert_with(|| (row.clone(), entry.clone()));
                }
            };
            check_deadline(entry);
            for deltas in deltas.chunk_by(|a, b| a.1 == b.1) {
                let set_index = deltas[0].1;
                let set_counts = &mut entry.counts[set_index];
                set_counts.apply_deltas(
                    change,
                    deltas.iter().map(|(row, _, delta)| (*delta, row.get(key_width))),
                )?;
                if set_index < self.options.intent_set_count {
                    set_counts.intents = self.readers[set_index].get_intent_counts(
                        &row,
                        set_counts.added,
                        set_counts.present,
                    );
                }
                if self.options.tracks_order {
                    set_counts.addition_changes.resize(set_counts.added as usize, change);
                }
            }
            let count = self.rule.count_violations(&entry.counts, &self.readers);
            entry.set_violations(count, now, &mut self.backlog);
            check_deadline(entry);
        }
        if let (false, Some((row, entry, _))) = (was_overdue, &self.first_overdue) {
            let earlier = earlier_counterpart.filter(|earlier| earlier.0 == *row);
            self.overdue_counterpart =
                earlier.map_or_else(|| self.find_counterpart(row, entry), |earlier| earlier.1);
        }
        Ok(!deltas.is_empty())
    }

    fn measure(&self, now: Time, measures: &mut Measures) {
        let since =
            self.entries.values().filter_map(|entry| entry.pending_since.first().copied()).min();
        let backlog =
            Backlog { max_pending_duration: since.map(|since| now - since), ..self.backlog };
        self.rule.measure(&backlog, measures);
    }

    fn evaluate(
        &self,
        state: &dyn StateView,
        has_terminated: bool,
    ) -> Result<InvariantResult, CheckerError> {
        let get_final_violation_start = |entry: &Entry| {
            entry
                .get_violation_start()
                .filter(|since| has_terminated || self.settings.is_overdue(*since, state.now()))
        };
        let violating_rows: Vec<_> = self
            .entries
            .iter()
            .filter_map(|(row, entry)| Some((get_final_violation_start(entry)?, row, entry)))
            .collect();
        let violation =
            match (violating_rows.iter().min_by_key(|(since, ..)| *since), &self.first_overdue) {
                (Some((_, row, entry)), _)
                    if !self.settings.is_continuous && !self.options.is_measure_only =>
                {
                    let mut violation = self.make_violation(row, entry);
                    let counterpart = self.find_counterpart(row, entry);
                    if let Some(counterpart) = &counterpart {
                        let difference = counterpart.describe_difference(&self.readers, row);
                        violation.message += &format!(": {difference}");
                        violation.observed = difference;
                    }
                    let counterpart = counterpart.as_ref().map(|counterpart| &counterpart.row);
                    let others = violating_rows.iter().filter(|other| Some(other.1) != counterpart);
                    if let count @ 2.. = others.count() {
                        violation.observed += &format_remaining_rows(count - 1);
                    }
                    violation
                }
                (_, Some((row, entry, detected_at))) if !self.options.is_measure_only => {
                    let mut violation = self.make_violation(row, entry);
                    if let (Some(since), Some(deadline), false) = (
                        entry.get_violation_start(),
                        self.settings.deadline,
                        self.settings.is_continuous,
                    ) {
                        violation.message += &format!(" within {}", format_duration(deadline));
                        violation.observed +=
                            &format!(" for {}", format_duration(*detected_at - since));
                    }
                    if let Some(counterpart) = &self.overdue_counterpart {
                        violation.message +=
                            &format!(": {}", counterpart.describe_difference(&self.readers, row));
                    }
                    violation
                }
                _ => return self.evaluate_without_violation(has_terminated),
            };
        Ok(InvariantResult::Violated(Box::new(violation)))
    }
}
