"""Rebuilds the CSV behind docs/findings.md on real Kafka. Arguments name the ones to rebuild."""

import glob
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from harness import ROOT, kafka, run, save

SHIPPED = ["logging", "slow-task", "retries", "poison", "expiry", "ordering", "crash", "database"]
# These differ more from run to run, so they have three repeats.
REPEATED = ["overload", "retry-storm", "rate-limit", "autoscale", "far-broker", "share"]
SCENARIOS = {name: name for name in SHIPPED + REPEATED} | {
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


def main() -> None:
    with kafka() as broker, postgres():
        for name in sys.argv[1:] or SCENARIOS:
            print(name, flush=True)
            repeats = ["--repeats", "3"] if name in REPEATED else []
            # Only a broker that the run itself starts can be moved away.
            kind = "local" if name == "far-broker" else broker
            save(name, run(SCENARIOS[name], "--kafka", kind, *repeats)[0])


if __name__ == "__main__":
    main()
