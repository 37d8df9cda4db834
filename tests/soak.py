"""Seeded random trials over strategies, retries, guards and faults: soak.py [TRIALS [FIRST_SEED]]"""

import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from harness import kafka, run

FATES = ["done", "expired", "dead_lettered", "skipped", "pending", "lost"]
PROTOCOLS = [
    "",
    "kafka.partition.assignment.strategy = 'cooperative-sticky'",
    "kafka.group.instance.id = 'pod'",
    "kafka.group.protocol = 'consumer'",
]


DEPENDENCIES = [
    "time = '3ms'",
    "time = { min = '1ms', max = '9ms' }, slots = 2, queue = 3",
    "time = '2ms', slots = 8, slowdown = '1ms'",
    "time = '3ms', rate_limit = '150/s'",
]
GUARDS = ["", "", "max_rate = '150/s'", "breaker = { after = 3, pause = '100ms' }"]
AUTOSCALE = "autoscale = { max = 4, every = '500ms', down_after = '1s', start_up = '200ms' }"


def scenario(seed):
    """The text, whether the design may lose messages, and how many the load sends."""
    pick = random.Random(seed).choice
    strategy = pick(
        ["inline", "early-heartbeat", "keep-alive", "offload", "parallel", "batch", "share", "share"]
    )
    commits_offsets = strategy != "share"
    commit = pick(["after-work"] * 4 + ["each"] + ["before-work"] * commits_offsets)
    persistence = pick(["aof", "none"])
    own = {
        "offload": f"concurrency = {pick([1, 4])}\nworkers = {pick([1, 2])}\nlock = '1s'\n"
        f"deduplicate = {pick(['true', 'false'])}\nmax_depth = {pick([20, 9999])}\nredis.persistence = '{persistence}'",
        "parallel": f"order = '{pick(['key', 'partition', 'none'])}'\nmax_buffered = {pick([5, 1000])}\n"
        f"adaptive = {pick(['true', 'false'])}",
        "batch": f"batch_size = {pick([3, 50])}\non_failure = '{pick(['message', 'batch', 'split'])}'",
        "share": f"concurrency = {pick([1, 4])}\npoll_records = {pick([1, 500])}\nlock = '{pick([1, 3])}s'\n"
        f"max_deliveries = {pick([2, 5])}\nmax_locks = {pick([100, 2000])}",
    }.get(strategy, f"poll_records = {pick([1, 20])}")
    via = "wait" if strategy in ("offload", "share") else pick(["wait", "topic"])
    restraint = pick(["jitter = false", "jitter = true"] + ["budget = '100%'"] * (via == "wait"))
    retry = f"retry = {{ attempts = {pick([2, 4])}, backoff = '10ms', via = '{via}', then = '{pick(['skip', 'dead-letter'])}', {restraint} }}"
    dependency = pick(["", f"dependency = {{ {pick(DEPENDENCIES)} }}"])
    call = ", call.timeout = '200ms'" if dependency else ""
    far = ["", "", "", "network.kafka = '10ms'"] + ["network.redis = '2ms'"] * 2 * (strategy == "offload")
    faults = [f"{how} = 'consumer', restart_after = '300ms'" for how in ("kill", "stop", "rolling_restart")]
    faults += [
        "freeze = 'consumer', lasts = '2500ms'",
        "add = 'consumer'",
        "outage = 'work', lasts = '200ms'",
    ]
    if strategy == "offload":
        faults += [
            f"{how} = '{whom}', lasts = '300ms'" for how in ("kill", "freeze") for whom in ("worker", "redis")
        ]
    if dependency:
        faults += [f"{how} = 'dependency', lasts = '300ms'" for how in ("freeze", "outage")] * 2
    chosen = [pick(faults) for _ in range(pick([1, 2]))]
    partitions = pick([1, 3, 6])
    backlog = pick([0, 100])
    text = f"""seed = {seed}
        topic.partitions = {partitions}
        load = {{ backlog = {backlog}, rate = '100/s', duration = '2s', drain = '60s', keys = {pick([3, 50])} }}
        {dependency}\n{pick(far)}
        fault = [{", ".join(f"{{ at = '{pick(range(50, 1800))}ms', {fault} }}" for fault in chosen)}]
        [[consumer]]
        strategy = '{strategy}'
        instances = {pick([1, 2, 3])}
        timeout = '2s'
        commit = '{commit}'
        work = {{ wait = '3ms', wait_each = '{pick([0, 1])}ms', fail = '{pick([0, 10])}%', poison = '{pick([0, 2])}%'{call} }}
        {pick(GUARDS)}\n{pick(["", ""] + [AUTOSCALE] * commits_offsets)}
        {own}\n{pick([retry, retry, ""])}\n{pick(["", "", "expiry.after = '1s'"])}\n{pick(PROTOCOLS) if commits_offsets else ""}"""
    forgetful = persistence == "none" and any("kill = 'redis'" in fault for fault in chosen)
    return text, commit == "before-work" or forgetful, backlog + 200


def trial(seed, broker):
    text, may_lose, planned = scenario(seed)
    (row,), report = run(text, "--kafka", "local" if "network.kafka" in text else broker)
    count = {name: int(row[name]) for name in ["sent", *FATES]}
    all_sent = count["sent"] == planned
    # A busy host may make a trial invalid, which leaves its ledger as true as any.
    finished = count["pending"] == 0 and "ended by itself" not in report
    sound = all_sent and finished and (may_lose or count["lost"] == 0)
    print(
        seed, row["strategy"], row["status"], count, "" if sound else f"FAILED\n{text}\n{report}", flush=True
    )
    return sound


def main():
    trials, first = [int(word) for word in sys.argv[1:]] + [100, 0][len(sys.argv) - 1 :]
    with kafka() as broker, tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(4) as pool:
        os.environ["LAGBENCH_SCRATCH"] = scratch
        sound = list(pool.map(lambda seed: trial(seed, broker), range(first, first + trials)))
        del os.environ["LAGBENCH_SCRATCH"]
        listed = subprocess.run(["ps", "axeww"], capture_output=True, text=True, check=True).stdout
        left = [line[:200] for line in listed.splitlines() if scratch in line] + os.listdir(scratch)
    print(f"{sum(sound)} of {trials} trials were sound; left behind: {left}")
    sys.exit(not all(sound) or bool(left))


if __name__ == "__main__":
    main()
