"""Measures the model and `tune` against real Kafka. Arguments name the checks to run."""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from drawn_scenarios import draw
from harness import LAGBENCH, Row, kafka, one, read, run, save

# Other seeds were used while the model was written.
SEEDS = range(100, 140)
# Nine in ten must agree this closely.
AGREEING = 0.9
THROUGHPUT_ERROR = 0.1
P99_ERROR = 0.25
P99_SLACK_MS = 30


def costs(broker: str) -> bool:
    """The constants of src/model/costs.rs, each the median of three trials."""

    def median(scenario: str, figure: Callable[[Row], float]) -> float:
        return statistics.median(figure(one(scenario, broker)) for _ in range(3))

    def ms_each(row: Row) -> float:
        return 1000 / float(row["done_per_s"])

    def pause_ms(row: Row) -> float:
        return 1000 * float(row["longest_pause_s"])

    def trial(load: str, keys: str, more: str = "") -> str:
        return f"load = {{ {load} }}\nconsumer = [{{ {keys} }}]\n{more}"

    inline = 'strategy = "inline"'
    paced = 'rate = "200/s", duration = "3s", warmup = "1s"'
    quick = f'{inline}, timeout = "1s", commit_interval = "100ms"'
    handling = median(trial("backlog = 1_000_000", inline), ms_each)
    script = median(trial("backlog = 20_000", 'strategy = "offload", concurrency = 50'), ms_each) / 2
    one_job = median(trial("backlog = 400", 'strategy = "offload", work.wait = "5ms"'), ms_each)
    call = trial("backlog = 300", f"{inline}, work.call = {{}}", 'dependency.time = "10ms"')
    # Between calls and beside the producers, as in use. Back to back on an idle broker, a commit is far quicker.
    commits = trial('rate = "250/s", duration = "4s"', f'{inline}, commit = "each", work.wait = "5ms"')
    rebalance = median(trial(paced, quick, 'fault = [{ at = "2s", add = "consumer" }]'), pause_ms)
    restart = trial(paced, quick, 'fault = [{ at = "2s", stop = "consumer", restart_after = "0s" }]')
    measured = {
        "HANDLING": handling,
        "DELIVERY": median(trial(paced, inline), lambda row: float(row["mean_ms"])) - 5,
        "BROKER_REQUEST": median(commits, ms_each) - 5,
        "CALL": median(call, ms_each) - 10,
        "REDIS_SCRIPT": script,
        "REDIS_REQUEST": one_job - 5 - script,
        "REBALANCE": rebalance,
        "PROCESS_START": median(restart, pause_ms) - rebalance,
    }
    rows = [{"constant": name, "ms": round(value, 4)} for name, value in measured.items()]
    print(*rows, sep="\n")
    save("model-costs", rows)
    return True


def compare(seed: int, broker: str) -> dict[str, object]:
    features, load, text = draw(random.Random(seed), seed)
    (predicted,), _ = run(text, command="predict")
    # Only a broker that the run itself starts can be moved away.
    (real,), _ = run(text, "--kafka", "local" if "network.kafka" in text else broker)
    row: dict[str, object] = {
        "seed": seed,
        "features": " ".join(features),
        "load": load,
        "status": real["status"],
    }
    for column in ("pace", "done_per_s", "p99_ms"):
        row |= {f"predicted_{column}": predicted[column], f"real_{column}": real[column]}

    def is_near(column: str, share: float, slack: float = 0) -> bool:
        if not predicted[column] or not real[column]:
            return False
        return abs(float(predicted[column]) - float(real[column])) <= max(share * float(real[column]), slack)

    agrees = (
        predicted["pace"] == real["pace"]
        and is_near("done_per_s", THROUGHPUT_ERROR)
        and is_near("p99_ms", P99_ERROR, P99_SLACK_MS)
    )
    print("ok  " if agrees else "MISS", *row.values(), flush=True)
    return row | {"agrees": int(agrees)}


def errors(broker: str) -> bool:
    rows = [compare(seed, broker) for seed in SEEDS]
    save("model-errors", rows)
    agreeing = sum(row["agrees"] == 1 for row in rows)
    print(f"{agreeing} of {len(SEEDS)} agree")
    return agreeing >= AGREEING * len(SEEDS)


def speed(_: str) -> bool:
    def seconds(scenario: str) -> float:
        start = time.monotonic()
        run(scenario, command="predict")
        return time.monotonic() - start

    day = """topic.partitions = 200\nload = {{ rate = "500/s", duration = "{}h", arrivals = "poisson", keys = 100_000 }}
        consumer = [{{ strategy = "inline", instances = 200, work.wait = {{ p50 = "150ms", p99 = "900ms" }} }}]"""
    quarter, whole = seconds(day.format(6)), seconds(day.format(24))
    figures = [
        ("seconds for quickstart", seconds("quickstart"), 1),
        ("seconds for 24 h at 500 msg/s over 200 instances", whole, 60),
        ("that over the seconds for 6 h", whole / quarter, 4.6),
        ("peak MB", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000, 500),
    ]
    rows = [{"figure": what, "value": round(value, 2), "most": most} for what, value, most in figures]
    print(*rows, sep="\n")
    save("model-speed", rows)
    return all(value <= most for _, value, most in figures)


# Each has the key that is searched, its values, and the rest of the scenario. RATE is the load's.
SEARCHES = {
    "threads": (
        "defaults.concurrency",
        range(1, 25),
        200,
        """topic.partitions = 3\nexpect.max_p99 = "500ms"
        consumer = [{ strategy = "parallel", work.wait = { p50 = "40ms", p99 = "150ms" } }]""",
    ),
    "instances": (
        "defaults.instances",
        range(1, 25),
        100,
        """topic.partitions = 24\nexpect.max_p99 = "1s"
        consumer = [{ strategy = "inline", timeout = "3s", work.wait = "50ms" }]""",
    ),
    "cliff": (
        "defaults.concurrency",
        range(2, 50, 2),
        120,
        """dependency = { time = "50ms", slots = 10 }\nexpect.max_p99 = "5s"
        fault = [{ at = "500ms", freeze = "dependency", lasts = "500ms" }]
        [[consumer]]\nstrategy = "parallel"\norder = "none"\nwork.call.timeout = "150ms"
        retry = { attempts = "forever", backoff = "0s" }""",
    ),
}


def search(name: str, broker: str) -> dict[str, object]:
    """The sweep has the 20% more load that `tune` adds by itself."""
    key, values, rate, rest = SEARCHES[name]

    def scenario(rate: float, table: str) -> str:
        load = f'load = {{ rate = "{rate}/s", duration = "6s", drain = "3s", keys = 1000 }}'
        return f'{load}\n{table}."{key}" = {list(values)}\n{rest}'

    start = time.monotonic()
    verdict, _ = run(scenario(1.2 * rate, "sweep"), "--kafka", broker, table="verdict.csv")
    sweep_s = time.monotonic() - start
    holding = [int(row[key]) for row in verdict if row["met"] == "1" and row["pace"] == "kept-up"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.toml").write_text(scenario(rate, "tune"))
        start = time.monotonic()
        words = [LAGBENCH, "tune", f"{folder}/s.toml", "--kafka", broker, "--out", f"{folder}/out"]
        subprocess.run(words, check=True)
        tune_s = time.monotonic() - start
        given = [row for row in read(Path(folder, "out/summary.csv")) if row["load.variant"] == "100%"]
        chosen = int(given[-1][key])
        (long,), _ = run(f"{folder}/out/tuned.toml", "--kafka", broker, "--set=load.duration=24s")
    is_near = abs(values.index(chosen) - values.index(min(holding))) <= 1
    return {
        "scenario": name,
        "sweep_holds_from": min(holding),
        "sweep_holds_to": max(holding),
        "tune_chose": chosen,
        "sweep_s": round(sweep_s, 1),
        "tune_s": round(tune_s, 1),
        "long_run_met": long["met"],
        "met": int(is_near and tune_s < sweep_s / 5 and long["met"] == "1"),
    }


def tuning(broker: str) -> bool:
    rows = [search(name, broker) for name in SEARCHES]
    print(*rows, sep="\n")
    save("tune", rows)
    return all(row["met"] for row in rows)


def main() -> None:
    checks = [
        check
        for check in (costs, errors, speed, tuning)
        if check.__name__ in (sys.argv[1:] or [check.__name__])
    ]
    with kafka() as broker:
        met = [check(broker) for check in checks]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
