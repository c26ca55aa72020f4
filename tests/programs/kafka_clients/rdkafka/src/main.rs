//! A producer, a consumer and a transactional processor on rust-rdkafka.

use std::env;
use std::error::Error;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::util::Timeout;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

const POLL_TIMEOUT: Duration = Duration::from_secs(1);
/// Leaves each call bounded by `message.timeout.ms` or `transaction.timeout.ms`.
const DEFAULT_TIMEOUT: Timeout = Timeout::Never;
const USAGE: &str = "usage: rdkafka-client produce plain|idempotent|transactional \
    none|gzip|snappy|lz4|zstd | consume eager|cooperative|static | transform";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Stores the first delivery error.
#[derive(Default)]
struct DeliveryContext {
    first_error: OnceLock<KafkaError>,
}

impl ClientContext for DeliveryContext {}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.first_error.get_or_init(|| error.clone());
        }
    }
}

fn create_config() -> Result<ClientConfig> {
    let address = env::var("KAFKA").map_err(|error| format!("cannot read KAFKA: {error}"))?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address);
    Ok(config)
}

fn create_consumer_config(group_id: &str) -> Result<ClientConfig> {
    let mut config = create_config()?;
    config
        .set("group.id", group_id)
        .set("auto.offset.reset", "earliest")
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false");
    Ok(config)
}

fn get_host_name() -> Result<String> {
    Ok(hostname::get()?.to_string_lossy().into_owned())
}

/// Publishes one order for each of `ids`, and waits for the acknowledgments.
fn publish_orders(
    producer: &BaseProducer<DeliveryContext>,
    ids: impl IntoIterator<Item = i32>,
) -> Result<()> {
    for id in ids {
        let key = id.to_string();
        let value = format!(r#"{{"id":{id},"padding":"{}"}}"#, "x".repeat(200));
        let headers = OwnedHeaders::new().insert(Header { key: "source", value: Some("test") });
        let record =
            BaseRecord::to("orders").partition(id % 2).key(&key).payload(&value).headers(headers);
        producer.send(record).map_err(|(error, _)| error)?;
    }
    producer.flush(DEFAULT_TIMEOUT)?;
    match producer.context().first_error.get() {
        Some(error) => Err(format!("delivery failed: {error}").into()),
        None => Ok(()),
    }
}

fn produce_orders(mode: &str, codec: &str) -> Result<()> {
    let mut config = create_config()?;
    config.set("compression.type", codec);
    if mode == "idempotent" {
        config.set("enable.idempotence", "true");
    } else if mode == "transactional" {
        config.set("transactional.id", "producer");
    }
    let producer: BaseProducer<_> = config.create_with_context(DeliveryContext::default())?;
    if mode != "transactional" {
        return publish_orders(&producer, 1..=6);
    }
    producer.init_transactions(DEFAULT_TIMEOUT)?;
    producer.begin_transaction()?;
    publish_orders(&producer, [101, 102])?;
    producer.abort_transaction(DEFAULT_TIMEOUT)?;
    producer.begin_transaction()?;
    publish_orders(&producer, 1..=6)?;
    Ok(producer.commit_transaction(DEFAULT_TIMEOUT)?)
}

/// Polls until a record arrives. Logs non-fatal errors, and returns a fatal one.
fn receive_message(consumer: &BaseConsumer) -> Result<BorrowedMessage<'_>> {
    loop {
        match consumer.poll(POLL_TIMEOUT) {
            Some(Ok(message)) => return Ok(message),
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error.into()),
            Some(Err(error)) => eprintln!("consumer error: {error}"),
            None => {}
        }
    }
}

fn consume_orders(strategy: &str) -> Result<()> {
    let mut config = create_consumer_config("billing")?;
    if strategy == "cooperative" {
        config.set("partition.assignment.strategy", "cooperative-sticky");
    } else if strategy == "static" {
        config.set("group.instance.id", get_host_name()?);
    }
    let consumer: BaseConsumer = config.create()?;
    consumer.subscribe(&["orders"])?;
    loop {
        let message = receive_message(&consumer)?;
        println!("consumed {}", String::from_utf8_lossy(message.key().unwrap_or_default()));
        if let Err(error) = consumer.commit_message(&message, CommitMode::Sync) {
            eprintln!("commit failed: {error}");
        }
    }
}

fn transform_orders() -> Result<()> {
    let producer: BaseProducer = create_config()?
        .set("transactional.id", format!("invoicer-{}", get_host_name()?))
        .create()?;
    producer.init_transactions(DEFAULT_TIMEOUT)?;
    let consumer: BaseConsumer = create_consumer_config("invoicing")?.create()?;
    consumer.subscribe(&["orders"])?;
    loop {
        let message = receive_message(&consumer)?;
        // The broker rejects the offsets if the generation that received the record has ended.
        let group_metadata = consumer.group_metadata().ok_or("the consumer has no group")?;
        let mut offsets = TopicPartitionList::new();
        let next_offset = Offset::Offset(message.offset() + 1);
        offsets.add_partition_offset(message.topic(), message.partition(), next_offset)?;

        producer.begin_transaction()?;
        let record = BaseRecord::to("invoices")
            .key(message.key().unwrap_or_default())
            .payload(message.payload().unwrap_or_default());
        producer.send(record).map_err(|(error, _)| error)?;
        producer.send_offsets_to_transaction(&offsets, &group_metadata, DEFAULT_TIMEOUT)?;
        producer.commit_transaction(DEFAULT_TIMEOUT)?;
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [
            "produce",
            mode @ ("plain" | "idempotent" | "transactional"),
            codec @ ("none" | "gzip" | "snappy" | "lz4" | "zstd"),
        ] => produce_orders(mode, codec),
        ["consume", strategy @ ("eager" | "cooperative" | "static")] => consume_orders(strategy),
        ["transform"] => transform_orders(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = result {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
