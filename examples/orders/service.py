"""An order service: reserves stock for each order, and announces its shipment. Its environment configures it."""

import json
import os
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, Message, Producer

BROKERS = os.environ["KAFKA_BROKERS"]
SHIPMENTS = os.environ["SHIPMENTS_TOPIC"]
WAREHOUSE_SECONDS = 0.05
BATCH = 100

producer = Producer({"bootstrap.servers": BROKERS, "enable.idempotence": True})
pool = ThreadPoolExecutor(int(os.environ.get("WORKERS", "8")))
stopping = threading.Event()


def ship(message: Message) -> None:
    order = json.loads(message.value() or b"")
    # There is no warehouse in this example, so its call is simulated.
    time.sleep(WAREHOUSE_SECONDS)
    shipment = {"order": {"id": order["orderId"]}, "parcels": len(order["items"])}
    producer.produce(SHIPMENTS, json.dumps(shipment), key=message.key())
    producer.poll(0)


def ship_in_order(messages: list[Message]) -> None:
    for message in messages:
        ship(message)


def work_in_background(consumer: Consumer) -> None:
    """Hands each order to the pool, and leaves commits to the client."""
    while not stopping.is_set():
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            pool.submit(ship, message)


def work_in_batches(consumer: Consumer) -> None:
    """Ships a batch, each customer's orders in turn, and only then lets it be committed."""
    while not stopping.is_set():
        batch = [message for message in consumer.consume(BATCH, 0.05) if not message.error()]
        by_customer: dict[bytes | None, list[Message]] = defaultdict(list)
        for message in batch:
            by_customer[message.key()].append(message)
        list(pool.map(ship_in_order, by_customer.values()))
        producer.flush()
        for message in batch:
            consumer.store_offsets(message)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    in_batches = os.environ.get("BATCHES") == "true"
    consumer = Consumer(
        {
            "bootstrap.servers": BROKERS,
            "group.id": os.environ["KAFKA_GROUP"],
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 1000,
            "auto.commit.interval.ms": 1000,
            "enable.auto.offset.store": not in_batches,
        }
    )
    consumer.subscribe([os.environ["ORDERS_TOPIC"]])
    if in_batches:
        work_in_batches(consumer)
    else:
        work_in_background(consumer)
    pool.shutdown()
    producer.flush()
    consumer.close()


if __name__ == "__main__":
    main()
