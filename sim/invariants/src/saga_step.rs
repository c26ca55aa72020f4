//! The declaration of one step of a saga.

use std::fmt::Display;

use bigdecimal::BigDecimal;

use crate::error::InvariantError;
use crate::reader::SetReader;
use crate::row_counts::RowCounts;
use crate::rows::Rows;

/// One step of a saga, defined by the rows of its effects and of its compensations. Read them from
/// the stores that hold the effects, not from the orchestrator's log.
///
/// The first column is the saga's id, and an optional second column is the step's amount. The sign
/// of an amount is ignored, and a row with an amount of zero is not an effect.
///
/// ```
/// # use crashpoint::*;
/// # fn declare(world: &mut World, orders: Database, stock: Database, bank: Provider) {
/// let mail = |subject: &str| bank.references(Effect::Email(subject.into()));
/// let reservations = |state| stock.rows(&format!("SELECT id FROM holds WHERE state = '{state}'"));
/// let steps = [
///     Step::new("thank", mail("thank you"), mail("sorry")),
///     Step::new("charge", bank.amounts(Effect::Charge), bank.amounts(Effect::Refund)).fee(2),
///     Step::new("reserve", reservations("held"), reservations("released")).with_tombstones(),
///     Step::irreversible("ship", bank.references(Effect::Shipment)),
/// ];
/// let confirmed = orders.rows("SELECT id FROM orders WHERE confirmed").called("order");
/// world.require(balanced_compensations(confirmed, steps.clone()));
/// world.require(reverse_compensation(steps));
/// # }
/// ```
#[derive(Clone)]
pub struct Step {
    definition: StepDefinition,
    done: Rows,
    undone: Option<Rows>,
}

/// The options of a [`Step`], and the indexes of its sets among those of the invariant.
#[derive(Clone, Default)]
pub(crate) struct StepDefinition {
    pub name: &'static str,
    pub fee: Option<Fee>,
    has_tombstones: bool,
    pub is_optional: bool,
    pub is_repeatable: bool,
    pub done_set: usize,
    /// `None` for an irreversible step.
    pub undone_set: Option<usize>,
}

/// The argument of [`Step::fee`].
#[derive(Clone)]
pub(crate) enum Fee {
    Amount(BigDecimal),
    /// Text that is not a number. It is reported when the run starts.
    Invalid(String),
}

impl Step {
    /// Declares the step `name`. `done` gains a row each time the step takes effect, and `undone`
    /// each time it is compensated. With amounts, a compensation may be split into parts, as
    /// several rows or as an increasing amount.
    pub fn new(name: &'static str, done: Rows, undone: Rows) -> Self {
        Self { undone: Some(undone), ..Self::irreversible(name, done) }
    }

    /// Declares a step that has no compensation. A saga in which it takes effect must complete.
    pub fn irreversible(name: &'static str, done: Rows) -> Self {
        Self {
            definition: StepDefinition { name, ..StepDefinition::default() },
            done,
            undone: None,
        }
    }

    /// Allows the compensation to be up to `fee` less than the step's amount.
    #[must_use]
    pub fn fee(mut self, fee: impl Display) -> Self {
        let text = fee.to_string();
        self.definition.fee = Some(text.parse().map_or(Fee::Invalid(text), Fee::Amount));
        self
    }

    /// Declares that a compensation that precedes the step is a tombstone: it appears in `undone`,
    /// but only blocks the step. By default, such a compensation counts as having had an effect.
    #[must_use]
    pub fn with_tombstones(mut self) -> Self {
        self.definition.has_tombstones = true;
        self
    }

    /// Allows a saga to complete without an effect of this step, or with an amount of zero.
    #[must_use]
    pub fn optional(mut self) -> Self {
        self.definition.is_optional = true;
        self
    }

    /// Allows a saga to complete with several effects of this step: several rows, or an amount that
    /// increases more than once. It still needs one effect, unless the step is also
    /// [`optional`](Self::optional).
    #[must_use]
    pub fn repeatable(mut self) -> Self {
        self.definition.is_repeatable = true;
        self
    }
}

/// Appends the sets of `steps` to `sets`, and returns the steps' definitions.
pub(crate) fn register_steps(
    steps: impl IntoIterator<Item = Step>,
    sets: &mut Vec<Rows>,
) -> Vec<StepDefinition> {
    let mut add_set = |rows| {
        sets.push(rows);
        sets.len() - 1
    };
    let register = |Step { definition, done, undone }| StepDefinition {
        done_set: add_set(done),
        undone_set: undone.map(&mut add_set),
        ..definition
    };
    steps.into_iter().map(register).collect()
}

impl StepDefinition {
    /// Returns the numbers of the changes that compensated the step, excluding tombstones.
    pub fn list_compensations<'a>(&self, counts: &'a [RowCounts]) -> &'a [u32] {
        let Some(undone) = self.undone_set.map(|set_index| &counts[set_index].addition_changes[..])
        else {
            return &[];
        };
        let precedes_step = |compensation: &u32| {
            counts[self.done_set].addition_changes.first().is_none_or(|step| compensation < step)
        };
        &undone[if self.has_tombstones { undone.partition_point(precedes_step) } else { 0 }..]
    }

    /// Returns an error if the step's options are inconsistent with the columns of its sets.
    pub fn validate(&self, readers: &[SetReader]) -> Result<(), InvariantError> {
        let has_amount = |set_index: usize| readers[set_index].get_column_count() > 1;
        let step = self.name;
        match (&self.fee, has_amount(self.done_set)) {
            (_, done_has_amount)
                if self
                    .undone_set
                    .is_some_and(|set_index| has_amount(set_index) != done_has_amount) =>
            {
                Err(InvariantError::AmountInOneSet { step })
            }
            (Some(Fee::Invalid(fee)), _) => {
                Err(InvariantError::InvalidFee { step, fee: fee.clone() })
            }
            (Some(_), false) => Err(InvariantError::FeeWithoutAmounts { step }),
            (_, true) if self.has_tombstones => Err(InvariantError::TombstonesWithAmounts { step }),
            _ => Ok(()),
        }
    }
}
