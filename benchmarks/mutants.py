"""Plant mistakes in correct scripts, rewrite others harmlessly, and score gradsleuth on both.

    python benchmarks/mutants.py                          the sample that docs/accuracy.md reports
    python benchmarks/mutants.py --seed 7                 another sample
    python benchmarks/mutants.py --sample 9999 --rewrites 9999         everything
    python benchmarks/mutants.py -k no-eval/ -k zero-init/              by part of the name
    python benchmarks/mutants.py -k no-step/wine-lab --show             print, and do not run

It forks, so it needs Linux or macOS. docs/accuracy.md defines the figures.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

from mutation import draw, execution
from mutation.rewrites import REWRITES

TARGETS = {"found": 0.95, "line": 0.90, "quiet": 1.0, "unchanged": 1.0}


def marks(variant: draw.Variant, outcome: execution.Outcome, jobs: int) -> dict[str, bool]:
    alarms = [
        finding
        for finding in outcome.findings
        if finding["severity"] != "note" and finding["rule"] not in variant.case.tolerated
    ]
    if variant.rules:
        hits = [finding for finding in alarms if finding["rule"] in variant.rules]
        held = {
            "found": bool(hits),
            "line": any(finding["line"] in variant.lines for finding in hits),
            "alone": bool(hits) and len(hits) == len(alarms),
        }
    else:
        held = {"quiet": outcome.steps > 0 and not outcome.crash and not alarms}
    if variant.rules or variant.kind in REWRITES:
        # For a rewrite this also shows that it kept the original's meaning.
        (alone,) = execution.plain([variant.source if variant.rules else variant.case.source], jobs)
        held["unchanged"] = (alone.stdout, alone.crash) == (outcome.stdout, outcome.crash)
    return held


def score(variants: list[draw.Variant], jobs: int) -> list[dict]:
    rows = []
    outcomes = execution.watched([variant.source for variant in variants], jobs)
    for variant, outcome in zip(variants, outcomes, strict=True):
        row = {"name": variant.name, "kind": variant.kind, "marks": marks(variant, outcome, jobs)}
        rows.append(row | {"lines": sorted(variant.lines), "findings": outcome.findings})
        if missed := [mark for mark, held in row["marks"].items() if not held]:
            said = [f"{f['rule']}:{f['line']} ({f['severity']})" for f in outcome.findings]
            print(f"{variant.name}: not {', '.join(missed)}; got {said}", flush=True)
    return rows


def tally(rows: list[dict]) -> dict[str, list[bool]]:
    totals = defaultdict(list)
    for row in rows:
        for mark, held in row["marks"].items():
            totals[mark].append(held)
    return totals


def summary(rows: list[dict]) -> str:
    return ", ".join(f"{mark} {sum(held)}/{len(held)}" for mark, held in tally(rows).items())


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-k", action="append", help="only names that contain this; repeatable")
    parser.add_argument("--sample", type=int, default=420, metavar="N", help="mutants to score")
    parser.add_argument("--rewrites", type=int, default=100, metavar="N", help="rewrites to score")
    parser.add_argument("--seed", type=int, default=0, help="decides which are drawn")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print the scripts instead")
    parser.add_argument("--json", type=Path, help="write one row per script here")
    args = parser.parse_args()
    if args.jobs < 1 or min(args.sample, args.rewrites) < 0:
        parser.error("--jobs must be at least 1, and --sample and --rewrites at least 0")
    return args


def main() -> int:
    args = arguments()
    cases = draw.cases()
    mutants, rewrites = (
        draw.in_turns((v for v in made if any(k in v.name for k in args.k or [""])), args.seed)
        for made in (draw.mutants(cases), draw.rewrites(cases))
    )
    if not mutants and not rewrites:
        sys.exit("no mutant or rewrite has such a name")
    if args.show:
        for variant in [*mutants[: args.sample], *rewrites[: args.rewrites]]:
            print(f"{variant.source}# {variant.name}: {variant.rules} {sorted(variant.lines)}\n")
        return 0

    execution.preload()
    rows, left_out = score(rewrites[: args.rewrites], args.jobs), []
    for batch in draw.effective(mutants, args.sample, args.jobs, left_out.append):
        rows += score(batch, args.jobs)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    for kind in dict.fromkeys(row["kind"] for row in rows):
        print(f"{kind:30}{summary([row for row in rows if row['kind'] == kind])}")
    print(f"{len(left_out)} mutants were left out, for changing too little or for crashing")
    print(summary(rows))
    totals = tally(rows)
    return int(any(sum(totals[m]) < share * len(totals[m]) for m, share in TARGETS.items()))


if __name__ == "__main__":
    sys.exit(main())
