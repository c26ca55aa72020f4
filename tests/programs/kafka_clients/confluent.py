"""A producer, a consumer and a transactional processor on confluent-kafka."""

import os
import socket
import sys
from collections.abc import Iterable

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

POLL_TIMEOUT_SECONDS = 1.0
MODE_SETTINGS: dict[str, dict[str, str]] = {
    "plain": {},
    "idempotent": {"enable.idempotence": "true"},
    "transactional": {"transactional.id": "producer"},
}
STRATEGY_SETTINGS: dict[str, dict[str, str]] = {
    "eager": {},
    "cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
    "static": {"group.instance.id": socket.gethostname()},
}
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def create_producer(settings: dict[str, str]) -> Producer:
    return Producer({"bootstrap.servers": os.environ["KAFKA"], **settings})


def subscribe_to_orders(group_id: str, settings: dict[str, str]) -> Consumer:
    consumer = Consumer(
        {
            "bootstrap.servers": os.environ["KAFKA"],
            "group.id": group_id,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            **settings,
        }
    )
    consumer.subscribe(["orders"])
    return consumer


def publish_orders(producer: Producer, order_ids: Iterable[int]) -> None:
    """Publishes one order for each of `order_ids`, and waits for the acknowledgments."""
    errors: list[KafkaError] = []

    def record_delivery(error: KafkaError | None, _message: Message) -> None:
        if error is not None:
            errors.append(error)

    for order_id in order_ids:
        producer.produce(
            "orders",
            key=str(order_id),
            value=f'{{"id":{order_id},"padding":"{"x" * 200}"}}',
            headers=[("source", b"test")],
            partition=order_id % 2,
            on_delivery=record_delivery,
        )
    producer.flush()
    if errors:
        raise KafkaException(errors[0])


def produce_orders(mode: str, codec: str) -> None:
    producer = create_producer({"compression.type": codec, **MODE_SETTINGS[mode]})
    if mode != "transactional":
        publish_orders(producer, range(1, 7))
        return
    producer.init_transactions()
    producer.begin_transaction()
    publish_orders(producer, [101, 102])
    producer.abort_transaction()
    producer.begin_transaction()
    publish_orders(producer, range(1, 7))
    producer.commit_transaction()


def receive_message(consumer: Consumer) -> Message:
    """Polls until a record arrives. Logs non-fatal errors, and raises a fatal one."""
    while True:
        message = consumer.poll(POLL_TIMEOUT_SECONDS)
        if message is None:
            continue
        error = message.error()
        if error is None:
            return message
        if error.fatal() or error.code() == KafkaError._FATAL:
            raise KafkaException(error)
        print(f"consumer error: {error}", file=sys.stderr)


def consume_orders(strategy: str) -> None:
    consumer = subscribe_to_orders("billing", STRATEGY_SETTINGS[strategy])
    while True:
        message = receive_message(consumer)
        print(f"consumed {message.key().decode()}", flush=True)
        try:
            consumer.commit(message=message, asynchronous=False)
        except KafkaException as error:
            print(f"commit failed: {error}", file=sys.stderr)


def transform_orders() -> None:
    producer = create_producer({"transactional.id": f"invoicer-{socket.gethostname()}"})
    producer.init_transactions()
    consumer = subscribe_to_orders("invoicing", {})
    while True:
        message = receive_message(consumer)
        # The broker rejects the offsets if the generation that received the record has ended.
        group_metadata = consumer.consumer_group_metadata()
        position = TopicPartition("orders", message.partition(), message.offset() + 1)
        producer.begin_transaction()
        producer.produce("invoices", key=message.key(), value=message.value())
        producer.send_offsets_to_transaction([position], group_metadata)
        producer.commit_transaction()


def main() -> None:
    match sys.argv[1:]:
        case ["produce", mode, codec] if mode in MODE_SETTINGS and codec in CODECS:
            produce_orders(mode, codec)
        case ["consume", strategy] if strategy in STRATEGY_SETTINGS:
            consume_orders(strategy)
        case ["transform"]:
            transform_orders()
        case _:
            print(
                f"usage: confluent.py produce {'|'.join(MODE_SETTINGS)} {'|'.join(CODECS)}"
                f" | consume {'|'.join(STRATEGY_SETTINGS)} | transform",
                file=sys.stderr,
            )
            sys.exit(2)


if __name__ == "__main__":
    main()
