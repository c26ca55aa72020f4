//! The actions that a provider executes, and their outcomes.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};

use crashpoint_core::{Name, name};
use serde::{Deserialize, Serialize};

/// The kind of an [`Action`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Effect {
    /// Charges a payment method.
    Charge,
    /// Refunds money that was charged under the same reference.
    Refund,
    /// Pays money out to an account.
    Payout,
    /// Ships goods.
    Shipment,
    /// Sends an e-mail with this subject.
    Email(String),
}

/// A request to a provider and, once it has been executed, an entry of its ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Action {
    /// The kind of action.
    pub effect: Effect,
    /// The caller's reference, such as an order's id. The provider does not enforce its uniqueness.
    pub reference: String,
    /// The amount, in the smallest unit of the currency.
    pub amount: i64,
    /// The card, account or address.
    pub to: String,
    /// Set only in a webhook, for an action that has failed after it was reported done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed: bool,
}

/// A request is identified by its parameters alone.
impl Hash for Action {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.effect, &self.reference, self.amount, &self.to).hash(state);
    }
}

impl Action {
    /// Returns an action with an `amount` of 0 and an empty `to`.
    pub fn new(effect: Effect, reference: impl Display) -> Self {
        Self {
            effect,
            reference: reference.to_string(),
            amount: 0,
            to: String::new(),
            has_failed: false,
        }
    }

    /// Sets the amount.
    #[must_use]
    pub fn amount(self, amount: i64) -> Self {
        Self { amount, ..self }
    }

    /// Sets the card, account or address.
    #[must_use]
    pub fn to(self, to: impl Display) -> Self {
        Self { to: to.to_string(), ..self }
    }
}

/// A provider's response to an [`Action`]. A refund or a payout that is done can still fail later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// The action is in the ledger.
    Done,
    /// The action had no effect. This is a business outcome, not a fault.
    Declined,
}

impl Effect {
    /// Returns whether a look-up of `self` matches `other`. An empty subject matches every e-mail.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self == other
            || matches!((self, other), (Self::Email(subject), Self::Email(_)) if subject.is_empty())
    }
}

impl Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Charge => "charge",
            Self::Refund => "refund",
            Self::Payout => "payout",
            Self::Shipment => "shipment",
            Self::Email(subject) => return write!(f, "e-mail {subject:?}"),
        })
    }
}

/// Returns the operation that has `effect`, as a fault names it.
pub fn get_operation_name(effect: &Effect) -> Name {
    match effect {
        Effect::Charge => name!("charge"),
        Effect::Refund => name!("refund"),
        Effect::Payout => name!("payout"),
        Effect::Shipment => name!("ship"),
        Effect::Email(_) => name!("email"),
    }
}
