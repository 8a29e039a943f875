"""Runs scripts, plain or watched, each in a fork of one process that has imported torch."""

import contextlib
import gc
import hashlib
import importlib
import io
import json
import multiprocessing
import os
import pkgutil
import runpy
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

SCRIPT = "train.py"
PLAIN_CACHE = Path(tempfile.gettempdir()) / "gradsleuth-mutants-cache"
# Every script takes a few seconds at most, but a mutant can loop for ever.
CPU_LIMIT_S = 30
_STACK = f"{sys.version}{version('torch')}{version('scikit-learn')}"
_PRELOADED = ("torch._dynamo", "sklearn.datasets", "sklearn.metrics", "sklearn.model_selection")


@dataclass(frozen=True)
class Outcome:
    stdout: str = ""
    crash: str = ""
    seconds: float = 0.0
    steps: int = 0
    findings: list[dict] = field(default_factory=list)


def preload() -> None:
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    ours = ["gradsleuth.integrations.watch"]
    for part in ("gradsleuth.probe.observers", "gradsleuth.probe.hooks"):
        modules = pkgutil.iter_modules(importlib.import_module(part).__path__, f"{part}.")
        ours += [module.name for module in modules]
    for name in (*_PRELOADED, *ours):
        importlib.import_module(name)
    importlib.import_module("gradsleuth.rules.catalogue").catalogue()
    gc.freeze()


def plain(sources: list[str], jobs: int) -> list[Outcome]:
    """What each source prints with no tool attached, remembered from one run to the next."""
    PLAIN_CACHE.mkdir(exist_ok=True)
    paths = {s: PLAIN_CACHE / hashlib.sha256(f"{_STACK}{s}".encode()).hexdigest() for s in sources}
    new = [source for source, path in paths.items() if not path.exists()]
    for source, outcome in zip(new, _forked(new, jobs, watch=False), strict=True):
        paths[source].write_text(json.dumps(asdict(outcome)))
    return [Outcome(**json.loads(paths[source].read_text())) for source in sources]


def watched(sources: list[str], jobs: int) -> Iterator[Outcome]:
    return _forked(sources, jobs, watch=True)


def _forked(sources: Iterable[str], jobs: int, watch: bool) -> Iterator[Outcome]:
    # Not a pool: its workers are reused, and a script's DataLoader may start processes of its own.
    context, running = multiprocessing.get_context("fork"), []
    for source in sources:
        folder = tempfile.TemporaryDirectory()
        Path(folder.name, SCRIPT).write_bytes(source.encode())
        child = context.Process(target=_child, args=(Path(folder.name), watch))
        child.start()
        running.append((child, folder))
        if len(running) == jobs:
            yield _collect(*running.pop(0))
    for child, folder in running:
        yield _collect(child, folder)


def _collect(child, folder: tempfile.TemporaryDirectory) -> Outcome:
    child.join()
    with folder:
        answer = Path(folder.name, "outcome.json")
        if not answer.exists():
            return Outcome(crash=f"the process ended with status {child.exitcode}")
        return Outcome(**json.loads(answer.read_text()))


def _child(folder: Path, watch: bool) -> None:
    import resource

    import gradsleuth

    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_S, CPU_LIMIT_S))
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    sys.argv = [SCRIPT]
    block = gradsleuth.watch(quiet=True) if watch else contextlib.nullcontext()
    stdout, crash, started = io.StringIO(), "", time.process_time()
    try:
        with contextlib.redirect_stdout(stdout), block:
            runpy.run_path(str(folder / SCRIPT), run_name="__main__")
    except SystemExit as error:
        crash = f"SystemExit: {error.code}" if error.code else ""
    except Exception as error:
        crash = f"{type(error).__name__}: {error}"
    outcome = Outcome(
        stdout.getvalue(),
        crash,
        time.process_time() - started,
        block.steps if watch else 0,
        [_summary(finding) for finding in block.findings] if watch else [],
    )
    (folder / "outcome.json").write_text(json.dumps(asdict(outcome)))


def _summary(finding) -> dict:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "line": finding.line if Path(finding.file or "").name == SCRIPT else None,
        "seen": finding.seen,
    }
