use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The wall-clock time of a search. It is not part of the result, so all values compare as equal.
#[derive(Clone, Copy, Debug, Default, Eq, Serialize, Deserialize)]
pub struct Elapsed(pub Duration);

impl PartialEq for Elapsed {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
