"""Copies of a correct program, each with one change."""

import contextlib
import io
import runpy
import sys
import warnings

from launching import PROGRAMS
from watching import SCRIPTS

import gradsleuth
from gradsleuth.judge.apply import BUG


def planted(folder, program, changes=None):
    text = (PROGRAMS / program).read_text()
    for old, new in (changes or {}).items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    (path := folder / "train.py").write_text(text)
    return path


def source_line(path, number):
    return path.read_text().splitlines()[number - 1]


def last_output(path):
    """Run a script in this process, in its own folder."""
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.chdir(path.parent))
        sys.path.insert(0, str(SCRIPTS))
        stack.callback(sys.path.remove, str(SCRIPTS))
        runpy.run_path(str(path), run_name="__main__")
    return output.getvalue().splitlines()[-1]


def watched(path):
    """The result of watching a script, which must have gone well for us, and its last output."""
    with gradsleuth.watch(quiet=True) as watch:
        output = last_output(path)
    result = watch._finished
    assert not result.problems
    assert not [check for check in result.checks.values() if BUG in check.reason]
    return result, output
