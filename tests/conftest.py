import gc
import os
import signal
import sys
from pathlib import Path

import pytest

# A background job ignores these, and so would every script that a test starts and then signals.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

# readline exports COLUMNS behind Python's back. Reports would then be wrapped to it, at places that
# depend on the length of the temporary folder's name.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")


@pytest.fixture(autouse=True)
def no_compiler_left_behind():
    """Once a process has compiled anything, the probe no longer looks inside its models."""
    yield
    if "torch._dynamo" in sys.modules:
        import torch

        from gradsleuth.probe.torch_api.internals import compiler_was_used

        if compiler_was_used():
            torch.compiler.reset()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that read one training run in a row, and under xdist in one process."""
    groups = {}
    for item in items:
        groups.setdefault(_training_of(item), []).append(item)
    for name, group in groups.items():
        for item in group:
            item.add_marker(pytest.mark.xdist_group(name))
    items[:] = [item for group in groups.values() for item in group]


def _training_of(item):
    """The script that a test is parametrized with, or else what its fixtures are shared within."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    scripts = (value for value in values if isinstance(value, Path) and value.suffix == ".py")
    shared = item.path.parent if item.path.parent.name == "reports" else item.path
    return str(next(scripts, shared))


def pytest_collection_finish():
    _set_imports_aside()


@pytest.fixture(autouse=True)
def large_imports_set_aside():
    modules = len(sys.modules)
    yield
    if len(sys.modules) > modules + 100:
        _set_imports_aside()


def _set_imports_aside():
    """Each `watch()` and each full collection would walk the million objects that imports make."""
    gc.collect()
    gc.freeze()
