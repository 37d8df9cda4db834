"""A service of several group members, which passes the orders that ask for it on to topics of its own.

It reads IN and IN-refunds as GROUP, in two threads. It reads IN.again as a group of its own, and is assigned IN.later
but never comes to it. That consumer starts RETRY_DELAY seconds after the others. It never leaves its groups. Its dead
letters go to IN + DEAD, without lagbench's headers.
"""

import json
import os
import threading
import time
import urllib.request

from confluent_kafka import Consumer, Message, Producer
from confluent_kafka.admin import AdminClient, NewTopic

env = os.environ
topic, group = env.get("IN", "orders"), env.get("GROUP", "billing")
dead_letters = topic + env.get("DEAD", ".DLQ")
settings = {"bootstrap.servers": env["LAGBENCH_BROKERS"]}
admin = AdminClient(settings)
own_topics = [NewTopic(name, 2) for name in (f"{topic}.again", f"{topic}.later", dead_letters)]
for creation in admin.create_topics(own_topics).values():
    creation.exception()
producer = Producer(settings | {"linger.ms": 0})
producer.list_topics(timeout=30)


def send(to: str, value: str | bytes, headers: list | None = None) -> None:
    producer.produce(to, value, headers=headers)
    producer.flush()


def finish(message: Message, order_id: str) -> None:
    with open(env["LAGBENCH_REPORT"], "a") as report:
        report.write(f"{time.time_ns() // 1000} done {dict(message.headers())['lagbench-id'].decode()}\n")
    if "LAGBENCH_OUTPUT_TOPIC" in env:
        send(env["LAGBENCH_OUTPUT_TOPIC"], message.value())
    if "LAGBENCH_DEPENDENCY_URL" in env:
        urllib.request.urlopen(f"{env['LAGBENCH_DEPENDENCY_URL']}/{order_id}").close()


def handle(message: Message) -> None:
    order = json.loads(message.value())
    fate, is_retry = order["fate"], message.topic() != topic
    if fate.startswith("retried") and not is_retry:
        send(f"{topic}.again", message.value(), message.headers())
    elif fate == "waits":
        send(f"{topic}.later", "", message.headers())
    elif fate == "retried-then-dead":
        send(dead_letters, json.dumps({"error": "declined", "original": message.value().decode()}))
    elif fate == "dead":
        send(dead_letters, "declined", [("x-order", order["id"])])
    elif fate in ("ok", "retried"):
        time.sleep(0.3 if is_retry else 0)
        finish(message, order["id"])


def consume(group_id: str, topics: list[str]) -> None:
    session = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 200}
    offsets = {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | session | offsets | {"group.id": group_id})
    consumer.subscribe(topics)
    while True:
        message = consumer.poll(0.1)
        if message is not None and not message.error() and not message.topic().endswith(".later"):
            handle(message)
            consumer.commit(message=message, asynchronous=False)


for _ in range(2):
    threading.Thread(target=consume, args=(group, [topic, f"{topic}-refunds"])).start()
time.sleep(float(env.get("RETRY_DELAY", "0")))
consume(f"{group}-retries", [f"{topic}.again", f"{topic}.later"])
