"""Measure what `gradsleuth run` costs, with default settings and every rule on.

Run: python benchmarks/cost.py [ROW ...] [--seconds 30]   (Linux only)

Runs made one after the other differ by more than what is to be measured. So the processes of one
comparison run at the same time on one core, and CPU time is compared. gradsleuth's figure includes
its own process, from start-up to the printed report.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
PYTHON = [sys.executable]
GRADSLEUTH = [sys.executable, "-m", "gradsleuth"]
WATCHED = [*GRADSLEUTH, "run", "--json", "result.json"]
PEERS = ("torch-audit", "torchmortem")
# Steps that take about a second, from which the length of a run is worked out.
TRIAL_STEPS = {"mlp": 500, "transformer": 30, "cnn": 30}
# Otherwise glibc hands large blocks back and forth, at a cost that depends on the heap's layout.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
MEGABYTE = 1e6


@dataclass(frozen=True)
class Measured:
    # CPU seconds of the command and all that it started.
    cpu: float
    stdout: str
    folder: Path

    @property
    def said(self) -> dict:
        lines = reversed(self.stdout.splitlines())
        return json.loads(next(line for line in lines if line.startswith('{"loop"')))

    @property
    def result(self) -> dict:
        return json.loads((self.folder / "result.json").read_text())


def together(*commands, options, heap=STEADY_HEAP, check=True) -> list[Measured]:
    environment = {**os.environ, **heap, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    started = []
    for command in commands:
        folder = Path(tempfile.mkdtemp(dir=options.scratch))
        with open(folder / "stdout", "w") as stdout, open(folder / "stderr", "w") as stderr:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=stdout, stderr=stderr
            )
        started.append((process, folder))
    measured = []
    for process, folder in started:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if check and process.returncode:
            sys.exit(f"{process.args} failed:\n{(folder / 'stderr').read_text()}")
        cpu = usage.ru_utime + usage.ru_stime
        measured.append(Measured(cpu, (folder / "stdout").read_text(), folder))
    return measured


def workload(launcher, name, steps, *peer):
    return [*launcher, str(HERE / "cost_workloads.py"), name, str(steps), *peer]


def check_watched(watched: Measured, steps: int, plain: Measured | None = None) -> None:
    """A probe that had switched itself off would be cheap."""
    if watched.result["steps"] != steps or watched.result.get("problems"):
        sys.exit(f"the run was not watched to its end:\n{(watched.folder / 'stderr').read_text()}")
    if plain is not None and plain.said["loss"] != watched.said["loss"]:
        sys.exit("the watched run computed another loss")


def steps_for(name, seconds, options) -> int:
    if name not in options.step_seconds:
        (trial,) = together(workload(PYTHON, name, TRIAL_STEPS[name]), options=options)
        options.step_seconds[name] = trial.said["loop"] / TRIAL_STEPS[name]
    return max(round(seconds / options.step_seconds[name]), 1)


def training(name, options) -> Iterator[str]:
    steps = steps_for(name, options.seconds, options)
    commands = (workload(launcher, name, steps) for launcher in (PYTHON, PYTHON, WATCHED))
    plain, control, watched = together(*commands, options=options)
    check_watched(watched, steps, plain)
    yield (
        f"{steps:,} steps of {1e3 * plain.said['loop'] / steps:.2f} ms, {plain.cpu:.1f} s plain: "
        f"gradsleuth {watched.cpu / plain.cpu:.3f}, control {control.cpu / plain.cpu:.3f}"
    )
    yield (
        f"the loop alone: gradsleuth {watched.said['loop'] / plain.said['loop']:.3f}, "
        f"control {control.said['loop'] / plain.said['loop']:.3f}"
    )


def peers(options) -> Iterator[str]:
    installed = [peer for peer in PEERS if find_spec(peer.replace("-", "_"))]
    if not installed:
        yield f"neither {' nor '.join(PEERS)} is installed"
    for name in TRIAL_STEPS if installed else ():
        steps = steps_for(name, options.peer_seconds or options.seconds, options)
        commands = [workload(launcher, name, steps) for launcher in (PYTHON, WATCHED)]
        commands += [workload(PYTHON, name, steps, peer) for peer in installed]
        plain, *others = together(*commands, options=options)
        ratios = (
            f"{tool} {other.said['loop'] / plain.said['loop']:.2f}"
            for tool, other in zip(["gradsleuth", *installed], others, strict=True)
        )
        yield f"{name}, the loop of {steps:,} steps: {', '.join(ratios)}"


def classic(options) -> Iterator[str]:
    ratios, extra = [], []
    for script in sorted((HERE / "cases" / "classic").glob("*/broken.py"))[:: options.every]:
        # Some of them end in the error that they are there to show.
        plain, watched = together(
            [*PYTHON, script], [*WATCHED, script], options=options, check=False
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
        cpu.append(together(command, options=options)[0].cpu)
        wall.append(time.perf_counter() - started)
    return f"{statistics.median(cpu):.3f} s of CPU, {statistics.median(wall):.3f} s by the clock"


def start_up(options) -> Iterator[str]:
    yield timed([*GRADSLEUTH, "--help"], options, 9)


def memory(options) -> Iterator[str]:
    commands = (workload(launcher, "100M", 4) for launcher in (PYTHON, WATCHED))
    # With a fixed low threshold glibc returns each tensor, so the peak is what was in use.
    plain, watched = together(*commands, options=options, heap={"MALLOC_MMAP_THRESHOLD_": "131072"})
    check_watched(watched, 4, plain)
    before, after = plain.said["peak"] / MEGABYTE, watched.said["peak"] / MEGABYTE
    yield f"peak {before:,.0f} MB plain, {after:,.0f} MB watched: {after / before - 1:+.1%}"


def million(options) -> Iterator[str]:
    (watched,) = together(workload(WATCHED, "tiny", options.long_steps), options=options)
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
        plain, watched = together(*commands, options=options)
        check_watched(watched, steps, plain)
        costs.append((watched.cpu - plain.cpu, watched.said["loop"] - plain.said["loop"]))
        yield f"{name}, {steps} steps: {costs[-1][0]:.2f} s more, {costs[-1][1]:.2f} s in the loop"
    (small, small_loop), (large, large_loop) = costs
    yield f"{large / small:.1f} times the cost; {large_loop / small_loop:.1f} in the loop"


ROWS = {
    "transformer": lambda options: training("transformer", options),
    "cnn": lambda options: training("cnn", options),
    "mlp": lambda options: training("mlp", options),
    "peers": peers,
    "classic": classic,
    "help": start_up,
    "memory": memory,
    "million": million,
    "scaling": scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--seconds", type=float, default=30, help="of training in each run")
    parser.add_argument("--peer-seconds", type=float, help="the same for the peers' row")
    parser.add_argument("--every", type=int, default=1, help="take every Nth classic script")
    parser.add_argument("--long-steps", type=int, default=1_000_000)
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row named {', '.join(sorted(unknown))}")
    os.sched_setaffinity(0, {options.core})
    options.step_seconds = {}
    # A wheel's bytecode is compiled when it is installed, and a checkout's is not.
    package = Path(find_spec("gradsleuth").origin).parent
    subprocess.run([*PYTHON, "-m", "compileall", "-q", package], check=True)
    with tempfile.TemporaryDirectory(prefix="gradsleuth-cost-") as options.scratch:
        for row in options.rows or ROWS:
            for line in ROWS[row](options):
                print(f"{row:<12}{line}", flush=True)


if __name__ == "__main__":
    main()
