"""Measures `lagbench hunt` on the nine mistakes of examples/mistakes, and on correct consumers.

Arguments name the parts to run: `mistakes`, `correct` and `full`.
"""

import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import LAGBENCH, ROOT, Row, read, save

SERVICE = str(ROOT / "examples/mistakes/scenario.toml")
MISTAKES = [
    "mark-seen-first", "commit-overtakes-work", "commit-on-shutdown", "swallow-errors", "read-uncommitted",
    "shared-transactional-id", "random-transactional-id", "unfenced-commit", "separate-commits",
]  # fmt: skip
ROUNDS = 2
SAVED_RUNS = 10
# The load under random kills. It is longer than the service takes to restart.
LOAD_MS = 3000
# Trials mostly wait. Sharing the cores only makes the times longer.
AT_ONCE = 3
CORRECT_AT_ONCE = 11


@dataclass
class Hunt:
    exit_code: int
    seconds: float
    # Without the one that has no fault.
    attempts: list[Row]
    found: list[Path]


def lagbench(*words: str, mistake: str = "none") -> int:
    environment = os.environ | {"MISTAKE": mistake}
    done = subprocess.run([LAGBENCH, *words], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1, 4), done.stderr
    return done.returncode


def hunt(scenario: str, out: Path, *flags: str, mistake: str = "none") -> Hunt:
    began = time.monotonic()
    exit_code = lagbench("hunt", scenario, "--out", str(out), *flags, mistake=mistake)
    done = Hunt(exit_code, time.monotonic() - began, read(out / "hunt.csv")[1:], list(out.glob("found/*")))
    print(
        f"{out.name}: exit {exit_code} after {len(done.attempts)} faults and {done.seconds:.0f} s", flush=True
    )
    return done


def breaks(scenario: str, out: Path, *flags: str, mistake: str) -> list[bool]:
    """Whether each trial of a run missed its expectations."""
    lagbench("run", scenario, "--out", str(out), *flags, mistake=mistake)
    return [row["met"] == "0" for row in read(out / "summary.csv")]


def random_kills(mistake: str, counts: list[int], out: Path) -> list[list[bool]]:
    """For each count, that many trials of the service's own scenario, each with one kill at a seeded time."""
    times = [f"{at}ms" for at in random.Random(mistake).sample(range(LOAD_MS), sum(counts))]
    settings = [
        f"load.duration={LOAD_MS}ms",
        "load.drain=30s",
        "fault=[{ at = '1s', kill = 'consumer', evict = true, restart_after = '0s' }]",
        f'sweep."fault.0.at"={times}',
    ]
    trials = iter(breaks(SERVICE, out, *(f"--set={setting}" for setting in settings), mistake=mistake))
    return [[next(trials) for _ in range(count)] for count in counts]


def check_saved(mistake: str, file: Path, folder: Path) -> dict[str, object]:
    failed = breaks(str(file), folder / f"{mistake}-saved", f"--repeats={SAVED_RUNS}", mistake=mistake)
    return {
        "saved_faults": file.read_text().count("[[fault]]"),
        "saved_runs": len(failed),
        "saved_failed": sum(failed),
        "saved_passes_corrected": int(lagbench("run", str(file), "--out", f"{folder}/{mistake}-fixed") == 0),
    }


def mistakes(folder: Path) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        started = {
            mistake: [
                pool.submit(hunt, SERVICE, folder / f"{mistake}-{number}", "--first", mistake=mistake)
                for number in range(ROUNDS)
            ]
            for mistake in MISTAKES
        }
    hunts = {mistake: [job.result() for job in jobs] for mistake, jobs in started.items()}

    def measure(mistake: str) -> dict[str, object]:
        own = hunts[mistake]
        saved = [file for one in own for file in one.found]
        assert saved, f"{mistake} was never found"
        kills = random_kills(mistake, [len(one.attempts) for one in own], folder / f"{mistake}-random")
        return {
            "mistake": mistake,
            "hunts": len(own),
            "hunts_found": sum(one.exit_code == 1 for one in own),
            "median_s": round(statistics.median(one.seconds for one in own)),
            "faults": sum(len(one.attempts) for one in own),
            "found_by": own[0].attempts[-1]["fault"],
            "random_found": sum(any(trials) for trials in kills),
            "random_kills_broke": sum(map(sum, kills)),
        } | check_saved(mistake, saved[0], folder)

    with ThreadPoolExecutor(len(MISTAKES)) as pool:
        save("hunt-mistakes", list(pool.map(measure, MISTAKES)))


def correct(folder: Path) -> None:
    """Hunts each consumer of benches/correct.toml, each recipe, and the corrected service."""
    subjects = {"mistakes": (SERVICE, "billing")}
    # The slowest, those of the long task, come first.
    for file in [*sorted(ROOT.glob("examples/recipes/*.toml"), reverse=True), ROOT / "benches/correct.toml"]:
        for consumer in re.findall(r'^name = "(.+)"', file.read_text(), re.MULTILINE):
            subjects[f"{file.stem}-{consumer}"] = (str(file), consumer)

    def measure(name: str) -> dict[str, object]:
        scenario, consumer = subjects[name]
        done = hunt(scenario, folder / name, "--only", consumer, "--budget", "1h")
        outcomes = [attempt["outcome"] for attempt in done.attempts]
        counts = {
            outcome.replace("-", "_"): outcomes.count(outcome) for outcome in ["held", "broke", "not-fired"]
        }
        return {"consumer": name, "exit_code": done.exit_code} | counts

    with ThreadPoolExecutor(CORRECT_AT_ONCE) as pool:
        rows = list(pool.map(measure, subjects))
    save("hunt-correct", rows)
    assert all(row["exit_code"] == 0 for row in rows), f"a correct consumer has a finding: see {folder}"


def full(folder: Path) -> None:
    """Times a whole hunt of the corrected service."""
    done = hunt(SERVICE, folder / "full")
    save("hunt-full", [{"faults": len(done.attempts), "seconds": round(done.seconds)}])
    assert done.exit_code == 0, f"the corrected service has a finding: see {folder}"


def main() -> None:
    # Kept if a check fails.
    folder = Path(tempfile.mkdtemp(prefix="lagbench-hunts-"))
    parts = {"mistakes": mistakes, "correct": correct, "full": full}
    for part in sys.argv[1:] or parts:
        parts[part](folder)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
