//! Derives each table's foreign key triggers from the foreign keys of all tables.

use std::sync::Arc;

use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::value::error::{ErrorObjects, SqlError};
use sqlparser::ast::ReferentialAction;

use crate::catalog::{Catalog, ForeignKey, ForeignKeyTrigger, Operation, Table, TriggerAction};
use crate::qualified_name::quote_identifier;

pub(super) fn derive_triggers(catalog: &mut Catalog) {
    let mut keys: Vec<_> = catalog
        .all_tables()
        .flat_map(|(id, table)| table.foreign_keys.iter().map(move |key| (id, key)))
        .collect();
    sort_by_key(&mut keys, |(_, key)| key.serial);
    let mut triggers = vec![Vec::new(); catalog.tables.len()];
    // A table's triggers as a parent fire before its triggers as a child.
    for (child, key) in &keys {
        let (child, parent) = (catalog.table(*child), catalog.table(key.parent));
        let actions = [(Operation::Delete, key.on_delete), (Operation::Update, key.on_update)];
        triggers[key.parent].extend(
            actions.map(|(after, action)| build_parent_trigger(child, parent, key, after, action)),
        );
    }
    for (child, key) in &keys {
        let message = format!(
            "insert or update on table \"{}\" violates foreign key constraint \"{}\"",
            catalog.table(*child).name,
            key.name
        );
        let task = TriggerAction::RequireParent {
            query: format_lookup_query(catalog.table(key.parent), &key.parent_columns),
            match_full: key.match_full,
        };
        let trigger = |after| ForeignKeyTrigger {
            operation: after,
            columns: key.columns.clone(),
            deferred: key.deferred,
            violation: build_violation(&message, catalog.table(*child), key),
            action: task.clone(),
        };
        triggers[*child].extend([Operation::Insert, Operation::Update].map(trigger));
    }
    for (table, triggers) in catalog.tables.iter_mut().zip(triggers) {
        if let Some(table) =
            table.as_mut().filter(|table| !table.triggers.is_empty() || !triggers.is_empty())
        {
            Arc::make_mut(table).triggers = triggers;
        }
    }
}

fn build_parent_trigger(
    child: &Table,
    parent: &Table,
    key: &ForeignKey,
    after: Operation,
    action: ReferentialAction,
) -> ForeignKeyTrigger {
    let (name, condition) = (child.name.to_quoted(), format_key_condition(child, &key.columns));
    let set = |value: &dyn Fn(usize) -> String| {
        let each = key.columns.iter().enumerate().map(|(position, column)| {
            format!("{} = {}", quote_identifier(&child.columns[*column].name), value(position))
        });
        TriggerAction::RunStatement(format!(
            "UPDATE {name} SET {} WHERE {condition}",
            each.collect::<Vec<_>>().join(", ")
        ))
    };
    let task = match action {
        ReferentialAction::Restrict => TriggerAction::RequireNoChild {
            query: format_lookup_query(child, &key.columns),
            replaced: None,
        },
        ReferentialAction::NoAction => TriggerAction::RequireNoChild {
            query: format_lookup_query(child, &key.columns),
            replaced: Some(format_lookup_query(parent, &key.parent_columns)),
        },
        ReferentialAction::Cascade if after == Operation::Delete => {
            TriggerAction::RunStatement(format!("DELETE FROM {name} WHERE {condition}"))
        }
        ReferentialAction::Cascade => set(&|position| {
            format!(
                "${}{}",
                key.columns.len() + position + 1,
                get_widening_cast(parent, key.parent_columns[position])
            )
        }),
        ReferentialAction::SetNull => set(&|_| "NULL".to_owned()),
        ReferentialAction::SetDefault => set(&|_| "DEFAULT".to_owned()),
    };
    let message = format!(
        "update or delete on table \"{}\" violates foreign key constraint \"{}\" on table \"{}\"",
        parent.name, key.name, child.name
    );
    ForeignKeyTrigger {
        operation: after,
        columns: key.parent_columns.clone(),
        deferred: key.deferred && action == ReferentialAction::NoAction,
        violation: build_violation(&message, child, key),
        action: task,
    }
}

/// The parent key may be a wider integer than the child key, so its range is checked on assignment.
fn get_widening_cast(parent: &Table, column: usize) -> &'static str {
    if parent.columns[column].ty.as_ref().is_ok_and(|ty| ty.base.is_integer() && !ty.array) {
        "::bigint"
    } else {
        ""
    }
}

fn format_key_condition(table: &Table, columns: &[usize]) -> String {
    let each = columns.iter().zip(1..).map(|(column, position)| {
        format!("{} = ${position}", quote_identifier(&table.columns[*column].name))
    });
    each.collect::<Vec<_>>().join(" AND ")
}

fn format_lookup_query(table: &Table, columns: &[usize]) -> String {
    format!(
        "SELECT 1 FROM {} WHERE {} LIMIT 1 FOR KEY SHARE",
        table.name.to_quoted(),
        format_key_condition(table, columns)
    )
}

fn build_violation(message: &str, child: &Table, key: &ForeignKey) -> SqlError {
    let objects = ErrorObjects::default().with_constraint(&key.name).with_table(&child.name);
    SqlError::constraint_violation("23503", message, objects)
}
