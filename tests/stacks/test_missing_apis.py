"""A private API that a later torch has dropped costs the checks that need it, and never the run."""

import pytest
import torch
from planting import last_output, planted

import gradsleuth
from gradsleuth.probe.torch_api import internals

SHORT_AND_WRONG = {"range(25)": "range(2)", "400": "32", "optimizer.zero_grad()": "pass"}


class Without:
    """`torch._C` as the probe sees it. torch itself still has what it needs."""

    def __init__(self, gone):
        self.gone = gone

    def __getattr__(self, name):
        if name == self.gone:
            raise AttributeError(f"module 'torch._C' has no attribute {name!r}")
        return getattr(torch._C, name)


def gone(*args):
    raise AttributeError("it has been removed")


def watch_unharmed(folder):
    script = planted(folder, "device_loop.py", SHORT_AND_WRONG)
    with gradsleuth.watch(quiet=True) as watch:
        output = last_output(script)
    assert output == last_output(script)
    assert not torch._C._len_torch_function_stack()
    problems = watch._finished.problems
    assert problems and all("The training was not affected" in problem for problem in problems)
    return watch


@pytest.mark.parametrize(
    "name", ["_autograd", "_push_on_torch_function_stack", "_len_torch_function_stack"]
)
def test_without_a_binding_the_loop_is_still_checked(name, tmp_path, monkeypatch):
    monkeypatch.setattr(internals, "_C", Without(name))
    watch = watch_unharmed(tmp_path)
    assert [finding.rule for finding in watch.findings] == ["missing-zero-grad"]
    assert watch.checks["detached-graph"] == "skipped"


@pytest.mark.parametrize(
    ("seam", "lost"),
    [
        ("loader_iterator", "slow-transfer"),
        ("norms", "update-lost-to-rounding"),
        ("sequence_nr", "double-softmax"),
        ("lasting_node", "graph-retained"),
        ("saved_number", "non-finite"),
    ],
)
def test_without_a_seam_only_its_checks_are_skipped(seam, lost, tmp_path, monkeypatch):
    monkeypatch.setattr(internals, seam, gone)
    watch = watch_unharmed(tmp_path)
    assert [finding.rule for finding in watch.findings] == ["missing-zero-grad"]
    assert watch.checks[lost] == "skipped"


def test_without_version_counters_nothing_is_guessed(tmp_path, monkeypatch):
    with gradsleuth.watch(quiet=True) as watch:
        monkeypatch.setattr(internals, "version", gone)
        last_output(planted(tmp_path, "device_loop.py", SHORT_AND_WRONG))
    assert (watch.checks["missing-zero-grad"], watch.steps) == ("skipped", 32)
    assert watch.checks["double-softmax"] == "passed"
