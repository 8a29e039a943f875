"""Runs a script in this process with the experiments on."""

import contextlib
import functools
import io
import runpy
import sys

from watching import SCRIPTS

from gradsleuth.analysis.run import runs_of
from gradsleuth.analysis.store import Store
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.probe.attach import Session
from gradsleuth.trace.plan import Plan

# Long enough that no result depends on how busy the machine is.
PATIENT = 3600.0


def experiment_on(train, seconds=PATIENT, select=()):
    """The judged result of calling `train`, and its run."""
    run = _run_of(train, seconds)
    return judge([run], Config(select=select)), run


def experiment_on_script(path, select=()):
    run = _run_of_script(path)
    return judge([run], Config(select=select)), run


def _run_of(train, seconds):
    store = Store()
    plan = Plan(
        observers=("gradsleuth.experiments.runner:Experimenter",), experiment_seconds=seconds
    )
    session = Session(plan, store.add)
    try:
        train()
    finally:
        session.close("exit")
    (run,) = runs_of([store])
    assert not run.failures
    return run


# conftest.py runs all the tests of one script in a row.
@functools.lru_cache(maxsize=1)
def _run_of_script(path):
    sys.path.insert(0, str(SCRIPTS))
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return _run_of(lambda: runpy.run_path(str(path), run_name="__main__"), PATIENT)
    finally:
        sys.path.remove(str(SCRIPTS))
