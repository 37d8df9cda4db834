"""Times `lagbench capture` beside `kcat -C` writing the same fields, and a replay of what it wrote.

Usage: capture.py [RECORDS..]. Each size gets a topic of its own on a local Kafka.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import LAGBENCH, kafka, read, save

SIZES = (1_000_000, 10_000_000)
REPEATS = 2
PARTITIONS = 12
VALUE = '{"pad":"' + "x" * 90 + '"}'
# Slow enough for two cores to send it on time, beside the broker and the consumer.
REPLAYED_PER_S = 80_000
KCAT_FIELDS = '{"ms":%T,"partition":%p,"offset":%o,"key":"%k","key_size":%K,"size":%S}\\n'
# By default kcat pauses for a second whenever its queue is full, and for half a second at the end.
KCAT_TUNING = ("queued.min.messages=10000000", "queued.max.messages.kbytes=2097151", "fetch.wait.max.ms=10")
LEAST_SHARE_OF_KCAT = 0.5
MOST_MB = 500
# The CPU time for each record may grow this much from the smallest size to the largest.
MOST_GROWTH = 1.5


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(command: Sequence[str], output: Path) -> Cost:
    """The wall time, the CPU time of all its processes, and the peak resident memory of the largest process."""
    with output.open("wb") as file, tempfile.TemporaryFile("w+") as said:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=file, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        said.seek(0)
        assert status == 0, said.read() + output.read_text()[-2000:]
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def overall(costs: Sequence[Cost]) -> Cost:
    return Cost(
        statistics.mean(cost.seconds for cost in costs),
        statistics.mean(cost.cpu_seconds for cost in costs),
        max(cost.peak_mb for cost in costs),
    )


def lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)


def fill(broker: str, topic: str, records: int) -> None:
    """Every record has a key of its own, which costs the most memory."""
    command = ["kcat", "-P", "-b", broker, "-t", topic, "-K", " "]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as producer:
        assert producer.stdin
        producer.stdin.writelines(f"order-{number} {VALUE}\n" for number in range(records))
    assert producer.returncode == 0


def replay(broker: str, folder: Path, records: int) -> Cost:
    """The cost of a whole run of the capture. It is paced, so its CPU time tells more than its wall time."""
    with (folder / "traffic.jsonl").open() as traffic:
        header = json.loads(traffic.readline())
    seconds = (header["to_ms"] - header["from_ms"]) / 1e3
    scenario = folder / "replay.toml"
    scenario.write_text(
        f"load = {{ replay = 'traffic.jsonl', speed = {seconds * REPLAYED_PER_S / records} }}\n"
        "consumer = [{ strategy = 'inline', work.parse = false }]"
    )
    run = [LAGBENCH, "run", str(scenario), "--kafka", broker, "--out", str(folder / "run")]
    running = measure(run, folder / "run.txt")
    (trial,) = read(folder / "run/summary.csv")
    assert trial["sent"] == trial["done"] == str(records), trial
    return running


def row(broker: str, records: int) -> dict[str, float]:
    topic = f"orders-{records}"
    fill(broker, topic, records)
    kcats, captures = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for _ in range(REPEATS):
            kcat = ["kcat", "-C", "-e", "-q", "-b", broker, "-t", topic, "-f", KCAT_FIELDS]
            kcat += [f"-X{setting}" for setting in KCAT_TUNING]
            kcats.append(measure(kcat, folder / "kcat.jsonl"))
            for old in ("traffic.jsonl", "scenario.toml"):
                (folder / old).unlink(missing_ok=True)
            captures.append(
                measure([LAGBENCH, "capture", topic, "--kafka", broker, "--out", name], folder / "said")
            )
        assert lines(folder / "kcat.jsonl") == lines(folder / "traffic.jsonl") - 1 == records
        running = replay(broker, folder, records)
    costs = {"kcat": overall(kcats), "capture": overall(captures), "replay": running}
    figures: dict[str, float] = {"records": records}
    for step, cost in costs.items():
        figures[f"{step}_s"] = round(cost.seconds, 2)
        figures[f"{step}_cpu_s"] = round(cost.cpu_seconds, 2)
        figures[f"{step}_mb"] = round(cost.peak_mb)
    print(figures, flush=True)
    return figures


def misses(small: dict[str, float], large: dict[str, float]) -> list[str]:
    found = []
    if large["kcat_s"] / large["capture_s"] < LEAST_SHARE_OF_KCAT:
        found.append("capture has under half of kcat's speed")
    for step in ("capture", "replay"):
        if large[f"{step}_mb"] >= MOST_MB:
            found.append(f"{step} takes {MOST_MB} MB or more")
        if (
            large[f"{step}_cpu_s"] / large["records"]
            > MOST_GROWTH * small[f"{step}_cpu_s"] / small["records"]
        ):
            found.append(f"{step} is not linear")
    return found


def main() -> None:
    with tempfile.NamedTemporaryFile("w") as properties:
        properties.write(f"auto.create.topics.enable=true\nnum.partitions={PARTITIONS}\n")
        properties.flush()
        with kafka("--properties", properties.name) as broker:
            rows = [row(broker, records) for records in sorted(map(int, sys.argv[1:] or SIZES))]
    save("capture", rows)
    if missed := misses(rows[0], rows[-1]):
        sys.exit("; ".join(missed))


if __name__ == "__main__":
    main()
