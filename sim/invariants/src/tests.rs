//! Runs stock invariants on an in-memory row source, without a service model.

use std::cell::RefCell;

use crashpoint_core::checker::{ChangeOrigin, InvariantChecker, InvariantResult, Violation};
use crashpoint_core::model::Model;
use crashpoint_core::rows::{RowDeltas, RowSource, RowSourceError};
use crashpoint_core::state::{Exchange, StateView};
use crashpoint_core::value::{Row, Type, Value};
use crashpoint_core::{Name, Time, name};

use crate::{
    Invariant, Rows, build_checker, make_query_rows, no_duplicate_effects, no_lost_intents,
    stores_agree,
};

const SHOP: Name = name!("shop");
const LEDGER: Name = name!("ledger");

thread_local! {
    /// The service and the id of each inserted row. It is a static because `OpenQuery` is a
    /// function pointer, which cannot capture it.
    static INSERTIONS: RefCell<Vec<(Name, i64)>> = const { RefCell::new(Vec::new()) };
}

struct FakeState;

impl StateView for FakeState {
    fn find_model(&self, _: Name) -> Option<&dyn Model> {
        None
    }

    fn has_note(&self, _: &str) -> bool {
        false
    }

    fn get_exchanges(&self, _: Name) -> &[Exchange] {
        &[]
    }

    fn is_traced(&self) -> bool {
        false
    }

    fn now(&self) -> Time {
        Time::default()
    }
}

/// The rows of `service` in `INSERTIONS`.
struct FakeSource {
    service: Name,
    read_count: usize,
}

impl RowSource for FakeSource {
    fn get_column_count(&self) -> usize {
        1
    }

    fn get_column_name(&self, _: usize) -> &str {
        "id"
    }

    fn get_column_type(&self, _: usize) -> Option<Type> {
        None
    }

    fn read_changes(&mut self, _: &dyn StateView) -> Result<RowDeltas, RowSourceError> {
        INSERTIONS.with_borrow(|insertions| {
            let unread = &insertions[self.read_count..];
            self.read_count = insertions.len();
            let matching = unread.iter().filter(|(service, _)| *service == self.service);
            Ok(matching.map(|(_, id)| (Row::from([Value::Int(*id)]), 1)).collect())
        })
    }
}

fn make_rows(service: Name) -> Rows {
    make_query_rows(service, "ids", |_, service, _| {
        Ok(Box::new(FakeSource { service, read_count: 0 }))
    })
}

/// Returns the checker of `invariant` after it has observed each insertion as a separate change.
fn observe_insertions(
    invariant: Invariant,
    insertions: &[(Name, i64)],
) -> Box<dyn InvariantChecker> {
    INSERTIONS.set(Vec::new());
    let mut checker = build_checker(invariant).unwrap();
    checker.observe(&FakeState, None).unwrap();
    for (event_index, &(service, id)) in insertions.iter().enumerate() {
        INSERTIONS.with_borrow_mut(|insertions| insertions.push((service, id)));
        let origin = ChangeOrigin { service, source: None, event_index: Some(event_index) };
        checker.observe(&FakeState, Some(origin)).unwrap();
    }
    checker
}

fn evaluate_at_termination(invariant: Invariant, insertions: &[(Name, i64)]) -> InvariantResult {
    observe_insertions(invariant, insertions).evaluate(&FakeState, true).unwrap()
}

#[track_caller]
fn expect_violation(result: InvariantResult) -> Violation {
    match result {
        InvariantResult::Violated(violation) => *violation,
        other => panic!("expected a violation, got {other:?}"),
    }
}

fn make_no_lost_intents() -> Invariant {
    no_lost_intents(make_rows(SHOP).called("order"), make_rows(LEDGER))
}

fn make_no_duplicate_effects() -> Invariant {
    no_duplicate_effects(make_rows(LEDGER).called("order"))
}

#[test]
fn no_lost_intents_holds_if_each_intent_has_an_effect() {
    let result = evaluate_at_termination(make_no_lost_intents(), &[(SHOP, 1), (LEDGER, 1)]);
    assert!(matches!(result, InvariantResult::Held), "{result:?}");
}

#[test]
fn no_lost_intents_reports_a_missing_effect_only_at_termination() {
    let checker = observe_insertions(make_no_lost_intents(), &[(SHOP, 1), (SHOP, 2), (LEDGER, 1)]);
    let result = checker.evaluate(&FakeState, false).unwrap();
    assert!(matches!(result, InvariantResult::Held), "{result:?}");

    let violation = expect_violation(checker.evaluate(&FakeState, true).unwrap());
    assert_eq!(violation.symptom, "lost");
    assert_eq!(violation.message, "order 2 was committed to shop and never reached ledger");
}

#[test]
fn no_lost_intents_is_vacuous_without_intents() {
    let result = evaluate_at_termination(make_no_lost_intents(), &[(LEDGER, 1)]);
    assert!(matches!(result, InvariantResult::Vacuous), "{result:?}");
}

#[test]
fn no_duplicate_effects_holds_for_distinct_effects() {
    let result = evaluate_at_termination(make_no_duplicate_effects(), &[(LEDGER, 1), (LEDGER, 2)]);
    assert!(matches!(result, InvariantResult::Held), "{result:?}");
}

#[test]
fn no_duplicate_effects_reports_a_duplicate_before_termination() {
    let checker = observe_insertions(make_no_duplicate_effects(), &[(LEDGER, 1), (LEDGER, 1)]);
    let violation = expect_violation(checker.evaluate(&FakeState, false).unwrap());
    assert_eq!(violation.symptom, "duplicate");
    assert_eq!(violation.message, "order 1 took effect in ledger more than once");
    assert_eq!(violation.observed, "it is there 2 times");
}

#[test]
fn no_duplicate_effects_is_vacuous_without_effects() {
    let result = evaluate_at_termination(make_no_duplicate_effects(), &[(SHOP, 1)]);
    assert!(matches!(result, InvariantResult::Vacuous), "{result:?}");
}

#[test]
fn stores_agree_reports_the_count_in_each_store() {
    let insertions = [(SHOP, 1), (SHOP, 2), (SHOP, 3)];
    for (row_count, suffix) in [(1, ""), (2, " (1 more row differs)"), (3, " (2 more rows differ)")]
    {
        let invariant = stores_agree(make_rows(SHOP), make_rows(LEDGER));
        let result = evaluate_at_termination(invariant, &insertions[..row_count]);
        let expected = format!("row 1 occurs 1 time in shop and 0 times in ledger{suffix}");
        assert_eq!(expect_violation(result).observed, expected);
    }
}
