//! The figures that a run reports beside its verdict.

use std::time::Duration;

use crate::name::Name;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The measures of a run, by name.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Measures(pub SmallVec<[(&'static str, Quantity); 4]>);

/// The value of a measure.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Quantity {
    /// A number of items.
    Count(u64),
    /// How often a note was made.
    Occurrences(u64),
    /// The duration of something that ended.
    Duration(Duration),
    /// The duration so far of something that had not ended when the run did.
    Unbounded(Duration),
    /// An aggregate over a set of rows.
    Total {
        /// The number of rows.
        row_count: u64,
        /// The sum of their last column.
        sum: f64,
    },
}

impl Measures {
    /// Sets the measure `name` to `quantity`, unless it is already larger.
    pub fn record_max(&mut self, name: &'static str, quantity: Quantity) {
        match self.0.iter_mut().find(|entry| entry.0 == name) {
            Some(entry) if quantity > entry.1 => entry.1 = quantity,
            Some(_) => {}
            None => self.0.push((name, quantity)),
        }
    }
}

impl<'de> Deserialize<'de> for Measures {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = Vec::<(Name, Quantity)>::deserialize(deserializer)?;
        Ok(Self(entries.into_iter().map(|(name, quantity)| (name.as_str(), quantity)).collect()))
    }
}
