//! The benchmarks of the library. `benches/run` builds and runs them all; an argument picks one.

mod growth;
mod measure;
mod memory;
mod peers;
mod runs;
mod speed;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod startup;
mod subjects;
mod workload;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("peers") => speed::compare_peers(),
        Some("scaling") => speed::measure_scaling(),
        Some("first-violation") => runs::count_runs_to_violation(),
        Some("growth") => growth::measure_all_growth(),
        Some("large-memory") => memory::measure_large_search(),
        Some("loops") => speed::compare_loops(),
        Some("memory") => memory::check_peak_memory(),
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        Some("startup") => {
            startup::compare_startup(&std::env::args().nth(2).expect("give a command"))
        }
        _ => panic!("name one of the benchmarks that `benches/run` lists"),
    }
}
