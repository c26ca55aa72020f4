//! What a scenario's setup builds.

use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_core::checker::{Gauge, InvariantChecker};
use crashpoint_engine::NodeSpec;
use crashpoint_invariants::{Invariant, Rows, build_checker, make_total_gauge};

use super::service_declaration::ServiceDeclaration;
use crate::run::NodeCode;
use crate::scenario_error::ScenarioError;

/// The cluster that a scenario declares.
///
/// The closure that populates it is called again for every run, every replica and every restart. So
/// any state that a node's closure captures there is private to one incarnation.
pub struct World {
    pub(crate) services: Vec<ServiceDeclaration>,
    pub(crate) nodes: Vec<(NodeSpec, NodeCode)>,
    pub(crate) checkers: Vec<Box<dyn InvariantChecker>>,
    pub(crate) gauges: Vec<Gauge>,
    pub(crate) leases: Vec<Duration>,
    pub(crate) pool_sizes: Vec<(Name, usize)>,
    /// The nodes whose responses some invariant reads.
    pub(crate) observed_nodes: Vec<Name>,
    /// The first error in the declaration.
    pub(crate) error: Option<ScenarioError>,
}

impl World {
    pub(crate) fn new() -> Self {
        let (services, nodes, checkers, gauges, leases, pool_sizes, observed_nodes, error) =
            Default::default();
        Self { services, nodes, checkers, gauges, leases, pool_sizes, observed_nodes, error }
    }

    /// Requires an invariant of every run.
    pub fn require(&mut self, invariant: Invariant) {
        match build_checker(invariant) {
            Ok(checker) => self.checkers.push(checker),
            Err(error) => self.record_error(error.into()),
        }
    }

    /// Makes the report of a run show the number of these rows at its end, and the sum of their last
    /// column, so that two stores can be compared. It checks nothing.
    pub fn total(&mut self, name: &'static str, rows: Rows) {
        self.gauges.push(make_total_gauge(name, rows));
    }

    /// Declares a lease or timeout that the harness cannot see, such as one kept in SQL, so that
    /// the search tries a stall that slightly exceeds it, besides the longest stall.
    pub fn lease(&mut self, duration: Duration) {
        self.leases.push(duration);
    }

    /// Validates the name of a new node or service.
    pub(super) fn register_name(&mut self, name: &str) -> Name {
        let name = self.validate_name(name, ".:#");
        if self.nodes.iter().any(|(node, _)| node.name == name)
            || self.services.iter().any(|service| service.name == name)
        {
            self.record_error(ScenarioError::DuplicateName(name));
        }
        name
    }

    /// A name must be usable in the fault language, where the `forbidden` characters are separators.
    pub(super) fn validate_name(&mut self, name: &str, forbidden: &'static str) -> Name {
        if name.is_empty() || name.contains(|c: char| c.is_whitespace() || forbidden.contains(c)) {
            self.record_error(ScenarioError::InvalidName { name: name.to_owned(), forbidden });
        }
        Name::new(name)
    }

    pub(super) fn record_error(&mut self, error: ScenarioError) {
        self.error.get_or_insert(error);
    }
}
