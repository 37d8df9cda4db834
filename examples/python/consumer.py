"""A confluent-kafka consumer for lagbench, which commits only finished work."""

import json
import os
import signal
import threading
import time

from confluent_kafka import Consumer, Message


def header(message: Message, name: str) -> int:
    return int(dict(message.headers() or [])[name] or 0)


def work(message: Message) -> None:
    """Your handler goes here."""
    json.loads(message.value() or b"null")
    time.sleep(header(message, "lagbench-work-us") / 1e6)


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = Consumer(
        {
            **json.loads(os.environ["LAGBENCH_KAFKA_PROPERTIES"]),
            "bootstrap.servers": os.environ["LAGBENCH_BROKERS"],
            "group.id": os.environ["LAGBENCH_GROUP"],
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": 1000,
        }
    )
    consumer.subscribe([os.environ["LAGBENCH_TOPIC"]])
    with open(os.environ["LAGBENCH_REPORT"], "a", buffering=1) as report:
        while not stopping.is_set():
            message = consumer.poll(0.1)
            if message is None or message.error():
                continue
            work(message)
            report.write(f"{time.time_ns() // 1000} done {header(message, 'lagbench-id')}\n")
            consumer.store_offsets(message)
    consumer.close()


if __name__ == "__main__":
    main()
