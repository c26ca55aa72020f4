//! The public error type for invalid input.

use std::fmt;

use crate::spelling::{is_typo, sort_by_distance};

/// Invalid input, such as a misspelt fault, a fault that never fires or an unknown invariant. The
/// message names the cause and the remedy.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

/// With more valid names than this, a message suggests the nearest and does not list them.
const MAX_LISTED_NAMES: usize = 20;
const MAX_QUOTED_BYTES: usize = 200;

impl Mistake {
    /// Wraps the message of an internal error.
    #[doc(hidden)]
    pub fn new(error: impl fmt::Display) -> Self {
        Self(error.to_string())
    }

    /// Reports that no `category` is named `input`, and suggests the nearest of `valid_names`.
    ///
    /// ```
    /// # use crashpoint_core::Mistake;
    /// let mistake = Mistake::unknown("node", "rleay", ["api", "relay"]);
    /// assert_eq!(mistake.to_string(), "there is no node `rleay`. Did you mean `relay`?");
    /// ```
    #[doc(hidden)]
    pub fn unknown(
        category: &str,
        input: &str,
        valid_names: impl IntoIterator<Item: ToString>,
    ) -> Self {
        let names: Vec<_> = valid_names.into_iter().map(|name| name.to_string()).collect();
        let hint = match sort_by_distance(input, &names).first() {
            Some(name) if is_typo(input, name) || names.len() > MAX_LISTED_NAMES => {
                format!("Did you mean `{name}`?")
            }
            Some(_) => format!("Choose from `{}`.", names.join("`, `")),
            None => "There are none.".to_owned(),
        };
        let input = &input[..input.floor_char_boundary(MAX_QUOTED_BYTES)];
        Self(format!("there is no {category} `{}`. {hint}", input.escape_debug()))
    }
}

// `unwrap` and `?` in a test print the `Debug` form, so it is the message too.
impl fmt::Debug for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
