"""Checks a server with the stock Python client, which wraps the C++ one.

Usage: client_checks.py PULSAR_URL HTTP_URL

Each check runs on a new plain topic and a new partitioned one, and prints
"ok NAME" or "FAIL NAME". The exit status is 1 if any failed.
"""

import sys
import time
import traceback
import urllib.request
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import pulsar
from pulsar import CompressionType, ConsumerType

COUNT = 60
KEYS = 20
PARTITIONS = 3
PATIENCE_SECONDS = 15
QUIET_MILLIS = 200

PULSAR_URL, HTTP_URL = sys.argv[1:]


def connect(url: str) -> pulsar.Client:
    return pulsar.Client(
        url,
        operation_timeout_seconds=PATIENCE_SECONDS,
        logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn),
    )


def payload(n: int) -> bytes:
    return f"{n} {'compressible ' * 20}".encode()


def number(message: pulsar.Message) -> int:
    return int(message.properties()["n"])


def subscribe(
    client: pulsar.Client, topic: str, kind: ConsumerType = ConsumerType.Exclusive, **options: Any
) -> pulsar.Consumer:
    return client.subscribe(topic, "s", consumer_type=kind, **options)


def produce(client: pulsar.Client, topic: str, numbers: Iterable[int] = range(COUNT), **options: Any) -> None:
    producer = client.create_producer(topic, **options)
    results: list[pulsar.Result] = []
    sent = 0
    for n in numbers:
        producer.send_async(
            payload(n),
            lambda result, _: results.append(result),
            properties={"n": str(n)},
            partition_key=f"key-{n % KEYS}",
            event_timestamp=1000 + n,
        )
        sent += 1
    producer.flush()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(results) < sent and time.monotonic() < deadline:
        time.sleep(0.01)
    assert results == [pulsar.Result.Ok] * sent, results
    producer.close()


def receive(*consumers: pulsar.Consumer, count: int = COUNT) -> list[list[pulsar.Message]]:
    """Returns what each consumer got, once they have count messages between them."""
    got: list[list[pulsar.Message]] = [[] for _ in consumers]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (total := sum(map(len, got))) < count:
        assert time.monotonic() < deadline, f"received {total} of {count}"
        for consumer, messages in zip(consumers, got):
            try:
                messages.append(consumer.receive(5))
            except pulsar.Timeout:
                pass
    return got


def expect_silence(consumer: pulsar.Consumer) -> None:
    try:
        message = consumer.receive(QUIET_MILLIS)
    except pulsar.Timeout:
        return
    raise AssertionError(f"unexpected message {number(message)}")


def expect_intact(messages: list[pulsar.Message], numbers: Iterable[int] = range(COUNT)) -> None:
    assert sorted(map(number, messages)) == list(numbers), list(map(number, messages))
    for message in messages:
        n = number(message)
        assert message.data() == payload(n), n
        assert message.partition_key() == f"key-{n % KEYS}", n
        assert message.event_timestamp() == 1000 + n, n


def expect_key_order(messages: list[pulsar.Message]) -> None:
    for key in range(KEYS):
        numbers = [n for n in map(number, messages) if n % KEYS == key]
        assert numbers == sorted(numbers), numbers


def round_trip(client: pulsar.Client, topic: str, **options: Any) -> list[pulsar.Message]:
    consumer = subscribe(client, topic)
    produce(client, topic, **options)
    (messages,) = receive(consumer)
    expect_intact(messages)
    expect_key_order(messages)
    partitions = {message.topic_name() for message in messages}
    assert partitions == set(client.get_topic_partitions(topic)), partitions
    return messages


def check_unbatched(client: pulsar.Client, topic: str) -> None:
    round_trip(client, topic)


def check_batched(client: pulsar.Client, topic: str, compression: CompressionType) -> None:
    messages = round_trip(
        client,
        topic,
        compression_type=compression,
        batching_enabled=True,
        batching_max_messages=7,
        batching_max_publish_delay_ms=60_000,
    )
    assert max(message.message_id().batch_index() for message in messages) == 6


def check_exclusive(client: pulsar.Client, topic: str) -> None:
    first = subscribe(client, topic)
    try:
        subscribe(client, topic)
    except pulsar.ConsumerBusy:
        pass
    else:
        raise AssertionError("a second consumer was let in")
    produce(client, topic)
    for message in receive(first)[0]:
        if number(message) % 2 == 0:
            first.acknowledge(message)
    first.close()

    second = subscribe(client, topic)
    expect_intact(receive(second, count=COUNT // 2)[0], range(1, COUNT, 2))
    expect_silence(second)


def check_failover(client: pulsar.Client, topic: str) -> None:
    consumers = [subscribe(client, topic, ConsumerType.Failover, consumer_name=name) for name in "ab"]
    produce(client, topic)
    got = receive(*consumers)
    expect_intact(got[0] + got[1])
    assert not {m.topic_name() for m in got[0]} & {m.topic_name() for m in got[1]}, "both were active"

    active = 0 if got[0] else 1
    consumers[active].close()
    (inherited,) = receive(consumers[1 - active], count=len(got[active]))
    expect_intact(inherited, sorted(map(number, got[active])))


def check_shared(client: pulsar.Client, topic: str) -> None:
    # A small queue keeps one consumer from taking everything.
    a, b = (
        subscribe(client, topic, ConsumerType.Shared, receiver_queue_size=2, negative_ack_redelivery_delay_ms=100)
        for _ in range(2)
    )
    produce(client, topic)
    got_a, got_b = receive(a, b)
    expect_intact(got_a + got_b)
    assert got_a and got_b, "one consumer got everything"

    a.negative_acknowledge(got_a[0])
    (again,) = sum(receive(a, b, count=1), [])
    assert (number(again), again.redelivery_count()) == (number(got_a[0]), 1)


def check_key_shared(client: pulsar.Client, topic: str) -> None:
    consumers = [subscribe(client, topic, ConsumerType.KeyShared, consumer_name=name) for name in "ab"]
    produce(client, topic)
    got_a, got_b = receive(*consumers)
    expect_intact(got_a + got_b)
    expect_key_order(got_a)
    expect_key_order(got_b)
    assert got_a and got_b, "one consumer got every key"
    assert not {m.partition_key() for m in got_a} & {m.partition_key() for m in got_b}, "a key was split"


def check_reader(client: pulsar.Client, topic: str) -> None:
    subscribe(client, topic)  # It makes the topic retain its messages.
    reader = client.create_reader(topic, pulsar.MessageId.earliest)
    assert not reader.has_message_available()
    produce(client, topic, batching_enabled=True, batching_max_messages=7)
    for each in reader, client.create_reader(topic, pulsar.MessageId.earliest):
        messages = []
        while each.has_message_available():
            messages.append(each.read_next(PATIENCE_SECONDS * 1000))
        expect_intact(messages)
        expect_key_order(messages)


def check_string_schema(client: pulsar.Client, topic: str) -> None:
    schema = pulsar.schema.StringSchema()
    consumer = subscribe(client, topic, schema=schema)
    client.create_producer(topic, schema=schema).send("grüße 世界")
    assert receive(consumer, count=1)[0][0].value() == "grüße 世界"


def check_http_lookup(_: pulsar.Client, topic: str) -> None:
    client = connect(HTTP_URL)
    try:
        round_trip(client, topic)
    finally:
        client.close()


CHECKS: dict[str, Callable[[pulsar.Client, str], None]] = {
    "unbatched": check_unbatched,
    **{
        f"batched-{name}": partial(check_batched, compression=getattr(CompressionType, name))
        for name in ("NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY")
    },
    "exclusive": check_exclusive,
    "failover": check_failover,
    "shared": check_shared,
    "key-shared": check_key_shared,
    "reader": check_reader,
    "string-schema": check_string_schema,
    "http-lookup": check_http_lookup,
}


def new_topic(partitioned: bool) -> str:
    path = f"public/default/python-{uuid.uuid4().hex}"
    if partitioned:
        request = urllib.request.Request(
            f"{HTTP_URL}/admin/v2/persistent/{path}/partitions",
            data=str(PARTITIONS).encode(),
            headers={"Content-Type": "application/json"},
            method="PUT",
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(request, timeout=PATIENCE_SECONDS).close()
    return f"persistent://{path}"


def main() -> int:
    status = 0
    for name, check in CHECKS.items():
        for kind in "plain", "partitioned":
            client = connect(PULSAR_URL)
            try:
                check(client, new_topic(kind == "partitioned"))
                print(f"ok {name}/{kind}", flush=True)
            except Exception:
                status = 1
                print(f"FAIL {name}/{kind}\n{traceback.format_exc()}", flush=True)
            finally:
                client.close()
    return status


if __name__ == "__main__":
    sys.exit(main())
