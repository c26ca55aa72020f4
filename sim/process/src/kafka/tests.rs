use std::time::Duration;

use bytes::Bytes;
use crashpoint_core::model::{Caller, Model, Step};
use crashpoint_core::{CallId, IncarnationId, Time, name};
use crashpoint_models::broker::cluster::{Acks, BatchProducer, ErrorCode, PartitionId};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, TopicName};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::broker::Broker;
use super::fetch::Fetched;
use super::records::{decode_batch, encode_batch};
use super::request::{APIS, Request};
use crate::broker_model::BrokerModel;
use crate::config::KafkaConfig;

const PARTITION: PartitionId = PartitionId { topic: 0, index: 0 };

fn create_broker() -> Broker {
    Broker::new(&KafkaConfig {
        name: name!("kafka"),
        topics: vec![(name!("a"), 1)],
        partition_count: 2,
    })
}

fn make_frame(api: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let tagged_fields = vec![0; usize::from(api.request_header_version(version) > 1)];
    let message =
        [&(api as i16).to_be_bytes()[..], &version.to_be_bytes(), &[0; 6], &tagged_fields, body]
            .concat();
    [&(message.len() as u32).to_be_bytes()[..], &message].concat()
}

fn encode_values(values: &[&[u8]], compression: Compression) -> Bytes {
    let make_record = |(index, value): (usize, &&[u8])| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: index as i64,
        sequence: index as i32 - 1,
        timestamp: 0,
        key: None,
        value: Some(Bytes::copy_from_slice(value)),
        headers: Default::default(),
    };
    let (records, mut bytes) =
        (Vec::from_iter(values.iter().enumerate().map(make_record)), Vec::new());
    RecordBatchEncoder::encode(
        &mut bytes,
        &records,
        &RecordEncodeOptions { version: 2, compression },
    )
    .unwrap();
    bytes.into()
}

#[test]
fn unsupported_request_is_refused_by_name() {
    let describe_error = |frame: Vec<u8>| {
        let size = Request::find_frame(&frame);
        size.and_then(|_| Request::decode(frame).map(drop)).unwrap_err().to_string()
    };
    for (frame, expected) in [
        (make_frame(ApiKey::DescribeGroups, 0, &[]), "a DescribeGroups request"),
        (
            make_frame(ApiKey::Fetch, 2, &[]),
            "version 2 of Fetch, of which the model of Kafka supports versions 4 to 11",
        ),
        (make_frame(ApiKey::SaslHandshake, 1, &[]), "PLAINTEXT"),
        (vec![0x16, 0x03, 0x01, 0x02, 0x00], "PLAINTEXT"),
        (b"GET / HTTP/1.1".to_vec(), "they start with `GET `"),
        (make_frame(ApiKey::Heartbeat, 0, &[0]), "not a Kafka request"),
    ] {
        let message = describe_error(frame);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn later_api_versions_request_gets_the_supported_versions() {
    let (mut step, request) =
        (Step::default(), Request::decode(make_frame(ApiKey::ApiVersions, 99, &[])).unwrap());
    create_broker().handle(&mut step, make_caller(), Box::new(request));
    let frame = step
        .responses
        .remove(0)
        .message
        .into_concrete::<super::reply::Reply>()
        .encode_frame(ApiKey::ApiVersions, 99, 7);
    assert_eq!(frame[4..14], [0, 0, 0, 7, 0, 35, 0, 0, 0, APIS.len() as u8]);
}

fn make_caller() -> Caller {
    Caller {
        call: CallId::default(),
        connection: None,
        incarnation: IncarnationId(0),
        name: name!("app"),
    }
}

/// Bodies of mostly small bytes often decode, with empty, null and short fields.
#[test]
fn every_version_of_every_api_survives_arbitrary_bodies() {
    let bytes = prop_oneof![20 => Just(0u8), 8 => Just(1), 2 => Just(2), 1 => Just(b'a'), 1 => Just(255), 1 => any::<u8>()];
    let (bodies, mut runner) = (prop::collection::vec(bytes, 80), TestRunner::deterministic());
    let (mut broker, mut step) = (create_broker(), Step { trace_enabled: true, ..Step::default() });
    for (api, version) in
        APIS.iter().flat_map(|(api, versions)| versions.clone().map(|version| (*api, version)))
    {
        let frames = (0..300)
            .map(|_| make_frame(api, version, &bodies.new_tree(&mut runner).unwrap().current()));
        let zeros = [0, 1].map(|byte| make_frame(api, version, &[byte; 80]));
        let requests: Vec<_> =
            frames.chain(zeros).filter_map(|frame| Request::decode(frame).ok()).collect();
        assert!(!requests.is_empty(), "{api:?} {version}");
        for request in requests {
            broker.handle(&mut step, make_caller(), Box::new(request));
            step.now = step.now + Duration::from_secs(30 * 86_400);
            while broker.advance(&mut step) {}
            assert_eq!(std::mem::take(&mut step.responses).len(), 1, "{api:?} {version}");
        }
    }
}

#[test]
fn consumer_gets_each_batch_with_its_offsets_and_then_the_marker() {
    let (mut broker, mut step) = (create_broker(), Step::default());
    let cluster = &mut broker.cluster;
    let producer =
        cluster.init_producer(&mut step, name!("id"), Duration::from_secs(60), None).unwrap();
    cluster.add_to_transaction(step.now, producer, &[PARTITION]).unwrap();
    let codecs = [
        Compression::None,
        Compression::Gzip,
        Compression::Snappy,
        Compression::Lz4,
        Compression::Zstd,
    ];
    for (sequence, codec) in (0..).step_by(2).zip(codecs) {
        let mut batch = decode_batch(encode_values(&[b"1", b"\xff\x00"], codec)).unwrap();
        assert_eq!(batch.records[1].value.as_deref(), Some("\\xff00"));
        batch.origin =
            Some(BatchProducer { producer, sequence, min_sequence: 0, is_transactional: true });
        cluster.produce(&mut step, PARTITION, batch, Acks::All).unwrap();
    }
    let mut retry = decode_batch(encode_values(&[b"1", b"2"], Compression::None)).unwrap();
    retry.origin =
        Some(BatchProducer { producer, sequence: 2, min_sequence: 0, is_transactional: true });
    assert_eq!(cluster.check_batch(PARTITION, &retry).unwrap().unwrap().offset, 2);
    retry.records.pop();
    assert_eq!(cluster.check_batch(PARTITION, &retry), Err(ErrorCode::OutOfOrderSequenceNumber));
    cluster.end_transaction(&mut step, producer, true).unwrap();
    let mut bytes = Vec::new();
    cluster.get_topics()[0]
        .fetch(0, 3, true, step.now)
        .unwrap()
        .for_each(|(_, batch)| encode_batch(batch, &mut bytes));
    let records = RecordBatchDecoder::decode_all(&mut Bytes::from(bytes))
        .unwrap()
        .into_iter()
        .flat_map(|set| set.records);
    assert_eq!(
        Vec::from_iter(records.map(|record| (record.offset, record.control))),
        Vec::from_iter((2..=10).map(|offset| (offset, offset == 10)))
    );
}

#[test]
fn fetch_respects_size_limits_and_returns_at_least_one_batch() {
    let (mut broker, mut step) = (create_broker(), Step::default());
    let encoded = encode_values(&[b"1"], Compression::None);
    for _ in 0..3 {
        broker
            .cluster
            .produce(&mut step, PARTITION, decode_batch(encoded.clone()).unwrap(), Acks::All)
            .unwrap();
    }
    let count_records = |max_bytes: usize| {
        let partition = FetchPartition::default().with_partition_max_bytes(max_bytes as i32);
        let topic = FetchTopic::default()
            .with_topic(TopicName("a".into()))
            .with_partitions(vec![partition]);
        let reply = Fetched::read(
            &broker.cluster,
            &FetchRequest::default().with_topics(vec![topic]),
            Time(0),
            false,
        )
        .into_reply(11);
        crashpoint_core::model::Message::describe(&reply).matches("offset").count()
    };
    assert_eq!([1, 2 * encoded.len(), 1 << 20].map(count_records), [1, 2, 3]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The checksum covers everything after the first 21 bytes.
    #[test]
    fn damaged_batch_is_an_error(index in 21..69usize, mask in 1..=255u8, size in 0..69usize) {
        let mut bytes = encode_values(&[b"1"], Compression::None).to_vec();
        prop_assert!(decode_batch(Bytes::copy_from_slice(&bytes[..size])).is_err());
        bytes[index] ^= mask;
        prop_assert!(decode_batch(bytes.into()).is_err());
    }
}
