//! Measures the size and the sum of a set of rows.

use crashpoint_core::Quantity;
use crashpoint_core::checker::Gauge;

use crate::reader::SetReaders;
use crate::rows::Rows;

/// Returns a gauge that records the number of `rows` and the sum of their last column as `name`.
pub fn make_total_gauge(name: &'static str, rows: Rows) -> Gauge {
    Box::new(move |state, measures| {
        let (mut readers, mut row_count, mut sum) = (SetReaders::new([rows]), 0, 0.0);
        readers.open(state)?;
        for (row, _, copy_count) in readers.read_deltas(state, None)? {
            let amount = row.last().and_then(|amount| amount.to_string().parse().ok());
            row_count += copy_count;
            sum += copy_count as f64 * amount.unwrap_or(0.0);
        }
        measures.record_max(name, Quantity::Total { row_count: row_count as u64, sum });
        Ok(())
    })
}
