//! Prints the verdict of a search for each mutant, on the correct designs that execute it.

use std::collections::BTreeMap;
use std::time::Duration;

use crashpoint::{Budget, Scenario, Verdict};
use crashpoint_scenarios::mutant::{ACTIVE_MUTANT, REACHED_MUTANTS};

fn main() {
    let mut mutants = BTreeMap::<&str, Vec<Scenario>>::new();
    // The time limit is for mutants that redeliver forever, which have tens of thousands of long
    // plans.
    let budget = Budget::default().seeds(2_000).time(Duration::from_secs(20));
    for design in crashpoint_scenarios::catalogue() {
        if design.get_info().breaks.is_none() {
            assert_eq!(design.check(&budget).unwrap().verdict, Verdict::Holds);
            for name in std::mem::take(&mut *REACHED_MUTANTS.lock().unwrap()) {
                mutants.entry(name).or_default().push(design.clone());
            }
        }
    }
    let name_filter = std::env::args().nth(1).unwrap_or_default();
    let create_two_fault_budget =
        |seeds: String| Budget::default().faults(2).seeds(seeds.parse().unwrap());
    let budget = std::env::args().nth(2).map_or(budget, create_two_fault_budget);
    for (name, designs) in mutants.into_iter().filter(|(name, _)| name.contains(&name_filter)) {
        *ACTIVE_MUTANT.write().unwrap() = Some(name);
        let mut checks = designs.iter().map(|design| design.check(&budget).unwrap());
        match checks.find(|check| check.verdict != Verdict::Holds) {
            Some(check) => {
                let faults = check.failure.map(|failure| failure.faults.join("; "));
                println!(
                    "{:?}\t{name}\t{}\t{}",
                    check.verdict,
                    check.scenario,
                    faults.unwrap_or_default()
                );
            }
            None => println!("Holds\t{name}"),
        }
    }
}
