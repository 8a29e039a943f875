#!/usr/bin/env python3
"""Score gradsleuth on folders of training scripts with known faults.

    benchmarks/score.py benchmarks/cases                  every case, with `gradsleuth run`
    benchmarks/score.py benchmarks/cases -k scheduler     cases whose name or rule contains this
    benchmarks/score.py benchmarks/cases --command diagnose
    benchmarks/score.py benchmarks/cases --command fix

Run it with the Python that has gradsleuth installed. cases/README.md defines the figures.
"""

import argparse
import ast
import difflib
import hashlib
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

ALARMS = {"error", "warning"}
FLAGS = {"run": [], "diagnose": ["--allow-unconfined"], "fix": ["--allow-unconfined", "--write"]}
MAX_NOTES = 2
SCRIPT = "train.py"
TIMEOUT_S = 300
PLAIN_CACHE = Path(tempfile.gettempdir()) / "gradsleuth-score-cache"


@dataclass
class Outcome:
    code: int
    stdout: str
    seconds: float
    findings: list[dict] | None = None
    saw_training: bool = False
    source_after: str = ""

    @property
    def last_line(self) -> str:
        return (self.stdout.strip().splitlines() or [""])[-1]


def execute(argv: list[str], source: str) -> Outcome:
    """Run argv in an empty folder that holds only the source, under a neutral name."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, SCRIPT)
        script.write_text(source)
        env = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        if sys.platform == "linux":
            env["GLOO_SOCKET_IFNAME"] = "lo"
        started = time.monotonic()
        child = subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            out, _ = child.communicate(timeout=TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            out, _ = child.communicate()
        outcome = Outcome(
            child.returncode,
            out,
            time.monotonic() - started,
            source_after=script.read_text(),
        )
        try:
            result = json.loads(Path(folder, "out.json").read_text())
            outcome.saw_training = result["steps"] > 0 and "passed" in result["checks"].values()
            outcome.findings = result["findings"]
        except (OSError, ValueError, KeyError):
            pass
        return outcome


def target(case: dict) -> list[str]:
    ranks = case.get("ranks", 1)
    if ranks == 1:
        return [SCRIPT]
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    return [*launcher, "--nproc-per-node", str(ranks), SCRIPT]


def versions(case: dict) -> list[str] | None:
    """The versions of what the case needs, or None if a package is missing."""
    try:
        return [version(name) for name in ["torch", "scikit-learn", *case.get("needs", [])]]
    except PackageNotFoundError:
        return None


def plain(case: dict, source: str) -> Outcome:
    key = hashlib.sha256(f"{sys.prefix}{versions(case)}{source}".encode()).hexdigest()
    cached = PLAIN_CACHE / key
    if cached.exists():
        return Outcome(*json.loads(cached.read_text()))
    outcome = execute([sys.executable, *target(case)], source)
    if outcome.code == 0:
        PLAIN_CACHE.mkdir(exist_ok=True)
        cached.write_text(json.dumps([outcome.code, outcome.stdout, outcome.seconds]))
    return outcome


def sleuth(command: str, case: dict, source: str) -> Outcome:
    flags = FLAGS[command]
    argv = [sys.executable, "-m", "gradsleuth", command, *flags, "--json", "out.json"]
    return execute([*argv, *target(case)], source)


def reported(case: dict, outcome: Outcome) -> list[dict]:
    return [f for f in outcome.findings or [] if f["rule"] not in case.get("tolerated", [])]


def alarms(case: dict, outcome: Outcome) -> list[dict]:
    return [f for f in reported(case, outcome) if f["severity"] in ALARMS]


def unchanged(command: str, case: dict, source: str, outcome: Outcome) -> dict[str, bool]:
    if command != "run":
        return {}
    reference = plain(case, source)
    if case.get("needs") or case.get("ranks", 1) > 1:  # frameworks print timings; ranks interleave
        same_output = reference.last_line == outcome.last_line
    else:
        same_output = reference.stdout == outcome.stdout
    return {"unchanged": same_output and reference.code == outcome.code}


def metric(case: dict, line: str) -> float:
    match = re.search(rf"\b{case['metric']} (-?[\d.]+(e[-+]\d+)?)", line)
    return float(match[1]) if match else math.nan


def recovered(case: dict, outcome: Outcome) -> bool:
    """Whether the script's own metric came at least halfway from broken.py's to fixed.py's."""
    if "metric" not in case:
        return True
    broken, fixed, now = (
        metric(case, line) for line in (case["broken"], case["fixed"], outcome.last_line)
    )
    if math.isnan(broken):
        return abs(now - fixed) <= abs(fixed) / 2
    return (now - broken) / (fixed - broken) >= 0.5


def judge_fault(command: str, case: dict, source: str) -> tuple[dict[str, bool], Outcome]:
    outcome = sleuth(command, case, source)
    if command == "fix":
        patched = outcome.source_after
        if patched == source or "gradsleuth" in patched:
            return {"repaired": False}, outcome
        after = sleuth("diagnose" if case["needs_experiment"] else "run", case, patched)
        remains = any(f["rule"] in case["rules"] for f in after.findings or [])
        clean = after.saw_training and not remains and not alarms(case, after)
        alone = plain(case, patched)
        return {"repaired": clean and alone.code == 0 and recovered(case, alone)}, after
    marks = unchanged(command, case, source, outcome)
    if command == "run" and case["needs_experiment"]:
        return marks, outcome
    shown = reported(case, outcome) if case.get("minor") else alarms(case, outcome)
    hits = [f for f in shown if f["rule"] in case["rules"]]
    true_rules = {*case["rules"], *case.get("also", [])}
    marks["found"] = bool(hits)
    marks["first"] = bool(hits) and shown[0] is hits[0]
    marks["exact"] = bool(hits) and all(f["rule"] in true_rules for f in alarms(case, outcome))
    marks["folded"] = bool(hits) and len(alarms(case, outcome)) <= 1
    marks["line"] = any(
        Path(f["file"] or "").name == SCRIPT and f["line"] in case["lines"] for f in hits
    )
    if command == "diagnose" and not case.get("minor"):
        marks["confirmed"] = any(f["verdict"] == "confirmed" and f.get("proof") for f in hits)
    return marks, outcome


def statement_lines(source: str, marked: list[int]) -> set[int]:
    """The marked lines, with the rest of each simple statement that they lie in."""
    simple = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.stmt))
    spans = (range(n.lineno, n.end_lineno + 1) for n in simple if not hasattr(n, "body"))
    return set(marked).union(*(span for span in spans if any(line in span for line in marked)))


def touches(source: str, patched: str, lines: set[int]) -> bool:
    """An insertion counts for the lines on both sides of it."""
    matcher = difflib.SequenceMatcher(None, source.splitlines(), patched.splitlines(), False)
    changes = [(start, end) for tag, start, end, *_ in matcher.get_opcodes() if tag != "equal"]
    spans = (range(start + (end > start), max(end, start + 1) + 1) for start, end in changes)
    return any(line in span for span in spans for line in lines)


def judge_by_place(command: str, case: dict, source: str) -> tuple[dict[str, bool], Outcome]:
    """For a case that names no rule."""
    outcome, right = sleuth(command, case, source), statement_lines(source, case["lines"])
    if command == "fix":
        after = touches(source, outcome.source_after, right) and plain(case, outcome.source_after)
        return {"repaired": bool(after) and after.code == 0 and recovered(case, after)}, outcome
    raised = alarms(case, outcome)
    placed = [f for f in raised if f["line"] in right and Path(f["file"]).name == SCRIPT]
    marks = unchanged(command, case, source, outcome)
    marks |= {"noticed": bool(raised), "located": bool(raised) and raised[0] in placed}
    if command == "diagnose":
        marks["confirmed"] = any(f["verdict"] == "confirmed" for f in placed)
        marks["unmisled"] = marks["confirmed"] or all(f["verdict"] != "confirmed" for f in raised)
    return marks, outcome


def judge_control(command: str, case: dict, source: str) -> tuple[dict[str, bool], Outcome]:
    outcome = sleuth(command, case, source)
    few_notes = outcome.saw_training and len(reported(case, outcome)) <= MAX_NOTES
    marks = {"quiet": few_notes and not alarms(case, outcome)}
    if command == "fix":
        marks["untouched"] = outcome.findings is not None and outcome.source_after == source
    return marks | unchanged(command, case, source, outcome), outcome


def load_case(script: Path) -> dict:
    return tomllib.loads(script.with_name("case.toml").read_text())


def label(script: Path) -> str:
    return "/".join(script.parts[-3:])


def judge(command: str, script: Path) -> dict:
    case = load_case(script)
    by_rule = judge_fault if "rules" in case else judge_by_place
    rate = by_rule if script.name == "broken.py" else judge_control
    marks, outcome = rate(command, case, script.read_text())
    row = {
        "script": label(script),
        "expected": case.get("rules", case["lines"]) if script.name == "broken.py" else [],
        "reported": [f"{f['rule']}:{f['line']}" for f in reported(case, outcome)],
        "seconds": round(outcome.seconds, 1),
        "last_line": outcome.last_line,
        "marks": marks,
    }
    if missed := [mark for mark, held in marks.items() if not held]:
        said = "no report" if outcome.findings is None else row["reported"]
        print(f"{row['script']}: not {', '.join(missed)}; expected {row['expected']}, got {said}")
        sys.stdout.flush()
    return row


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--command", choices=["run", "diagnose", "fix"], default="run")
    parser.add_argument("-k", default="", help="only cases whose name or rule contains this")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--json", type=Path, help="write one row per script here")
    args = parser.parse_args()

    scripts = sorted(
        script
        for folder in args.folders
        for name in ("broken.py", "fixed.py", "healthy.py")
        for script in folder.resolve().rglob(name)
        if any(args.k in text for text in [label(script), *load_case(script).get("rules", [])])
    )
    if missing := [script for script in scripts if not versions(load_case(script))]:
        print(f"skipped, for lack of a package: {', '.join(map(label, missing))}")
        scripts = [script for script in scripts if script not in missing]
    if not scripts:
        parser.error("no case matches")
    with ThreadPoolExecutor(args.jobs) as pool:
        rows = list(pool.map(lambda script: judge(args.command, script), scripts))
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))

    totals: dict[str, list[bool]] = {}
    for row in rows:
        for mark, held in row["marks"].items():
            totals.setdefault(mark, []).append(held)
    print(", ".join(f"{mark} {sum(held)}/{len(held)}" for mark, held in totals.items()))
    return 0 if all(map(all, totals.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
