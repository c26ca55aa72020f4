//! The crashpoint command line for this project's scenarios.

fn main() -> std::process::ExitCode {
    crashpoint_cli::main(&[starter::orders()])
}
