"""A fixed sequence of redis-py calls that prints one deterministic line per observation.

It starts with FLUSHDB and SCRIPT FLUSH, so REDIS_URL must name a disposable server.
"""

import hashlib
import os
import sys
import threading
import time

from redis import Redis
from redis.exceptions import ResponseError, WatchError

# Longer than any wait that succeeds, and shorter than redis-py's socket timeout of 5 s.
WAIT_TIMEOUT_SECONDS = 4
# The time in which the first connection blocks before the second one writes.
WRITE_DELAY_SECONDS = 0.2
LARGE_VALUE_BYTES = 1 << 20


def print_observation(label: str, value: object) -> None:
    print(f"{label}: {value!r}", flush=True)


def observe_reply_types(client: Redis) -> None:
    print_observation("simple string", client.set("text", "a\r\nb"))
    print_observation("bulk string", client.get("text"))
    print_observation("empty string", client.echo(""))
    print_observation("nil", client.get("missing"))
    print_observation("integer", client.incrby("counter", -5))
    print_observation("array with nil", client.mget("text", "missing", "counter"))
    print_observation("empty array", client.lrange("missing", 0, -1))
    client.hset("hash", mapping={"a": 1, "b": 2})
    print_observation("map", client.hgetall("hash"))
    client.sadd("set", "x", "y")
    print_observation("set", sorted(client.smembers("set")))
    client.zadd("scores", {"low": 1.5, "high": float("inf")})
    print_observation("double", client.zscore("scores", "low"))
    print_observation("pairs", client.zrange("scores", 0, -1, withscores=True))
    print_observation("verbatim string", client.info("cluster"))
    for label, script in (
        ("boolean", "redis.setresp(3); return true"),
        ("big number", "return {big_number='123456789012345678901234567890'}"),
    ):
        print_observation(label, client.eval(script, 0))
    try:
        client.lpush("text", "x")
    except ResponseError as error:
        print_observation("error", str(error))


def observe_pipelines(client: Redis, second_client: Redis) -> None:
    for label, is_transaction in (("multi", True), ("pipeline", False)):
        with client.pipeline(transaction=is_transaction) as pipeline:
            pipeline.set(label, 1)
            pipeline.incr(label)
            pipeline.lpush(label, "x")
            pipeline.get(label)
            replies = pipeline.execute(raise_on_error=False)
            print_observation(label, [str(reply) for reply in replies])
    for label, has_conflict in (("watch", False), ("watch with conflict", True)):
        with client.pipeline() as pipeline:
            pipeline.watch("balance")
            print_observation(f"{label}, read", pipeline.get("balance"))
            if has_conflict:
                second_client.set("balance", 100)
            pipeline.multi()
            pipeline.incr("balance")
            try:
                print_observation(f"{label}, exec", pipeline.execute())
            except WatchError as error:
                print_observation(f"{label}, exec", str(error))
        print_observation(f"{label}, result", client.get("balance"))


def observe_script(client: Redis) -> None:
    script = client.register_script(
        "return {redis.call('INCRBY', KEYS[1], ARGV[1]), {KEYS[1], false}}"
    )
    print_observation("script exists", client.script_exists(script.sha))
    # The first EVALSHA fails with NOSCRIPT, after which the library loads the script.
    print_observation("evalsha with load", script(keys=["total"], args=[2]))
    print_observation("evalsha", script(keys=["total"], args=[3]))


def observe_blocking_pops(client: Redis, second_client: Redis) -> None:
    print_observation("blpop timeout", client.blpop(["jobs"], timeout=1))
    writer = threading.Timer(WRITE_DELAY_SECONDS, second_client.rpush, ["jobs", "a"])
    writer.start()
    print_observation("blpop", client.blpop(["jobs"], timeout=WAIT_TIMEOUT_SECONDS))
    writer.join()
    print_observation("list length", client.llen("jobs"))


def observe_streams(client: Redis, second_client: Redis) -> None:
    def read_group(start_id: str, block_ms: int | None = None) -> object:
        return client.xreadgroup("billing", "a", {"events": start_id}, block=block_ms)

    created = client.xgroup_create("events", "billing", id="0", mkstream=True)
    print_observation("xgroup create", created)
    for entry_id in ("1-1", "2-1"):
        print_observation("xadd", client.xadd("events", {"n": entry_id}, id=entry_id))
    print_observation("xreadgroup", read_group(">"))
    print_observation("xack", client.xack("events", "billing", "1-1"))
    print_observation("xreadgroup pending", read_group("0"))
    print_observation("xautoclaim", client.xautoclaim("events", "billing", "b", 0))
    print_observation("xpending", client.xpending("events", "billing"))
    print_observation("xreadgroup timeout", read_group(">", 100))
    writer = threading.Timer(
        WRITE_DELAY_SECONDS, second_client.xadd, ["events", {"n": "3-1"}, "3-1"]
    )
    writer.start()
    entries = read_group(">", WAIT_TIMEOUT_SECONDS * 1000)
    print_observation("xreadgroup blocked", entries)
    writer.join()


def observe_pubsub(client: Redis, second_client: Redis) -> None:
    with client.pubsub() as pubsub:

        def print_message(label: str) -> None:
            print_observation(label, pubsub.get_message(timeout=WAIT_TIMEOUT_SECONDS))

        pubsub.subscribe("news", "sport")
        print_message("subscribe")
        print_message("subscribe")
        pubsub.psubscribe("n*")
        print_message("psubscribe")
        print_observation("publish", second_client.publish("news", "first"))
        print_message("message")
        print_message("pmessage")
        print_observation("publish", second_client.publish("sport", "second"))
        print_message("message")
        pubsub.ping("probe")
        print_message("ping")
        pubsub.unsubscribe()
        # The server confirms the channels in the order of a randomly seeded hash table.
        replies = [pubsub.get_message(timeout=WAIT_TIMEOUT_SECONDS) for _ in range(2)]
        for field in ("type", "channel", "data"):
            values = sorted(reply[field] for reply in replies if reply)
            print_observation(f"unsubscribe {field}", values)
        pubsub.punsubscribe()
        print_message("punsubscribe")
        print_observation("publish", second_client.publish("news", "third"))
        # PubSub has no method for a normal command, so this uses its connection directly.
        assert pubsub.connection is not None
        pubsub.connection.send_command("GET", "counter")
        print_observation("get after unsubscribe", pubsub.connection.read_response())


def observe_large_value(client: Redis) -> None:
    client.set("large", bytes(range(256)) * (LARGE_VALUE_BYTES // 256))
    value = client.get("large")
    assert isinstance(value, bytes)
    print_observation("large value", (len(value), hashlib.sha256(value).hexdigest()))


def observe_expiry(client: Redis) -> None:
    client.set("lease", "a", px=1000)
    client.set("session", "b", ex=3600)
    print_observation("before expiry", client.mget("lease", "session"))
    time.sleep(1.5)
    print_observation("after expiry", client.mget("lease", "session"))
    print_observation("ttl of expired key", client.ttl("lease"))
    print_observation("ttl has decreased", 3500 < client.ttl("session") < 3600)
    print_observation("persist", (client.persist("session"), client.ttl("session")))


def main() -> None:
    if sys.argv[1:] not in (["2"], ["3"]):
        print("usage: redis_script.py 2|3", file=sys.stderr)
        sys.exit(2)
    client, second_client = (
        Redis.from_url(os.environ["REDIS_URL"], protocol=int(sys.argv[1]))
        for _ in range(2)
    )
    client.flushdb()
    client.script_flush()
    observe_reply_types(client)
    observe_pipelines(client, second_client)
    observe_script(client)
    observe_blocking_pops(client, second_client)
    observe_streams(client, second_client)
    observe_pubsub(client, second_client)
    observe_large_value(client)
    observe_expiry(client)


if __name__ == "__main__":
    main()
