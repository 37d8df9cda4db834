"""Rebuilds the CSV behind docs/findings.md on real Kafka. Arguments name the ones to rebuild."""

import glob
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import ROOT, kafka, run, save

REPEATS = 3
# The cores limit these, or their CPU time is published, so each has the machine to itself.
BUSY = ["logging", "database", "kafkajs-logging", "transform", "share"]
# These only wait, so several run at once. The longest come first.
WAITING = [
    "retry-storm", "slow-task", "crash", "kafkajs-heartbeats", "autoscale", "overload", "retries", "poison",
    "ordering", "expiry", "rate-limit", "far-broker",
]  # fmt: skip
AT_ONCE = 3

SCENARIOS = {name: name for name in BUSY + WAITING} | {
    f"kafkajs-{name}": str(ROOT / f"examples/kafkajs/{name}.toml") for name in ["heartbeats", "logging"]
}
SCENARIOS["transform"] = """
    load.backlog = 1000
    consumer = [{ strategy = "inline" }]
    sweep."defaults.work.cpu" = ["1ms", "10ms"]
"""


@contextmanager
def postgres() -> Iterator[None]:
    """Sets DATABASE_URL to a private PostgreSQL, which refuses to run as root."""
    folder_of = max(glob.glob("/usr/lib/postgresql/*/bin/"), default="")
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def call(program: str, *arguments: str) -> None:
            command = [folder_of + program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, stdout=subprocess.DEVNULL, check=True)

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        call("initdb", "-U", "lagbench", "-A", "trust")
        call("pg_ctl", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start")
        os.environ["DATABASE_URL"] = f"postgres://lagbench@127.0.0.1:{port}/postgres"
        try:
            yield
        finally:
            call("pg_ctl", "stop")


def rebuild(name: str, broker: str) -> None:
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
