"""Draws scenarios over all that the model covers, at 30% to 150% of a rough capacity."""

import json
import math
import random
import tempfile
from pathlib import Path

STRATEGIES = ["inline", "early-heartbeat", "keep-alive", "parallel", "batch", "offload"]
# Each scenario has the one that its seed comes to, and may draw another.
FEATURES = [
    "cpu", "retry", "retry-topics", "dead-letters", "expiry", "commit-each", "dependency", "rate-limit", "guards",
    "far-kafka", "far-redis", "autoscale", "replay", "add", "kill", "outage", "backlog",
]  # fmt: skip
# These may not go with every strategy, and bring their own.
NEEDS = {"far-redis": "offload", "retry-topics": "parallel", "cpu": "inline", "autoscale": "inline"}
SECONDS = 10
RECORDINGS = tempfile.TemporaryDirectory()


def wait(draws: random.Random, mean_ms: int) -> str:
    # The log-normal's p99 is three times its median, which makes its mean 1.12 times that.
    median_us = round(mean_ms * 1000 / 1.12)
    forms = [
        f'"{mean_ms}ms"',
        f'{{ min = "0ms", max = "{2 * mean_ms}ms" }}',
        f'{{ p50 = "{median_us}us", p99 = "{3 * median_us}us" }}',
    ]
    return draws.choice(forms)


def recording(draws: random.Random, rate: float, partitions: int) -> Path:
    """A dump by kcat, whose rate swings by half."""
    path = Path(RECORDINGS.name, f"{draws.random()}.jsonl")
    seconds = 0.0
    with path.open("w") as file:
        for offset in range(round(rate * SECONDS)):
            seconds += draws.expovariate(rate * (1 + math.sin(seconds * 2) / 2))
            key = draws.randrange(500)
            place = {"topic": "t", "partition": key % partitions, "offset": offset}
            content = {"ts": 1_700_000_000_000 + round(seconds * 1000), "key": f"k{key}", "payload": "{}"}
            print(json.dumps(place | content), file=file)
    return path


def draw(draws: random.Random, seed: int) -> tuple[list[str], float, str]:
    """The scenario's features, its load as a share of the capacity, and its text."""
    first = FEATURES[seed % len(FEATURES)]
    second = draws.choice(["", "", "", "retry", "expiry", "dependency", "commit-each"])
    has = {first, second} - {""}
    strategy = NEEDS.get(first, STRATEGIES[seed % len(STRATEGIES)])
    partitions = draws.choice([4, 6, 12])
    instances = 1 if has & {"cpu", "autoscale"} else 2 if "kill" in has else draws.choice([1, 2])
    mean_ms = draws.choice([10, 20, 40])
    tables = [f"seed = {seed}", f"topic.partitions = {partitions}"]
    keys = [f'strategy = "{strategy}"', f"instances = {instances}", 'timeout = "4s"']

    at_once: float = instances
    each_ms: float = mean_ms
    if strategy == "parallel":
        threads = draws.choice([4, 8])
        keys += [f"concurrency = {threads}", f'order = "{draws.choice(["key", "none"])}"']
        at_once *= threads
    elif strategy == "offload":
        jobs = draws.choice([1, 2]) if partitions < 12 else 1
        keys.append(f"concurrency = {jobs}")
        at_once = jobs * partitions
    elif strategy == "batch":
        keys += ["batch_size = 20", 'work.wait_each = "2ms"']
        each_ms = 2 + mean_ms / 20
    else:
        keys.append(f"poll_records = {draws.choice([1, 10])}")

    is_called = bool(has & {"dependency", "rate-limit", "guards"})
    if is_called:
        # Calls of 10 ms are too short for a busy host to keep within 5%.
        each_ms *= 2 if strategy != "batch" and mean_ms == 10 else 1
        mean_ms = max(mean_ms, 20)
        slots = draws.choice([4, 16])
        tables.append(f"dependency = {{ time = {wait(draws, mean_ms)}, slots = {slots} }}")
        keys.append('work.call.timeout = "2s"')
        at_once = min(at_once, slots)
    else:
        keys.append(f"work.wait = {wait(draws, mean_ms)}")
    if "cpu" in has:
        keys.append('work.cpu = "5ms"')
        each_ms += 5
    if "far-kafka" in has:
        tables.append('network.kafka = "20ms"')
    if "far-redis" in has:
        tables.append('network.redis = "5ms"')
        each_ms += 5
    if "commit-each" in has:
        keys.append('commit = "each"')
        each_ms += 20 * ("far-kafka" in has and strategy not in ("batch", "parallel", "offload"))
    if has & {"retry", "retry-topics", "dead-letters", "outage", "rate-limit"}:
        via = "topic" if "retry-topics" in has else "wait"
        then = "dead-letter" if "dead-letters" in has else "skip"
        attempts = 2 if "dead-letters" in has else 6
        keys.append(
            f'retry = {{ attempts = {attempts}, backoff = "50ms", via = "{via}", then = "{then}", jitter = true }}'
        )
    if has & {"retry", "retry-topics", "dead-letters"}:
        keys.append('work.fail = "5%"')
        each_ms *= 1.05
    if "expiry" in has:
        keys.append('expiry.after = "1s"')

    capacity = min(at_once / each_ms * 1000, 1000)
    if "rate-limit" in has:
        capacity = round(capacity / 2 / (20 if strategy == "batch" else 1))
        tables[2] = tables[2][:-2] + f', rate_limit = "{capacity}/s" }}'
    if "guards" in has:
        keys += [f'max_rate = "{round(0.8 * capacity)}/s"', "breaker = {}"]
        capacity *= 0.8
    if "autoscale" in has:
        keys += ['autoscale = { max = 4, every = "2s", start_up = "500ms" }', 'commit_interval = "500ms"']
        capacity *= 3
    faults = {
        "add": 'add = "consumer"',
        "kill": 'kill = "consumer", restart_after = "1s"',
        "outage": 'outage = "work", lasts = "500ms"',
    }
    tables += [f'fault = [{{ at = "2s", {fault} }}]' for name, fault in faults.items() if name in has]

    share = round(draws.uniform(0.3, 1.5), 2)
    rate = share * capacity
    if "replay" in has:
        load = f'replay = "{recording(draws, rate, partitions)}"'
    else:
        arrivals = draws.choice(["even", "poisson"])
        spread = draws.choice(["1000", "{ count = 1000, skew = 0.7 }"])
        load = f'rate = "{rate:.1f}/s", duration = "{SECONDS}s", arrivals = "{arrivals}", keys = {spread}'
    backlog = round(2 * capacity) if "backlog" in has else 0
    tables.append(f'load = {{ {load}, backlog = {backlog}, drain = "4s" }}')
    return [strategy, *sorted(has)], share, "\n".join([*tables, "[[consumer]]", *keys])
