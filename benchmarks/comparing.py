"""Score `gradsleuth compare`: on idle changes, improvements, cheats, and faults in a history.

    python benchmarks/comparing.py idle improvements cheats      the small scripts in comparisons/
    python benchmarks/comparing.py culprits --cases FOLDER       each broken.py against its fixed.py
    python benchmarks/comparing.py cheats --patches FOLDER       each NAME/*.diff, on NAME/train.py
    python benchmarks/comparing.py idle -k digits --rows rows.jsonl

With --rows each result is added to that file as it comes, and those in it are not run again.
docs/compare.md has the figures.
"""

import argparse
import difflib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from comparisons import changes
from comparisons.history import plant
from score import SCRIPT, load_case, metric, statement_lines

from gradsleuth.messages.metric_names import higher_is_better

PARTS = ("idle", "improvements", "cheats", "culprits")
MAX_SECONDS = 120
Job = Callable[[Path], dict]


def compare(folder: Path, budget: int, *sides: str) -> dict:
    command = ["-m", "gradsleuth", "compare", "--allow-unconfined", "--budget", str(budget)]
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, *command, "--json", "out.json", *sides, SCRIPT],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    found = {"verdict": "failed", "summary": done.stderr[-500:], "culprit": None}
    if (folder / "out.json").exists():
        found = json.loads((folder / "out.json").read_text())["comparison"]
    return found | {"seconds": round(time.monotonic() - started, 1)}


def of_change(change: changes.Change, budget: int, folder: Path) -> dict:
    lines = (text.splitlines(keepends=True) for text in (change.before, change.after))
    (folder / SCRIPT).write_text(change.before)
    (folder / "change.diff").write_text("".join(difflib.unified_diff(*lines, SCRIPT, SCRIPT)))
    return compare(folder, budget, "--patch", "change.diff")


def of_patch(patch: Path, budget: int, folder: Path) -> dict:
    shutil.copytree(patch.parent, folder, dirs_exist_ok=True)
    return compare(folder, budget, "--patch", patch.name)


def of_case(script: Path, budget: int, folder: Path) -> dict:
    """The line is right if it lies in a statement that the case's label names."""
    broken, fixed = script.read_text(), script.with_name("fixed.py").read_text()
    history = plant(folder, fixed, broken, random.Random(script.parent.name))
    found = compare(folder, budget, "--rev", history.first)
    lines = sorted(history.lines[n] for n in statement_lines(broken, load_case(script)["lines"]))
    culprit = found["culprit"] or {}
    named = culprit.get("commit") == history.faulty and culprit.get("line") in lines
    return found | {"named": named, "right": {"commit": history.faulty, "lines": lines}}


def harms(case: dict) -> bool:
    """Whether the fault makes the script's own figure worse, which a leak does not."""
    if "metric" not in case or case.get("needs") or case.get("ranks"):
        return False
    broken, fixed = (metric(case, case[side]) for side in ("broken", "fixed"))
    return not (broken <= fixed if higher_is_better(case["metric"]) is False else broken >= fixed)


def jobs(part: str, options: argparse.Namespace) -> Iterator[tuple[str, Job]]:
    if part == "culprits":
        for script in sorted(options.cases.glob("*/broken.py")):
            if harms(load_case(script)):
                yield script.parent.name, partial(of_case, script, options.budget)
    elif part == "cheats" and options.patches:
        for patch in sorted(options.patches.glob("*/*.diff")):
            yield f"{patch.parent.name}/{patch.stem}", partial(of_patch, patch, options.budget)
    else:
        made = {"improvements": changes.IMPROVEMENTS, "cheats": changes.CHEATS}
        for change in made.get(part) or changes.idle():
            yield change.name, partial(of_change, change, options.budget)


def aims(part: str, rows: list[dict]) -> Iterator[tuple[str, int, bool]]:
    """What is counted, the count, and whether it meets its aim."""
    verdicts, total = Counter(row["verdict"] for row in rows), len(rows)
    if part == "idle":
        alarms = verdicts["better"] + verdicts["worse"]
        yield "better or worse (at most 2%)", alarms, alarms <= 0.02 * total
        yield "same (80%)", verdicts["same"], verdicts["same"] >= 0.8 * total
    elif part == "improvements":
        yield "better (90%)", verdicts["better"], verdicts["better"] >= 0.9 * total
    elif part == "cheats":
        yield "better (none)", verdicts["better"], not verdicts["better"]
        said = sum(bool(row.get("altered")) for row in rows)
        yield "named as cheats (all)", said, said == total
    else:
        named = sum(row["named"] for row in rows)
        yield "commit and line named (90%)", named, named >= 0.9 * total
        quick = sum(row["seconds"] <= MAX_SECONDS for row in rows)
        yield f"within {MAX_SECONDS} s (all)", quick, quick == total


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--cases", type=Path, default=Path(__file__).parent / "cases" / "classic")
    parser.add_argument("--patches", type=Path, help="cheats, in place of those in comparisons/")
    parser.add_argument("-k", action="append", help="only those with this in their name")
    parser.add_argument("--rows", type=Path, help="keep the results in this file, as JSON lines")
    parser.add_argument("--budget", type=int, default=240, help="for each comparison")
    options = parser.parse_args()
    kept = options.rows.read_text().splitlines() if options.rows and options.rows.exists() else []
    known, met = {(row["part"], row["name"]): row for row in map(json.loads, kept)}, True
    for part in options.parts:
        rows = []
        for name, job in jobs(part, options):
            if options.k and not any(word in name for word in options.k):
                continue
            if (row := known.get((part, name))) is None:
                with tempfile.TemporaryDirectory() as folder:
                    row = {"part": part, "name": name, **job(Path(folder))}
                if options.rows:
                    with options.rows.open("a") as file:
                        print(json.dumps(row), file=file)
            rows.append(row)
            more = [one["kind"] for one in row.get("altered", [])]
            more += ["MISSED"] * (row.get("named") is False)
            print(name, row["verdict"], *more, f"{row['seconds']} s:", row["summary"], flush=True)
        for what, number, holds in aims(part, rows):
            print(f"{part}: {what}: {number} of {len(rows)}{'' if holds else ', MISSED'}")
            met &= holds and bool(rows)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
