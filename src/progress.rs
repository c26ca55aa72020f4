//! Shows the progress of a search on stderr, if that is a terminal, and stops it gracefully on
//! Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crashpoint::Budget;
use crashpoint_reports::text::format_count;
use crashpoint_reports::{Cell, Design, Verdict};
use indicatif::{ProgressBar, ProgressStyle};

/// Returns the name of `design`, with the columns in which it does not hold.
fn summarize_row(design: &Design) -> String {
    let is_notable = |cell: &&Cell| cell.verdict.is_some_and(|verdict| verdict != Verdict::Holds);
    let cells = design
        .cells
        .iter()
        .filter(is_notable)
        .map(|cell| format!("{} ({})", cell.word(), cell.faults));
    let summary = cells.collect::<Vec<_>>().join(", ");
    format!("{}: {}", design.scenario, if summary.is_empty() { "holds" } else { &summary })
}

/// Calls `search` with a budget that updates a progress bar, and clears the bar afterwards.
pub(crate) fn run_with_progress<T>(budget: Budget, search: impl FnOnce(&Budget) -> T) -> T {
    let stop_requested = Arc::<AtomicBool>::default();
    let budget = budget.stop_on(Arc::clone(&stop_requested));
    // `set_handler` fails if the program already has a handler, which then stays. A second Ctrl-C
    // exits immediately.
    let _ = ctrlc::set_handler(move || {
        if stop_requested.swap(true, Relaxed) {
            std::process::exit(130);
        }
    });
    let bar = ProgressBar::no_length();
    let (callback_bar, row_bar) = (bar.clone(), bar.clone());
    let budget = budget.on_row(move |design| row_bar.println(summarize_row(design)));
    let result = search(&budget.on_progress(move |name, (run_count, planned_count)| {
        // Plans of several faults, audits and shrinking add runs whose number is not known in advance.
        let template = if run_count < planned_count {
            "{msg} of {human_len} {wide_bar} {eta} left"
        } else {
            "{spinner} {msg}"
        };
        callback_bar
            .set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        callback_bar.set_length(planned_count);
        callback_bar.set_position(run_count);
        callback_bar.set_message(format!("{name}: {}", format_count(run_count, "run")));
    }));
    bar.finish_and_clear();
    result
}
