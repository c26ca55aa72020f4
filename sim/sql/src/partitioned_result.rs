//! The stored result of an invariant's query, in the parts that a commit can change separately.

use std::collections::BTreeMap;

use crashpoint_core::model::ResourceMask;
use crashpoint_core::value::{Row, Value};

use crate::engine::{Change, VersionId, get_table_mask};
use crate::exec::{Context, ExecResult, ScanRestriction};
use crate::partitioning::{KeyedScan, find_keyed_scans};
use crate::plan::{Plan, Select, Slot};

#[derive(Default)]
struct Part {
    /// The committed rows that the keyed scans read.
    versions: Vec<(Slot, VersionId)>,
    rows: Vec<Row>,
}

/// A query with no key has one part, whose key is null.
#[derive(Default)]
pub(crate) struct PartitionedResult {
    scans: Vec<KeyedScan>,
    parts: BTreeMap<Value, Part>,
    /// The keys of the parts that the last update computed.
    updated_keys: Vec<Value>,
    /// What the query has read other than through `scans`.
    unkeyed_reads: ResourceMask,
}

fn get_key(row: &Row, scan: &KeyedScan) -> Value {
    row.get(scan.column).cloned().into()
}

impl PartitionedResult {
    /// Returns the result of `select`, which the first `update` computes.
    pub fn new(select: &Select, context: &Context<'_>) -> Self {
        let mut result = Self { scans: find_keyed_scans(select), ..Self::default() };
        let tables = &context.engine.store.tables;
        for scan in &result.scans {
            let versions = tables[scan.table].versions.iter();
            for (id, version) in
                versions.filter(|(_, version)| context.get_committed_snapshot().is_visible(version))
            {
                result
                    .parts
                    .entry(get_key(&version.row, scan))
                    .or_default()
                    .versions
                    .push((scan.slot, *id));
            }
        }
        result.updated_keys = result
            .parts
            .keys()
            .cloned()
            .chain(result.scans.is_empty().then_some(Value::Null))
            .collect();
        result
    }

    /// Returns the resources on which the result depends.
    pub fn get_read_set(&self) -> ResourceMask {
        let mut resources = self.unkeyed_reads;
        self.scans.iter().for_each(|scan| resources.add(get_table_mask(scan.table)));
        resources
    }

    /// Applies `changes`, each of which has replaced a row with an equal one. It may have done so before.
    pub fn replace_versions(&mut self, changes: &[Change]) {
        for change in changes {
            let (Some(row), [Some(old), Some(new)]) = (&change.new, change.versions) else {
                continue;
            };
            for scan in self.scans.iter().filter(|scan| scan.table == change.table) {
                let versions = self
                    .parts
                    .get_mut(&get_key(row, scan))
                    .into_iter()
                    .flat_map(|part| &mut part.versions);
                versions
                    .filter(|entry| **entry == (scan.slot, old))
                    .for_each(|entry| entry.1 = new);
            }
        }
    }

    /// Selects the parts that a commit has affected. It has made `changes`, and written `resources`.
    pub fn apply_commit(&mut self, changes: &[Change], resources: ResourceMask) {
        self.updated_keys.clear();
        if resources.intersects(self.unkeyed_reads) {
            // Any part may depend on that table, and one execution is cheaper than one for each part.
            let rows =
                std::mem::take(&mut self.parts).into_values().flat_map(|part| part.rows).collect();
            self.scans.clear();
            self.parts.insert(Value::Null, Part { versions: Vec::new(), rows });
            return self.updated_keys.push(Value::Null);
        }
        for change in changes {
            for scan in self.scans.iter().filter(|scan| scan.table == change.table) {
                for ((row, id), is_new) in
                    [&change.old, &change.new].into_iter().zip(change.versions).zip([false, true])
                {
                    let (Some(row), Some(id)) = (row, id) else { continue };
                    let versions = &mut self.parts.entry(get_key(row, scan)).or_default().versions;
                    if is_new {
                        versions.push((scan.slot, id))
                    } else {
                        versions.retain(|known| *known != (scan.slot, id))
                    }
                    self.updated_keys.push(get_key(row, scan));
                }
            }
        }
        self.updated_keys.sort();
        self.updated_keys.dedup();
    }

    /// Computes the selected parts again, and calls `report` with each old row and -1, and each new row and 1.
    pub fn update(
        &mut self,
        context: &mut Context<'_>,
        plan: &Plan,
        mut report: impl FnMut(Row, i64),
    ) -> ExecResult {
        let slots = self.scans.iter().fold(0, |slots, scan| slots | 1 << scan.slot);
        for key in &self.updated_keys {
            let part = self.parts.entry(key.clone()).or_default();
            let rows = context
                .run_restricted(plan, ScanRestriction { slots, versions: &part.versions })?;
            std::mem::replace(&mut part.rows, rows).into_iter().for_each(|row| report(row, -1));
            part.rows.iter().for_each(|row| report(row.clone(), 1));
        }
        self.unkeyed_reads.add(context.progress.read_set);
        Ok(())
    }

    /// Returns what the scans read for each part that the last update computed.
    pub fn list_updated_parts(&self) -> impl Iterator<Item = ScanRestriction<'_>> {
        let slots = self.scans.iter().fold(0, |slots, scan| slots | 1 << scan.slot);
        self.updated_keys
            .iter()
            .map(move |key| ScanRestriction { slots, versions: &self.parts[key].versions })
    }
}
