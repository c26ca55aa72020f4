//! The `crashpoint` binary, which runs the command line on the catalogue.

/// Each run makes a few thousand small allocations, so allocator speed affects search throughput.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    crashpoint_cli::main(&crashpoint_scenarios::catalogue())
}
