//! Invariants that are arbitrary predicates on the state of a run.

use crashpoint_core::checker::{
    ChangeOrigin, CheckerError, Evidence, InvariantChecker, InvariantResult, Violation,
};
use crashpoint_core::model::ResourceMask;
use crashpoint_core::state::StateView;
use crashpoint_core::{Name, Time};
use crashpoint_reports::text::format_duration;

use crate::invariant::{CheckerSettings, Invariant};

/// A condition on the committed state, which reports what it reads.
pub trait Predicate: 'static {
    /// Returns the violation message if the predicate is false in `state`, and what the predicate
    /// read.
    fn evaluate(&self, state: &dyn StateView) -> Result<(Option<String>, ReadSet), CheckerError>;

    /// Returns what the predicate reads in the intermediate `state`. Its result, errors and panics
    /// are ignored.
    fn record_reads(&self, state: &dyn StateView) -> ReadSet;

    /// Returns what the latest durable change of `service` wrote.
    fn get_write_set(&self, state: &dyn StateView, service: Name) -> WriteSet;

    /// Returns whether a table of `service` among `resources` has a row.
    fn has_rows(&self, state: &dyn StateView, service: Name, resources: ResourceMask) -> bool;

    /// See [`InvariantChecker::captures_memory`].
    fn captures_memory(&self) -> bool;
}

/// What one evaluation of a [`Predicate`] read.
#[derive(Default)]
pub struct ReadSet {
    /// The resources, by service.
    pub resources: Vec<(Name, ResourceMask)>,
    /// A hash of the values. It is equal for two evaluations that read equal values.
    pub digest: u64,
}

/// The resources that one durable change affected.
#[derive(Clone, Copy)]
pub struct WriteSet {
    /// The resources that the change may have written.
    pub written: ResourceMask,
    /// The resources in which a row's value changed, or `None` if the service does not track that.
    pub changed: Option<ResourceMask>,
}

/// When a [`Predicate`] must hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PredicateMode {
    /// At the start, and after every change.
    Always,
    /// At termination.
    Eventually,
    /// The predicate is the negation of a `sometimes` condition, so it must be violated in some
    /// run.
    ViolatedInSomeRun,
}

/// Returns the invariant `name`, which checks `predicate` at the times that `mode` specifies.
pub fn make_predicate_invariant(
    name: &str,
    mode: PredicateMode,
    predicate: impl Predicate,
) -> Invariant {
    let predicate: Box<dyn Predicate> = Box::new(predicate);
    Invariant::new(Name::new(name), mode != PredicateMode::Eventually, move |settings| {
        PredicateChecker {
            settings,
            mode,
            predicate,
            read_set: ReadSet::default(),
            changed_services: Vec::new(),
            has_changed_input: false,
            event_indexes: Vec::new(),
            failure: None,
            has_missed_deadline: false,
        }
    })
}

/// Like `sometimes`, for the condition that a node has called `Cx::note` with `label`.
pub fn sometimes_noted(label: &'static str) -> Invariant {
    Invariant::new(Name::new(label), false, move |settings| NoteChecker {
        name: settings.name,
        label,
    })
}

struct PredicateChecker {
    settings: CheckerSettings,
    mode: PredicateMode,
    predicate: Box<dyn Predicate>,
    /// What the latest evaluation read.
    read_set: ReadSet,
    changed_services: Vec<Name>,
    /// A change has modified a table or a service that the predicate reads.
    has_changed_input: bool,
    /// The events that have changed what the predicate reads, if the run is traced.
    event_indexes: Vec<usize>,
    /// Set while the predicate is false.
    failure: Option<Failure>,
    /// `failure` is a violation even if a later change makes the predicate true.
    has_missed_deadline: bool,
}

#[derive(Clone)]
struct Failure {
    message: String,
    since: Time,
}

impl PredicateChecker {
    fn is_overdue(&self, now: Time) -> bool {
        self.failure.as_ref().is_some_and(|failure| self.settings.is_overdue(failure.since, now))
    }

    /// Records a change to `service`, and returns whether the predicate may read it.
    fn record_change(&mut self, state: &dyn StateView, service: Name) -> bool {
        let (writes, mut is_relevant) = (self.predicate.get_write_set(state, service), false);
        for (_, read) in self.read_set.resources.iter().filter(|(name, _)| *name == service) {
            is_relevant |= read.intersects(writes.written);
            self.has_changed_input |=
                writes.changed.is_none_or(|changed| changed.intersects(*read));
        }
        if !self.changed_services.contains(&service) {
            self.changed_services.push(service);
        }
        is_relevant
    }

    /// Returns whether the run makes the check non-vacuous. The query's result does not decide
    /// this, since a query for violations returns no rows throughout a correct run.
    fn is_exercised(&self, state: &dyn StateView, ReadSet { resources, .. }: &ReadSet) -> bool {
        // A table that stays empty while its database changes, such as one of errors, is checked.
        self.has_changed_input
            || resources.iter().any(|(service, _)| self.changed_services.contains(service))
                && !resources
                    .iter()
                    .any(|(service, read)| self.predicate.has_rows(state, *service, *read))
    }

    fn make_violation(&self, message: String) -> InvariantResult {
        let condition = match (self.settings.is_continuous, self.settings.deadline) {
            (true, _) => "at every moment".to_owned(),
            (false, Some(deadline)) => format!("again within {}", format_duration(deadline)),
            (false, None) => "at the end of the run".to_owned(),
        };
        InvariantResult::Violated(Box::new(Violation {
            symptom: "broken",
            expected: format!("{} to be true {condition}", self.settings.name),
            observed: message.clone(),
            message,
            evidence: Evidence { event_indexes: self.event_indexes.clone(), entities: Vec::new() },
        }))
    }
}

impl InvariantChecker for PredicateChecker {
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
        self.has_missed_deadline |= self.is_overdue(now);
        let is_relevant = change.is_none_or(|change| self.record_change(state, change.service));
        if !is_relevant || self.has_missed_deadline {
            return Ok(false);
        }
        let read_set = if self.settings.is_continuous || self.settings.deadline.is_some() {
            let (message, read_set) = self.predicate.evaluate(state)?;
            let since = self.failure.as_ref().map_or(now, |failure| failure.since);
            self.failure = message.map(|message| Failure { message, since });
            read_set
        } else {
            self.predicate.record_reads(state)
        };
        let has_changed =
            std::mem::replace(&mut self.read_set, read_set).digest != self.read_set.digest;
        self.has_changed_input |= has_changed && change.is_some();
        self.event_indexes
            .extend(change.filter(|_| has_changed).and_then(|change| change.event_index));
        Ok(has_changed)
    }

    fn evaluate(
        &self,
        state: &dyn StateView,
        has_terminated: bool,
    ) -> Result<InvariantResult, CheckerError> {
        if self.mode == PredicateMode::ViolatedInSomeRun {
            return Ok(InvariantResult::Sometimes(self.failure.is_some()));
        }
        let is_final = self.has_missed_deadline || self.is_overdue(state.now());
        if let Some(Failure { message, .. }) = self.failure.clone().filter(|_| is_final) {
            return Ok(self.make_violation(message));
        }
        if !has_terminated {
            return Ok(InvariantResult::Vacuous);
        }
        Ok(match self.predicate.evaluate(state)? {
            (Some(message), _) => self.make_violation(message),
            (None, read_set) if self.is_exercised(state, &read_set) => InvariantResult::Held,
            _ => InvariantResult::Vacuous,
        })
    }

    fn captures_memory(&self) -> bool {
        self.mode != PredicateMode::ViolatedInSomeRun && self.predicate.captures_memory()
    }
}

struct NoteChecker {
    name: Name,
    label: &'static str,
}

impl InvariantChecker for NoteChecker {
    fn name(&self) -> Name {
        self.name
    }

    fn observe(
        &mut self,
        _: &dyn StateView,
        _: Option<ChangeOrigin>,
    ) -> Result<bool, CheckerError> {
        Ok(false)
    }

    fn evaluate(&self, state: &dyn StateView, _: bool) -> Result<InvariantResult, CheckerError> {
        Ok(InvariantResult::Sometimes(state.has_note(self.label)))
    }
}
