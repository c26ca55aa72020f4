//! The services that are models behind a wire protocol.

use std::any::Any;
use std::marker::PhantomData;

use crashpoint_core::Name;
use crashpoint_core::model::Model;
use crashpoint_engine::operations::services::apply_step;
use crashpoint_engine::operations::setup;
use crashpoint_engine::{Engine, ListedTimer, ServiceSpec};

use super::amqp_session::AmqpSession;
use super::caller::Caller;
use super::error::Result;
use super::kafka_session::KafkaSession;
use super::machine::Machine;
use super::service::Service;
use super::session::Session;
use super::sqs_session::SqsSession;
use crate::broker_model::BrokerModel;
use crate::config::{BrokerConfig, BrokerKind};
use crate::socket::Socket;
use crate::{amqp, kafka, sqs};

type OpenSession = fn(&mut Engine, Caller, Socket, Name) -> Box<dyn Session>;

/// The state that a broker's `setup` has left.
pub enum Template {
    RabbitMq(Box<amqp::broker::Broker>),
    Sqs(sqs::service::Sqs),
}

impl Template {
    /// Copies the broker `name` from a run that has ended.
    pub fn capture(engine: &Engine, name: Name) -> Option<Self> {
        let state = engine.state();
        let rabbitmq = state
            .get_model::<amqp::broker::Broker>(name)
            .map(|broker| Self::RabbitMq(Box::new(broker.clone())));
        rabbitmq
            .or_else(|_| {
                state.get_model::<sqs::service::Sqs>(name).map(|sqs| Self::Sqs(sqs.clone()))
            })
            .ok()
    }
}

struct ModelService<M> {
    name: Name,
    open_session: OpenSession,
    model: PhantomData<M>,
}

fn add_model<M: BrokerModel>(
    engine: &mut Engine,
    spec: ServiceSpec,
    open_session: OpenSession,
) -> Box<dyn Service> {
    let service = ModelService::<M> { name: spec.name, open_session, model: PhantomData };
    setup::add_service(engine, ServiceSpec { has_sessions: true, ..spec });
    Box::new(service)
}

/// Adds the model of `config` to `engine`, in the state of `template` if it has one.
pub fn add_broker(
    engine: &mut Engine,
    config: &BrokerConfig,
    template: Option<&Template>,
) -> Box<dyn Service> {
    let name = config.name;
    match (&config.kind, template) {
        (BrokerKind::Kafka(config), _) => {
            let list_groups = |model: &dyn Model, incarnation| {
                (model as &dyn Any)
                    .downcast_ref::<kafka::broker::Broker>()
                    .expect("it is a broker")
                    .cluster
                    .list_groups(incarnation)
            };
            let spec = ServiceSpec {
                list_groups: Some(list_groups),
                ..ServiceSpec::new(name, kafka::broker::Broker::new(config))
            };
            add_model::<kafka::broker::Broker>(engine, spec, |engine, caller, socket, name| {
                Box::new(KafkaSession::new(engine, caller, socket, name))
            })
        }
        (BrokerKind::RabbitMq, template) => {
            let broker = if let Some(Template::RabbitMq(broker)) = template {
                (**broker).clone()
            } else {
                amqp::broker::Broker::default()
            };
            add_model::<amqp::broker::Broker>(
                engine,
                ServiceSpec::new(name, broker),
                |engine, caller, socket, name| {
                    Box::new(AmqpSession::new(engine, caller, socket, name))
                },
            )
        }
        (BrokerKind::Sqs(queues), template) => {
            let sqs = if let Some(Template::Sqs(sqs)) = template {
                sqs.clone()
            } else {
                sqs::service::Sqs::new(name, queues)
            };
            add_model::<sqs::service::Sqs>(
                engine,
                ServiceSpec::new(name, sqs),
                |_, _, socket, name| Box::new(SqsSession::new(socket, name)),
            )
        }
    }
}

impl<M: BrokerModel> Service for ModelService<M> {
    fn open_session(
        &self,
        engine: &mut Engine,
        caller: Caller,
        socket: Socket,
    ) -> Box<dyn Session> {
        (self.open_session)(engine, caller, socket, self.name)
    }

    fn poll(&mut self, _: &mut Machine<'_>, engine: &mut Engine) -> Result<bool> {
        Ok(apply_step(engine, self.name, M::advance))
    }

    fn list_timers(&self, engine: &Engine, timers: &mut Vec<ListedTimer>) {
        engine
            .state()
            .get_model::<M>(self.name)
            .expect("the broker has been added")
            .list_timers(timers);
    }
}
