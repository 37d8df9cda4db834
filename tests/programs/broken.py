"""Drops every 100th message, repeats every 50th, and finishes every 40th after the next one."""

import os
import sys
import time

from confluent_kafka import Consumer

brokers, topic = sys.argv[1:]
# It never leaves its group, and lagbench waits for its session to end.
group = {"group.id": os.environ["LAGBENCH_GROUP"], "session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
consumer = Consumer(group | {"bootstrap.servers": brokers, "auto.commit.interval.ms": 200})
consumer.subscribe([topic])
held = []
with open(os.environ["LAGBENCH_REPORT"], "a", buffering=1) as report:
    report.write("garbage\n1700000000000 done 100\n")
    while True:
        message = consumer.poll(0.1)
        if message is None or message.error():
            continue
        number = int(dict(message.headers())["lagbench-id"])
        if number % 40 == 11:
            held.append(number)
        elif number % 100 != 0:
            report.writelines(
                f"{time.time_ns() // 1000} done {done}\n"
                for done in [number] * (2 if number % 50 == 7 else 1) + held
            )
            held.clear()
