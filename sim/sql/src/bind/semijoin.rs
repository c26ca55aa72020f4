//! `x IN (subquery)` as a whole condition, which PostgreSQL plans as a join.

use std::sync::Arc;

use crashpoint_core::value::error::Result;

use super::binder::Binder;
use super::pushdown::derive_constant_equalities;
use crate::plan::{
    Comparison, Expr, FromItem, Kind, Rows, SelectInput, Slots, Subquery, SubqueryKind,
    TABLE_ROW_SLOT, Test,
};

impl Binder<'_> {
    /// Rewrites `condition` if it is a semi-join with a subquery that locks rows or is volatile.
    /// `conjuncts` are the conditions of the same clause.
    pub(super) fn plan_semi_join(&mut self, condition: &Expr, conjuncts: &[Expr]) -> Result<Expr> {
        let mut condition = condition.clone();
        let (Kind::Quantified { test, all: false, sorted }, [left, array]) =
            (&mut condition.kind, &mut condition.args[..])
        else {
            return Ok(condition);
        };
        let is_cast = matches!(array.kind, Kind::Cast { .. });
        let array = if is_cast { &mut array.args[0] } else { array };
        let subquery = match &mut array.kind {
            Kind::Subquery(subquery)
                if subquery.kind.is_set()
                    && subquery.outer_columns.is_empty()
                    && subquery.select.changes_on_rescan()
                    && left.slots() != 0
                    && !left.is_volatile() =>
            {
                Arc::make_mut(subquery)
            }
            _ => return Ok(condition),
        };
        let output_type = subquery.select.outputs[0].ty;
        if *test == Test::Compare(Comparison::Eq) && !is_cast {
            let sides = [left.clone(), Expr::column(TABLE_ROW_SLOT, 0, output_type)];
            let known =
                [conjuncts, &[Expr::boolean(Kind::Compare(Comparison::Eq), sides)]].concat();
            let mut derived = derive_constant_equalities(&known).into_iter();
            if let Some(equality) = derived.find(|equality| equality.slots() == 1 << TABLE_ROW_SLOT)
                && let Some(select) =
                    self.push_into_select(&subquery.select, TABLE_ROW_SLOT, &equality)
            {
                subquery.select = select;
            }
        }
        self.applicable.rescans_subqueries = true;
        if !self.strategy.rescans_subqueries {
            return Ok(condition);
        }

        // A nested loop is `EXISTS (SELECT FROM (subquery) q WHERE x = q.column)`.
        let (id, slot) = (subquery.id, self.new_slot()?);
        let rows = Arc::new(Rows::Select(Box::new(subquery.select.clone())));
        let left_slots = left.slots();
        let outer = (0..Slots::BITS as usize).filter(|slot| left_slots >> slot & 1 == 1);
        let outer = outer.map(|slot| (slot, 0)).collect();
        *array = Expr::new(Kind::Array, [Expr::column(slot, 0, output_type)], array.ty);
        *sorted = false;
        let mut select = self.build_select(SelectInput::new(FromItem::Rows {
            slot,
            rows,
            required_slots: 0,
            is_cacheable: false,
        }));
        select.source = select.source.add_filter(vec![condition]);
        let subquery = Subquery {
            id,
            select,
            kind: SubqueryKind::Exists,
            outer_columns: outer,
            volatile: true,
        };
        Ok(Expr::boolean(Kind::Subquery(Arc::new(subquery)), []))
    }
}
