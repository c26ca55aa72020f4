//! Computes the causal slice of a run: the events that explain its violations.
//!
//! The slice has every write to a violating row, the calls that carried or read that row's values,
//! the writes that raced with those calls, and the faults. Each call comes with its transaction, its
//! waits and its errors.

mod attribution;
mod entities;
mod rows;

use std::collections::{BTreeMap, BTreeSet};

use crashpoint_core::Digest;
use crashpoint_core::checker::Violation;
use crashpoint_engine::{RunResult, Trace};
use crashpoint_reports::{Event, EventKind, Store};

use attribution::{Attribution, attribute_events};
use entities::{EntityIndex, EntitySet, SUBJECT, split_tokens};
use rows::{RowHistory, list_row_histories, list_store_entities};

/// How many events of its task are shown before a panic or a cancellation.
const CONTEXT_EVENT_COUNT: usize = 4;
/// A call or a transaction is shown this many times: the second shows that it is repeated.
const MAX_OCCURRENCES: usize = 2;
/// A run of at most this many events is shown whole. So is this much of the end of a longer run whose
/// slice is empty.
const SHORT_RUN_LENGTH: usize = 12;

/// Sets `Event::notable` on the slice of `trace`, which is the trace of `result`.
pub(super) fn mark_causal_slice(trace: &mut Trace, result: &RunResult) {
    let rows = list_row_histories(&trace.stores);
    let mut slice = Slice::new(trace);
    slice.add_faults();
    result.violations().for_each(|(_, violation)| slice.add_violation(violation, &rows));
    let mut indexes = slice.fold_repeats();
    if trace.events.len() <= SHORT_RUN_LENGTH || indexes.is_empty() {
        indexes.extend((0..trace.events.len()).rev().take(SHORT_RUN_LENGTH));
    }
    indexes.into_iter().for_each(|index| trace.events[index].notable = true);
}

struct Slice<'a> {
    trace: &'a Trace,
    /// The indexes of the events of each call, and of each transaction.
    call_events: Vec<Vec<usize>>,
    transaction_events: Vec<Vec<usize>>,
    included: BTreeSet<usize>,
    /// The part of `included` that is kept however often it repeats.
    required: BTreeSet<usize>,
}

impl<'a> Slice<'a> {
    fn new(trace: &'a Trace) -> Self {
        let mut call_events = vec![Vec::new(); trace.calls.len()];
        let mut transaction_events = vec![Vec::new(); trace.transactions.len()];
        for (index, origin) in trace.event_origins.iter().enumerate() {
            origin.call.into_iter().for_each(|call| call_events[call].push(index));
            origin.transaction.into_iter().for_each(|id| transaction_events[id].push(index));
        }
        let (included, required) = Default::default();
        Self { trace, call_events, transaction_events, included, required }
    }

    fn require(&mut self, indexes: impl IntoIterator<Item = usize>) {
        for index in indexes {
            self.included.insert(index);
            self.required.insert(index);
        }
    }

    /// Adds each fault with its call and its end, and each panic or cancellation with what preceded it.
    fn add_faults(&mut self) {
        let Trace { events, event_origins: origins, fault_targets, .. } = self.trace;
        for call in fault_targets.iter().filter_map(|target| target.0) {
            self.require(self.call_events[call].clone());
        }
        let mut task_events = BTreeMap::<_, Vec<usize>>::new();
        for (index, (event, origin)) in events.iter().zip(origins).enumerate() {
            if event.kind == EventKind::Fault {
                let is_end = |later: &usize| {
                    events[*later].kind == EventKind::Recovery && events[*later].node == event.node
                };
                self.require([index].into_iter().chain((index..events.len()).find(is_end)));
            } else if event.notable {
                self.require([index]);
                let earlier = origin.task.and_then(|task| task_events.get(&task));
                self.included.extend(earlier.into_iter().flatten().rev().take(CONTEXT_EVENT_COUNT));
            }
            for task in origin.task.into_iter().chain(origin.handler) {
                task_events.entry(task).or_default().push(index);
            }
        }
    }

    fn add_violation(
        &mut self,
        Violation { evidence, message, .. }: &Violation,
        rows: &[RowHistory<'_>],
    ) {
        let event_count = self.trace.events.len();
        let changes = evidence.event_indexes.iter().copied().filter(|index| *index < event_count);
        let entities = match (evidence.entities.is_empty(), changes.clone().next_back()) {
            (true, Some(last)) => &list_store_entities(rows, last, message),
            _ => &evidence.entities,
        };
        let index = EntityIndex::new(entities);
        let attributions = attribute_events(self.trace, &index);
        let owners = self.list_owners(rows, &index, &attributions);

        let own_rows = rows.iter().zip(&owners).filter(|(_, owners)| owners.contains(&SUBJECT));
        let writes: Vec<_> =
            changes.chain(own_rows.flat_map(|(row, _)| row.writes.iter().copied())).collect();
        self.require(writes.iter().copied());
        let attributed =
            (0..event_count).filter(|index| attributions[*index].entities.contains(&SUBJECT));
        let own_events = self.find_dependencies(attributed.chain(writes).collect(), &attributions);
        self.included.extend(&own_events);

        // What other tasks did matters from the subject's first event to the last of the slice.
        let (Some(&start), Some(&end)) = (own_events.first(), self.included.last()) else { return };
        let hosts: BTreeSet<_> =
            own_events.iter().flat_map(|index| list_hosts(&self.trace.events[*index])).collect();
        let keyed_stores: BTreeSet<_> = rows
            .iter()
            .zip(&owners)
            .filter(|(_, owners)| !owners.is_empty())
            .map(|(row, _)| (&row.store.service, &row.store.name))
            .collect();
        // Such a row is a counter, a cursor or an offset.
        let is_shared = |row: &&RowHistory<'_>| {
            let Store { service, name, .. } = row.store;
            hosts.contains(&**service) && !keyed_stores.contains(&(service, name))
                || row.writes.iter().any(|index| own_events.contains(index))
        };
        let mut shared_writes = BTreeSet::new();
        for row in rows.iter().filter(is_shared) {
            for &index in row.writes.iter().filter(|index| (start..=end).contains(index)) {
                if shared_writes.insert((index, &row.store.name)) {
                    self.add_statements(index, row.store);
                    self.included.extend([index].into_iter().chain(attributions[index].input));
                }
            }
        }
        let is_service_note = |index: &usize| {
            let (event, origin) = (&self.trace.events[*index], self.trace.event_origins[*index]);
            event.kind == EventKind::Note
                && origin.task.is_none()
                && hosts.contains(&*event.node)
                && attributions[*index].entities.is_empty()
        };
        self.included.extend((start..event_count).filter(is_service_note));
        self.add_lock_holders(&own_events);
        self.add_overlapping_statements(&own_events);
    }

    /// Returns the entities that each of `rows` belongs to.
    fn list_owners(
        &self,
        rows: &[RowHistory<'_>],
        index: &EntityIndex<'_>,
        attributions: &[Attribution],
    ) -> Vec<EntitySet> {
        let list_named = |statements: &Vec<usize>| {
            statements.iter().flat_map(|index| &attributions[*index].named).copied().collect()
        };
        let named_by_transaction: Vec<EntitySet> =
            self.transaction_events.iter().map(list_named).collect();
        let find_owners = |row: &RowHistory<'_>| {
            let owners = index.match_tokens(row.cells.iter().flat_map(|cell| split_tokens(cell)));
            let Some(insertion) = row.insertion else { return owners };
            // A generated id or an offset can equal an entity's key, so the writer must have named the entity.
            let transaction = self.trace.event_origins[insertion].transaction;
            &owners
                & transaction.map_or(&attributions[insertion].named, |id| &named_by_transaction[id])
        };
        rows.iter().map(find_owners).collect()
    }

    /// Returns the `pending` events with their transactions, the other events of their calls, and their inputs.
    fn find_dependencies(
        &self,
        mut pending: Vec<usize>,
        attributions: &[Attribution],
    ) -> BTreeSet<usize> {
        let (mut found, mut transactions) = (BTreeSet::new(), BTreeSet::new());
        while let Some(index) = pending.pop() {
            if found.insert(index) {
                let origin = self.trace.event_origins[index];
                let transaction = origin.transaction.filter(|id| transactions.insert(*id));
                pending.extend(transaction.iter().flat_map(|id| &self.transaction_events[*id]));
                pending.extend(origin.call.iter().flat_map(|call| &self.call_events[*call]));
                pending.extend(attributions[index].input);
            }
        }
        found
    }

    /// Adds the statements that name `store` in the transaction of the event at `index`.
    fn add_statements(&mut self, index: usize, store: &Store) {
        let Trace { events, event_origins: origins, .. } = self.trace;
        let statements =
            origins[index].transaction.into_iter().flat_map(|id| &self.transaction_events[id]);
        self.included
            .extend(statements.filter(|statement| names_store(&events[**statement], store)));
    }

    /// Adds each transaction that was open when one of `own_events` began to wait.
    fn add_lock_holders(&mut self, own_events: &BTreeSet<usize>) {
        let Trace { events, event_origins: origins, transactions, .. } = self.trace;
        let mut waits = BTreeSet::new();
        for &index in own_events {
            let Some(start) = origins[index].wait_start else { continue };
            waits.extend(list_hosts(&events[index]).into_iter().map(|host| (host, start)));
        }
        for (transaction, statements) in transactions.iter().zip(&self.transaction_events) {
            let has_ended = is_transaction_end(&events[transaction.last]);
            let (service, end) =
                (&*transaction.service, if has_ended { transaction.last } else { usize::MAX });
            let next_wait = waits.range((service, transaction.first + 1)..).next();
            if next_wait.is_some_and(|wait| *wait <= (service, end)) {
                self.included.extend(statements);
            }
        }
    }

    /// Adds the statements that run during a transaction of `own_events`, and name one of its tables.
    fn add_overlapping_statements(&mut self, own_events: &BTreeSet<usize>) {
        let Trace { events, event_origins: origins, transactions, stores, .. } = self.trace;
        for id in
            BTreeSet::from_iter(own_events.iter().filter_map(|index| origins[*index].transaction))
        {
            let is_used = |store: &&Store| {
                self.transaction_events[id].iter().any(|index| names_store(&events[*index], store))
            };
            let tables: Vec<_> = stores.iter().filter(is_used).collect();
            for index in transactions[id].first..transactions[id].last {
                if tables.iter().any(|table| names_store(&events[index], table)) {
                    let end = origins[index].transaction.map(|other| transactions[other].last);
                    self.included.extend([index].into_iter().chain(end));
                }
            }
        }
    }

    /// Returns the included events, without the later occurrences of a call or a transaction that repeats.
    fn fold_repeats(self) -> Vec<usize> {
        let hash_events = |indexes: &[usize]| {
            let events = indexes.iter().map(|index| &self.trace.events[*index]);
            Digest::of(&Vec::from_iter(
                events.map(|event| (&event.node, &event.to, &event.text, &event.result)),
            ))
        };
        let [call_hashes, transaction_hashes] = [&self.call_events, &self.transaction_events]
            .map(|groups| Vec::from_iter(groups.iter().map(|indexes| hash_events(indexes))));
        let mut counts = BTreeMap::<_, usize>::new();
        let is_kept = |index: &usize| {
            let origin = self.trace.event_origins[*index];
            let context = (
                origin.call.map(|call| call_hashes[call]),
                origin.transaction.map(|id| transaction_hashes[id]),
            );
            let count = counts.entry((hash_events(&[*index]), context)).or_default();
            *count += 1;
            *count <= MAX_OCCURRENCES || self.required.contains(index)
        };
        self.included.iter().copied().filter(is_kept).collect()
    }
}

fn names_store(event: &Event, store: &Store) -> bool {
    let table = store.name.rsplit('.').next();
    event.to.as_ref() == Some(&store.service)
        && split_tokens(&event.text).any(|token| token.rsplit('.').next() == table)
}

fn list_hosts(event: &Event) -> Vec<&str> {
    [&event.node].into_iter().chain(&event.to).map(String::as_str).collect()
}

/// A prepared transaction keeps its locks, so only a commit or a rollback counts.
fn is_transaction_end(event: &Event) -> bool {
    let operation =
        event.point.as_deref().and_then(|point| point.split('#').next()?.rsplit('.').next());
    matches!(operation, Some("commit" | "rollback"))
}
