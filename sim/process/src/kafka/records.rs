//! Decodes the batches that producers send, and encodes them for consumers.

use bytes::Bytes;
use crashpoint_models::broker::cluster::{Batch, BatchProducer, BatchStatus, Record, StoredBatch};
use kafka_protocol::messages::ProducerId;
use kafka_protocol::records::{
    self, Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use smol_str::SmolStr;

use super::convert::decode_producer;
use crate::payload::{self, START_MILLISECONDS, shorten_text};

fn decode_text(bytes: &Bytes) -> SmolStr {
    payload::decode_text(bytes).into()
}

/// Decodes the one batch that a request has for a partition. The error is the cause.
pub fn decode_batch(encoded: Bytes) -> Result<Batch, String> {
    let mut remaining = encoded.clone();
    let decoded =
        RecordBatchDecoder::decode(&mut remaining).map_err(|error| format!("{error:#}"))?.records;
    let first = decoded.first().filter(|first| remaining.is_empty() && !first.control);
    let first = first.ok_or("a partition must get exactly one batch, with at least one record")?;
    let origin =
        decode_producer(ProducerId(first.producer_id), first.producer_epoch).map(|producer| {
            BatchProducer {
                producer,
                sequence: first.sequence as u32 as u64,
                min_sequence: 0,
                is_transactional: first.transactional,
            }
        });
    let convert_record = |record: &records::Record| Record {
        key: record.key.as_ref().map(decode_text),
        value: record.value.as_ref().map(decode_text),
        headers: record
            .headers
            .iter()
            .map(|(name, value)| (name.as_str().into(), value.as_ref().map(decode_text)))
            .collect(),
        timestamp: record.timestamp,
    };
    Ok(Batch {
        records: decoded.iter().map(convert_record).collect(),
        origin,
        encoded: Some(encoded[..].into()),
    })
}

/// Appends the bytes of `stored` to `output`. A consumer gets what the producer sent, with its offset.
pub fn encode_batch(stored: &StoredBatch, output: &mut Vec<u8>) {
    if let Some(encoded) = &stored.batch.encoded {
        // The checksum does not cover the base offset, which is the first field.
        output.extend(stored.base_offset.to_be_bytes());
        return output.extend(&encoded[8..]);
    }
    let producer = stored.batch.origin.expect("a batch with no bytes is a marker").producer;
    let is_commit = stored.status == BatchStatus::Marker { is_commit: true };
    let marker = records::Record {
        transactional: true,
        control: true,
        delete_horizon: false,
        partition_leader_epoch: 0,
        producer_id: producer.id as i64,
        producer_epoch: producer.epoch as i16,
        timestamp_type: TimestampType::Creation,
        offset: stored.base_offset as i64,
        sequence: records::NO_SEQUENCE,
        timestamp: (START_MILLISECONDS + stored.appended_at.0 / 1_000) as i64,
        // A version and the marker's type; a version and the coordinator's epoch.
        key: Some(vec![0, 0, 0, is_commit.into()].into()),
        value: Some(vec![0; 6].into()),
        headers: Default::default(),
    };
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(output, [&marker], &options).expect("a marker is small");
}

/// Returns the value of `record`, as a report shows it.
pub fn describe_record(record: &Record) -> String {
    shorten_text(record.value.as_deref().unwrap_or("(null)"))
}
