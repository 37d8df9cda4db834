"""Draws scenarios over all that the model covers, at 30% to 150% of a rough capacity."""

import json
import math
import random
from dataclasses import dataclass, field

STRATEGIES = ["inline", "early-heartbeat", "keep-alive", "parallel", "batch", "offload"]
# The seed picks one entry and one strategy. The two lengths share no factor, so that every pair occurs.
FEATURES = [
    "add backlog", "kill backlog", "stop backlog", "rolling-restart backlog", "autoscale backlog",
    "poison", "poison-key", "large-payloads", "add poison-key",
    "cpu", "retry", "retry-topics", "dead-letters", "expiry", "commit-each", "dependency", "rate-limit", "guards",
    "far-kafka", "far-redis", "autoscale", "replay", "kill", "outage", "backlog",
]  # fmt: skip
SECOND_FEATURES = ["", "", "", "retry", "expiry", "dependency", "commit-each"]
REQUIRED_STRATEGY = {
    "far-redis": "offload",
    "retry-topics": "parallel",
    "cpu": "inline",
    "autoscale": "inline",
}
FAULTS = {
    "add": 'add = "consumer"',
    "kill": 'kill = "consumer", restart_after = "1s"',
    "stop": 'stop = "consumer", restart_after = "2s"',
    "rolling-restart": 'rolling_restart = "consumer", restart_after = "500ms"',
    "outage": 'outage = "work", lasts = "500ms"',
}
REBALANCES = {"add", "kill", "stop", "rolling-restart", "autoscale"}
CALLS = {"dependency", "rate-limit", "guards"}
RANDOM_FAILURES = {"retry", "retry-topics", "dead-letters"}
# These load the processor, with work, with bytes, or with a broker of their own.
CPU_HEAVY = {"cpu", "large-payloads", "far-kafka"}
# Beyond these rates, a broker that shares two cores with its clients is the limit.
MAX_MESSAGES_PER_S = 1000
MAX_BYTES_PER_S = 30e6
RECORDING = "recording.jsonl"


@dataclass
class Scenario:
    seed: int
    # The strategy, the features, and the poll size where there is one.
    labels: list[str]
    # As a share of the capacity.
    load: float
    # The contents of scenario.toml and of the files that it names.
    files: dict[str, str]

    @property
    def is_cpu_heavy(self) -> bool:
        return bool(CPU_HEAVY.intersection(self.labels))


@dataclass
class Draft:
    """A scenario while it is drawn, with the figures from which its capacity is estimated."""

    draws: random.Random
    features: set[str]
    strategy: str
    partitions: int
    instances: int
    mean_wait_ms: int
    # 0 for a strategy that has no such setting.
    poll_records: int = 0
    concurrency: int = 1
    ms_per_message: float = 0
    top_level: list[str] = field(default_factory=list)
    consumer: list[str] = field(default_factory=list)
    dependency: list[str] = field(default_factory=list)
    load: list[str] = field(default_factory=list)

    def has(self, *features: str) -> bool:
        return bool(self.features.intersection(features))


def wait(draws: random.Random, mean_ms: int) -> str:
    # The log-normal's p99 is three times its median, which makes its mean 1.12 times that.
    median_us = round(mean_ms * 1000 / 1.12)
    forms = [
        f'"{mean_ms}ms"',
        f'{{ min = "0ms", max = "{2 * mean_ms}ms" }}',
        f'{{ p50 = "{median_us}us", p99 = "{3 * median_us}us" }}',
    ]
    return draws.choice(forms)


def recording(draws: random.Random, rate: float, seconds: int, partitions: int) -> str:
    """A dump by kcat, whose rate swings by half."""
    lines = []
    now = 0.0
    for offset in range(round(rate * seconds)):
        now += draws.expovariate(rate * (1 + math.sin(now * 2) / 2))
        key = draws.randrange(500)
        place = {"topic": "t", "partition": key % partitions, "offset": offset}
        content = {"ts": 1_700_000_000_000 + round(now * 1000), "key": f"k{key}", "payload": "{}"}
        lines.append(json.dumps(place | content) + "\n")
    return "".join(lines)


def begin(seed: int) -> Draft:
    draws = random.Random(seed)
    features = {*FEATURES[seed % len(FEATURES)].split(), draws.choice(SECOND_FEATURES)} - {""}
    required = [strategy for feature, strategy in REQUIRED_STRATEGY.items() if feature in features]
    strategy = required[0] if required else STRATEGIES[seed % len(STRATEGIES)]
    if features & {"cpu", "autoscale"}:
        instances = 1
    elif features & {"kill", "stop", "rolling-restart"}:
        instances = 2
    elif "poison-key" in features:
        # One gets stuck, and the others show whether the rest of the group goes on.
        instances = 3
    else:
        instances = draws.choice([1, 2])
    partitions = draws.choice([4, 6, 12])
    return Draft(draws, features, strategy, partitions, instances, mean_wait_ms=draws.choice([10, 20, 40]))


def add_strategy(draft: Draft) -> None:
    draws = draft.draws
    draft.consumer += [f'strategy = "{draft.strategy}"', f"instances = {draft.instances}"]
    draft.concurrency = draft.instances
    if draft.strategy == "parallel":
        threads = draws.choice([4, 8])
        draft.consumer += [f"concurrency = {threads}", f'order = "{draws.choice(["key", "none"])}"']
        draft.concurrency *= threads
    elif draft.strategy == "offload":
        jobs = draws.choice([1, 2]) if draft.partitions < 12 else 1
        draft.consumer.append(f"concurrency = {jobs}")
        draft.concurrency = jobs * draft.partitions
    elif draft.strategy == "batch":
        draft.consumer += ["batch_size = 20", 'work.wait_each = "2ms"']
    else:
        # The size of a poll matters most when a rebalance has to wait for a full one.
        polls_fill = draft.has(*REBALANCES) and draft.has("backlog")
        draft.poll_records = draws.choice([100, 500, 500] if polls_fill else [1, 10, 100, 500])
        draft.consumer.append(f"poll_records = {draft.poll_records}")
        if draft.poll_records == 500 and draft.has(*REBALANCES):
            # Several polls must fit in the trial.
            draft.mean_wait_ms = 10


def add_work(draft: Draft) -> None:
    if draft.has(*CALLS):
        # Calls of 10 ms are too short for a busy host to keep within 5%.
        draft.mean_wait_ms = max(draft.mean_wait_ms, 20)
        slots = draft.draws.choice([4, 16])
        draft.dependency += [f"time = {wait(draft.draws, draft.mean_wait_ms)}", f"slots = {slots}"]
        draft.consumer.append('work.call.timeout = "2s"')
        draft.concurrency = min(draft.concurrency, slots)
    else:
        draft.consumer.append(f"work.wait = {wait(draft.draws, draft.mean_wait_ms)}")
    draft.ms_per_message = 2 + draft.mean_wait_ms / 20 if draft.strategy == "batch" else draft.mean_wait_ms
    if draft.has("cpu"):
        draft.consumer.append('work.cpu = "5ms"')
        draft.ms_per_message += 5
    if draft.has("far-kafka"):
        draft.top_level.append('network.kafka = "20ms"')
    if draft.has("far-redis"):
        draft.top_level.append('network.redis = "5ms"')
        draft.ms_per_message += 5
    if draft.has("commit-each"):
        draft.consumer.append('commit = "each"')
        if draft.has("far-kafka") and draft.poll_records:
            draft.ms_per_message += 20


def add_failures(draft: Draft) -> None:
    if draft.has(*RANDOM_FAILURES):
        draft.consumer.append('work.fail = "5%"')
        draft.ms_per_message *= 1.05
    if draft.has("poison-key"):
        draft.consumer.append("work.poison = { keys = 1 }")
        draft.consumer.append('retry = { attempts = "forever", backoff = "200ms", factor = 1 }')
    elif draft.has("poison"):
        then = draft.draws.choice(["skip", "dead-letter"])
        draft.consumer.append('work.poison = "1%"')
        draft.consumer.append(f'retry = {{ attempts = 3, backoff = "50ms", then = "{then}" }}')
        # Two more attempts, and 150 ms of back-off.
        draft.ms_per_message += 0.01 * (2 * draft.mean_wait_ms + 150)
    elif draft.has(*RANDOM_FAILURES, "outage", "rate-limit"):
        via = "topic" if draft.has("retry-topics") else "wait"
        attempts, then = (2, "dead-letter") if draft.has("dead-letters") else (6, "skip")
        draft.consumer.append(
            f'retry = {{ attempts = {attempts}, backoff = "50ms", via = "{via}", then = "{then}", jitter = true }}'
        )
    if draft.has("expiry"):
        draft.consumer.append('expiry.after = "1s"')
    for feature, fault in FAULTS.items():
        if draft.has(feature):
            draft.top_level.append(f'fault = [{{ at = "2s", {fault} }}]')


def add_timeout(draft: Draft) -> None:
    """Long enough that no live member is evicted, and short enough that a killed one is replaced in the trial."""
    poll_s = draft.poll_records * draft.ms_per_message / 1000 if draft.strategy == "inline" else 0
    if draft.has("poison-key"):
        seconds = 30 + 2 * poll_s
    elif draft.has(*REBALANCES):
        seconds = max(4, 2 + 1.5 * poll_s)
    else:
        seconds = 4 + 3 * poll_s
    draft.consumer.append(f'timeout = "{math.ceil(seconds)}s"')


def add_limits(draft: Draft) -> float:
    """Adds the settings that depend on the capacity or change it. Returns the capacity in messages a second."""
    capacity = min(draft.concurrency / draft.ms_per_message * 1000, MAX_MESSAGES_PER_S)
    if draft.has("large-payloads"):
        size = draft.draws.choice([100_000, 500_000, 1 << 20])
        draft.load.append(f'size = "{size}B"')
        capacity = min(capacity, MAX_BYTES_PER_S / size)
    if draft.has("rate-limit"):
        capacity = round(capacity / 2 / (20 if draft.strategy == "batch" else 1))
        draft.dependency.append(f'rate_limit = "{capacity}/s"')
    if draft.has("guards"):
        capacity *= 0.8
        draft.consumer += [f'max_rate = "{round(capacity)}/s"', "breaker = {}"]
    if draft.has("autoscale"):
        draft.consumer.append('autoscale = { max = 4, every = "2s", start_up = "500ms" }')
        draft.consumer.append('commit_interval = "500ms"')
        capacity *= 3
    return capacity


def draw(seed: int) -> Scenario:
    draft = begin(seed)
    add_strategy(draft)
    add_work(draft)
    add_failures(draft)
    add_timeout(draft)
    capacity = add_limits(draft)

    draws = draft.draws
    share = round(draws.uniform(0.3, 1.5), 2)
    rate = share * capacity
    seconds = 20 if draft.has(*REBALANCES) and draft.has("backlog") else 10
    files = {}
    if draft.has("replay"):
        files[RECORDING] = recording(draws, rate, seconds, draft.partitions)
        draft.load.append(f'replay = "{RECORDING}"')
    else:
        arrivals = draws.choice(["even", "poisson"])
        # Among few keys, the poisoned one comes early.
        keys = "50" if draft.has("poison-key") else draws.choice(["1000", "{ count = 1000, skew = 0.7 }"])
        draft.load += [f'rate = "{rate:.1f}/s"', f'duration = "{seconds}s"']
        draft.load += [f'arrivals = "{arrivals}"', f"keys = {keys}"]
    if draft.has("backlog"):
        # A rebalance begins at 2 s, when most of the backlog must still be there.
        backlog_s = 5 if draft.has(*REBALANCES) else 2
        draft.load.append(f"backlog = {round(backlog_s * capacity)}")

    lines = [f"seed = {seed}", f"topic.partitions = {draft.partitions}", *draft.top_level]
    lines += ["[load]", *draft.load, 'drain = "4s"']
    if draft.dependency:
        lines += ["[dependency]", *draft.dependency]
    lines += ["[[consumer]]", *draft.consumer]
    files["scenario.toml"] = "\n".join(lines) + "\n"
    labels = [draft.strategy, *sorted(draft.features)]
    if draft.poll_records:
        labels.append(f"poll-{draft.poll_records}")
    return Scenario(seed, labels, share, files)
