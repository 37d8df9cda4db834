"""Holds three agents, each in a network namespace and one with its clock 5 s off, against one machine.

It needs root and iproute2, and touches only namespaces that it makes.
"""

import os
import statistics
import subprocess
import tempfile
from contextlib import ExitStack

from harness import LAGBENCH, kafka, run, save

NAMES = [f"lagbench-{os.getpid()}-{index}" for index in range(4)]
LISTENERS = "PLAINTEXT://10.99.0.1:9092,CONTROLLER://127.0.0.1:{controller},LOCAL://127.0.0.1:{port}"
SCENARIO = """repeats = 3
    topic.partitions = 6
    load = { rate = "300/s", duration = "4s", warmup = "1s", keys = 100, producers = 3 }
    [[consumer]]
    strategy = "parallel"
    instances = 3
    timeout = "6s"
    work = { wait = "5ms", poison = "2%" }
    expiry.after = "2s"
"""
LEDGER = ["sent", "done", "expired", "skipped", "pending", "lost", "duplicates", "reordered"]


def inside(index: int) -> list[str]:
    return ["ip", "netns", "exec", NAMES[index]]


def connect(stack: ExitStack) -> None:
    """The first namespace has a bridge, the broker and the conductor."""
    for name in NAMES:
        subprocess.run(["ip", "netns", "add", name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", name])
    steps = [(0, "link add hub type bridge"), (0, "addr add 10.99.0.1/24 dev hub"), (0, "link set hub up")]
    for index in (1, 2, 3):
        steps += [(0, f"link add port{index} type veth peer name wire netns {NAMES[index]}")]
        steps += [(0, f"link set port{index} master hub up"), (index, "link set wire up")]
        steps += [(index, f"addr add 10.99.0.{index + 1}/24 dev wire")]
    for index, step in [*steps, (0, "link set lo up")]:
        subprocess.run(["ip", "-n", NAMES[index], *step.split()], check=True)


def main() -> None:
    with ExitStack() as stack:
        connect(stack)
        settings = stack.enter_context(tempfile.NamedTemporaryFile("w", buffering=1))
        settings.write(f"listeners={LISTENERS}\nadvertised.listeners={LISTENERS}\n")
        settings.write(
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOCAL:PLAINTEXT\n"
        )
        stack.enter_context(kafka("--properties", settings.name, prefix=inside(0)))
        broker = ["--kafka", "10.99.0.1:9092"]
        # Trials are timed on the monotonic clock, which a time namespace shifts.
        wrong = ["unshare", "--time", "--monotonic=5"]
        for index in (1, 2, 3):
            command = [*inside(index), *(wrong if index == 2 else []), LAGBENCH, "agent", *broker, "--once"]
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        spread, _ = run(SCENARIO, *broker, "--agents", "3", prefix=inside(0))
        alone, _ = run(SCENARIO, *broker, prefix=inside(0))

    columns = ["repeat", "status", *LEDGER, "p50_ms", "p99_ms", "clock_uncertainty_ms"]
    both = [("3", row) for row in spread] + [("0", row) for row in alone]
    save("agents", [{"agents": agents} | {name: row[name] for name in columns} for agents, row in both])
    assert [[row[name] for name in LEDGER] for row in spread] == [
        [row[name] for name in LEDGER] for row in alone
    ]
    gap = statistics.median(abs(float(a["p50_ms"]) - float(b["p50_ms"])) for a, b in zip(spread, alone))
    stated = statistics.median(float(row["clock_uncertainty_ms"]) for row in spread)
    print(f"The ledgers agree. p50 differs by {gap:.2f} ms, and the stated uncertainty is {stated:.2f} ms.")
    assert gap <= stated


if __name__ == "__main__":
    main()
