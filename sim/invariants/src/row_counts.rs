//! The occurrence counts and amounts of one row in one set.

use bigdecimal::{BigDecimal, Zero};
use crashpoint_core::value::Value;
use smallvec::SmallVec;

use crate::error::InvariantError;
use crate::intent_counts::IntentCounts;

#[derive(Clone, Default)]
pub(crate) struct RowCounts {
    /// The number of copies in the set now.
    pub present: i64,
    /// The number of copies that were ever added.
    pub added: i64,
    /// The number of separate intents that those copies represent.
    pub intents: IntentCounts,
    /// The number of effects that remain: each present copy, and each in-place increase of an
    /// amount that has not been decreased since.
    pub remaining: i64,
    /// The number of the change that first added the row. Changes count from 1, and the initial
    /// state is 0.
    pub first_change: u32,
    /// The number of the latest change that affected the row.
    pub last_change: u32,
    /// The number of the change that added each copy, if `Rule::TRACKS_ORDER` is set.
    pub addition_changes: SmallVec<[u32; 2]>,
    /// `None` until a row with a nonzero amount is added.
    pub amounts: Option<Box<Amounts>>,
}

#[derive(Clone, Default)]
pub(crate) struct Amounts {
    /// The sum over the initial rows.
    pub initial: BigDecimal,
    /// The sum over the current rows.
    pub sum: BigDecimal,
    /// The total of all increases in the sum of absolute values.
    pub total_increase: BigDecimal,
    /// The latest of those increases.
    pub latest_increase: BigDecimal,
}

impl RowCounts {
    pub fn get_total_increase(&self) -> BigDecimal {
        self.amounts.as_ref().map(|amounts| amounts.total_increase.clone()).unwrap_or_default()
    }

    /// Applies all `deltas` of the change numbered `change`. Each is a change in the number of
    /// copies, with the amount of one copy. An in-place increase of an amount counts as one more
    /// copy, whose amount is the difference.
    pub fn apply_deltas<'a>(
        &mut self,
        change: u32,
        deltas: impl Iterator<Item = (i64, Option<&'a Value>)>,
    ) -> Result<(), InvariantError> {
        let (mut net_delta, mut increase) = (0, None);
        for (delta, amount) in deltas {
            if let Some(amount) = amount {
                let amount = parse_amount(amount)?;
                if amount.is_zero() {
                    continue;
                }
                *increase.get_or_insert_with(BigDecimal::zero) += amount.abs() * delta;
                let amounts = self.amounts.get_or_insert_default();
                amounts.sum += amount * delta;
                if change == 0 {
                    amounts.initial = amounts.sum.clone();
                }
            }
            (net_delta, self.last_change) = (net_delta + delta, change);
        }
        let has_decreased =
            increase.as_ref().is_some_and(|increase| *increase < BigDecimal::zero());
        let increase = increase.filter(|increase| *increase > BigDecimal::zero());
        let added_count = net_delta.max(increase.is_some().into());
        if let (Some(amounts), Some(increase)) = (&mut self.amounts, increase) {
            amounts.total_increase += &increase;
            amounts.latest_increase = increase;
        }
        self.first_change =
            if self.added == 0 && added_count > 0 { change } else { self.first_change };
        (self.present, self.added) = (self.present + net_delta, self.added + added_count);
        let remaining = self.remaining + added_count + net_delta.min(-i64::from(has_decreased));
        self.remaining = if self.present == 0 { 0 } else { remaining.max(self.present) };
        Ok(())
    }
}

fn parse_amount(amount: &Value) -> Result<BigDecimal, InvariantError> {
    match amount {
        Value::Int(integer) => Ok((*integer).into()),
        Value::Null => Ok(BigDecimal::zero()),
        other => other
            .to_string()
            .parse()
            .map_err(|_| InvariantError::InvalidAmount { amount: other.literal() }),
    }
}
