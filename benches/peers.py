"""Races lagbench, with its audit on, against its peers on one local Kafka: peers.py [ROUNDS [CONTEST..]]

All use 8 partitions, acks=all, a 5 ms linger, batches of up to 1 MB, and no compression or idempotence.
"""

import glob
import os
import re
import shutil
import statistics
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from harness import LAGBENCH, ROOT, kafka, one, save

DRIVERS = ROOT / "benches/drivers"
RELEASE = Path(LAGBENCH).parent
BUILT = RELEASE / "peers"
SIZES = {100: 3_000_000, 1024: 500_000}
# Milliseconds of work, and how many messages.
WORK = {0: 300_000, 1: 200_000, 10: 40_000}
JOBS = 20_000

# The contest, the entrant, and its messages a second.
Result = tuple[str, str, float]


def call(*command: object, cwd: Path = ROOT) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, f"{words}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def rate(pattern: str, *command: object) -> float:
    return float(re.findall(pattern, call(*command))[-1])


def install() -> None:
    if not (BUILT / "ready").exists():
        shutil.copytree(DRIVERS, BUILT, dirs_exist_ok=True)
        for name in ("apache", "parallel-consumer"):
            copy = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            call("mvn", "-q", "-B", "-f", f"{name}.xml", copy, f"-DoutputDirectory={name}", cwd=BUILT)
        call("go", "mod", "tidy", cwd=BUILT)
        call("go", "build", "-buildvcs=false", "-o", "franz", cwd=BUILT)

        def newest(pattern: str) -> str:
            return max(glob.glob(f"{RELEASE}/build/{pattern}", recursive=True), key=os.path.getmtime)

        libraries = [newest(f"*/out/**/lib{name}.a") for name in ("rdkafka", "ssl", "crypto", "zstd", "z")]
        source = newest("rdkafka-sys-*/out/**/rdkafka_performance.c")
        include = f"-I{Path(libraries[0]).parent}"
        call(
            "cc", "-O2", include, source, *libraries, "-lm", "-lpthread", "-o", BUILT / "rdkafka_performance"
        )
        call("cargo", "build", "--release", "--locked", "--example", "bare-loop")
        (BUILT / "ready").touch()


@contextmanager
def topic(broker: str, keyed_messages: int = 0) -> Iterator[str]:
    admin, name = AdminClient({"bootstrap.servers": broker}), f"peer-{uuid.uuid4().hex}"
    admin.create_topics([NewTopic(name, 8)])[name].result()
    if keyed_messages:
        producer = Producer({"bootstrap.servers": broker, "queue.buffering.max.messages": keyed_messages})
        for index in range(keyed_messages):
            producer.produce(name, b"." * 100, f"key-{index * 7919 % 1000}".encode())
        assert producer.flush(60) == 0
    yield name
    admin.delete_topics([name])[name].result()


def lagbench(broker: str, load: str, consumer: str) -> tuple[float, float]:
    row = one(
        f"topic.partitions = 8\nload = {{ {load}, producers = 1 }}\nconsumer = [{{ {consumer} }}]", broker
    )
    return float(row["offered_per_s"]), float(row["done_per_s"])


def throughput(broker: str) -> Iterator[Result]:
    tools = ["java", "-cp", BUILT / "apache/*"]
    for size, count in SIZES.items():
        produce, drain = f"produce {size} B", f"drain {size} B"
        consumer = 'strategy = "batch", batch_size = 1000, linger = "0s", work.parse = false'
        rates = lagbench(broker, f'backlog = {count}, size = "{size}B"', consumer)
        yield from ((contest, "lagbench", value) for contest, value in zip((produce, drain), rates))
        for name, driver in {
            "franz-go": BUILT / "franz",
            "bare rdkafka loop": RELEASE / "examples/bare-loop",
        }.items():
            with topic(broker) as filled:
                yield produce, name, rate(r"[\d.]+", driver, broker, filled, count, size)
                yield drain, name, rate(r"[\d.]+", driver, broker, filled, count)
        with topic(broker) as filled:
            shared = [BUILT / "rdkafka_performance", "-b", broker, "-t", filled, "-c", count]
            yield (
                produce,
                "rdkafka_performance",
                rate(r"(\d+) msgs/s", *shared, "-P", "-s", size, "-a", -1, "-X", "linger.ms=5"),
            )
            reading = ["-G", filled, "-X", "auto.offset.reset=earliest", "-X", "fetch.queue.backoff.ms=10"]
            yield drain, "rdkafka_performance", rate(r"(\d+) msgs/s", *shared, *reading)
        with topic(broker) as filled:
            shared = ["--bootstrap-server", broker, "--topic", filled, "--num-records", count]
            writing = [
                "--record-size",
                size,
                "--throughput",
                -1,
                "--warmup-records",
                count // 3,
                "--command-property",
            ]
            writing += ["acks=all", "linger.ms=5", "batch.size=1000000", "enable.idempotence=false"]
            apache = "org.apache.kafka.tools"
            yield (
                produce,
                "Apache",
                rate(r"([\d.]+) records/sec", *tools, f"{apache}.ProducerPerformance", *shared, *writing),
            )
            yield drain, "Apache", rate(r"([\d.]+)\n$", *tools, f"{apache}.ConsumerPerformance", *shared)


def parallel(broker: str) -> Iterator[Result]:
    for millis, count in WORK.items():
        contest = f"parallel by key, {millis} ms"
        work = f'wait = "{millis}ms", ' if millis else ""
        consumer = f'strategy = "parallel", concurrency = 100, work = {{ {work}parse = false }}'
        yield (
            contest,
            "lagbench",
            lagbench(broker, f'backlog = {count}, size = "100B", keys = 1000', consumer)[1],
        )
        with topic(broker, count) as filled:
            driver = ["java", "-cp", BUILT / "parallel-consumer/*", DRIVERS / "Parallel.java"]
            yield contest, "parallel-consumer", rate(r"[\d.]+", *driver, broker, filled, count, millis)


def offload(broker: str) -> Iterator[Result]:
    consumer = 'strategy = "offload", queues = "shared", concurrency = 50, work.parse = false'
    yield (
        "offload",
        "lagbench",
        lagbench(broker, f'backlog = {JOBS}, size = "100B", keys = 1000', consumer)[1],
    )
    with topic(broker, JOBS) as filled:
        modules = f"NODE_PATH={ROOT}/examples/kafkajs/node_modules"
        yield (
            "offload",
            "KafkaJS and npm BullMQ",
            rate(r"[\d.]+", "env", modules, "node", DRIVERS / "offload.js", broker, filled, JOBS),
        )


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    contests = [
        each for each in (throughput, parallel, offload) if each.__name__ in sys.argv or len(sys.argv) < 3
    ]
    install()
    results: dict[str, dict[str, list[float]]] = {}
    with kafka() as broker:
        # The broker's JVM is compiled for large batches before anything counts.
        for size, count in SIZES.items():
            lagbench(
                broker, f'backlog = {2 * count}, size = "{size}B"', 'strategy = "batch", work.parse = false'
            )
        for _ in range(rounds):
            for contest, entrant, value in (result for each in contests for result in each(broker)):
                print(f"{contest}: {entrant} {value:,.0f}", flush=True)
                results.setdefault(contest, {}).setdefault(entrant, []).append(value)
    rows = []
    for contest, entrants in results.items():
        for entrant, values in entrants.items():
            ratio = statistics.median(ours / theirs for ours, theirs in zip(entrants["lagbench"], values))
            rates = {
                "median_per_s": statistics.median(values),
                "min_per_s": min(values),
                "max_per_s": max(values),
            }
            rounded = {name: round(value) for name, value in rates.items()}
            rows.append(
                {
                    "contest": contest,
                    "entrant": entrant,
                    "rounds": rounds,
                    **rounded,
                    "lagbench_over_it": round(ratio, 2),
                }
            )
    save("peers", rows)


if __name__ == "__main__":
    main()
