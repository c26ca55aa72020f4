//! Declares services.

use std::marker::PhantomData;
use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_engine::ServiceSpec;
use crashpoint_models::broker::cluster::Topic;
use crashpoint_models::custom::{CustomModel, Service};
use crashpoint_models::jobs::{self, JobSettings};
use crashpoint_models::provider::ProviderSettings;
use crashpoint_models::queue::QueueSettings;
use crashpoint_sql::Template;
use smol_str::SmolStr;

use super::declaration::World;
use super::service_declaration::{DatabaseSettings, ServiceDeclaration, ServiceSettings};
use crate::api::{Broker, ControlPlane, Custom, Database, Provider, Queue};
use crate::scenario_error::ScenarioError;

impl World {
    /// Declares a database that behaves like PostgreSQL. `schema` is run once, before the cluster
    /// starts, and may insert rows as well as create tables.
    pub fn database(&mut self, name: &str, schema: &str) -> Database {
        let name = self.register_name(name);
        match Template::load(schema) {
            Ok(template) => {
                _ = self.add_service(
                    name,
                    ServiceSettings::Database(DatabaseSettings { template, slots: Vec::new() }),
                )
            }
            Err(cause) => self
                .record_error(ScenarioError::InvalidSchema { database: name, cause: cause.into() }),
        }
        Database(name)
    }

    /// Waives `object`, a schema object that the model does not support and that would otherwise
    /// stop the check when a run used it. Every result prints this as an assumption.
    ///
    /// A waived trigger, rule or constraint is ignored, a function returns null, and a view is read
    /// as its query. Row security is waived by the name of its table.
    pub fn waive(&mut self, database: Database, object: &str) {
        let Some(settings) = self.find_database(database) else { return };
        match settings.template.with_waiver(object) {
            Ok(template) => settings.template = template,
            Err(cause) => self.record_error(ScenarioError::InvalidWaiver {
                database: database.0,
                cause: cause.into(),
            }),
        }
    }

    /// Sets how many connections each node's pool has for `database`. The default is 10. A statement
    /// or a transaction that finds none free waits, and fails with
    /// [`Error::TimedOut`](crate::Error::TimedOut) after 30 seconds.
    pub fn pool_size(&mut self, database: Database, size: usize) {
        if size == 0 {
            return self.record_error(ScenarioError::EmptyPool(database.0));
        }
        self.pool_sizes.push((database.0, size));
    }

    /// Declares a slot of a database's change stream, which keeps every committed write to
    /// `tables` from the start of the run. A node reads it with [`Db::changes`](crate::Db::changes).
    pub fn change_stream(&mut self, database: Database, slot: &str, tables: &[&str]) {
        if let Some(settings) = self.find_database(database) {
            settings
                .slots
                .push((Name::new(slot), tables.iter().copied().map(SmolStr::new).collect()));
        }
    }

    /// Declares a broker that behaves like Kafka. By default each topic has two partitions, and
    /// retains every record.
    pub fn broker(&mut self, name: &str, topics: &[&str]) -> Broker {
        let name = self.register_name(name);
        let topics = topics
            .iter()
            .map(|topic| Topic::new(self.validate_name(topic, "#"), Topic::DEFAULT_PARTITION_COUNT))
            .collect();
        Broker(self.add_service(name, ServiceSettings::Broker(topics)))
    }

    /// Sets the number of partitions of `topic`.
    pub fn partitions(&mut self, broker: Broker, topic: &str, count: usize) {
        if !(1..=Topic::MAX_PARTITION_COUNT).contains(&count) {
            return self.record_error(ScenarioError::CountOutOfRange {
                name: Name::new(topic),
                max: Topic::MAX_PARTITION_COUNT,
                items: "partitions",
            });
        }
        self.configure_topic(broker, topic, |topic| topic.set_partition_count(count));
    }

    /// Makes `topic` delete each record at the age `duration`, whether or not it has been read.
    pub fn retention(&mut self, broker: Broker, topic: &str, duration: Duration) {
        self.configure_topic(broker, topic, |topic| topic.retention = Some(duration));
    }

    /// Declares a lease queue that behaves like a standard queue of SQS. By default a message that is not
    /// deleted within 30 seconds of its delivery is redelivered, for up to four days.
    pub fn queue(&mut self, name: &str) -> Queue {
        let name = self.register_name(name);
        Queue(self.add_service(name, ServiceSettings::Queue(QueueSettings::default())))
    }

    /// Like [`queue`](Self::queue), for a FIFO queue. It delivers each group's messages in order, and none
    /// while another of that group is in flight.
    pub fn fifo_queue(&mut self, name: &str) -> Queue {
        let queue = self.queue(name);
        self.configure_queue(queue, |settings| settings.is_fifo = true);
        queue
    }

    /// Sets how long `queue` hides a message that it has delivered.
    pub fn visibility_timeout(&mut self, queue: Queue, duration: Duration) {
        self.configure_queue(queue, |settings| settings.visibility_timeout = duration);
    }

    /// Makes `queue` move a message to its dead-letter queue instead of delivering it more than
    /// `deliveries` times.
    pub fn delivery_limit(&mut self, queue: Queue, deliveries: u32) {
        self.configure_queue(queue, |settings| settings.max_receive_count = Some(deliveries));
    }

    /// Makes `queue` drop each message at the age `duration`.
    pub fn message_retention(&mut self, queue: Queue, duration: Duration) {
        self.configure_queue(queue, |settings| settings.retention = duration);
    }

    /// Declares an external API for charges, refunds, payouts, shipments and e-mail.
    pub fn provider(&mut self, name: &str, settings: ProviderSettings) -> Provider {
        let name = self.register_name(name);
        Provider(self.add_service(name, ServiceSettings::Provider(settings)))
    }

    /// Declares a job control plane, which accepts a job immediately, and runs or rejects it later.
    pub fn control_plane(&mut self, name: &str, settings: JobSettings) -> ControlPlane {
        let spec = ServiceSpec::new(self.register_name(name), jobs::ControlPlane::new(settings));
        ControlPlane(self.add_service(spec.name, ServiceSettings::Complete(spec)))
    }

    /// Declares a user-defined [`Service`]. `service` is its initial state in each run.
    pub fn service<S: Service>(&mut self, name: &str, service: S) -> Custom<S> {
        let spec = ServiceSpec::new(self.register_name(name), CustomModel::new(service));
        Custom(self.add_service(spec.name, ServiceSettings::Complete(spec)), PhantomData)
    }

    pub(super) fn add_service(&mut self, name: Name, settings: ServiceSettings) -> Name {
        self.services.push(ServiceDeclaration { name, settings });
        name
    }

    pub(super) fn find_service(&mut self, name: Name) -> Option<&mut ServiceSettings> {
        self.services
            .iter_mut()
            .find(|service| service.name == name)
            .map(|service| &mut service.settings)
    }

    fn find_database(&mut self, Database(name): Database) -> Option<&mut DatabaseSettings> {
        if !matches!(self.find_service(name), Some(ServiceSettings::Database(_))) {
            self.record_error(ScenarioError::UndeclaredService { name, kind: "database" });
        }
        if let ServiceSettings::Database(settings) = self.find_service(name)? {
            Some(settings)
        } else {
            None
        }
    }

    fn configure_topic(&mut self, broker: Broker, topic: &str, configure: impl FnOnce(&mut Topic)) {
        if let Some(ServiceSettings::Broker(topics)) = self.find_service(broker.0)
            && let Some(topic) = topics.iter_mut().find(|declared| declared.name.as_str() == topic)
        {
            return configure(topic);
        }
        self.record_error(ScenarioError::UndeclaredTopic {
            broker: broker.0,
            topic: topic.to_owned(),
        });
    }

    fn configure_queue(&mut self, Queue(name): Queue, configure: impl FnOnce(&mut QueueSettings)) {
        match self.find_service(name) {
            Some(ServiceSettings::Queue(queue)) => configure(queue),
            _ => self.record_error(ScenarioError::UndeclaredService { name, kind: "queue" }),
        }
    }
}
