//! Attributes each event to the entities that it is about.
//!
//! A node's memory is opaque, and so is a real server's. An event is therefore attributed by the
//! values that it carries or, if it has none, to what its task was working on.

use std::collections::{BTreeMap, BTreeSet};

use crashpoint_engine::{EventOrigin, Trace};
use crashpoint_reports::{Event, EventKind};

use super::entities::{EntityIndex, EntitySet, split_tokens};

/// The source location of a call, and its name without the occurrence number.
type CallSite<'a> = (Option<&'a str>, &'a str);
/// A token of a request, and its index there.
type IndexedToken<'a> = (usize, &'a str);

#[derive(Clone, Default)]
pub struct Attribution {
    /// The entities that the event is about.
    pub entities: EntitySet,
    /// The entities whose values its request carries.
    pub named: EntitySet,
    /// The index of the request, delivery or read that gave its task the work.
    pub input: Option<usize>,
}

#[derive(Default)]
struct TaskState<'a> {
    input: Option<usize>,
    /// A call from this site starts the next round of the task's loop.
    input_site: Option<CallSite<'a>>,
    is_handler: bool,
    /// The entities that it has read in this round.
    held: EntitySet,
    /// The entities of its latest event that named any.
    current: EntitySet,
}

impl TaskState<'_> {
    /// Returns the entities of an event that names `named`, and whose result has `read`.
    fn advance(&mut self, named: &EntitySet, read: EntitySet) -> EntitySet {
        let confirmed = named & &self.held;
        let mut entities = read.clone();
        if !confirmed.is_empty() {
            self.current = confirmed;
        } else if self.held.is_empty() && !named.is_empty() {
            self.current = named.clone();
        } else if !self.is_handler {
            // The value may be an unrelated number, so the current entities stay.
            entities.extend(named);
        }
        self.held.extend(read);
        &entities | &self.current
    }
}

fn get_site(event: &Event) -> Option<CallSite<'_>> {
    Some((event.source.as_deref(), event.point.as_deref()?.split('#').next()?))
}

/// Returns the tokens that all requests from a site share, for each site whose requests differ.
fn find_constant_tokens(events: &[Event]) -> BTreeMap<CallSite<'_>, BTreeSet<IndexedToken<'_>>> {
    let mut texts = BTreeMap::<_, BTreeSet<&str>>::new();
    for event in events.iter().filter(|event| event.kind == EventKind::Call) {
        get_site(event)
            .into_iter()
            .for_each(|site| _ = texts.entry(site).or_default().insert(&event.text));
    }
    let varying = texts.into_iter().filter(|(_, texts)| texts.len() > 1);
    let constants = varying.filter_map(|(site, texts)| {
        let tokens =
            texts.into_iter().map(|text| split_tokens(text).enumerate().collect::<BTreeSet<_>>());
        Some((site, tokens.reduce(|common, tokens| &common & &tokens)?))
    });
    constants.collect()
}

/// Returns the attribution of each event of `trace`.
pub fn attribute_events(trace: &Trace, index: &EntityIndex<'_>) -> Vec<Attribution> {
    let constants = find_constant_tokens(&trace.events);
    let mut tasks = BTreeMap::<usize, TaskState<'_>>::new();
    let mut first_events = BTreeMap::<usize, usize>::new();
    let mut attributions = Vec::<Attribution>::new();
    for (position, (event, origin)) in trace.events.iter().zip(&trace.event_origins).enumerate() {
        let EventOrigin { task, handler, call, .. } = *origin;
        let site = get_site(event);
        let is_request = matches!(event.kind, EventKind::Call | EventKind::Delivery);
        if let Some(first) = call.and_then(|call| first_events.get(&call)).filter(|_| !is_request) {
            attributions.push(attributions[*first].clone());
            continue;
        }
        first_events.extend(call.map(|call| (call, position)));

        let constants = site.and_then(|site| constants.get(&site));
        let tokens = split_tokens(&event.text).enumerate();
        let tokens =
            tokens.filter(|token| constants.is_none_or(|constants| !constants.contains(token)));
        let (named, read) = match (event.kind, &event.result) {
            (EventKind::Delivery, _) => (EntitySet::new(), index.match_items(&event.text)),
            (EventKind::Call | EventKind::Lost | EventKind::Note, result) => {
                let result = result.as_ref().filter(|_| !origin.is_error);
                let rows = result.and_then(|result| Some(&result[result.find(['(', '[', '{'])?..]));
                let read = rows.map(|rows| index.match_items(rows)).unwrap_or_default();
                (index.match_tokens(tokens.map(|token| token.1)), read)
            }
            _ => Default::default(),
        };

        let mut taskless = TaskState::default();
        let state = task.map_or(&mut taskless, |task| tasks.entry(task.0).or_default());
        let starts_round = match state.input_site {
            _ if state.is_handler || !is_request => false,
            _ if event.kind == EventKind::Delivery => true,
            Some(input_site) => site == Some(input_site),
            None => !read.is_empty(),
        };
        let entities = if starts_round {
            let (held, current) = (read.clone(), read.clone());
            *state = TaskState {
                input: Some(position),
                input_site: site,
                is_handler: false,
                held,
                current,
            };
            read
        } else {
            state.advance(&named, read)
        };
        let input = state.input;
        if let (Some(handler), EventKind::Call) = (handler, event.kind) {
            let (held, current) = (entities.clone(), entities.clone());
            let state = TaskState {
                input: Some(position),
                input_site: None,
                is_handler: true,
                held,
                current,
            };
            tasks.insert(handler.0, state);
        }
        attributions.push(Attribution { entities, named, input });
    }
    attributions
}
