"""Writes down every record exactly as it arrives, in `arrived.jsonl`, and reports it as done."""

import json
import os
import signal
import threading
import time

from confluent_kafka import Consumer


def as_list(data: str | bytes | None) -> list[int] | None:
    return None if data is None else list(data.encode() if isinstance(data, str) else data)


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = Consumer(
        {
            **json.loads(os.environ["LAGBENCH_KAFKA_PROPERTIES"]),
            "bootstrap.servers": os.environ["LAGBENCH_BROKERS"],
            "group.id": os.environ["LAGBENCH_GROUP"],
            "auto.commit.interval.ms": 200,
        }
    )
    consumer.subscribe([os.environ["LAGBENCH_TOPIC"]])
    with (
        open("arrived.jsonl", "w", buffering=1) as arrived,
        open(os.environ["LAGBENCH_REPORT"], "a", buffering=1) as report,
    ):
        while not stopping.is_set():
            message = consumer.poll(0.1)
            if message is None or message.error():
                continue
            found = message.headers() or []
            headers = list(found.items()) if isinstance(found, dict) else found
            record = {
                "ms": message.timestamp()[1],
                "partition": message.partition(),
                "key": as_list(message.key()),
                "value": as_list(message.value()),
                "headers": [
                    (name, as_list(value)) for name, value in headers if not name.startswith("lagbench-")
                ],
            }
            print(json.dumps(record), file=arrived)
            print(time.time_ns() // 1000, "done", int(dict(headers)["lagbench-id"] or 0), file=report)
    consumer.close()


if __name__ == "__main__":
    main()
