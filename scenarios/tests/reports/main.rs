//! The report of every failing cell of the matrix is true, and shows its cause.

mod properties;

use crashpoint::reports::{Case, Run};
use crashpoint::{Budget, matrix};
use crashpoint_scenarios::catalogue;

use properties::assert_report_is_correct;

/// A cell of one kind of fault gets a tenth of these. `.ci/deep` sets `SEED_COUNT` to the matrix's own.
const DEFAULT_SEED_COUNT: u64 = 100;

#[test]
fn every_failing_cell_has_correct_report() {
    let seed_count =
        std::env::var("SEED_COUNT").map_or(DEFAULT_SEED_COUNT, |count| count.parse().unwrap());
    let mut designs = catalogue();
    designs.retain(|design| design.get_info().breaks.is_some());
    let rows = matrix(&designs, &Budget::default().seeds(seed_count)).unwrap().designs;
    let mut cell_count = 0;
    for (design, row) in designs.iter().zip(rows) {
        for case in row.cells.into_iter().filter_map(|cell| cell.case) {
            assert_report_is_correct(&design.replay(&case.parse::<Case>().unwrap()).unwrap().run);
            cell_count += 1;
        }
    }
    println!("{cell_count} cells");
    assert!(cell_count > 300, "{cell_count}");
}

fn find_failure(name: &str) -> Run {
    let design = catalogue().into_iter().find(|design| design.name() == name).unwrap();
    let budget = Budget::default().invariant(design.get_info().breaks.as_ref().unwrap());
    design.check(&budget).unwrap().failure.unwrap()
}

#[test]
fn slice_has_cause_and_omits_unrelated_work() {
    for (name, cause, unrelated) in [
        (
            "consumer/poison-blocks",
            "INSERT INTO revenue VALUES (1, 500)",
            "INSERT INTO payments VALUES (2",
        ),
        (
            "outbox/mark-before-ack",
            "UPDATE outbox SET sent = true WHERE id = 1",
            "INSERT INTO revenue",
        ),
        (
            "outbox/short-retention",
            r#"{"id":2,"amount":250}) from topic payments"#,
            "INSERT INTO payments VALUES (1",
        ),
    ] {
        let run = find_failure(name);
        let is_shown =
            |text| run.events.iter().any(|event| event.notable && event.text.contains(text));
        assert!(is_shown(cause) && !is_shown(unrelated), "{name}");
    }
}

#[test]
fn retention_removes_record_from_topic_at_its_deadline() {
    let run = find_failure("outbox/short-retention");
    let topic = run.stores.iter().find(|store| store.name == "topic payments").unwrap();
    let get_time = |index: usize| run.events[topic.edits[index].after - 1].at_us;
    assert_eq!((topic.edits.len(), &topic.edits[3].old), (4, &topic.edits[1].new));
    assert_eq!(get_time(3) - get_time(1), 30_000_000);
}
