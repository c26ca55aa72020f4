//! Exchanges and bindings: which queues a message goes to.

use std::collections::{BTreeMap, BTreeSet};

use amq_protocol::types::{AMQPValue, FieldTable};

use super::arguments::{convert_integer, convert_text};

#[derive(Clone, Copy, PartialEq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, PartialEq)]
pub struct Exchange {
    pub kind: ExchangeKind,
    pub is_durable: bool,
    pub is_auto_delete: bool,
    pub is_internal: bool,
    pub alternate: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, PartialEq)]
pub struct Binding {
    pub source: String,
    pub destination: Destination,
    pub key: String,
    pub arguments: FieldTable,
}

#[derive(Clone)]
pub struct Router {
    pub exchanges: BTreeMap<String, Exchange>,
    pub bindings: Vec<Binding>,
}

impl Default for Router {
    fn default() -> Self {
        use ExchangeKind::{Direct, Fanout, Headers, Topic};
        let predeclared = [
            ("", Direct),
            ("amq.direct", Direct),
            ("amq.fanout", Fanout),
            ("amq.topic", Topic),
            ("amq.headers", Headers),
            ("amq.match", Headers),
        ];
        let make_entry = |(name, kind): (&str, _)| {
            (
                name.to_owned(),
                Exchange {
                    kind,
                    is_durable: true,
                    is_auto_delete: false,
                    is_internal: false,
                    alternate: None,
                },
            )
        };
        Self { exchanges: predeclared.map(make_entry).into(), bindings: Vec::new() }
    }
}

/// In `pattern`, `*` matches one word of `key`, and `#` any number.
fn matches_topic(pattern: &str, key: &str) -> bool {
    let [pattern, words] =
        [pattern, key].map(|text| text.split('.').filter(|_| !text.is_empty()).collect::<Vec<_>>());
    // The numbers of words that the pattern so far can match.
    let mut counts = BTreeSet::from([0]);
    for part in pattern {
        counts = match (part, counts.first()) {
            ("#", Some(min)) => (*min..=words.len()).collect(),
            _ => counts
                .iter()
                .filter(|count| words.get(**count).is_some_and(|word| part == "*" || part == *word))
                .map(|count| count + 1)
                .collect(),
        };
    }
    counts.contains(&words.len())
}

fn matches_headers(arguments: &FieldTable, headers: Option<&FieldTable>) -> bool {
    let mode = arguments.inner().get("x-match").and_then(convert_text).unwrap_or_default();
    let is_compared =
        |key: &str| key != "x-match" && (mode.ends_with("-with-x") || !key.starts_with("x-"));
    let mut results = arguments.inner().iter().filter(|(key, _)| is_compared(key.as_str())).map(
        |(key, expected)| {
            headers.and_then(|headers| headers.inner().get(key)).is_some_and(|actual| {
                *expected == AMQPValue::Void
                    || expected == actual
                    || convert_integer(expected)
                        .is_some_and(|number| convert_integer(actual) == Some(number))
            })
        },
    );
    if mode.starts_with("any") {
        results.any(|is_match| is_match)
    } else {
        results.all(|is_match| is_match)
    }
}

impl Router {
    /// Returns the names of the queues. With the default exchange, that queue may not exist.
    pub fn route(
        &self,
        exchange: &str,
        key: &str,
        headers: Option<&FieldTable>,
    ) -> BTreeSet<String> {
        let (mut queues, mut visited, mut pending) =
            (BTreeSet::new(), BTreeSet::new(), vec![exchange]);
        while let Some(name) = pending.pop() {
            let Some(exchange) = self.exchanges.get(name).filter(|_| visited.insert(name)) else {
                continue;
            };
            queues.extend(name.is_empty().then(|| key.to_owned()));
            let is_match = |binding: &&Binding| {
                binding.source == name
                    && match exchange.kind {
                        ExchangeKind::Direct => binding.key == key,
                        ExchangeKind::Fanout => true,
                        ExchangeKind::Topic => matches_topic(&binding.key, key),
                        ExchangeKind::Headers => matches_headers(&binding.arguments, headers),
                    }
            };
            let mut matches = self.bindings.iter().filter(is_match).peekable();
            pending.extend(exchange.alternate.as_deref().filter(|_| matches.peek().is_none()));
            for binding in matches {
                match &binding.destination {
                    Destination::Queue(queue) => _ = queues.insert(queue.clone()),
                    Destination::Exchange(next) => pending.push(next),
                }
            }
        }
        queues
    }

    pub fn has_bindings(&self, source: &str) -> bool {
        self.bindings.iter().any(|binding| binding.source == source)
    }

    /// Removes the selected bindings, and each auto-delete exchange that loses its last one.
    pub fn remove_bindings(&mut self, is_selected: &dyn Fn(&Binding) -> bool) {
        let removed: Vec<_> =
            self.bindings.extract_if(.., |binding| is_selected(binding)).collect();
        for Binding { source, .. } in removed {
            if self.exchanges.get(&source).is_some_and(|exchange| exchange.is_auto_delete)
                && !self.has_bindings(&source)
            {
                self.delete_exchange(&source);
            }
        }
    }

    pub fn delete_exchange(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.remove_bindings(&|binding| {
            binding.source == name || binding.destination == Destination::Exchange(name.to_owned())
        });
    }
}
