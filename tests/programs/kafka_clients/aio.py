"""A producer, a consumer and a transactional processor on aiokafka."""

import asyncio
import os
import socket
import sys
from collections.abc import Iterable

from aiokafka import (
    AIOKafkaConsumer,
    AIOKafkaProducer,
    ConsumerRebalanceListener,
    TopicPartition,
)
from aiokafka.errors import KafkaError

POLL_TIMEOUT_MS = 1000
MODES = ("plain", "idempotent", "transactional")
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
STRATEGIES = ("eager", "static")


def create_consumer(group_id: str, instance_id: str | None = None) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        bootstrap_servers=os.environ["KAFKA"],
        group_id=group_id,
        group_instance_id=instance_id,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        enable_auto_commit=False,
    )


async def publish_orders(producer: AIOKafkaProducer, order_ids: Iterable[int]) -> None:
    """Publishes one order for each of `order_ids`, and waits for the acknowledgments."""
    deliveries = [
        await producer.send(
            "orders",
            key=str(order_id).encode(),
            value=f'{{"id":{order_id},"padding":"{"x" * 200}"}}'.encode(),
            headers=[("source", b"test")],
            partition=order_id % 2,
        )
        for order_id in order_ids
    ]
    await asyncio.gather(*deliveries)


async def produce_orders(mode: str, codec: str) -> None:
    async with AIOKafkaProducer(
        bootstrap_servers=os.environ["KAFKA"],
        compression_type=None if codec == "none" else codec,
        enable_idempotence=mode != "plain",
        transactional_id="producer" if mode == "transactional" else None,
    ) as producer:
        if mode != "transactional":
            await publish_orders(producer, range(1, 7))
            return
        await producer.begin_transaction()
        await publish_orders(producer, [101, 102])
        await producer.abort_transaction()
        async with producer.transaction():
            await publish_orders(producer, range(1, 7))


async def consume_orders(strategy: str) -> None:
    instance_id = socket.gethostname() if strategy == "static" else None
    consumer = create_consumer("billing", instance_id)
    consumer.subscribe(["orders"])
    # The library retries recoverable fetch and group errors itself, and logs them.
    async with consumer:
        async for message in consumer:
            print(f"consumed {message.key.decode()}", flush=True)
            partition = TopicPartition(message.topic, message.partition)
            try:
                await consumer.commit({partition: message.offset + 1})
            except KafkaError as error:
                print(f"commit failed: {error!r}", file=sys.stderr)


class TransactionBarrier(ConsumerRebalanceListener):
    """Delays a rebalance, which runs in another task, while a transaction holds `lock`."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        async with self.lock:
            pass

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        pass


async def transform_orders() -> None:
    """Copies each order to `invoices`, exactly once if there is a single replica.

    aiokafka sends no group generation with the offsets, so the broker cannot fence a
    replica that has lost its partitions.
    """
    producer = AIOKafkaProducer(
        bootstrap_servers=os.environ["KAFKA"],
        transactional_id=f"invoicer-{socket.gethostname()}",
    )
    barrier = TransactionBarrier()
    consumer = create_consumer("invoicing")
    consumer.subscribe(["orders"], listener=barrier)
    # The producer starts first, to end its predecessor's transaction before offsets are read.
    async with producer, consumer:
        while True:
            batches = await consumer.getmany(timeout_ms=POLL_TIMEOUT_MS)
            if not batches:
                continue
            async with barrier.lock, producer.transaction():
                offsets: dict[TopicPartition, int] = {}
                deliveries = []
                for partition, messages in batches.items():
                    for message in messages:
                        deliveries.append(
                            await producer.send("invoices", message.value, message.key)
                        )
                        offsets[partition] = message.offset + 1
                await asyncio.gather(*deliveries)
                await producer.send_offsets_to_transaction(offsets, "invoicing")


def main() -> None:
    match sys.argv[1:]:
        case ["produce", mode, codec] if mode in MODES and codec in CODECS:
            asyncio.run(produce_orders(mode, codec))
        case ["consume", strategy] if strategy in STRATEGIES:
            asyncio.run(consume_orders(strategy))
        case ["transform"]:
            asyncio.run(transform_orders())
        case arguments:
            print(
                f"unsupported arguments {arguments}\n"
                f"usage: aio.py produce {'|'.join(MODES)} {'|'.join(CODECS)}"
                f" | consume {'|'.join(STRATEGIES)} | transform",
                file=sys.stderr,
            )
            sys.exit(2)


if __name__ == "__main__":
    main()
