"""What each cure for duplicates costs, on one local Kafka and PostgreSQL: cures.py [ROUNDS]

Each trial has one instance, one partition, messages of 100 B and no other work. It fails if a transaction every
20 ms takes 100 ms, or if Apache's TransactionalMessageCopier is faster.
"""

import json
import statistics
import sys
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from harness import Row, kafka, postgres, run, save
from peers import call, fetch_jars
from tables import TABLES, markdown

BATCH = 100
TRANSACTION = "work.publish = true\ncommit = 'transaction'"
CALLS = "observe = 'calls'\nwork.call.idempotency_key"


def rows(constraint: str = "", clause: str = "") -> str:
    return f"""observe = 'table'
        output = {{ url_env = 'DATABASE_URL', query = 'SELECT id, at FROM orders' }}
        work.sql.url_env = 'DATABASE_URL'
        work.sql.setup = [
            'DROP TABLE IF EXISTS orders',
            'CREATE TABLE orders (id bigint {constraint}, at timestamptz DEFAULT clock_timestamp())',
        ]
        work.sql.statement = 'INSERT INTO orders VALUES ($1) {clause}'
        work.sql.params = ['id']
    """


# Each design, with the messages that take it about a second: one at a time, and in batches.
DESIGNS = {
    "A row, no cure": (rows(), 3000, 50_000),
    "A row, upsert": (rows("PRIMARY KEY", "ON CONFLICT DO NOTHING"), 3000, 50_000),
    "A row, inbox": (rows() + "work.sql.inbox = true", 2000, 40_000),
    "A row, offsets in the database": (rows() + "commit = 'database'", 2000, 40_000),
    "A record, no cure": ("work.publish = true\nobserve = 'topic'", 5000, 150_000),
    "A record, a transaction every 100 ms": (TRANSACTION, 200_000, 200_000),
    "A record, a transaction for each message or batch": (
        f"{TRANSACTION}\ncommit_interval = '0s'",
        50,
        5000,
    ),
    "A call, no cure": (f"{CALLS} = false", 10_000, 200_000),
    "A call, idempotency key": (f"{CALLS} = true", 10_000, 200_000),
}
INTERVALS = ["20ms", "100ms", "500ms"]
# By the messages in a transaction, those of one race. 200 is the copier's default.
RACES = {1: 120, 200: 24_000}
# The copier fixes its producer's `batch.size` at this, so lagbench is given the same.
COPIER_BATCH_BYTES = 512
# Its payloads are longer by the id header of lagbench's records, so that equally many fit in a batch.
COPIER_PAYLOAD = b"." * 118
OURS, COPIER, RATIO = "lagbench, msg/s", "`TransactionalMessageCopier`, msg/s", "Ratio"

# The measure, the line and the column of a figure, and its value.
Figure = tuple[tuple[str, str, str], float]


def batches_of(size: int) -> str:
    return f"strategy = 'batch'\nbatch_size = {size}" if size > 1 else "strategy = 'inline'"


def trial(broker: str, load: str, consumer: str, *flags: str) -> Row:
    dependency = "dependency.time = '0s'" if "work.call" in consumer else ""
    scenario = f"""load = {{ {load}, size = '100B', producers = 1, drain = '120s' }}
        {dependency}
        [[consumer]]
        work.parse = false
        {consumer}"""
    (row,), report = run(scenario, "--kafka", broker, *flags)
    assert row["status"] == "ok" and row["done"] == row["sent"] and row["duplicates"] == "0", report
    return row


def throughput(broker: str) -> Iterator[Figure]:
    for line, (design, singly, in_batches) in DESIGNS.items():
        columns = {"One at a time": (1, singly), f"In batches of {BATCH}": (BATCH, in_batches)}
        for column, (size, messages) in columns.items():
            row = trial(broker, f"backlog = {messages}", f"{batches_of(size)}\n{design}")
            yield ("throughput", line, column), float(row["done_per_s"])


def latency(broker: str) -> Iterator[Figure]:
    """Until a `read_committed` reader has the record."""
    load = "rate = '200/s', duration = '4s', warmup = '1s', kafka.linger.ms = 0"
    for interval in INTERVALS:
        row = trial(broker, load, f"{batches_of(1)}\n{TRANSACTION}\ncommit_interval = '{interval}'")
        for column in ("p50", "p99"):
            yield ("latency", interval, column), float(row[f"{column}_ms"])


def our_copy(broker: str, size: int, messages: int) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".properties") as settings:
        print(f"batch.size={COPIER_BATCH_BYTES}", file=settings, flush=True)
        load = f"backlog = {messages}, kafka.batch.size = 1000000"
        consumer = f"{batches_of(size)}\n{TRANSACTION}\ncommit_interval = '0s'"
        return float(trial(broker, load, consumer, "--kafka-config", settings.name)["done_per_s"])


def apache_copy(broker: str, size: int, messages: int) -> float:
    """The rate is taken from its progress lines, without the first third, in which its JVM warms up."""
    admin, source = AdminClient({"bootstrap.servers": broker}), f"copier-{uuid.uuid4().hex}"
    topics = [source, f"{source}-output"]
    for created in admin.create_topics([NewTopic(name, 1) for name in topics]).values():
        created.result()
    producer = Producer({"bootstrap.servers": broker})
    for _ in range(messages):
        producer.produce(source, COPIER_PAYLOAD)
    assert producer.flush(60) == 0
    java = ["java", "-cp", fetch_jars("apache"), "org.apache.kafka.tools.TransactionalMessageCopier"]
    reading = ["--broker-list", broker, "--input-topic", source, "--input-partition", 0]
    group = ["--consumer-group", source, "--group-mode", "--use-group-metadata"]
    writing = ["--output-topic", topics[1], "--transactional-id", source, "--transaction-size", size]
    printed = call(*java, *reading, *group, *writing)
    for deleted in admin.delete_topics(topics).values():
        deleted.result()
    lines = [json.loads(line) for line in printed.splitlines() if "ProcessLoop" in line]
    warm = [line for line in lines if line["totalProcessed"] >= messages / 3]
    began, ended = (datetime.strptime(f"{warm[at]['time']}Z", "%Y/%m/%d %H:%M:%S:%f%z") for at in (0, -1))
    return float(warm[-1]["totalProcessed"] - warm[0]["totalProcessed"]) / (ended - began).total_seconds()


def copier(broker: str) -> Iterator[Figure]:
    for size, messages in RACES.items():
        ours, theirs = our_copy(broker, size, messages), apache_copy(broker, size, messages)
        for column, value in {OURS: ours, COPIER: theirs, RATIO: ours / theirs}.items():
            yield ("copier", str(size), column), value


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 9
    values: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    with kafka() as broker, postgres():
        # The broker's JVM is compiled for transactions before anything counts.
        our_copy(broker, 200, RACES[200])
        for measure in [throughput, copier] * rounds + [latency]:
            for name, value in measure(broker):
                print(f"{', '.join(name)}: {value:,.2f}", file=sys.stderr, flush=True)
                values[name].append(value)
    medians = {name: statistics.median(each) for name, each in values.items()}
    save(
        "cures",
        [
            dict(zip(["measure", "line", "column"], name))
            | {"rounds": len(each), "median": f"{medians[name]:.2f}"}
            | {"min": f"{min(each):.2f}", "max": f"{max(each):.2f}"}
            for name, each in values.items()
        ],
    )
    for table in ("cures-throughput", "cures-latency", "cures-copier"):
        print(f"<!-- table: {table} -->\n{markdown(TABLES[table]())}<!-- end -->\n")
    if medians["latency", "20ms", "p50"] >= 100:
        sys.exit("A transaction every 20 ms takes as long as a flush of 100 ms.")
    if any(medians["copier", str(size), RATIO] < 1 for size in RACES):
        sys.exit("Apache's copier is faster.")


if __name__ == "__main__":
    main()
