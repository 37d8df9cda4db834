"""A billing service: charges each order through the payments API, and publishes exactly one receipt for it.

The charge has an idempotency key, so it is safe to repeat. A batch's receipts and offsets are one Kafka transaction.
A database table recognises an order that was sent twice. Each `if MISTAKE` departs from that design.
"""

import json
import logging
import os
import signal
import sqlite3
import threading
import time
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from mistakes import MISTAKE, Mistake

BROKERS = os.environ["KAFKA_BROKERS"]
GROUP = os.environ["KAFKA_GROUP"]
ORDERS_TOPIC = os.environ["ORDERS_TOPIC"]
RECEIPTS_TOPIC = os.environ["RECEIPTS_TOPIC"]
PAYMENTS_URL = os.environ["PAYMENTS_URL"]
DATABASE = Path(os.environ["DATABASE"])
POD_NAME = os.environ["POD_NAME"]

BATCH_SIZE = 50
BATCH_SECONDS = 0.2
CALL_TIMEOUT_SECONDS = 5
RETRY_SECONDS = 0.25
BACKGROUND_WAIT_SECONDS = 0.25
TRANSACTION_TIMEOUT_SECONDS = 60  # The client's default.

log = logging.getLogger("billing")
stopping = threading.Event()


class ShuttingDown(Exception):
    """The service was asked to stop before an order was charged."""


@dataclass(frozen=True)
class Order:
    """An input message. Its receipt has the same fields."""

    order_id: str
    customer: str
    cents: int

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()


class Inbox:
    """Remembers where each order first appeared in the topic. All instances share it."""

    def __init__(self) -> None:
        DATABASE.parent.mkdir(parents=True, exist_ok=True)
        self.database = sqlite3.connect(DATABASE, timeout=300, isolation_level=None)
        # SQLite stands in for a database server. Without fsync it survives a crash, though not a power cut.
        self.database.execute("PRAGMA synchronous = OFF")
        self.database.execute(
            "CREATE TABLE IF NOT EXISTS inbox (id TEXT PRIMARY KEY, position TEXT, billed INTEGER)"
        )

    def is_repeat(self, order: Order, message: Message) -> bool:
        """The same position comes again only if its transaction did not commit, so that is no repeat."""
        position = f"{message.partition()}:{message.offset()}"
        insert = self.database.execute(
            "INSERT OR IGNORE INTO inbox VALUES (?, ?, 0)", (order.order_id, position)
        )
        if MISTAKE is Mistake.MARK_SEEN_FIRST:
            return insert.rowcount == 0
        rows = self.database.execute("SELECT position, billed FROM inbox WHERE id = ?", (order.order_id,))
        [(first_position, billed)] = rows.fetchall()
        if MISTAKE is Mistake.SEPARATE_COMMITS and billed:
            return True
        return bool(position != first_position)

    def mark_billed(self, orders: list[Order]) -> None:
        self.database.executemany(
            "UPDATE inbox SET billed = 1 WHERE id = ?", [(order.order_id,) for order in orders]
        )


def charge(order: Order) -> Order | None:
    """Calls the payments API until it succeeds, and returns the order that was charged."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": order.order_id}
    request = Request(f"{PAYMENTS_URL}/charges", order.to_json(), headers)
    while True:
        try:
            with urlopen(request, timeout=CALL_TIMEOUT_SECONDS):
                return order
        except (OSError, HTTPException) as error:
            log.warning("cannot charge %s: %s", order.order_id, error)
            if MISTAKE is Mistake.SWALLOW_ERRORS:
                return None
        if stopping.is_set():
            raise ShuttingDown
        time.sleep(RETRY_SECONDS)


def start_producer() -> Producer:
    """Also ends any transaction that an earlier producer with the same id left open."""
    transactional_id = f"{GROUP}-{POD_NAME}"
    if MISTAKE is Mistake.SHARED_TRANSACTIONAL_ID:
        transactional_id = GROUP
    if MISTAKE is Mistake.RANDOM_TRANSACTIONAL_ID:
        transactional_id = f"{GROUP}-{uuid.uuid4()}"
    # After librdkafka 2.16 has bootstrapped again, `send_offsets_to_transaction` can block for ever.
    no_rebootstrap = {"metadata.recovery.strategy": "none"}
    producer = Producer({"bootstrap.servers": BROKERS, "transactional.id": transactional_id} | no_rebootstrap)
    producer.init_transactions()
    return producer


class Billing:
    """The poll loop: reads a batch, charges its orders, and commits."""

    def __init__(self) -> None:
        self.inbox = Inbox()
        self.producer = start_producer()
        self.consumer = Consumer(
            {
                "bootstrap.servers": BROKERS,
                "group.id": GROUP,
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "isolation.level": "read_uncommitted"
                if MISTAKE is Mistake.READ_UNCOMMITTED
                else "read_committed",
            }
        )
        self.group_metadata = self.consumer.consumer_group_metadata()
        self.batch: list[Message] = []
        self.background = ThreadPoolExecutor(1)
        self.charging: deque[Future[Order | None]] = deque()

    def run(self) -> None:
        self.consumer.subscribe([ORDERS_TOPIC], on_assign=self.on_assign, on_revoke=self.on_revoke)
        try:
            while not stopping.is_set() or self.charging:
                self.poll_batch()
                orders = self.new_orders()
                if MISTAKE is Mistake.COMMIT_OVERTAKES_WORK:
                    charged = self.charge_in_background(orders)
                else:
                    charged = self.charge_all(orders)
                if MISTAKE is Mistake.SEPARATE_COMMITS:
                    self.inbox.mark_billed(charged)
                if self.batch or charged:
                    self.commit(charged)
        except ShuttingDown:
            log.info("leaving an unfinished batch to the next owner of its partitions")
        finally:
            self.consumer.close()

    def on_assign(self, consumer: Consumer, _: list[TopicPartition]) -> None:
        # The metadata has this member's generation. With it, the broker refuses a commit after an eviction.
        if MISTAKE is not Mistake.UNFENCED_COMMIT:
            self.group_metadata = consumer.consumer_group_metadata()

    def on_revoke(self, _consumer: Consumer, _: list[TopicPartition]) -> None:
        # The default assignors revoke every partition, and the next owners start from the committed offsets.
        self.batch.clear()

    def poll_batch(self) -> None:
        self.batch.clear()
        deadline = time.monotonic() + BATCH_SECONDS
        while (
            len(self.batch) < BATCH_SIZE
            and not stopping.is_set()
            and (left := deadline - time.monotonic()) > 0
        ):
            message = self.consumer.poll(left)
            if message is None:
                continue
            if message.error():
                log.warning("cannot poll: %s", message.error())
            else:
                self.batch.append(message)

    def new_orders(self) -> list[Order]:
        orders = []
        for message in self.batch:
            try:
                fields = json.loads(message.value() or b"")
                order = Order(str(fields["order_id"]), str(fields["customer"]), int(fields["cents"]))
            except (ValueError, KeyError, TypeError) as error:
                log.error(
                    "skipping the malformed order at %s:%s: %r", message.partition(), message.offset(), error
                )
                continue
            if not self.inbox.is_repeat(order, message):
                orders.append(order)
        return orders

    def charge_all(self, orders: list[Order]) -> list[Order]:
        charged = []
        for order in orders:
            if stopping.is_set():
                if MISTAKE is Mistake.COMMIT_ON_SHUTDOWN:
                    break
                raise ShuttingDown
            if charge(order):
                charged.append(order)
        return charged

    def charge_in_background(self, orders: list[Order]) -> list[Order]:
        """Keeps a slow call from holding up the poll loop. Its receipt goes out with a later batch."""
        self.charging.extend(self.background.submit(charge, order) for order in orders)
        wait(self.charging, timeout=BACKGROUND_WAIT_SECONDS)
        charged = []
        while self.charging and self.charging[0].done():
            if order := self.charging.popleft().result():
                charged.append(order)
        return charged

    def commit(self, charged: list[Order]) -> None:
        """Publishes the receipts and commits the batch, or does neither and goes back to the committed offsets."""
        ends = {message.partition() or 0: (message.offset() or 0) + 1 for message in self.batch}
        offsets = [TopicPartition(ORDERS_TOPIC, partition, end) for partition, end in ends.items()]
        began = time.monotonic()
        try:
            self.producer.begin_transaction()
            for order in charged:
                self.producer.produce(RECEIPTS_TOPIC, order.to_json(), key=order.customer)
            if offsets:
                self.producer.send_offsets_to_transaction(offsets, self.group_metadata)
            self.producer.commit_transaction()
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            is_fatal = error.fatal() or error.code() in (KafkaError._FATAL, KafkaError._FENCED)
            # The broker also fences a producer whose transaction timed out. Otherwise another process has this id.
            if is_fatal and time.monotonic() - began < TRANSACTION_TIMEOUT_SECONDS:
                raise
            log.warning("the transaction failed: %s", error)
            self.producer = start_producer()
            self.rewind(offsets)

    def rewind(self, partitions: list[TopicPartition]) -> None:
        for partition in self.consumer.committed(partitions) if partitions else []:
            if partition.offset < 0:
                partition.offset = OFFSET_BEGINNING
            self.consumer.seek(partition)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    Billing().run()
