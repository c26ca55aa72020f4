//! Maps the state of a database to the bits of a `ResourceMask`.

use crashpoint_core::model::ResourceMask;

/// Returns the resource for state outside of tables: held locks and running transactions.
pub(crate) fn get_activity_mask() -> ResourceMask {
    ResourceMask::from_index(0)
}

pub(crate) fn get_table_mask(table: usize) -> ResourceMask {
    ResourceMask::from_index(table + 1)
}
