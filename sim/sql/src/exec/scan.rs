//! Sequential scans and index scans.

use std::ops::Bound;
use std::ops::Bound::{Excluded, Included};

use crashpoint_core::Digest;
use crashpoint_core::value::Value;
use smallvec::{SmallVec, smallvec};
use std::ops::RangeBounds;

use super::context::{Executor, SlotRow};
use super::outcome::ExecResult;
use super::progress::Effect;
use super::query::Sink;
use crate::engine::{Key, VersionId, get_table_mask};
use crate::parse::Isolation;
use crate::plan::{Expr, IndexScan, Slot, Source};

type Entry = (usize, Key, VersionId);
type Range = (Bound<Entry>, Bound<Entry>);

impl<'a, 'c> Executor<'a, 'c> {
    pub(super) fn scan(
        &mut self,
        slot: Slot,
        table: usize,
        index_scan: Option<&IndexScan>,
        sink: Sink<'_, 'a, 'c>,
    ) -> ExecResult<bool> {
        let is_restricted = self.restriction.slots >> slot & 1 == 1;
        if !is_restricted {
            self.cx.progress.read_set.add(get_table_mask(table));
            self.record_read(table)?;
        }
        let mut visit = |exec: &mut Self, id: VersionId| {
            exec.cx.count_read()?;
            let version = exec.cx.engine.store.get(table, id);
            if !exec.snapshot.is_visible(version) {
                return Ok(true);
            }
            exec.frame[slot] = SlotRow { row: Some(version.row.clone()), version: Some(id) };
            sink(exec)
        };
        let mut ids = SmallVec::<[VersionId; 8]>::new();
        let mut is_ordered = false;
        match index_scan {
            _ if is_restricted => {
                let versions = self.restriction.versions.iter();
                ids.extend(versions.filter(|entry| entry.0 == slot).map(|entry| entry.1));
                // The plan's other conditions may fail on a row that its index scan excludes.
                if let Some(index_scan) = index_scan {
                    let (ranges, store) = (self.build_ranges(index_scan)?, &self.cx.engine.store);
                    ids.retain(|id| {
                        let mut keys = store.get(table, *id).keys.iter();
                        keys.any(|(index, key)| {
                            ranges.iter().any(|range| range.contains(&(*index, key.clone(), *id)))
                        })
                    });
                }
                // The plan has no sort where it relies on the order of an index.
                if let Some(&IndexScan { index, backwards: Some(backwards), .. }) = index_scan {
                    let store = &self.cx.engine.store;
                    ids.sort_by_key(|id| {
                        (store.get(table, *id).keys.iter().find(|key| key.0 == index), *id)
                    });
                    if backwards {
                        ids.reverse();
                    }
                    is_ordered = true;
                }
            }
            None => ids.extend(self.cx.engine.store.tables[table].versions.keys().copied()),
            Some(index_scan) => {
                for mut range in self.build_ranges(index_scan)? {
                    let Some(backwards) = index_scan.backwards else {
                        ids.extend(
                            self.cx.engine.store.tables[table]
                                .entries
                                .range(range)
                                .map(|entry| entry.2),
                        );
                        continue;
                    };
                    // The sink may write to this index, so each iteration seeks again.
                    loop {
                        let mut entries = self.cx.engine.store.tables[table]
                            .entries
                            .range((range.0.as_ref(), range.1.as_ref()));
                        let Some(entry) =
                            if backwards { entries.next_back() } else { entries.next() }.cloned()
                        else {
                            break;
                        };
                        if !visit(self, entry.2)? {
                            return Ok(false);
                        }
                        *(if backwards { &mut range.1 } else { &mut range.0 }) = Excluded(entry);
                    }
                }
            }
        }
        // The row order is unspecified. A seed selects one order and uses it consistently, as a
        // server does with a fixed plan.
        match self.cx.step.jitter_seed.filter(|_| ids.len() > 1) {
            _ if is_ordered => {}
            Some(jitter_seed) => ids.sort_by_cached_key(|id| {
                Digest::of(&(jitter_seed, self.cx.engine.store.get(table, *id).root))
            }),
            None => ids.sort_unstable(),
        }
        for id in ids {
            if !visit(self, id)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn record_read(&mut self, table: usize) -> ExecResult {
        if self.cx.session.txn.isolation == Isolation::Serializable {
            let latest = self
                .cx
                .session
                .txn
                .snapshot
                .as_ref()
                .is_some_and(|fixed| fixed.0 < self.snapshot.commits);
            self.cx.run_once(|cx| {
                let empty = cx.engine.store.tables[table].versions.is_empty();
                Ok(cx
                    .engine
                    .ssi
                    .record_read(cx.session.txn.id, table, empty, latest)
                    .map(|()| Effect::Done)?)
            })?;
        }
        Ok(())
    }

    /// Records serializable reads of the tables in `source`, without scanning them.
    pub(super) fn record_reads(&mut self, source: &Source) -> ExecResult {
        match source {
            Source::Scan { table, .. } => self.record_read(*table),
            Source::Filter(source, _) => self.record_reads(source),
            Source::Join { left, right, .. } => {
                self.record_reads(left).and_then(|()| self.record_reads(right))
            }
            Source::Unit | Source::Rows { .. } | Source::Full { .. } => Ok(()),
        }
    }

    fn build_ranges(&mut self, index_scan: &IndexScan) -> ExecResult<SmallVec<[Range; 1]>> {
        let mut prefixes: SmallVec<[Key; 1]> = smallvec![Key::new()];
        for (expr, is_array) in &index_scan.equal {
            let value = self.eval(expr)?;
            if !is_array {
                prefixes.iter_mut().for_each(|prefix| prefix.push(value.clone()));
                continue;
            }
            let mut values = value.items().to_vec();
            values.sort();
            values.dedup();
            prefixes = prefixes
                .iter()
                .flat_map(|prefix| values.iter().map(|value| extend_key(prefix, [value.clone()])))
                .collect();
        }
        let (low, high) = (self.eval_bound(&index_scan.low)?, self.eval_bound(&index_scan.high)?);
        if [&low, &high].into_iter().flatten().any(Value::is_null) || high.is_some() && low > high {
            return Ok(SmallVec::new());
        }
        let mut ranges = SmallVec::new();
        for prefix in prefixes {
            let end = (
                index_scan.index,
                extend_key(&prefix, high.clone().into_iter().chain([Value::UpperBound])),
                VersionId(0),
            );
            ranges.push((
                Included((index_scan.index, extend_key(&prefix, low.clone()), VersionId(0))),
                Excluded(end),
            ));
        }
        Ok(ranges)
    }

    fn eval_bound(&mut self, bound: &Option<Expr>) -> ExecResult<Option<Value>> {
        bound.as_ref().map(|bound| self.eval(bound)).transpose()
    }
}

fn extend_key(prefix: &Key, more: impl IntoIterator<Item = Value>) -> Key {
    prefix.iter().cloned().chain(more).collect()
}
