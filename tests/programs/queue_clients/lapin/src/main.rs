//! A producer and a consumer on lapin.

use std::env;
use std::error::Error;
use std::process::ExitCode;

use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions,
    ConfirmSelectOptions, ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ExchangeKind,
};
use tokio_stream::StreamExt;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const EXCHANGE: &str = "shop";
const QUEUE: &str = "orders";
const PERSISTENT_DELIVERY_MODE: u8 = 2;
const REPLY_SUCCESS: u16 = 200;

/// Connects to `AMQP_URL`, and declares the exchange, the queue and their binding.
async fn open_channel() -> Result<(Connection, Channel)> {
    let url = env::var("AMQP_URL").map_err(|error| format!("cannot read AMQP_URL: {error}"))?;
    // For lapin a trailing slash names the empty virtual host, and for the other clients the default one.
    let connection =
        Connection::connect(url.trim_end_matches('/'), ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    let exchange_options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel
        .exchange_declare(
            EXCHANGE.into(),
            ExchangeKind::Topic,
            exchange_options,
            FieldTable::default(),
        )
        .await?;
    channel
        .queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), FieldTable::default())
        .await?;
    channel
        .queue_bind(
            QUEUE.into(),
            EXCHANGE.into(),
            "order.*".into(),
            QueueBindOptions::default(),
            FieldTable::default(),
        )
        .await?;
    Ok((connection, channel))
}

async fn produce_orders() -> Result<()> {
    let (connection, channel) = open_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    let properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT_DELIVERY_MODE)
        .with_content_type("application/json".into());
    for order_id in 1..=3 {
        let body = format!(r#"{{"id":{order_id}}}"#);
        let pending_confirmation = channel
            .basic_publish(
                EXCHANGE.into(),
                "order.created".into(),
                options,
                body.as_bytes(),
                properties.clone(),
            )
            .await?;
        match pending_confirmation.await? {
            Confirmation::Ack(None) => {}
            other => return Err(format!("order {order_id} was not enqueued: {other:?}").into()),
        }
    }
    Ok(connection.close(REPLY_SUCCESS, "OK".into()).await?)
}

/// Parses a `body` of exactly the form `{"id":N}`.
fn parse_order_id(body: &str) -> Option<u64> {
    body.strip_prefix(r#"{"id":"#)?.strip_suffix('}')?.parse().ok()
}

async fn consume_orders() -> Result<()> {
    let (_connection, channel) = open_channel().await?;
    channel.basic_qos(1, BasicQosOptions::default()).await?;
    // With an empty consumer tag, the broker generates one.
    let mut consumer = channel
        .basic_consume(
            QUEUE.into(),
            "".into(),
            BasicConsumeOptions::default(),
            FieldTable::default(),
        )
        .await?;
    while let Some(delivery) = consumer.next().await {
        let delivery = delivery?;
        let body = str::from_utf8(&delivery.data)?;
        let order_id = parse_order_id(body).ok_or_else(|| format!("invalid order: {body}"))?;
        println!("consumed {order_id}");
        delivery.ack(BasicAckOptions::default()).await?;
    }
    Err("the broker cancelled the consumer".into())
}

fn main() -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match env::args().skip(1).collect::<Vec<_>>().join(" ").as_str() {
        "produce" => runtime.block_on(produce_orders())?,
        "consume" => runtime.block_on(consume_orders())?,
        _ => {
            eprintln!("usage: lapin-client produce | consume");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}
