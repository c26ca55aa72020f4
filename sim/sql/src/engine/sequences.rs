//! Sequences. Allocating a value is not transactional and is never rolled back.

use crashpoint_core::fail;
use crashpoint_core::value::error::Result;

use crate::catalog::Sequence;

#[derive(Clone, Copy, Default)]
pub(crate) struct SequenceState {
    pub last: i64,
    /// If false, `last` itself is the next value.
    pub is_called: bool,
}

impl SequenceState {
    pub(crate) fn next(&mut self, sequence: &Sequence) -> Result<i64> {
        let next = if self.is_called {
            self.last.checked_add(sequence.increment)
        } else {
            Some(self.last)
        };
        self.last = match next.filter(|next| (sequence.min..=sequence.max).contains(next)) {
            Some(next) => next,
            None if !sequence.cycle => {
                fail!("2200H", "nextval: reached the end of sequence \"{}\"", sequence.name)
            }
            None if sequence.increment > 0 => sequence.min,
            None => sequence.max,
        };
        self.is_called = true;
        Ok(self.last)
    }

    pub(crate) fn set(&mut self, sequence: &Sequence, last: i64, is_called: bool) -> Result<()> {
        if !(sequence.min..=sequence.max).contains(&last) {
            fail!("22003", "value {last} is out of bounds for sequence \"{}\"", sequence.name);
        }
        *self = Self { last, is_called };
        Ok(())
    }
}
