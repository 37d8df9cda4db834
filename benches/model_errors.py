"""Runs each drawn scenario on real Kafka and in the model, and compares the two.

Each seed has a folder with its scenario, its `real` run and its `predicted` run. `lagbench compare` takes those two.
"""

import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drawn_scenarios import Scenario, draw
from harness import LAGBENCH, Row, one, read, save

SEEDS = range(100, 160)
MIN_AGREEING_PERCENT = 95
THROUGHPUT_ERROR = 0.1
P99_ERROR = 0.25
P99_SLACK_MS = 30
# Most trials only wait, so two can share two cores. Those that load the processor run alone.
TRIALS_AT_ONCE = 2
WARM_UP = """load = { rate = "2000/s", duration = "5s" }
    consumer = [{ strategy = "inline", instances = 2, commit_interval = "10ms" }]"""


def play(command: str, out: Path, *flags: str) -> None:
    """Runs or predicts the scenario beside `out`. A failure is printed, and leaves no result."""
    shutil.rmtree(out, ignore_errors=True)
    words = [LAGBENCH, command, str(out.parent / "scenario.toml"), "--out", str(out), *flags]
    done = subprocess.run(words, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode not in (0, 1, 4):
        print(f"{out}: exit code {done.returncode}: {done.stderr.strip()}", flush=True)
        shutil.rmtree(out, ignore_errors=True)


def result(out: Path) -> Row:
    """The only row of a run's summary. Without one, every column is empty."""
    summary = out / "summary.csv"
    rows = read(summary) if summary.exists() else []
    return rows[0] if rows else defaultdict(str)


def has_real_result(scenario: Scenario, folder: Path) -> bool:
    """Whether the folder has a real run of exactly this scenario."""
    files = [(folder / name, text) for name, text in scenario.files.items()]
    is_same = all(path.exists() and path.read_text() == text for path, text in files)
    return is_same and bool(result(folder / "real")["status"])


def run_for_real(scenarios: Sequence[Scenario], scratch: Path, broker: str) -> None:
    def run(scenario: Scenario) -> None:
        folder = scratch / str(scenario.seed)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, text in scenario.files.items():
            (folder / name).write_text(text)
        # `network.kafka` needs a broker that the run itself starts.
        play("run", folder / "real", "--kafka", "local" if "far-kafka" in scenario.labels else broker)
        print("ran", scenario.seed, *scenario.labels, flush=True)

    # A broker's first requests are slow, until its JVM has compiled their code.
    one(WARM_UP, broker)
    with ThreadPoolExecutor(TRIALS_AT_ONCE) as pool:
        list(pool.map(run, [scenario for scenario in scenarios if not scenario.is_cpu_heavy]))
    for scenario in scenarios:
        if scenario.is_cpu_heavy:
            run(scenario)


def compare(scenario: Scenario, folder: Path) -> dict[str, object]:
    play("predict", folder / "predicted")
    predicted, real = result(folder / "predicted"), result(folder / "real")
    row: dict[str, object] = {
        "seed": scenario.seed,
        "features": " ".join(scenario.labels),
        "load": scenario.load,
        "status": real["status"],
    }
    for column in ("pace", "done_per_s", "p99_ms"):
        row |= {f"predicted_{column}": predicted[column], f"real_{column}": real[column]}

    def is_near(column: str, share: float, slack: float = 0) -> bool:
        if not predicted[column] or not real[column]:
            return False
        return abs(float(predicted[column]) - float(real[column])) <= max(share * float(real[column]), slack)

    # An empty pace is a verdict too, if the trial is valid: it was too short to tell.
    same_pace = real["status"] not in ("", "invalid") and predicted["pace"] == real["pace"]
    agrees = (
        same_pace and is_near("done_per_s", THROUGHPUT_ERROR) and is_near("p99_ms", P99_ERROR, P99_SLACK_MS)
    )
    print("ok  " if agrees else "MISS", *row.values(), flush=True)
    return row | {"same_pace": int(same_pace), "agrees": int(agrees)}


def errors(broker: Callable[[], str], seeds: Sequence[int], scratch: Path, reuse: bool) -> bool:
    """With `reuse`, a scenario is run for real only if `scratch` has no result for it."""
    folders = [(draw(seed), scratch / str(seed)) for seed in seeds]
    to_run = [scenario for scenario, folder in folders if not (reuse and has_real_result(scenario, folder))]
    if to_run:
        run_for_real(to_run, scratch, broker())
    rows = [compare(scenario, folder) for scenario, folder in folders]
    if list(seeds) == list(SEEDS):
        save("model-errors", rows)
    agreeing = sum(row["agrees"] == 1 for row in rows)
    same_pace = sum(row["same_pace"] == 1 for row in rows)
    print(f"{agreeing} of {len(rows)} agree, and {same_pace} have the same pace. The runs are in {scratch}")
    return 100 * agreeing >= MIN_AGREEING_PERCENT * len(rows) and same_pace == len(rows)
