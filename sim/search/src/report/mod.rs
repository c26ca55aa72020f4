//! Converts the result of a run to its report.

mod divergence;

mod run;
mod slice;

pub(crate) use run::{
    RunReport, build_report, convert_measures, describe_plan, format_fingerprint,
    format_whole_seconds, make_case, make_inconclusive_report,
};
