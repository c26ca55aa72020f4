//! ApiVersions, Metadata, FindCoordinator and CreateTopics. Clients see a cluster of one broker.

use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_core::model::Step;
use crashpoint_models::broker::cluster::{Cluster, Topic};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, BrokerId, CreateTopicsRequest, CreateTopicsResponse,
    FindCoordinatorResponse, MetadataRequest, MetadataResponse, TopicName,
};

use super::convert::encode_name;
use super::reply::Reply;
use super::request::APIS;
use crate::config::{KAFKA_PORT, KafkaConfig, is_topic_name};

const BROKER_ID: BrokerId = BrokerId(1);

/// Responds to `version` of ApiVersions. A later one than the broker's gets an error at version 0.
pub fn list_apis(version: i16) -> Reply {
    let apis = APIS.iter().map(|(api, versions)| {
        // Without version 0 of Produce, older versions of librdkafka turn compression off.
        let min_version = if *api == ApiKey::Produce { 0 } else { *versions.start() };
        ApiVersion::default()
            .with_api_key(*api as i16)
            .with_min_version(min_version)
            .with_max_version(*versions.end())
    });
    let response = ApiVersionsResponse::default().with_api_keys(apis.collect());
    match APIS
        .iter()
        .any(|(api, versions)| *api == ApiKey::ApiVersions && versions.contains(&version))
    {
        true => Reply::encode(&response, version),
        false => {
            Reply::encode(&response.with_error_code(ResponseError::UnsupportedVersion.code()), 0)
        }
    }
}

pub fn find_coordinator(config: &KafkaConfig) -> FindCoordinatorResponse {
    FindCoordinatorResponse::default()
        .with_node_id(BROKER_ID)
        .with_host(encode_name(config.name))
        .with_port(KAFKA_PORT.into())
}

fn describe_topic(topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.get_partition_count()).map(|index| {
        MetadataResponsePartition::default()
            .with_partition_index(index as i32)
            .with_leader_id(BROKER_ID)
            .with_replica_nodes(vec![BROKER_ID])
            .with_isr_nodes(vec![BROKER_ID])
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(encode_name(topic.name))))
        .with_partitions(partitions.collect())
}

/// Creates the topics that do not exist if the request allows that, as Kafka does by default.
pub fn describe_cluster(
    step: &mut Step,
    cluster: &mut Cluster,
    config: &KafkaConfig,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let mut find_topic = |name: TopicName| {
        let (topic, is_valid) = (Name::new(&name), is_topic_name(&name));
        if cluster.find_topic(topic).is_none() && is_valid && request.allow_auto_topic_creation {
            step.record_note(|| format!("creates the topic {topic}, which is not declared"));
            cluster.create_topic(step, Topic::new(topic, config.partition_count));
        }
        let error = if is_valid {
            ResponseError::UnknownTopicOrPartition
        } else {
            ResponseError::InvalidTopicException
        };
        match cluster.find_topic(topic) {
            Some(index) => describe_topic(&cluster.get_topics()[index]),
            None => {
                MetadataResponseTopic::default().with_name(Some(name)).with_error_code(error.code())
            }
        }
    };
    let topics = match request.topics.filter(|topics| version > 0 || !topics.is_empty()) {
        Some(topics) => {
            topics.into_iter().map(|topic| find_topic(topic.name.unwrap_or_default())).collect()
        }
        None => cluster.get_topics().iter().map(describe_topic).collect(),
    };
    let broker = MetadataResponseBroker::default()
        .with_node_id(BROKER_ID)
        .with_host(encode_name(config.name))
        .with_port(KAFKA_PORT.into());
    MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(Some(encode_name(config.name)))
        .with_controller_id(BROKER_ID)
        .with_topics(topics)
}

/// Of a topic's settings, only `retention.ms` is modelled. A result states what the broker keeps.
fn build_topic(
    cluster: &Cluster,
    config: &KafkaConfig,
    request: &CreatableTopic,
) -> Result<Topic, ResponseError> {
    let partition_count = match (request.num_partitions, request.assignments.len()) {
        (-1, 0) => config.partition_count,
        (-1, count) => count,
        (count, _) => count as usize,
    };
    let name = Name::new(&request.name);
    if !is_topic_name(&request.name) {
        return Err(ResponseError::InvalidTopicException);
    } else if cluster.find_topic(name).is_some() {
        return Err(ResponseError::TopicAlreadyExists);
    } else if !(1..=Topic::MAX_PARTITION_COUNT).contains(&partition_count) {
        return Err(ResponseError::InvalidPartitions);
    }
    let find_setting = |key: &str| {
        request.configs.iter().find(|entry| entry.name.as_str() == key)?.value.as_deref()
    };
    let deletes = find_setting("cleanup.policy").is_none_or(|policy| policy.contains("delete"));
    let mut topic = Topic::new(name, partition_count);
    topic.retention = find_setting("retention.ms")
        .filter(|_| deletes)
        .and_then(|text| text.parse().ok())
        .map(Duration::from_millis);
    Ok(topic)
}

pub fn create_topics(
    step: &mut Step,
    cluster: &mut Cluster,
    config: &KafkaConfig,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let results = request.topics.into_iter().map(|topic| {
        let error_code = match build_topic(cluster, config, &topic) {
            Ok(_) if request.validate_only => 0,
            Ok(built) => {
                cluster.create_topic(step, built);
                0
            }
            Err(error) => error.code(),
        };
        CreatableTopicResult::default()
            .with_name(topic.name)
            .with_error_code(error_code)
            .with_error_message(None)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}
