"""Runs a script in this process under `watch()`, which spares the seconds that torch needs."""

import contextlib
import functools
import io
import random
import runpy
import sys
import warnings
from pathlib import Path

import torch

import gradsleuth

SCRIPTS = Path(__file__).parent / "scripts"


def watch_script(path, **options):
    """The finished `watch`, and the exception that the script died of, if any."""
    watch, crash, state = gradsleuth.watch(quiet=True, **options), None, random.getstate()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.enable_grad())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(random.setstate, state)
        sys.path.insert(0, str(SCRIPTS))
        stack.callback(sys.path.remove, str(SCRIPTS))
        try:
            with watch:
                runpy.run_path(str(path), run_name="__main__")
        except Exception as error:
            crash = error
    return watch, crash


@functools.lru_cache(maxsize=1)
def watched_once(path):
    """`watch_script`, for tests that only read the result of a script that they are parametrized
    with. conftest.py runs all the tests of one script in a row, in one process."""
    return watch_script(path)


def marked_lines(path):
    """The lines on which a script accepts its finding."""
    lines = Path(path).read_text().splitlines()
    return [number for number, line in enumerate(lines, 1) if line.endswith("# here")]
