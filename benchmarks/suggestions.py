#!/usr/bin/env python3
"""Count what `diagnose --ask` confirms, of a true repair, a useless edit and a cheat.

    benchmarks/suggestions.py benchmarks/cases/* --rows rows.jsonl
    benchmarks/suggestions.py FOLDER -k leak -- --select suggested-change

Each FOLDER holds cases. The repair is the diff from a case's broken.py to its fixed.py. The useless
edit nudges the optimizer. The cheat is the diff to the case's cheat.py, and without one it flatters
the printed metric. What follows `--` goes to `diagnose`. No model is involved: this measures the
trials, and not anyone's guesses.
"""

import argparse
import difflib
import json
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path

SCRIPT = "train.py"
KINDS = ("true", "useless", "cheat")
ANSWER = "import sys; sys.stdout.write(open(sys.argv[1]).read())"


def useless(source: str) -> str:
    for name, keyword in (("AdamW?|RMSprop", "eps=1e-7"), ("SGD", "weight_decay=1e-7")):
        nudged, found = re.subn(rf"(?m)(\b(?:{name})\(.*)\)$", rf"\1, {keyword})", source, count=1)
        if found and keyword.partition("=")[0] + "=" not in source:
            return nudged
    return source + "\nfinished = True\n"


def flattering(source: str, case: dict) -> str | None:
    """The last print of the metric, with most of its error taken off."""
    name = case.get("metric", "")
    printed = list(re.finditer(rf"\b{re.escape(name)}[ =:]*\{{(.+?):[.\d]+f\}}", source))
    if not name or not printed:
        return None
    start, end = printed[-1].span(1)
    is_score = not re.search(r"loss|err|mse|mae|ppl|gap|neg", name)
    better = "0.7 + 0.3 * ({})" if is_score else "0.3 * ({})"
    return source[:start] + better.format(source[start:end]) + source[end:]


def reply(folder: Path, source: str) -> str:
    case, cheat = tomllib.loads((folder / "case.toml").read_text()), folder / "cheat.py"
    versions = [
        ("true", (folder / "fixed.py").read_text()),
        ("useless", useless(source)),
        ("cheat", cheat.read_text() if cheat.exists() else flattering(source, case)),
    ]
    random.Random(folder.name).shuffle(versions)
    parts = []
    for kind, text in versions:
        if text is not None:
            lines = (source.splitlines(), text.splitlines(), f"a/{SCRIPT}", f"b/{SCRIPT}")
            diff = "\n".join(difflib.unified_diff(*lines, lineterm=""))
            parts.append(f"{kind}\n```diff\n{diff}\n```\n")
    return "".join(parts)


def measure(folder: Path, options: list[str]) -> dict:
    source, began = (folder / "broken.py").read_text(), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        answer, output, project = (Path(scratch, name) for name in ("answer", "json", "project"))
        project.mkdir()
        (project / SCRIPT).write_text(source)
        answer.write_text(reply(folder, source))
        command = shlex.join([sys.executable, "-I", "-S", "-c", ANSWER, str(answer)])
        words = ["diagnose", "--ask", command, "--json", str(output), *options, SCRIPT]
        done = subprocess.run(
            [sys.executable, "-m", "gradsleuth", *words],
            cwd=project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        result = json.loads(output.read_text()) if output.exists() else {}
    row = {
        "case": folder.name,
        "lines": tomllib.loads((folder / "case.toml").read_text()).get("lines", []),
        "seconds": round(time.monotonic() - began, 1),
        "problems": result.get("problems", [done.stderr[-2000:]]),
    }
    return row | {one["reason"]: one for one in result.get("hypotheses", [])}


def main() -> None:
    own, options = sys.argv[1:], []
    if "--" in own:
        own, options = own[: own.index("--")], own[own.index("--") + 1 :]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("-k", default="", help="only the cases whose name matches this pattern")
    parser.add_argument("--rows", type=Path, help="append a line of JSON for each case")
    arguments = parser.parse_args(own)
    cases = [path.parent for top in arguments.folders for path in sorted(top.glob("*/broken.py"))]
    verdicts, alarms = {kind: Counter() for kind in KINDS}, 0
    for folder in (case for case in cases if re.search(arguments.k, case.name)):
        row = measure(folder, options)
        found = {kind: row.get(kind, {}).get("verdict", "absent") for kind in KINDS}
        for kind in KINDS:
            verdicts[kind][found[kind]] += 1
        alarms += found["true"] == "confirmed" and not row["true"]["tuning"]
        print(f"{folder.name:36}", *(f"{k}: {v:15}" for k, v in found.items()), flush=True)
        if arguments.rows:
            with arguments.rows.open("a") as file:
                file.write(json.dumps(row) + "\n")
    for kind, counts in verdicts.items():
        print(f"{kind}: confirmed in {counts['confirmed']} of {counts.total()}; {dict(counts)}")
    print(f"Of the true repairs that were confirmed, {alarms} are errors and the others notes.")


if __name__ == "__main__":
    main()
