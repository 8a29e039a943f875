"""The rows of cost.py for a trial and for `diagnose`. They go by the clock, and use every core."""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from cost_processes import GRADSLEUTH, HERE, PYTHON, Failed, finish, new_folder, start

TRIALS = 5
MLP = """\
import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(3000, 64)
y = (x @ torch.randn(64, 10)).argmax(1)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters(), lr={rate})
for epoch in range(5):
    for rows in torch.randperm(2560).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        print("val_acc", (model(x[2560:]).argmax(1) == y[2560:]).float().mean().item())
"""


def classic_scripts(every: int) -> list[Path]:
    return sorted((HERE / "cases" / "classic").glob("*/broken.py"))[::every]


def trial(options) -> Iterator[str]:
    from gradsleuth.judge.config import Config
    from gradsleuth.rerun.execution import Change
    from gradsleuth.rerun.executor import Executor
    from gradsleuth.sandbox.confine import why_unconfined

    folder = new_folder(options.scratch)
    (script := folder / "train.py").write_text(MLP.format(rate=0.01))
    limits = {"steps": 200, "budget": 3600, "confined": why_unconfined() is None}
    trials, plain = [], []
    with contextlib.chdir(folder), Executor([script.name], Config(), **limits) as executor:
        executor.execute()
        for number in range(1, TRIALS + 1):
            edit = Change("another rate", {str(script): MLP.format(rate=number / 1000).encode()})
            started = time.perf_counter()
            if executor.execute(edit).result.steps != 200:
                raise Failed("a trial did not take its 200 steps")
            trials.append(time.perf_counter() - started)
            plain.append(_seconds([*PYTHON, script], new_folder(options.scratch))[0])
    ours, theirs = statistics.median(trials), statistics.median(plain)
    yield (
        f"{ours:.2f} s ({min(trials):.2f} to {max(trials):.2f}): {ours / theirs:.2f} of the "
        f"{theirs:.2f} s that plain Python takes for the script"
    )


def diagnose(options) -> Iterator[str]:
    versions = {"this tree": {}}
    if options.against:
        versions[options.against] = {"PYTHONPATH": str(_source_at(options.against, options))}
    seconds, confirmed = {name: [] for name in versions}, dict.fromkeys(versions, 0)
    command = [*GRADSLEUTH, "diagnose", "--allow-unconfined", "--json", "result.json", "train.py"]
    for script in classic_scripts(options.every):
        for name, variables in versions.items():
            folder = new_folder(options.scratch)
            (folder / "train.py").write_bytes(script.read_bytes())
            taken, run = _seconds(command, folder, variables)
            seconds[name].append(taken)
            # To give up early would be quick too.
            confirmed[name] += any(f["verdict"] == "confirmed" for f in run.result["findings"])
    for name, times in seconds.items():
        yield (
            f"{name}: median of {len(times)} scripts {statistics.median(times):.1f} s "
            f"({min(times):.1f} to {max(times):.1f}); {confirmed[name]} with a confirmed finding"
        )
    if options.against:
        now, then = map(statistics.median, seconds.values())
        yield f"{now / then:.2f} of the time at {options.against}"


def _seconds(command, folder, variables=None):
    started = time.perf_counter()
    # Some scripts end in the error that they are there to show.
    (run,) = finish([start(command, folder, variables or {})], check=False)
    return time.perf_counter() - started, run


def _source_at(revision: str, options) -> Path:
    folder = new_folder(options.scratch)
    archive = subprocess.check_output(["git", "archive", revision, "src"], cwd=HERE.parent)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    subprocess.run([*PYTHON, "-m", "compileall", "-q", folder], check=True)
    return folder / "src"
