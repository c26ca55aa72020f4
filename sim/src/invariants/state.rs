//! What an invariant's closure can read.

use std::cell::RefCell;
use std::hash::Hash;

use crashpoint_core::model::ResourceMask;
use crashpoint_core::rows::RowSourceError;
use crashpoint_core::state::StateView;
use crashpoint_core::{Digest, Name};
use crashpoint_invariants::ReadSet;
use crashpoint_models::custom::{CustomModel, Service};
use crashpoint_models::jobs::{self, Job};
use crashpoint_models::provider::{self, Action};
use serde::de::DeserializeOwned;

use super::sources::find_topic;
use crate::api::{Broker, ControlPlane, Custom, Database, Provider, Row};

/// The committed state of a cluster, as an invariant of your own sees it.
///
/// A query that fails, or a record that is not of the requested type, makes the check inconclusive.
pub struct State<'a> {
    view: &'a dyn StateView,
    read_set: RefCell<ReadSet>,
    first_error: RefCell<Option<RowSourceError>>,
}

impl<'a> State<'a> {
    pub(super) fn new(view: &'a dyn StateView) -> Self {
        Self { view, read_set: RefCell::default(), first_error: RefCell::default() }
    }

    /// Returns what has been read, and the first read that failed.
    pub(super) fn finish(self) -> (ReadSet, Option<RowSourceError>) {
        (self.read_set.into_inner(), self.first_error.into_inner())
    }

    /// The rows of a `SELECT`.
    pub fn query(&self, database: Database, sql: &str) -> Vec<Row> {
        self.read(database.0, || {
            let model = self.view.get_model::<crashpoint_sql::Database>(database.0)?;
            let result = model.prepare_invariant_query(sql).and_then(|statement| {
                let (rows, tables) = model.run_invariant_query(&statement)?;
                let mut digest = Digest::new().mix(rows.len() as u64);
                rows.iter().flat_map(|row| row.iter()).for_each(|value| value.digest(&mut digest));
                self.add_to_digest(&digest.value());
                Ok((Row::from_rows(&statement.column_names, rows), tables))
            });
            result.map_err(|error| RowSourceError::InvalidQuery { sql: sql.to_owned(), error })
        })
    }

    /// The value of every record that has been durably published to a topic, in that order.
    pub fn records<T: DeserializeOwned>(&self, broker: Broker, topic: &str) -> Vec<T> {
        self.read(broker.0, || {
            let (cluster, topic) = find_topic(self.view, broker.0, Name::new(topic))?;
            let values = cluster.get_topics()[topic]
                .list_stable_records(0)
                .flat_map(|record| &record.value)
                .map(|value| {
                    self.add_to_digest(value);
                    serde_json::from_str(value).map_err(|error| RowSourceError::InvalidRecord {
                        json: value.clone(),
                        error,
                    })
                });
            Ok((values.collect::<Result<_, _>>()?, ResourceMask::ALL))
        })
    }

    /// A provider's ledger, in order, without the actions that have failed.
    pub fn ledger(&self, provider: Provider) -> Vec<Action> {
        self.read(provider.0, || {
            let provider::Provider { ledger, failed_indexes, .. } =
                self.view.get_model(provider.0)?;
            self.add_to_digest(&(ledger.len() + failed_indexes.len()));
            let entries =
                ledger.iter().enumerate().filter(|(index, _)| !failed_indexes.contains(index));
            Ok((entries.map(|(_, entry)| entry.clone()).collect(), ResourceMask::ALL))
        })
    }

    /// Every job that a control plane has accepted, in order.
    pub fn jobs(&self, plane: ControlPlane) -> Vec<Job> {
        self.read(plane.0, || {
            let plane = self.view.get_model::<jobs::ControlPlane>(plane.0)?;
            self.add_to_digest(&plane.history.len());
            Ok((plane.jobs.clone(), ResourceMask::ALL))
        })
    }

    /// The state of a service of your own.
    pub fn service<S: Service>(&self, service: Custom<S>) -> &S {
        let models = self.read(service.0, || {
            Ok((vec![self.view.get_model::<CustomModel<S>>(service.0)?], ResourceMask::ALL))
        });
        self.add_to_digest(&models[0].service);
        &models[0].service
    }

    /// Records a read of `service`. If it fails, the result is empty.
    fn read<T>(
        &self,
        service: Name,
        read: impl FnOnce() -> Result<(Vec<T>, ResourceMask), RowSourceError>,
    ) -> Vec<T> {
        let (items, resources) = read().unwrap_or_else(|error| {
            self.first_error.borrow_mut().get_or_insert(error);
            Default::default()
        });
        self.read_set.borrow_mut().resources.push((service, resources));
        items
    }

    fn add_to_digest(&self, value: &impl Hash) {
        let mut read_set = self.read_set.borrow_mut();
        read_set.digest = Digest::of(&(read_set.digest, value));
    }
}
