"""Rebuilds the CSV behind docs/findings.md on real Kafka. Arguments name the ones to rebuild."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import LAGBENCH, ROOT, kafka, postgres, run, save

REPEATS = 3
# The cores limit these, or their CPU time is published, so each has the machine to itself.
BUSY = ["logging", "database", "kafkajs-logging", "transform", "share", "broker-restart"]
# These only wait, so several run at once. The longest come first.
WAITING = [
    "exactly-once", "retry-storm", "slow-task", "crash", "kafkajs-heartbeats", "autoscale", "overload",
    "retries", "poison", "ordering", "expiry", "rate-limit", "far-broker",
]  # fmt: skip
AT_ONCE = 5

SCENARIOS = {name: name for name in BUSY + WAITING} | {
    f"kafkajs-{name}": str(ROOT / f"examples/kafkajs/{name}.toml") for name in ["heartbeats", "logging"]
}
SCENARIOS["transform"] = """
    load.backlog = 1000
    consumer = [{ strategy = "inline" }]
    sweep."defaults.work.cpu" = ["1ms", "10ms"]
"""


def broker_pauses() -> list[dict[str, object]]:
    """A row for each fault of each trial. `summary.csv` has only the longest pause."""
    with tempfile.TemporaryDirectory() as folder:
        command = [LAGBENCH, "run", "broker-restart", "--repeats", str(REPEATS), "--out", f"{folder}/out"]
        subprocess.run(command, check=True)
        trials = json.loads(Path(folder, "out/run.json").read_text())["trials"]
    return [
        {
            column: trial["summary"][column]
            for column in ("consumer", "repeat", "status", "lost", "duplicates")
        }
        | pause
        for trial in trials
        for pause in trial["evidence"]["load"]["broker_pauses"]["faults"]
    ]


def rebuild(name: str, broker: str) -> None:
    if name == "broker-restart":
        save(name, broker_pauses())
    else:
        # Only a broker that the run itself starts can be moved away.
        kind = "local" if name == "far-broker" else broker
        save(name, run(SCENARIOS[name], "--kafka", kind, "--repeats", str(REPEATS))[0])
    print(name, flush=True)


def main() -> None:
    names = sys.argv[1:] or list(SCENARIOS)
    with kafka() as broker, postgres():
        for name in names:
            if name not in WAITING:
                rebuild(name, broker)
        with ThreadPoolExecutor(AT_ONCE) as pool:
            for job in [pool.submit(rebuild, name, broker) for name in names if name in WAITING]:
                job.result()


if __name__ == "__main__":
    main()
