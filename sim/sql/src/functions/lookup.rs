//! Finds the overloads of a name.

use std::sync::LazyLock;

use super::function::Function;
use super::registry::Table;
use super::{aggregate, array, json, math, session, text, time};

/// Returns the overloads of `name`. Of two that match equally well, the earlier is chosen.
pub(crate) fn find_overloads(name: &str) -> &'static [Function] {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        let modules = [
            text::register,
            math::register,
            time::register,
            json::register,
            array::register,
            aggregate::register,
            session::register,
        ];
        modules.iter().for_each(|define| define(&mut table));
        table
    });
    TABLE.0.get(name).map_or(&[], Vec::as_slice)
}
