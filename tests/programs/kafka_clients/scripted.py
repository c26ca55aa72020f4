"""Runs a fixed script against a cluster, and prints one deterministic line per observation.

The cluster is the one in KAFKA, or librdkafka's mock cluster if the argument is `mock`.
It must be empty, and create topics automatically with 4 partitions. The script has no
transactions, because the mock cluster writes no markers and returns aborted records.
"""

import os
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    Message,
    Producer,
    TopicPartition,
)

PARTITIONS = range(4)
TIMEOUT_SECONDS = 60.0
POLL_TIMEOUT_SECONDS = 0.1
TIMESTAMP_MS = 1_600_000_000_000
# The mock cluster's rebalance lasts almost a session timeout. This is Kafka's minimum.
GROUP_SETTINGS = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}

Settings = dict[str, Any]
# The keyword arguments of Producer.produce.
Record = dict[str, Any]


def format_bytes(data: bytes | None) -> str:
    if data is None or len(data) <= 32:
        return repr(data)
    return f"<{len(data)} bytes, crc32 {zlib.crc32(data):08x}>"


def format_message(message: Message) -> str:
    location = f"partition={message.partition()} offset={message.offset()}"
    if (error := message.error()) is None:
        return (
            f"{location} key={format_bytes(message.key())}"
            f" value={format_bytes(message.value())} headers={message.headers()}"
        )
    if error.code() == KafkaError._PARTITION_EOF:
        return f"{location} EOF"
    return f"partition={message.partition()} error={error.name()}"


def print_offsets(label: str, positions: list[TopicPartition]) -> None:
    for position in sorted(positions, key=lambda position: position.partition):
        print(
            f"{label}: partition={position.partition} offset={position.offset}"
            f" metadata={position.metadata or ''!r} error={position.error}"
        )


def list_partitions(topic: str) -> list[TopicPartition]:
    return [TopicPartition(topic, partition) for partition in PARTITIONS]


def create_consumer(address: str, settings: Settings | None = None) -> Consumer:
    defaults = {
        "bootstrap.servers": address,
        "group.id": "reader",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        # A seek waits for the fetch in flight.
        "fetch.wait.max.ms": 100,
        # An offset reset is logged as a warning, with a timestamp.
        "log_level": 3,
    }
    return Consumer(defaults | (settings or {}))


def produce_records(
    address: str, topic: str, records: list[Record], settings: Settings | None = None
) -> None:
    """Prints the delivery reports in the order of `records`."""
    producer = Producer({"bootstrap.servers": address} | (settings or {}))
    metadata = producer.list_topics(topic, TIMEOUT_SECONDS).topics[topic]
    if metadata.error not in (None, KafkaError.LEADER_NOT_AVAILABLE):
        print(f"{topic}: metadata error={metadata.error.name()}")
    reports: dict[int, str] = {}
    for index, record in enumerate(records):

        def record_delivery(
            error: KafkaError | None, message: Message, index: int = index
        ) -> None:
            reports[index] = (
                f"key={format_bytes(message.key())} partition={message.partition()}"
                f" offset={message.offset()} error={error.name() if error else None}"
            )

        producer.produce(topic, on_delivery=record_delivery, **record)
    if pending_count := producer.flush(TIMEOUT_SECONDS):
        raise TimeoutError(f"{pending_count} records for {topic} are unacknowledged")
    for index in range(len(records)):
        print(f"{topic}: delivered {reports[index]}")


def receive_message(consumer: Consumer) -> Message:
    message = consumer.poll(TIMEOUT_SECONDS)
    if message is None:
        raise TimeoutError(f"poll returned nothing in {TIMEOUT_SECONDS} s")
    return message


def print_until_eof(label: str, consumer: Consumer) -> list[Message]:
    """Prints events up to the first EOF or error, and returns the records among them."""
    messages: list[Message] = []
    while True:
        message = receive_message(consumer)
        print(f"{label}: {format_message(message)}")
        if message.error() is not None:
            return messages
        messages.append(message)


def print_partition(address: str, topic: str, partition: int) -> list[Message]:
    consumer = create_consumer(address)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
    messages = print_until_eof(f"{topic}: read", consumer)
    consumer.close()
    return messages


def observe_partitioning(address: str) -> None:
    records = [{"key": f"key-{index}", "value": "value"} for index in range(12)]
    produce_records(address, "keys", records)
    consumer = create_consumer(address)
    metadata = consumer.list_topics("keys", TIMEOUT_SECONDS).topics["keys"]
    print(f"keys: partitions={sorted(metadata.partitions)}")
    for partition in list_partitions("keys"):
        watermarks = consumer.get_watermark_offsets(partition, TIMEOUT_SECONDS)
        print(f"keys: partition={partition.partition} watermarks={watermarks}")
    consumer.close()


def observe_codecs(address: str) -> None:
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        records = [
            {"key": f"{codec}-{index}", "value": codec * 100, "partition": 0}
            for index in range(3)
        ]
        produce_records(address, "codecs", records, {"compression.type": codec})
    print_partition(address, "codecs", 0)


def observe_record_fields(address: str) -> None:
    headers = [("name", b"first"), ("name", b"second"), ("null", None), ("empty", b"")]
    fields: list[Record] = [
        {"key": None, "value": b"null key"},
        {"key": b"null value", "value": None},
        {"key": None, "value": None},
        {"key": b"", "value": b""},
        {"key": b"\x00\xff", "value": bytes(range(256))},
        {"key": b"headers", "value": b"value", "headers": headers},
    ]
    # Descending timestamps give negative deltas within a batch.
    records = [
        record | {"partition": 1, "timestamp": TIMESTAMP_MS - 1000 * index}
        for index, record in enumerate(fields)
    ]
    produce_records(address, "fields", records)
    for message in print_partition(address, "fields", 1):
        print(f"fields: offset={message.offset()} timestamp={message.timestamp()}")


def observe_idempotence(address: str) -> None:
    settings = {"enable.idempotence": True, "batch.num.messages": 2}
    # The second producer has a new producer id, and restarts at sequence 0.
    for producer_name in ("first", "second"):
        records = [
            {"key": producer_name, "value": str(index), "partition": 2}
            for index in range(5)
        ]
        produce_records(address, "idempotent", records, settings)
    print_partition(address, "idempotent", 2)


def observe_positions(address: str) -> None:
    records = [{"value": str(index), "partition": 0} for index in range(5)]
    produce_records(address, "positions", records)
    consumer = create_consumer(address)
    consumer.assign([TopicPartition("positions", 0, 3)])
    print_until_eof("assign at 3", consumer)
    for label, offset in (("1", 1), ("beginning", OFFSET_BEGINNING)):
        consumer.seek(TopicPartition("positions", 0, offset))
        print_until_eof(f"seek to {label}", consumer)
    consumer.assign([TopicPartition("positions", 3, OFFSET_END)])
    print_until_eof("empty partition", consumer)
    watermarks = consumer.get_watermark_offsets(
        TopicPartition("positions", 3), TIMEOUT_SECONDS
    )
    print(f"empty partition: watermarks={watermarks}")
    consumer.close()

    for policy in ("earliest", "latest", "error"):
        consumer = create_consumer(address, {"auto.offset.reset": policy})
        consumer.assign([TopicPartition("positions", 0, 100)])
        print_until_eof(f"out of range, reset to {policy}", consumer)
        consumer.close()


def observe_simple_commits(address: str) -> None:
    """Commits offsets of the topic `positions` without joining the group."""
    partitions = list_partitions("positions")
    consumer = create_consumer(address, {"group.id": "simple"})
    print_offsets("before any commit", consumer.committed(partitions, TIMEOUT_SECONDS))
    for label, position in (
        ("commit", TopicPartition("positions", 0, 4, "checkpoint")),
        ("commit beyond the end", TopicPartition("positions", 1, 100)),
        ("commit backwards", TopicPartition("positions", 0, 2, "rewound")),
    ):
        print_offsets(label, consumer.commit(offsets=[position], asynchronous=False))
        print_offsets("committed", consumer.committed([position], TIMEOUT_SECONDS))
    consumer.close()

    for group_id in ("simple", "unrelated"):
        consumer = create_consumer(address, {"group.id": group_id})
        label = f"group {group_id}"
        print_offsets(label, consumer.committed(partitions, TIMEOUT_SECONDS))
        consumer.assign([TopicPartition("positions", 0)])
        print_until_eof(label, consumer)
        consumer.close()


class Member:
    """A group member that tracks its assignment and the records that it receives."""

    def __init__(self, address: str, strategy: str) -> None:
        settings = {"group.id": strategy, "partition.assignment.strategy": strategy}
        self.consumer = create_consumer(address, settings | GROUP_SETTINGS)
        self.partitions: set[int] = set()
        self.partitions_at_eof: set[int] = set()
        self.first_revocation_size: int | None = None
        self.messages: list[Message] = []
        self.consumer.subscribe(
            [strategy], on_assign=self.add_partitions, on_revoke=self.remove_partitions
        )

    def add_partitions(self, _: Consumer, assigned: list[TopicPartition]) -> None:
        self.partitions |= {position.partition for position in assigned}

    def remove_partitions(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        self.partitions -= {position.partition for position in revoked}
        self.partitions_at_eof &= self.partitions
        if self.first_revocation_size is None:
            self.first_revocation_size = len(revoked)

    def poll_once(self) -> None:
        message = self.consumer.poll(POLL_TIMEOUT_SECONDS)
        if message is None:
            return
        error = message.error()
        if error is not None and error.code() == KafkaError._PARTITION_EOF:
            self.partitions_at_eof.add(message.partition())
        else:
            self.messages.append(message)

    def has_read(self, partition_count: int) -> bool:
        """Whether it owns `partition_count` partitions, and has read each to its end."""
        return (
            len(self.partitions) == partition_count
            and self.partitions == self.partitions_at_eof
        )


def poll_until(members: list[Member], is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            assignments = [sorted(member.partitions) for member in members]
            raise TimeoutError(f"no stable state, with assignments {assignments}")
        for member in members:
            member.poll_once()


def print_group(label: str, members: list[Member]) -> None:
    """Prints the assignments of `members`, and prints and clears their records.

    Member ids decide which member gets which partitions, so assignments are sorted.
    Repeated records are printed once, because the mock cluster repeats a rebalance
    whenever the leader's SyncGroup arrives before a follower's.
    """
    assignments = sorted(sorted(member.partitions) for member in members)
    print(f"{label}: assignments={assignments}")
    print(f"{label}: first revocation size={members[0].first_revocation_size}")
    lines = {
        format_message(message) for member in members for message in member.messages
    }
    for line in sorted(lines):
        print(f"{label}: {line}")
    for member in members:
        member.messages.clear()


def observe_groups(address: str) -> None:
    """Runs one group per strategy, concurrently, because the mock's rebalances are slow."""
    strategies = ("range", "cooperative-sticky")
    records = [
        {"value": str(index), "partition": partition}
        for partition in PARTITIONS
        for index in range(3)
    ]
    for strategy in strategies:
        produce_records(address, strategy, records)

    first_members = [Member(address, strategy) for strategy in strategies]
    poll_until(first_members, lambda: all(one.has_read(4) for one in first_members))
    for strategy, member in zip(strategies, first_members, strict=True):
        print_group(f"{strategy}, one member", [member])
        # A partition that is assigned again resumes here, and repeats its last record.
        offsets = [TopicPartition(strategy, partition, 2) for partition in PARTITIONS]
        committed = member.consumer.commit(offsets=offsets, asynchronous=False)
        print_offsets(f"{strategy}, commit", committed)

    second_members = [Member(address, strategy) for strategy in strategies]
    members = first_members + second_members
    poll_until(members, lambda: all(member.has_read(2) for member in members))
    for strategy, *group in zip(strategies, first_members, second_members, strict=True):
        print_group(f"{strategy}, two members", group)
    for member in members:
        member.consumer.close()


def run_script(address: str) -> None:
    observe_partitioning(address)
    observe_codecs(address)
    observe_record_fields(address)
    observe_idempotence(address)
    observe_positions(address)
    observe_simple_commits(address)
    observe_groups(address)


def main() -> None:
    match sys.argv[1:]:
        case []:
            run_script(os.environ["KAFKA"])
        case ["mock"]:
            # The mock cluster exists as long as this client does.
            mock_owner = Producer({"test.mock.num.brokers": 1, "log_level": 4})
            (broker,) = mock_owner.list_topics(timeout=TIMEOUT_SECONDS).brokers.values()
            run_script(f"{broker.host}:{broker.port}")
        case _:
            print("usage: scripted.py [mock]", file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
