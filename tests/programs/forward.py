"""Passes each message on and commits it unfinished: to a file, or as a prioritised BullMQ job."""

import json
import os
import subprocess
import sys

from confluent_kafka import Consumer, Message


def to_file(message: Message) -> None:
    with open("seen", "a") as seen:
        print(message.key(), message.value(), file=seen)


def to_redis(message: Message) -> None:
    number = int(dict(message.headers() or [])["lagbench-id"] or 0)
    queue = f"{os.environ['LAGBENCH_REDIS_PREFIX']}:jobs"
    data = json.dumps({"id": number})
    commands = f"HSET {queue}:{number} data '{data}'\nZADD {queue}:prioritized 1 {number}\n"
    subprocess.run(["redis-cli", "-u", os.environ["LAGBENCH_REDIS_URL"]], input=commands.encode(), check=True)


def main() -> None:
    forward = {"file": to_file, "redis": to_redis}[sys.argv[1]]
    consumer = Consumer(
        {
            **json.loads(os.environ["LAGBENCH_KAFKA_PROPERTIES"]),
            "bootstrap.servers": os.environ["LAGBENCH_BROKERS"],
            "group.id": os.environ["LAGBENCH_GROUP"],
            # It never leaves its group, and lagbench waits for its session to end.
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 500,
        }
    )
    consumer.subscribe([os.environ["LAGBENCH_TOPIC"]])
    while True:
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            forward(message)
            consumer.commit(message=message, asynchronous=False)


if __name__ == "__main__":
    main()
