//! Tests of the build without `--cfg madsim`, which `cargo install` and Windows produce.

#[test]
#[cfg(not(madsim))]
fn not_portable_scenario_is_inconclusive_and_names_required_rustflags() {
    use crashpoint::{Budget, Scenario, Verdict};

    let check =
        Scenario::new("test", |_| panic!("it must not be run")).check(&Budget::default()).unwrap();
    let reason = check.reason.unwrap();
    assert_eq!(check.verdict, Verdict::Inconclusive);
    assert!(
        reason.contains(r#"rustflags = ["--cfg", "madsim""#) && reason.contains("RUSTFLAGS"),
        "{reason}"
    );
}
