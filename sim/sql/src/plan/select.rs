//! Analyses of query nodes.

use super::tree::{Expr, FromItem, Rows, Select, SelectInput, Slots, Source};

impl Select {
    pub(crate) fn find_limited_cte(&self, is_limited: bool) -> Option<usize> {
        self.source.find_limited_cte(is_limited || self.limit.is_some())
    }

    /// Whether a second execution in the same statement can return other rows.
    pub(crate) fn changes_on_rescan(&self) -> bool {
        // A rescan reads the stored result of a sort again, without running its input.
        !self.locks.is_empty()
            || self.outputs.iter().any(Expr::is_volatile)
            || self.order.is_empty() && self.source.changes_on_rescan()
    }
}

impl Source {
    pub(crate) fn add_filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { Self::Filter(Box::new(self), conditions) }
    }

    fn changes_on_rescan(&self) -> bool {
        match self {
            Self::Unit | Self::Scan { .. } => false,
            Self::Rows { rows, .. } => rows.changes_on_rescan(),
            Self::Filter(source, conditions) => {
                conditions.iter().any(Expr::is_volatile) || source.changes_on_rescan()
            }
            Self::Join { left, right, .. } | Self::Full { left, right, .. } => {
                left.changes_on_rescan() || right.changes_on_rescan()
            }
        }
    }

    /// The index of the `WITH` query that drives the outermost loop, if the loop can stop early.
    /// With `is_limited`, the reader of this source can stop it.
    pub(crate) fn find_limited_cte(&self, is_limited: bool) -> Option<usize> {
        match self {
            Self::Filter(source, _) | Self::Join { left: source, .. } => {
                source.find_limited_cte(is_limited)
            }
            Self::Rows { rows, .. } => match &**rows {
                Rows::Cte(index) => is_limited.then_some(*index),
                Rows::Select(select) => select.find_limited_cte(is_limited),
                _ => None,
            },
            _ => None,
        }
    }
}

impl Rows {
    pub(crate) fn changes_on_rescan(&self) -> bool {
        match self {
            Self::Select(select) => select.changes_on_rescan(),
            Self::Set { left, right, .. } => left.changes_on_rescan() || right.changes_on_rescan(),
            _ => false,
        }
    }
}

impl FromItem {
    fn children(&self) -> &[FromItem] {
        match self {
            Self::Table { .. } | Self::Rows { .. } => &[],
            Self::Inner(items, _) => items,
            Self::Left(sides, _) | Self::Full(sides, _) => &sides[..],
        }
    }

    pub(crate) fn slots(&self) -> Slots {
        match self {
            Self::Table { slot, .. } | Self::Rows { slot, .. } => 1 << slot,
            join => join.children().iter().fold(0, |slots, part| slots | part.slots()),
        }
    }

    pub(crate) fn required_slots(&self) -> Slots {
        match self {
            Self::Rows { required_slots, .. } => *required_slots,
            other => {
                other.children().iter().fold(0, |slots, part| slots | part.required_slots())
                    & !other.slots()
            }
        }
    }

    pub(crate) fn has_subquery(&self) -> bool {
        match self {
            Self::Rows { rows, .. } => matches!(**rows, Rows::Select(_) | Rows::Set { .. }),
            other => other.children().iter().any(Self::has_subquery),
        }
    }

    pub(crate) fn flatten(self, items: &mut Vec<FromItem>, conditions: &mut Vec<Expr>) {
        match self {
            Self::Inner(parts, on) => {
                parts.into_iter().for_each(|part| part.flatten(items, conditions));
                conditions.extend(on);
            }
            other => items.push(other),
        }
    }
}

impl SelectInput {
    pub(crate) fn new(item: FromItem) -> Self {
        let (conditions, order) = Default::default();
        Self { item, conditions, order, grouped: false, set_functions: None }
    }
}
