//! Parses the `[[require]]` tables of a file.

use crashpoint_core::{Mistake, Name};

use super::item::{Item, Result};
use super::sources::{SOURCE_EXAMPLE, parse_source};
use super::types::{Config, InvariantKind, Requirement, RowSet, SagaStep};

/// The name of each invariant, and the keys of its parameters.
const INVARIANTS: [(&str, InvariantKind, &[&str]); 14] = [
    ("no-lost-intents", InvariantKind::NoLostIntents, &["intents", "effects"]),
    ("no-ghost-events", InvariantKind::NoGhostEvents, &["intents", "effects"]),
    ("no-duplicate-effects", InvariantKind::NoDuplicateEffects, &["effects"]),
    ("loss-allowed", InvariantKind::LossAllowed, &["intents", "effects"]),
    ("makes-progress", InvariantKind::MakesProgress, &["begun", "finished"]),
    ("acked-means-done", InvariantKind::AckedMeansDone, &["acked", "done"]),
    ("stores-agree", InvariantKind::StoresAgree, &["first", "second"]),
    ("in-order", InvariantKind::InOrder, &["intents", "effects"]),
    ("no-stale-overwrite", InvariantKind::NoStaleOverwrite, &["rows"]),
    ("conserved", InvariantKind::Conserved, &["parts"]),
    ("all-or-nothing", InvariantKind::AllOrNothing, &["parts"]),
    ("balanced-compensations", InvariantKind::BalancedCompensations, &["completed", "steps"]),
    ("reverse-compensation", InvariantKind::ReverseCompensation, &["steps"]),
    ("no-rows", InvariantKind::NoRows, &["rows"]),
];

pub fn parse_requirement(config: &Config, table: Item<'_>) -> Result<Requirement> {
    let item = table.require("invariant", "\"no-lost-intents\"")?;
    let printed_name = item.read_text()?;
    let &(_, kind, parameters) =
        INVARIANTS.iter().find(|entry| entry.0 == printed_name).ok_or_else(|| {
            item.make_error(Mistake::unknown(
                "invariant",
                printed_name,
                INVARIANTS.map(|entry| entry.0),
            ))
        })?;
    table.check_keys(&[&["invariant", "name", "within"], parameters].concat())?;
    let mut requirement = Requirement {
        kind,
        name: table.read_optional("name", Item::read_string)?,
        deadline: table.read_optional("within", Item::read_duration)?,
        sets: Vec::new(),
        steps: Vec::new(),
    };
    use InvariantKind::{InOrder, NoDuplicateEffects, NoStaleOverwrite, ReverseCompensation};
    if let (Some(item), InOrder | NoDuplicateEffects | NoStaleOverwrite | ReverseCompensation) =
        (table.find("within"), kind)
    {
        return Err(item.make_error(format_args!(
            "`{printed_name}` must hold after every change. Remove its `within`"
        )));
    }
    for &parameter in parameters {
        match parameter {
            "steps" => {
                let steps = read_elements(
                    table
                        .require(parameter, "[{ name = \"charge\", done = ..., undone = ... }]")?,
                )?;
                requirement.steps = steps
                    .into_iter()
                    .map(|step| parse_step(config, step))
                    .collect::<Result<_>>()?;
            }
            "parts" => {
                requirement.sets = parse_parts(
                    config,
                    table.require(parameter, &format!("[{SOURCE_EXAMPLE}, ...]"))?,
                )?
            }
            _ => {
                requirement.sets.push(parse_set(config, table.require(parameter, SOURCE_EXAMPLE)?)?)
            }
        }
    }
    Ok(requirement)
}

fn read_elements(item: Item<'_>) -> Result<Vec<Item<'_>>> {
    Some(item.list_elements())
        .filter(|elements| !elements.is_empty())
        .ok_or_else(|| item.make_type_error("a list that is not empty"))
}

/// Parses a list of sets, or a table of sets by name.
fn parse_parts(config: &Config, item: Item<'_>) -> Result<Vec<RowSet>> {
    if !item.is_table() || item.find("in").is_some() {
        return read_elements(item)?.into_iter().map(|part| parse_set(config, part)).collect();
    }
    let parse_named_set = |entry: Item<'_>| {
        let mut set = parse_set(config, entry)?;
        set[0].name = Some(Name::new(entry.key));
        Ok(set)
    };
    item.read_entries()?.into_iter().map(parse_named_set).collect()
}

fn parse_step(config: &Config, table: Item<'_>) -> Result<SagaStep> {
    table.check_keys(&["name", "done", "undone", "fee", "tombstones", "optional", "repeatable"])?;
    Ok(SagaStep {
        name: table.require("name", "\"charge\"")?.read_name()?,
        done: parse_set(config, table.require("done", SOURCE_EXAMPLE)?)?,
        undone: table.read_optional("undone", |item| parse_set(config, item))?,
        fee: table.read_optional("fee", Item::read_scalar)?,
        has_tombstones: table.read_flag("tombstones")?,
        is_optional: table.read_flag("optional")?,
        is_repeatable: table.read_flag("repeatable")?,
    })
}

fn parse_set(config: &Config, item: Item<'_>) -> Result<RowSet> {
    read_elements(item)?.into_iter().map(|source| parse_source(config, source)).collect()
}
