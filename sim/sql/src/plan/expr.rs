//! Constructors and analyses of typed expressions.

use crashpoint_core::value::{Base, Type, Value};

use super::tree::{Expr, Kind, Slot, Slots, TABLE_ROW_SLOT};
use crate::functions::{Body, Function};

impl Expr {
    pub(crate) fn new(kind: Kind, args: impl Into<Vec<Self>>, ty: Type) -> Self {
        Self { kind, args: args.into(), ty }
    }

    pub(crate) fn constant(value: Value, ty: Type) -> Self {
        Self::new(Kind::Const(value), [], ty)
    }

    pub(crate) fn null() -> Self {
        Self::constant(Value::Null, Base::Unknown.one())
    }

    pub(crate) fn column(slot: Slot, index: usize, ty: Type) -> Self {
        Self::new(Kind::Column(slot, index), [], ty)
    }

    pub(crate) fn boolean(kind: Kind, args: impl Into<Vec<Self>>) -> Self {
        Self::new(kind, args, Base::Bool.one())
    }

    pub(crate) fn negated_if(self, negated: bool) -> Self {
        if negated { Self::boolean(Kind::Not, [self]) } else { self }
    }

    pub(crate) fn as_const(&self) -> Option<&Value> {
        if let Kind::Const(value) = &self.kind { Some(value) } else { None }
    }

    /// Whether any node satisfies `test`, excluding the nodes inside subqueries.
    pub(crate) fn contains(&self, test: &impl Fn(&Kind) -> bool) -> bool {
        test(&self.kind) || self.args.iter().any(|arg| arg.contains(test))
    }

    /// Returns the number of nodes, excluding the nodes inside subqueries.
    pub(crate) fn count_nodes(&self) -> usize {
        1 + self.args.iter().map(Self::count_nodes).sum::<usize>()
    }

    pub(crate) fn slots(&self) -> Slots {
        let own = match &self.kind {
            Kind::Column(slot, _) | Kind::Present(slot) => 1 << slot,
            Kind::Subquery(subquery) => subquery.outer_slots(),
            _ => 0,
        };
        self.args.iter().fold(own, |slots, arg| slots | arg.slots())
    }

    pub(crate) fn reads_column(&self, index: usize) -> bool {
        self.contains(&|kind| matches!(kind, Kind::Column(_, read) if *read == index))
    }

    /// Whether it uses the column `index` other than in a comparison.
    pub(crate) fn computes_with(&self, index: usize) -> bool {
        match self.kind {
            Kind::Column(..) => false,
            Kind::And
            | Kind::Or
            | Kind::Not
            | Kind::IsNull
            | Kind::Compare(_)
            | Kind::Quantified { .. } => self.args.iter().any(|arg| arg.computes_with(index)),
            _ => self.reads_column(index),
        }
    }

    /// Whether repeated evaluation can change its result or have side effects.
    pub(crate) fn is_volatile(&self) -> bool {
        self.contains(&|kind| match kind {
            Kind::Call(Function { body: Body::Session(builtin), .. }) => !builtin.is_stable(),
            Kind::Subquery(subquery) => subquery.volatile && subquery.outer_slots() != 0,
            _ => false,
        })
    }

    /// Returns a copy of a table expression that reads the row in `slot`.
    pub(crate) fn with_slot(&self, slot: Slot) -> Self {
        let kind = match self.kind {
            Kind::Column(TABLE_ROW_SLOT, index) => Kind::Column(slot, index),
            _ => self.kind.clone(),
        };
        Self { kind, args: self.args.iter().map(|arg| arg.with_slot(slot)).collect(), ty: self.ty }
    }

    /// Splits nested `AND` nodes into their operands.
    pub(crate) fn into_conjuncts(self) -> Vec<Self> {
        match self.kind {
            Kind::And => self.args.into_iter().flat_map(Self::into_conjuncts).collect(),
            _ => vec![self],
        }
    }
}
