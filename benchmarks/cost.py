"""Measure what gradsleuth costs, with default settings and every rule on.

Run: python benchmarks/cost.py [ROW ...] [--quick] [--jobs 2] [--against REVISION]   (Linux only)

A ROW may be a pattern, as in 'step/mlp/*' or 'step/*/plain'. --list shows them all.

Runs made one after the other differ by more than what is to be measured. So the processes of one
comparison take short turns on one core, and CPU time is compared. gradsleuth's figure includes its
own process. The control is the plain script against a second copy of itself.
"""

import argparse
import functools
import itertools
import math
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

import cost_reruns
from cost_processes import (
    GRADSLEUTH,
    MEGABYTE,
    PYTHON,
    STEADY,
    WATCHED,
    Failed,
    check_watched,
    in_turns,
    together,
    workload,
)

STACKS = ("plain", "accumulation", "scaler", "lightning", "trainer", "compile", "ranks", "rmsnorm")
# Some hundredths of a second: long beside a switch of process, short beside the machine's moods.
TURN_STEPS = {"transformer": 1, "cnn": 1, "mlp": 8}
# A step row trains for this many turns. The first half of any row is its warm-up, which leaves one
# doubling of the step count, and so a fair share of whatever is done at powers of two.
TURNS, QUICK_TURNS = 1024, 128
WHOLE_SECONDS = 30
QUICK_EVERY = 6
# The interval's half-width in standard errors, for 95%.
CONFIDENCE = 1.96


def training(model, stack, whole, options) -> Iterator[str]:
    arguments = (model, "--stack", stack, "--turn", TURN_STEPS[model])
    peers = [] if whole and options.quick else options.peers
    commands = [workload(launcher, *arguments) for launcher in (PYTHON, PYTHON, WATCHED)]
    commands += [workload(PYTHON, *arguments, "--peer", peer) for peer in peers]

    def enough(run):
        return run.clocks[-1] >= options.seconds if whole else len(run.clocks) > options.turns

    if stack == "compile":
        # Otherwise all of them would fill the compiler's cache at once, and some get it for free.
        together(workload(PYTHON, model, 1, "--stack", stack), scratch=options.scratch)
    ranks = 2 if stack == "ranks" else 1
    runs = in_turns(*commands, scratch=options.scratch, ranks=ranks, enough=enough)
    plain, control, watched, *others = runs
    turns = len(plain.clocks) - 1
    steps, first = turns * TURN_STEPS[model], turns // 2 * TURN_STEPS[model]
    check_watched(watched, steps, plain)
    tools = {"gradsleuth": watched, **dict(zip(peers, others, strict=True))}
    if whole:
        usual = (plain.cpu + control.cpu) / 2
        ratios = ", ".join(f"{name} {run.cpu / usual:.3f}" for name, run in tools.items())
        yield (
            f"whole run of {steps:,} steps, {usual:.1f} s: {ratios}, "
            f"control {control.cpu / plain.cpu:.3f}"
        )

    def warm(clocks):
        return [end - start for start, end in itertools.pairwise(clocks[turns // 2 :])]

    one, other = warm(plain.clocks), warm(control.clocks)
    usual = [(a + b) / 2 for a, b in zip(one, other, strict=True)]
    ratios = ", ".join(f"{name} {ratio(warm(run.clocks), usual)}" for name, run in tools.items())
    yield (
        f"steps {first + 1:,} to {steps:,}, of {1e3 * sum(usual) / (steps - first):.2f} ms: "
        f"{ratios}, control {ratio(other, one)}; "
        f"our own process is {sum(warm(watched.launcher_clocks)) / sum(usual):.4f} of that"
    )


def ratio(turns, usual) -> str:
    """Of the totals, with its interval from the paired turns; and that of the median turn."""
    pairs, mean = list(zip(turns, usual, strict=True)), sum(turns) / sum(usual)
    error = statistics.stdev(a - mean * b for a, b in pairs) * math.sqrt(len(pairs)) / sum(usual)
    median = statistics.median(a / b for a, b in pairs)
    return f"{mean:.3f} ± {CONFIDENCE * error:.3f} (median {median:.3f})"


def classic(options) -> Iterator[str]:
    ratios, extra = [], []
    for script in cost_reruns.classic_scripts(options.every):
        # Some of them end in the error that they are there to show.
        plain, watched = together(
            [*PYTHON, script], [*WATCHED, script], scratch=options.scratch, check=False
        )
        if watched.result["steps"]:
            ratios.append(watched.cpu / plain.cpu)
            extra.append(watched.cpu - plain.cpu)
    yield (
        f"median of {len(ratios)} scripts {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f}), or {statistics.median(extra):.2f} s more"
    )


def timed(command, options, times) -> str:
    cpu, wall = [], []
    for _ in range(times):
        started = time.perf_counter()
        cpu.append(together(command, scratch=options.scratch)[0].cpu)
        wall.append(time.perf_counter() - started)
    return f"{statistics.median(cpu):.3f} s of CPU, {statistics.median(wall):.3f} s by the clock"


def start_up(options) -> Iterator[str]:
    yield timed([*GRADSLEUTH, "--help"], options, 9)


def memory(options) -> Iterator[str]:
    commands = (workload(launcher, "100M", 4) for launcher in (PYTHON, WATCHED))
    # With a fixed low threshold glibc returns each tensor, so the peak is what was in use.
    plain, watched = together(
        *commands, scratch=options.scratch, variables={"MALLOC_MMAP_THRESHOLD_": "131072"}
    )
    check_watched(watched, 4, plain)
    before, after = plain.said["peak"] / MEGABYTE, watched.said["peak"] / MEGABYTE
    yield f"peak {before:,.0f} MB plain, {after:,.0f} MB watched: {after / before - 1:+.1%}"


def million(options) -> Iterator[str]:
    (watched,) = together(workload(WATCHED, "tiny", options.long_steps), scratch=options.scratch)
    check_watched(watched, options.long_steps)
    resident = " ".join(f"{size / MEGABYTE:.1f}" for size in watched.said["resident"])
    (run,) = (watched.folder / ".gradsleuth").glob("*/run.json")
    size = sum(path.stat().st_size for path in run.parent.iterdir())
    yield f"{options.long_steps:,} steps; resident MB after each tenth: {resident}"
    yield f"saved run {size / MEGABYTE:.2f} MB"
    yield f"report {timed([*GRADSLEUTH, 'report', run.parent], options, 3)}"


def scaling(options) -> Iterator[str]:
    steps, costs = 30, []
    for name in ("50-layers", "500-layers"):
        commands = (workload(launcher, name, steps) for launcher in (PYTHON, WATCHED))
        plain, watched = together(*commands, scratch=options.scratch)
        check_watched(watched, steps, plain)
        costs.append((watched.cpu - plain.cpu, watched.said["loop"] - plain.said["loop"]))
        yield f"{name}, {steps} steps: {costs[-1][0]:.2f} s more, {costs[-1][1]:.2f} s in the loop"
    (small, small_loop), (large, large_loop) = costs
    yield f"{large / small:.1f} times the cost; {large_loop / small_loop:.1f} in the loop"


# These compare CPU time on one core, so several can run side by side.
ON_ONE_CORE = {
    **{
        f"{kind}/{model}/{stack}": functools.partial(training, model, stack, kind == "whole")
        for kind, stack, model in itertools.product(("whole", "step"), STACKS, TURN_STEPS)
    },
    "classic": classic,
    "help": start_up,
    "memory": memory,
    "million": million,
    "scaling": scaling,
}
ON_ALL_CORES = {"trial": cost_reruns.trial, "diagnose": cost_reruns.diagnose}
ROWS = ON_ONE_CORE | ON_ALL_CORES
QUICK = ("whole/*/plain", "step/*", "trial", "diagnose")
USUAL = (*QUICK, "classic", "help", "memory", "million", "scaling")


def measured(row, options) -> bool:
    try:
        lines, done = list(ROWS[row](options)), True
    except Failed as failure:
        lines, done = [f"FAILED: {failure}"], False
    print("".join(f"{row:<31}{line}\n" for line in lines), end="", flush=True)
    return done


def parsed_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", metavar="ROW")
    parser.add_argument("--list", action="version", version=" ".join(ROWS), help="show the rows")
    parser.add_argument("--quick", action="store_true", help="shorter rows, and fewer by default")
    parser.add_argument("--jobs", type=int, default=1, help="rows at a time, each on its own core")
    parser.add_argument("--against", metavar="REVISION", help="time its `diagnose` too")
    parser.add_argument("--peers", nargs="*", default=["torch-audit"], help="or torchmortem")
    parser.add_argument("--turns", type=int, help=f"of a step row: {TURNS}, or {QUICK_TURNS}")
    parser.add_argument("--seconds", type=float, default=WHOLE_SECONDS, help="of a whole run")
    parser.add_argument("--every", type=int, help="take every Nth classic script")
    parser.add_argument("--long-steps", type=int, default=1_000_000)
    options = parser.parse_args()
    options.turns = options.turns or (QUICK_TURNS if options.quick else TURNS)
    options.every = options.every or (QUICK_EVERY if options.quick else 1)
    patterns = options.patterns or (QUICK if options.quick else USUAL)
    for pattern in patterns:
        if not any(fnmatch(row, pattern) for row in ROWS):
            parser.error(f"no row is named {pattern}: see --list")
    for peer in options.peers:
        if find_spec(peer.replace("-", "_")) is None:
            parser.error(f"{peer} is not installed: pip install it, or give --peers with no name")
    options.rows = [row for row in ROWS if any(fnmatch(row, pattern) for pattern in patterns)]
    return options


def main() -> None:
    options = parsed_options()
    os.environ.update(STEADY)
    # A wheel's bytecode is compiled when it is installed, and a checkout's is not.
    package = Path(find_spec("gradsleuth").origin).parent
    subprocess.run([*PYTHON, "-m", "compileall", "-q", package], check=True)
    cores = queue.SimpleQueue()
    for core in sorted(os.sched_getaffinity(0), reverse=True):
        cores.put(core)
    # On Linux this binds the calling thread alone, and all that it starts.
    pool = ThreadPoolExecutor(
        min(options.jobs, cores.qsize()), initializer=lambda: os.sched_setaffinity(0, {cores.get()})
    )
    measure = functools.partial(measured, options=options)
    with tempfile.TemporaryDirectory(prefix="gradsleuth-cost-") as options.scratch, pool:
        done = list(pool.map(measure, [row for row in options.rows if row in ON_ONE_CORE]))
        done += [measure(row) for row in options.rows if row in ON_ALL_CORES]
    sys.exit(not all(done))


if __name__ == "__main__":
    main()
