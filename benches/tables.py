"""Writes the manual's tables of measured figures from results/reference/*.csv.

A table stands between `<!-- table: NAME -->` and `<!-- end -->`. With --check, a stale table is an error.
"""

import math
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from harness import REFERENCE, ROOT, Row, read

MARKED_TABLE = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

# The first line is the header.
Table = list[list[str]]
# Makes one cell from the repeats of one consumer.
Cell = Callable[[Sequence[Row]], str]


def load(name: str) -> list[Row]:
    return read(REFERENCE / f"{name}.csv")


def rounded(value: float) -> str:
    """To three significant digits."""
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:g}"


def span(values: Iterable[float]) -> str:
    ordered = sorted(values)
    lowest, highest = rounded(ordered[0]), rounded(ordered[-1])
    return lowest if lowest == highest else f"{lowest} to {highest}"


# Tables of scenarios, with a line for each consumer.


def repeats(scenario: str, value: str, column: str = "consumer") -> list[Row]:
    valid = [row for row in load(scenario) if row[column] == value and row["status"] != "invalid"]
    if not valid:
        sys.exit(f"{scenario}.csv has no valid trial of {value}")
    return valid


def median(rows: Sequence[Row], column: str) -> float | None:
    values = [float(row[column]) for row in rows if row[column]]
    return statistics.median(values) if values else None


def figure(column: str, show: Callable[[float], str]) -> Cell:
    return lambda rows: "" if (value := median(rows, column)) is None else show(value)


def count(column: str) -> Cell:
    return figure(column, "{:,.0f}".format)


def seconds(column: str) -> Cell:
    return figure(column, lambda value: f"{rounded(value)} s")


rate = figure("done_per_s", rounded)


def p99(rows: Sequence[Row]) -> str:
    lower_bounds = sum(float(row["at_least_from_pct"] or 100) <= 99 for row in rows)
    time = figure("p99_ms", lambda ms: f"{rounded(ms)} ms" if ms < 1000 else f"{rounded(ms / 1000)} s")(rows)
    return f"≥ {time}" if 2 * lower_bounds > len(rows) else time


def result(rows: Sequence[Row]) -> str:
    """Repeats that disagree are all shown."""
    words = {"kept-up": "Kept up", "fell-behind": "Fell behind", "shed": "Shed load", "ok": "Finished"}
    keywords = [
        row["status"] if row["status"] in ("stalled", "crashed") or not row["pace"] else row["pace"]
        for row in rows
    ]
    return " or ".join(words.get(keyword, keyword.capitalize()) for keyword in dict.fromkeys(keywords))


def share_done(rows: Sequence[Row]) -> str:
    share = statistics.median(int(row["done"]) / int(row["sent"]) for row in rows)
    return "100%" if share == 1 else f"{min(share, 0.99):.0%}"


def recovery(rows: Sequence[Row]) -> str:
    recovered = sum(bool(row["recovery_s"]) for row in rows)
    if not recovered:
        return "No"
    time = f"In {seconds('recovery_s')(rows)}"
    return time if recovered == len(rows) else f"{time}, in {recovered} of {len(rows)} repeats"


CELLS: dict[str, Cell] = {
    "Result": result,
    "msg/s": rate,
    "p99": p99,
    "Share done": share_done,
    "Recovered": recovery,
    "Done": count("done"),
    "Dead-lettered": count("dead_lettered"),
    "Skipped": count("skipped"),
    "Pending": count("pending"),
    "Lost": count("lost"),
    "Duplicates": count("duplicates"),
    "Redone": count("redone"),
    "Reordered": count("reordered"),
    "Evictions": count("evictions"),
    "Longest pause": seconds("longest_pause_s"),
    "Peak Kafka lag": count("peak_lag"),
    "Peak in Redis": count("peak_queue_depth"),
    "Peak backlog": count("peak_backlog"),
    "Peak instances": count("peak_instances"),
    "Instance-seconds": count("instance_s"),
    "Dead letters recovered": count("recovered"),
    "Expired at fetch": count("expired_at_fetch"),
    "Expired at start": count("expired_at_start"),
    "Expired on retry": count("expired_on_retry"),
    "Started late": count("started_late"),
    "Wasted calls": count("calls_wasted"),
    "429s": count("calls_refused"),
    "CPU": seconds("cpu_s"),
}

SCENARIO_COLUMNS = {
    "slow-task": ["Result", "msg/s", "p99", "Evictions", "Duplicates", "Peak Kafka lag", "Peak in Redis"],
    "crash": ["Lost", "Duplicates", "Longest pause"],
    "exactly-once": ["Lost", "Duplicates", "Redone", "msg/s", "p99"],
    "retries": ["msg/s", "p99", "Reordered", "Skipped", "Dead letters recovered"],
    "poison": ["Result", "Done", "Dead-lettered", "Skipped", "Pending", "Lost"],
    "expiry": ["Done", "Expired at fetch", "Expired at start", "Expired on retry", "Started late", "p99"],
    "ordering": ["Reordered", "Duplicates", "Lost"],
    "overload": ["msg/s", "Wasted calls"],
    "retry-storm": ["Recovered", "Share done", "Wasted calls"],
    "rate-limit": ["Result", "Share done", "429s", "p99"],
    "autoscale": ["Result", "Peak instances", "Instance-seconds", "Peak Kafka lag", "Peak backlog"],
    "far-broker": ["Result", "msg/s", "p99"],
    "share": ["Result", "p99", "Reordered", "CPU"],
}


def scenario_table(scenario: str) -> Table:
    columns = SCENARIO_COLUMNS[scenario]
    table = [["Consumer", *columns]]
    for consumer in dict.fromkeys(row["consumer"] for row in load(scenario)):
        rows = repeats(scenario, consumer)
        table.append([f"`{consumer}`", *(CELLS[column](rows) for column in columns)])
    return table


def broker_restart() -> Table:
    def pauses(rows: Sequence[Row], fault: str) -> str:
        own = [row for row in rows if row["fault"].startswith(fault)]
        resumed = all(row["end"] == "resumed" for row in own)
        return f"{span(float(row['seconds']) for row in own)} s" if resumed else "Never resumed"

    table = [["Consumer", "Pause at each restart", "Pause at the kill", "Lost", "Duplicates"]]
    for consumer in dict.fromkeys(row["consumer"] for row in load("broker-restart")):
        rows = repeats("broker-restart", consumer)
        counts = [span(int(row[column]) for row in rows) for column in ("lost", "duplicates")]
        table.append([f"`{consumer}`", pauses(rows, "restart"), pauses(rows, "kill"), *counts])
    return table


def hunt_mistakes() -> Table:
    header = [
        "Mistake",
        "Exposed by",
        "`hunt`",
        "Random kills",
        "Faults in all",
        "Time",
        "Saved scenario fails",
    ]
    lines = [
        [
            f"`{row['mistake']}`",
            row["found_by"],
            f"{row['hunts_found']} of {row['hunts']}",
            f"{row['random_found']} of {row['hunts']}",
            row["faults"],
            f"{row['median_s']} s",
            f"{row['saved_failed']} of {row['saved_runs']}",
        ]
        for row in load("hunt-mistakes")
    ]
    return [header, *lines]


def hunt_correct() -> Table:
    rows = load("hunt-correct")
    totals = [str(sum(int(row[column]) for row in rows)) for column in ("held", "broke", "not_fired")]
    (full,) = load("hunt-full")
    return [
        ["Hunts", "Faults survived", "Findings", "No result", "A full hunt of the corrected service"],
        [str(len(rows)), *totals, f"{full['faults']} faults in {full['seconds']} s"],
    ]


def logging() -> Table:
    sinks = {
        "slow-terminal": "Slow terminal",
        "fast-terminal": "Fast terminal",
        "file": "File",
        "fsync": "File with fsync",
    }
    table = [["msg/s", "A line for each message", "The same, buffered", "One line in 10,000"]]
    for sink, label in sinks.items():
        consumers = [sink, f"{sink}-buffered", f"{sink}-1-in-10k"]
        table.append([label, *(rate(repeats("logging", consumer)) for consumer in consumers)])
    return table


def handlers() -> Table:
    lines = {
        "KafkaJS, `console.log` to a slow terminal": repeats("kafkajs-logging", "every-message"),
        "The same, one line in 10,000": repeats("kafkajs-logging", "1-in-10k"),
        "KafkaJS, `console.log` to a file": repeats("kafkajs-logging", "every-message-to-a-file"),
        "An `INSERT` for each message": repeats("database", "per-row"),
        "The same, offloaded at concurrency 2": repeats("database", "offloaded"),
        "The same, `parallel` on 8 connections": repeats("database", "parallel"),
        "The same, 200 rows in a round trip": repeats("database", "batched"),
        "1 ms of computing": repeats("transform", "1ms", "defaults.work.cpu"),
        "10 ms of computing": repeats("transform", "10ms", "defaults.work.cpu"),
    }
    return [["Handler", "msg/s"], *([label, rate(rows)] for label, rows in lines.items())]


def kafkajs_heartbeats() -> Table:
    designs = {
        "inline": "Inline",
        "early-heartbeat": "A heartbeat before the work",
        "session-in-run": "A longer `sessionTimeout`, passed to `run()`",
        "longer-session": "A longer `sessionTimeout`, passed to `consumer()`",
        "timed-heartbeat": "Heartbeats on a timer",
        "offload": "Offload to BullMQ",
    }
    lines = ([label, result(repeats("kafkajs-heartbeats", name))] for name, label in designs.items())
    return [["Design", "Result"], *lines]


# Tables of lagbench's own performance.


def entrants(contest: str) -> dict[str, Row]:
    return {row["entrant"]: row for row in load("peers") if row["contest"] == contest}


def throughput() -> Table:
    contests = ["produce 100 B", "produce 1024 B", "drain 100 B", "drain 1024 B"]
    labels = {
        "lagbench": "lagbench, draining with `batch`",
        "lagbench inline": "lagbench, draining with `inline`",
        "franz-go": "franz-go",
        "bare rdkafka loop": "A bare loop on the rdkafka crate",
        "rdkafka_performance": "`rdkafka_performance`",
        "Apache": "Apache's performance tools",
    }

    def cell(row: Row | None) -> str:
        if row is None:
            return ""
        thousands = rounded(float(row["median_per_s"]) / 1000)
        if row["entrant"].startswith("lagbench"):
            return thousands
        ratios = [f"{float(row[ours]):.2f}×" for ours in ("lagbench_over_it", "inline_over_it") if row[ours]]
        return f"{thousands} ({', '.join(ratios)})"

    table = [["Thousand msg/s", "Produce 100 B", "Produce 1 KiB", "Drain 100 B", "Drain 1 KiB"]]
    for name, label in labels.items():
        table.append([label, *(cell(entrants(contest).get(name)) for contest in contests)])
    return table


def strategies() -> Table:
    contests = {
        "parallel by key, 0 ms": "`parallel` by key, no work",
        "parallel by key, 1 ms": "The same, 1 ms (ideal: 100,000)",
        "parallel by key, 10 ms": "The same, 10 ms (ideal: 10,000)",
        "offload": "`offload`, no work",
        "share group": "`share`, no work",
    }
    table = [["Strategy", "lagbench, msg/s", "Peer", "Peer, msg/s", "Ratio"]]
    for contest, label in contests.items():
        rows = entrants(contest)
        ours = rows.pop("lagbench")
        ((name, peer),) = rows.items()
        our_rate, peer_rate = (rounded(float(row["median_per_s"])) for row in (ours, peer))
        table.append([label, our_rate, name, peer_rate, f"{rounded(float(peer['lagbench_over_it']))}×"])
    return table


def checks(name: str, lines: dict[str, str]) -> Table:
    """A line for each label, from the figures whose names match its pattern."""

    def bounds(row: Row) -> str:
        least, most = (float(row.get(bound) or 0) for bound in ("least", "most"))
        if not row["most"]:
            return f"At least {least:,g}"
        if least == most:
            return f"{most:,g}"
        return f"{least:,g} to {most:,g}" if least else f"At most {most:,g}"

    def is_met(row: Row) -> bool:
        return row["met"] == "1" if "met" in row else float(row["value"]) <= float(row["most"])

    table = [["Check", "Measured", "Target"]]
    for label, pattern in lines.items():
        rows = [row for row in load(name) if re.match(pattern, row["figure"])]
        if not rows:
            sys.exit(f"{name}.csv has no figure that matches {pattern}")
        measured = span(float(row["value"]) for row in rows)
        mark = "" if all(map(is_met, rows)) else " (**missed**)"
        table.append([label, measured + mark, bounds(rows[0])])
    return table


TARGETS = {
    "Mean wait ÷ the M/D/1 formula: 10,000 Poisson arrivals at 70% load": "mean wait over the M/D/1",
    "The dependency's mean wait ÷ the M/G/1 formula, with fixed and uniform times": ".* over M/G/1",
    "msg/s of each `inline` instance with 10 ms of work": "msg/s for each of",
    "Mean real length of a 1 ms wait, in ms, over six strategies": "mean ms of a 1 ms wait",
    "msg/s behind the slow terminal, offered 1,000 and 3,000 msg/s": "msg/s behind the slow terminal",
    "Throughput on the embedded broker ÷ on Kafka, where the handler is the limit": "embedded over real",
    "Runs, out of 20, in which equal consumers get “no clear difference”": "runs of 20 with no clear",
    "Runs, out of 20, that find a difference of 20%": "runs of 20 that find",
    "`capacity` ÷ the ideal, for `inline` and `parallel`": "capacity over ideal",
    "The same under Poisson arrivals, and for `offload`": "capacity over the true one",
    "Seconds for a `capacity` search": "seconds to find it",
    "Calls of 10 ms that the dependency serves in a second": "calls a second that it serves",
    "p99 lateness of the producers at 50,000 msg/s, in ms": "p99 lateness in ms at 50,000",
    "Time for 50 million messages ÷ time for 5 million": "time for 50 million",
    "Peak MB of any lagbench process in those runs": "peak MB(?! of three)",
    "Bytes of scratch disk for each message": "scratch bytes",
    "Seconds for a whole run of one message, on the embedded broker": "seconds for a whole run.*embedded",
    "Time to start three brokers ÷ time to start one": "time to start three brokers over one",
    "Peak MB of three brokers together, at 1,000 msg/s": "peak MB of three",
    "Brokers left 5 s after SIGKILL of lagbench": "brokers left",
}

MODEL_SPEED = {
    "Seconds for `predict quickstart`": "seconds for quickstart",
    "Seconds for 24 h at 500 msg/s over 200 instances": "seconds for 24 h",
    "That time ÷ the time for 6 h": "that over",
    "Peak MB": "peak MB",
}


def model_agreement() -> Table:
    def tally(name: str, column: str) -> str:
        rows = load(name)
        return f"{sum(row[column] == '1' for row in rows)} of {len(rows)}"

    return [
        ["Check", "Measured"],
        ["Scenarios in which the prediction agrees", tally("model-errors", "agrees")],
        ["Scenarios with the predicted pace", tally("model-errors", "same_pace")],
        ["Remedies with the predicted pace", tally("model-remedies", "same_pace")],
    ]


def model_errors() -> Table:
    table = [["The model's error", "Median", "90th percentile", "Worst"]]
    for label, column in {"Throughput": "done_per_s", "p99": "p99_ms"}.items():
        pairs = [(row[f"predicted_{column}"], row[f"real_{column}"]) for row in load("model-errors")]
        errors = [float(ours) / float(real) - 1 for ours, real in pairs if ours and real and float(real)]
        sizes = sorted(abs(error) for error in errors)
        worst = max(errors, key=abs)
        typical = [statistics.median(sizes), sizes[math.ceil(0.9 * len(sizes)) - 1]]
        direction = "too low" if worst < 0 else "too high"
        table.append([label, *(f"{size:.1%}" for size in typical), f"{abs(worst):.1%} {direction}"])
    return table


def tune() -> Table:
    labels = {"threads": "Threads", "instances": "Instances", "cliff": "Threads, with a dependency's cliff"}
    table = [["Searched", "Values that hold in the sweep", "`tune` chose", "The sweep took", "`tune` took"]]
    for row in load("tune"):
        holding = f"{row['sweep_holds_from']} to {row['sweep_holds_to']}"
        chosen = row["tune_chose"] + ("" if row["met"] == "1" else " (**missed**)")
        times = [f"{float(row[column]):.0f} s" for column in ("sweep_s", "tune_s")]
        table.append([labels[row["scenario"]], holding, chosen, *times])
    return table


def capture() -> Table:
    table = [["Records", "`kcat -C`", "`capture`", "Its memory", "CPU time of the replay", "Its memory"]]
    for row in load("capture"):
        kcat, ours, replay = (seconds(column)([row]) for column in ("kcat_s", "capture_s", "replay_cpu_s"))
        records = count("records")([row])
        table.append([records, kcat, ours, f"{row['capture_mb']} MB", replay, f"{row['replay_mb']} MB"])
    return table


def agents() -> Table:
    table = [["Run", "Done", "p50", "Reported clock uncertainty"]]
    for label, number in {"One machine": "0", "Three agents": "3"}.items():
        rows = repeats("agents", number, "agents")
        times = [figure(column, "{:.1f} ms".format)(rows) for column in ("p50_ms", "clock_uncertainty_ms")]
        table.append([label, count("done")(rows), *times])
    return table


def cures(measure: str, corner: str, show: Callable[[float], str]) -> Table:
    """One measure of cures.csv, with its lines and columns in the order of the file."""
    rows = [row for row in load("cures") if row["measure"] == measure]
    cells = {(row["line"], row["column"]): show(float(row["median"])) for row in rows}
    lines, columns = (list(dict.fromkeys(row[key] for row in rows)) for key in ("line", "column"))
    return [[corner, *columns], *([line, *(cells[line, column] for column in columns)] for line in lines)]


TABLES: dict[str, Callable[[], Table]] = {
    **{scenario: partial(scenario_table, scenario) for scenario in SCENARIO_COLUMNS},
    "broker-restart": broker_restart,
    "hunt-mistakes": hunt_mistakes,
    "hunt-correct": hunt_correct,
    "logging": logging,
    "handlers": handlers,
    "kafkajs-heartbeats": kafkajs_heartbeats,
    "throughput": throughput,
    "strategies": strategies,
    "targets": partial(checks, "targets", TARGETS),
    "model-speed": partial(checks, "model-speed", MODEL_SPEED),
    "model-agreement": model_agreement,
    "model-errors": model_errors,
    "tune": tune,
    "capture": capture,
    "agents": agents,
    "cures-throughput": partial(cures, "throughput", "msg/s", rounded),
    "cures-latency": partial(cures, "latency", "`commit_interval`", lambda ms: f"{rounded(ms)} ms"),
    "cures-copier": partial(cures, "copier", "Messages in a transaction", rounded),
}


def markdown(table: Table) -> str:
    header, *body = (f"| {' | '.join(cells)} |\n" for cells in table)
    return "".join([header, "|---" * len(table[0]) + "|\n", *body])


def main() -> None:
    is_check = sys.argv[1:] == ["--check"]
    for page in sorted((ROOT / "docs").rglob("*.md")):
        old = page.read_text()
        new = MARKED_TABLE.sub(lambda found: found[1] + markdown(TABLES[found[2]]()) + found[3], old)
        if new == old:
            continue
        if is_check:
            sys.exit(f"The tables in {page.relative_to(ROOT)} are stale: run `make tables`")
        page.write_text(new)
        print(f"Rewrote the tables in {page.relative_to(ROOT)}. Check that its conclusions still hold.")


if __name__ == "__main__":
    main()
