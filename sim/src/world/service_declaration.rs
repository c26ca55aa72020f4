//! A service that is being configured, and its conversion to a model.

use std::any::Any;
use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_engine::ServiceSpec;
#[cfg(feature = "http")]
use crashpoint_models::api::{Api, ApiSettings};
use crashpoint_models::broker::clients::Broker;
use crashpoint_models::broker::cluster::Topic;
use crashpoint_models::provider::{CRASH_STATUS, Provider, ProviderSettings};
use crashpoint_models::queue::{QueueService, QueueSettings};
use crashpoint_sql::Template;
use smol_str::SmolStr;

use crate::scenario_error::ScenarioError;

pub(crate) struct ServiceDeclaration {
    pub name: Name,
    pub settings: ServiceSettings,
}

pub(crate) enum ServiceSettings {
    Database(DatabaseSettings),
    Broker(Vec<Topic>),
    Queue(QueueSettings),
    Provider(ProviderSettings),
    #[cfg(feature = "http")]
    Api(ApiSettings),
    /// A service that takes no further settings.
    Complete(ServiceSpec),
}

pub(crate) struct DatabaseSettings {
    pub template: Template,
    /// The slots of its change stream, with the tables of each.
    pub slots: Vec<(Name, Vec<SmolStr>)>,
}

impl ServiceDeclaration {
    pub fn is_database(&self) -> bool {
        matches!(self.settings, ServiceSettings::Database(_))
    }

    pub fn start(self, longest_stall: Duration) -> Result<ServiceSpec, ScenarioError> {
        let name = self.name;
        Ok(match self.settings {
            ServiceSettings::Database(DatabaseSettings { template, slots }) => {
                let mut database = template.create_database();
                for (slot, tables) in slots {
                    database.add_slot(slot, &tables).map_err(|cause| {
                        ScenarioError::InvalidChangeStream { database: name, cause }
                    })?;
                }
                ServiceSpec::new(name, database)
            }
            ServiceSettings::Broker(topics) => ServiceSpec {
                list_groups: Some(|model, incarnation| {
                    (model as &dyn Any)
                        .downcast_ref::<Broker>()
                        .expect("it is a broker")
                        .cluster
                        .list_groups(incarnation)
                }),
                ..ServiceSpec::new(name, Broker::new(topics))
            },
            ServiceSettings::Queue(settings) => ServiceSpec::new(name, QueueService::new(settings)),
            ServiceSettings::Provider(settings) => ServiceSpec {
                crash_status: Some(CRASH_STATUS),
                ..ServiceSpec::new(name, Provider::new(settings, longest_stall))
            },
            #[cfg(feature = "http")]
            ServiceSettings::Api(settings) => ServiceSpec::new(name, Api::new(settings)),
            ServiceSettings::Complete(spec) => spec,
        })
    }
}
