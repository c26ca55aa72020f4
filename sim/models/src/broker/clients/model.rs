//! Translates the calls of a scenario into requests to the cluster.

use std::sync::Arc;
use std::time::Duration;

use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, Response, ServiceEvent, Step,
};
use crashpoint_core::{CallId, ConnectionId, Time};
use smallvec::smallvec;

use super::agent::Agent;
use super::protocol::{Assignment, OffsetCommit, Poll, Reply, Request};
use super::subscription::Reset;
use crate::broker::cluster::{
    Acks, Appended, Batch, BatchProducer, Cluster, CommittedOffset, ErrorCode, PartitionId,
    ProducerEpoch, Record, Result, Topic,
};

/// The default of Kafka's `transaction.timeout.ms`.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

/// A cluster, with the agents of its consumers.
pub struct Broker {
    /// The cluster.
    pub cluster: Cluster,
    agents: Vec<Agent>,
    /// The number of agents that were ever created.
    agent_count: usize,
    /// A consumer has used [`Reset::Latest`].
    resets_to_latest: bool,
}

impl Broker {
    /// Returns a broker with `topics` and no consumers.
    pub fn new(topics: Vec<Topic>) -> Self {
        Self {
            cluster: Cluster::new(topics),
            agents: Vec::new(),
            agent_count: 0,
            resets_to_latest: false,
        }
    }

    fn find_agent(&self, consumer: Option<ConnectionId>) -> Option<usize> {
        self.agents.iter().position(|agent| agent.caller.connection == consumer)
    }

    /// Returns the assignment of the consumer with the connection `consumer`, once it has polled.
    pub fn find_assignment(&self, consumer: Option<ConnectionId>) -> Option<&Assignment> {
        Some(self.agents[self.find_agent(consumer)?].get_assignment())
    }

    /// Records a poll that the prefetched records of `consumer` can serve. Returns false if the consumer,
    /// which knows of `generation`, must discard them and make a call instead.
    pub fn record_local_poll(
        &mut self,
        now: Time,
        consumer: Option<ConnectionId>,
        generation: u32,
    ) -> bool {
        self.find_agent(consumer).is_some_and(|index| {
            self.agents[index].record_local_poll(now, &self.cluster, generation)
        })
    }

    /// Runs the agents until all wait, and then serves their polls.
    fn run_agents(&mut self, step: &mut Step) {
        loop {
            let mut has_progress = false;
            for agent in &mut self.agents {
                has_progress |= agent.advance(step, &mut self.cluster);
            }
            if !has_progress && !self.cluster.complete_joins(step) {
                break;
            }
        }
        self.agents.iter_mut().for_each(|agent| agent.serve_poll(step, &mut self.cluster));
    }

    fn start_poll(&mut self, step: &mut Step, caller: Caller, poll: Poll) {
        self.resets_to_latest |= poll.subscription.reset == Reset::Latest;
        let index = self.find_agent(caller.connection).unwrap_or_else(|| {
            let subscription = Arc::clone(&poll.subscription);
            self.agents.push(Agent::new(
                step,
                &mut self.cluster,
                caller,
                subscription,
                self.agent_count,
            ));
            self.agent_count += 1;
            self.agents.len() - 1
        });
        self.agents[index].start_poll(step.now, caller, poll);
    }

    fn publish(
        &mut self,
        step: &mut Step,
        partition: PartitionId,
        batch: Batch,
        acks: Acks,
    ) -> Result<Reply> {
        if let Some(origin) = batch.origin
            && self.cluster.check_batch(partition, &batch) == Err(ErrorCode::InvalidTxnState)
        {
            self.cluster.add_to_transaction(step.now, origin.producer, &[partition])?;
        }
        Ok(match self.cluster.produce(step, partition, batch, acks)? {
            Appended { is_duplicate: true, .. } => Reply::DuplicateSequence,
            Appended { offset, .. } => Reply::Appended { partition: partition.index, offset },
        })
    }

    /// Commits the offsets, or adds them to the transaction of `producer`.
    fn commit(
        &mut self,
        step: &mut Step,
        commit: &OffsetCommit,
        producer: Option<ProducerEpoch>,
    ) -> Result<Reply> {
        producer
            .map_or(Ok(()), |producer| self.cluster.add_to_transaction(step.now, producer, &[]))?;
        let agent = self.find_agent(commit.consumer).ok_or(ErrorCode::UnknownMemberId)?;
        let member = Some(self.agents[agent].identify_commit(commit.generation)?);
        let group = self.cluster.open_group(step, commit.subscription.group);
        for &(slot, offset) in &commit.offsets {
            let (topic, index) =
                commit.subscription.list_partitions().nth(slot).expect("the slot is subscribed");
            let (partition, offset) = (
                self.cluster.find_partition(topic, index)?,
                CommittedOffset { offset, ..Default::default() },
            );
            match producer {
                Some(producer) => {
                    self.cluster.stage_offset(step, producer, group, member, (partition, offset))?
                }
                None => self.cluster.commit_offset(step, group, member, partition, offset)?,
            }
        }
        Ok(Reply::Done)
    }

    /// Returns `None` for a poll, to which its agent responds.
    fn handle_request(
        &mut self,
        step: &mut Step,
        caller: Caller,
        request: Request,
    ) -> Option<Result<Reply>> {
        Some(match request {
            Request::Publish { topic, partition, key, value, acks, sequence, epoch } => {
                let origin = sequence.map(|sequence| BatchProducer {
                    producer: epoch.unwrap_or(ProducerEpoch { id: sequence.producer_id, epoch: 0 }),
                    sequence: sequence.number,
                    min_sequence: sequence.oldest_pending,
                    is_transactional: epoch.is_some(),
                });
                let record = Record { key: Some(key), value: Some(value), ..Record::default() };
                let partition =
                    self.cluster.find_partition(topic, partition).expect("clients check the topic");
                self.publish(
                    step,
                    partition,
                    Batch { records: smallvec![record], origin, encoded: None },
                    acks,
                )
            }
            Request::InitProducerId(id) => self
                .cluster
                .init_producer(step, id, TRANSACTION_TIMEOUT, None)
                .map(Reply::Initialized),
            Request::EndTransaction { id, epoch, commit: false } => {
                // The new epoch fences a record of the transaction that is still in flight.
                self.cluster
                    .init_producer(step, id, TRANSACTION_TIMEOUT, Some(epoch))
                    .map(Reply::Initialized)
            }
            Request::EndTransaction { epoch, .. } => {
                match self.cluster.end_transaction(step, epoch, true) {
                    // A real client sends no request for an empty transaction.
                    Ok(()) | Err(ErrorCode::InvalidTxnState) => Ok(Reply::Done),
                    Err(error) => Err(error),
                }
            }
            Request::Poll(poll) => {
                self.start_poll(step, caller, poll);
                return None;
            }
            Request::Commit(commit) => self.commit(step, &commit, None),
            Request::SendOffsets(producer, commit) => self.commit(step, &commit, Some(producer)),
        })
    }
}

fn convert_error(error: ErrorCode) -> Reply {
    match error {
        ErrorCode::OutOfOrderSequenceNumber => Reply::OutOfOrderSequence,
        ErrorCode::UnknownMemberId
        | ErrorCode::IllegalGeneration
        | ErrorCode::RebalanceInProgress => Reply::IllegalGeneration,
        _ => Reply::Fenced,
    }
}

impl Model for Broker {
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let request = request.into_concrete();
        let survives_crash = matches!(request, Request::Publish { acks: Acks::Leader, .. });
        if let Some(result) = self.handle_request(step, caller, request) {
            step.responses.push(Response {
                survives_crash,
                ..Response::new(caller.call, result.unwrap_or_else(convert_error))
            });
        }
        self.run_agents(step);
    }

    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        match event {
            ServiceEvent::ConnectionClosed(connection) => {
                if let Some(index) = self.find_agent(Some(connection)) {
                    let mut agent = self.agents.remove(index);
                    agent.commit_initial_positions(step, &mut self.cluster);
                    agent.leave(step.now, &mut self.cluster);
                }
            }
            ServiceEvent::ReachabilityChanged { incarnation, is_reachable } => {
                for agent in
                    self.agents.iter_mut().filter(|agent| agent.caller.incarnation == incarnation)
                {
                    agent.set_reachability(step.now, &mut self.cluster, is_reachable);
                }
            }
            ServiceEvent::Rebalanced { .. } => self.cluster.notify(step, event),
            _ => return self.cluster.notify(step, event),
        }
        self.run_agents(step);
    }

    fn cancel(&mut self, step: &mut Step, call: CallId) -> bool {
        self.agents.iter_mut().any(|agent| agent.caller.call == call && agent.cancel_poll(step.now))
    }

    fn crash(&mut self, step: &mut Step) {
        self.agents.iter_mut().for_each(|agent| _ = agent.cancel_poll(step.now));
        self.cluster.crash(step);
    }

    fn get_deadline(&self) -> Option<Time> {
        self.agents.iter().filter_map(Agent::get_deadline).chain(self.cluster.get_deadline()).min()
    }

    fn tick(&mut self, step: &mut Step) {
        self.cluster.tick(step);
        // An agent first learns whether its session has expired.
        for agent in &mut self.agents {
            agent.advance(step, &mut self.cluster);
            agent.check_poll_interval(step, &mut self.cluster);
        }
        self.run_agents(step);
    }

    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        self.cluster.list_timeouts().for_each(record);
    }

    fn describe(&self) -> ModelDescription {
        let mut description = self.cluster.describe();
        let reset = if self.resets_to_latest { "latest" } else { "earliest" };
        if let Some(settings) = description.assumptions.last_mut() {
            *settings += &format!(", and resets to the {reset} offset");
        }
        description
    }
}
