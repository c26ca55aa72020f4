//! The service behind `type = "kafka"`: it routes each request, and keeps those that wait.

use std::time::Duration;

use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, Response, ServiceEvent, Step,
};
use crashpoint_core::{CallId, Time};
use crashpoint_engine::ListedTimer;
use crashpoint_models::broker::cluster::{Acks, Cluster, Deadline, Topic};
use kafka_protocol::messages::FetchRequest;

use super::convert::convert_milliseconds;
use super::fetch::{Fetched, list_offsets};
use super::groups::{self, Waiter};
use super::reply::Reply;
use super::request::{Body, Request};
use super::{metadata, offsets, transactions};
use crate::broker_model::{BrokerModel, make_poll_timers, make_session, make_timer};
use crate::config::KafkaConfig;

enum Wait {
    Fetch {
        request: FetchRequest,
        deadline: Time,
        /// Its process is dead or cut off, so it gets no records.
        is_muted: bool,
    },
    Join(Waiter),
    Sync(Waiter),
}

struct WaitingRequest {
    caller: Caller,
    version: i16,
    wait: Wait,
}

pub struct Broker {
    config: KafkaConfig,
    pub cluster: Cluster,
    waiting: Vec<WaitingRequest>,
    /// A jump has expired a session, and nothing has been written since. The rebalances that follow
    /// are not part of the run's story, so they get no notes.
    is_interrupted: bool,
}

impl Broker {
    pub fn new(config: &KafkaConfig) -> Self {
        let topics =
            config.topics.iter().map(|(name, partition_count)| Topic::new(*name, *partition_count));
        Self {
            config: config.clone(),
            cluster: Cluster::new(topics.collect()),
            waiting: Vec::new(),
            is_interrupted: false,
        }
    }

    /// Returns whether a session has expired before `now`, which only a jump can have passed.
    fn has_skipped_session(&self, now: Time) -> bool {
        let mut has_skipped = false;
        self.cluster.visit_deadlines(|deadline| {
            has_skipped |= matches!(deadline, Deadline::Session { at, .. } if at < now)
        });
        has_skipped
    }

    /// Returns the response, unless the request waits.
    fn handle_request(
        &mut self,
        step: &mut Step,
        caller: Caller,
        Request { header, body, .. }: Request,
    ) -> Option<Reply> {
        let (Self { cluster, config, .. }, version, now) = (&mut *self, header.version, step.now);
        let wait = match body {
            Body::Fetch(request) => Wait::Fetch {
                deadline: now + convert_milliseconds(request.max_wait_ms),
                request,
                is_muted: false,
            },
            Body::JoinGroup(request) => {
                match groups::start_join(step, cluster, caller, request, version) {
                    Ok(waiter) => Wait::Join(waiter),
                    Err(response) => return Some(Reply::encode(&*response, version)),
                }
            }
            Body::SyncGroup(request) => match groups::start_sync(step, cluster, request) {
                Ok(waiter) => Wait::Sync(waiter),
                error => {
                    return Some(Reply::encode(&groups::finish_sync(cluster, error)?, version));
                }
            },
            Body::Produce(produce) => return Some(produce.execute(step, cluster, version)),
            Body::OffsetCommit(request) => {
                return Some(offsets::commit_offsets(step, cluster, &request, version));
            }
            Body::TxnOffsetCommit(request) => {
                return Some(offsets::stage_offsets(step, cluster, &request, version));
            }
            Body::ApiVersions(_) => return Some(metadata::list_apis(version)),
            Body::InitProducerId(request) => {
                let response = transactions::init_producer(step, cluster, request, version);
                return Some(Reply::encode(&response, version).with_errors([response.error_code]));
            }
            Body::EndTxn(request) => {
                let response = transactions::end_transaction(step, cluster, request);
                return Some(Reply::encode(&response, version).with_errors([response.error_code]));
            }
            Body::Metadata(request) => {
                return Some(Reply::encode(
                    &metadata::describe_cluster(step, cluster, config, request, version),
                    version,
                ));
            }
            Body::FindCoordinator(_) => {
                return Some(Reply::encode(&metadata::find_coordinator(config), version));
            }
            Body::CreateTopics(request) => {
                return Some(Reply::encode(
                    &metadata::create_topics(step, cluster, config, request),
                    version,
                ));
            }
            Body::ListOffsets(request) => {
                return Some(Reply::encode(&list_offsets(cluster, request, now), version));
            }
            Body::OffsetFetch(request) => {
                return Some(Reply::encode(
                    &offsets::fetch_offsets(step, cluster, request),
                    version,
                ));
            }
            Body::Heartbeat(request) => {
                return Some(Reply::encode(
                    &groups::receive_heartbeat(step, cluster, request),
                    version,
                ));
            }
            Body::LeaveGroup(request) => {
                return Some(Reply::encode(
                    &groups::leave_group(step, cluster, request, version),
                    version,
                ));
            }
            Body::AddPartitionsToTxn(request) => {
                return Some(Reply::encode(
                    &transactions::add_partitions(cluster, request, now),
                    version,
                ));
            }
            Body::AddOffsetsToTxn(request) => {
                return Some(Reply::encode(
                    &transactions::add_offsets(cluster, request, now),
                    version,
                ));
            }
        };
        self.waiting.push(WaitingRequest { caller, version, wait });
        None
    }

    /// Responds to one request that need not wait any longer, and returns whether there was one.
    fn finish_request(&mut self, step: &mut Step) -> bool {
        self.cluster.complete_joins(step);
        self.filter_notes(step);
        let cluster = &self.cluster;
        let found = self.waiting.iter().enumerate().find_map(
            |(index, WaitingRequest { caller, version, wait })| {
                let (reply, is_delivery) = match wait {
                    Wait::Fetch { request, deadline, is_muted } => {
                        let fetched = Fetched::read(cluster, request, step.now, *is_muted);
                        let has_records = (*deadline <= step.now || fetched.is_complete(request))
                            .then(|| fetched.has_records())?;
                        (fetched.into_reply(*version), has_records)
                    }
                    Wait::Join(waiter) => (
                        Reply::encode(&groups::finish_join(cluster, *waiter, *version)?, *version),
                        false,
                    ),
                    Wait::Sync(waiter) => (
                        Reply::encode(&groups::finish_sync(cluster, Ok(*waiter))?, *version),
                        false,
                    ),
                };
                Some((index, Response { is_delivery, ..Response::new(caller.call, reply) }))
            },
        );
        let Some((index, response)) = found else { return false };
        self.waiting.remove(index);
        step.has_effect = response.is_delivery;
        step.responses.push(response);
        true
    }

    fn filter_notes(&mut self, step: &mut Step) {
        self.is_interrupted &= !step.has_effect;
        if self.is_interrupted {
            step.notes.clear();
            self.cluster.keep_offsets(step.now);
        }
    }
}

impl BrokerModel for Broker {
    fn advance(&mut self, step: &mut Step) -> bool {
        if self.cluster.get_deadline().is_none_or(|deadline| deadline > step.now) {
            return self.finish_request(step);
        }
        self.tick(step);
        true
    }

    fn list_timers(&self, timers: &mut Vec<ListedTimer>) {
        for waiting in &self.waiting {
            if let Wait::Fetch { deadline, .. } = waiting.wait {
                timers.extend(make_poll_timers(deadline));
            }
        }
        self.cluster.visit_deadlines(|deadline| {
            timers.push(match deadline {
                Deadline::OneOff { at, duration } => make_timer(at, duration),
                // Jumps keep the session until a consumer that has stopped polling would have left its group.
                Deadline::Session { at, rebalance_timeout } => {
                    ListedTimer { duration: rebalance_timeout / 4, ..make_session(at) }
                }
            });
        });
    }
}

impl Model for Broker {
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let request: Request = request.into_concrete();
        let survives_crash =
            matches!(&request.body, Body::Produce(produce) if produce.acks != Acks::All);
        if let Some(reply) = self.handle_request(step, caller, request) {
            step.responses.push(Response { survives_crash, ..Response::new(caller.call, reply) });
        }
        self.filter_notes(step);
    }

    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        if let ServiceEvent::ReachabilityChanged { incarnation, is_reachable } = event {
            for waiting in
                self.waiting.iter_mut().filter(|waiting| waiting.caller.incarnation == incarnation)
            {
                if let Wait::Fetch { is_muted, .. } = &mut waiting.wait {
                    *is_muted = !is_reachable;
                }
            }
        }
        self.cluster.notify(step, event);
    }

    fn cancel(&mut self, _: &mut Step, call: CallId) -> bool {
        self.waiting.extract_if(.., |waiting| waiting.caller.call == call).count() > 0
    }

    fn crash(&mut self, step: &mut Step) {
        self.waiting.clear();
        self.cluster.crash(step);
    }

    fn get_deadline(&self) -> Option<Time> {
        None
    }

    fn tick(&mut self, step: &mut Step) {
        self.is_interrupted |= self.has_skipped_session(step.now);
        self.cluster.tick(step);
        self.cluster.complete_joins(step);
        self.filter_notes(step);
    }

    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        self.cluster.list_timeouts().for_each(record);
    }

    fn describe(&self) -> ModelDescription {
        self.cluster.describe()
    }
}
