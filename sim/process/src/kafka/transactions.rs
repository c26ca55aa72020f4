//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use crashpoint_core::model::Step;
use crashpoint_core::{Name, Time};
use crashpoint_models::broker::cluster::{Cluster, ErrorCode, ProducerEpoch, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse, ProducerId,
};

use super::convert::{convert_milliseconds, decode_producer, find_partition, get_error_code};

/// Kafka's default `transaction.max.timeout.ms`.
const MAX_TRANSACTION_TIMEOUT_MS: i32 = 900_000;

fn require_producer(id: ProducerId, epoch: i16) -> Result<ProducerEpoch> {
    decode_producer(id, epoch).ok_or(ErrorCode::InvalidProducerIdMapping)
}

pub fn init_producer(
    step: &mut Step,
    cluster: &mut Cluster,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let result = match &request.transactional_id {
        None => Ok(cluster.allocate_producer()),
        Some(_) if !(1..=MAX_TRANSACTION_TIMEOUT_MS).contains(&request.transaction_timeout_ms) => {
            Err(ResponseError::InvalidTransactionTimeout.code())
        }
        Some(id) => {
            let (timeout, current) = (
                convert_milliseconds(request.transaction_timeout_ms),
                decode_producer(request.producer_id, request.producer_epoch),
            );
            let convert_error = |error| {
                if version >= 4 { ResponseError::ProducerFenced.code() } else { error as i16 }
            };
            cluster.init_producer(step, Name::new(id), timeout, current).map_err(convert_error)
        }
    };
    let response = InitProducerIdResponse::default();
    match result {
        Ok(producer) => response
            .with_producer_id(ProducerId(producer.id as i64))
            .with_producer_epoch(producer.epoch as i16),
        Err(code) => response.with_error_code(code).with_producer_epoch(-1),
    }
}

pub fn add_partitions(
    cluster: &mut Cluster,
    request: AddPartitionsToTxnRequest,
    now: Time,
) -> AddPartitionsToTxnResponse {
    let topics = &request.v3_and_below_topics;
    let partitions = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|index| find_partition(cluster, &topic.name, *index))
    });
    let result = partitions.collect::<Result<Vec<_>>>().and_then(|partitions| {
        let producer = require_producer(
            request.v3_and_below_producer_id,
            request.v3_and_below_producer_epoch,
        )?;
        cluster.add_to_transaction(now, producer, &partitions)
    });
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(get_error_code(&result))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

pub fn add_offsets(
    cluster: &mut Cluster,
    request: AddOffsetsToTxnRequest,
    now: Time,
) -> AddOffsetsToTxnResponse {
    let result = require_producer(request.producer_id, request.producer_epoch)
        .and_then(|producer| cluster.add_to_transaction(now, producer, &[]));
    AddOffsetsToTxnResponse::default().with_error_code(get_error_code(&result))
}

pub fn end_transaction(
    step: &mut Step,
    cluster: &mut Cluster,
    request: EndTxnRequest,
) -> EndTxnResponse {
    let result = require_producer(request.producer_id, request.producer_epoch)
        .and_then(|producer| cluster.end_transaction(step, producer, request.committed));
    EndTxnResponse::default().with_error_code(get_error_code(&result))
}
