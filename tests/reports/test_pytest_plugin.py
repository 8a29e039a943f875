import subprocess
import sys
import textwrap
from xml.etree import ElementTree

from reporting import HEALTHY, MODEL, SETUP, STALE_LOOP

SUITE = f"""
import pytest
import torch

backward = torch.Tensor.backward

def healthy():
{textwrap.indent(HEALTHY, "    ")}
@pytest.fixture
def parts():
{textwrap.indent(SETUP + MODEL, "    ")}
    return x, y, model, optimizer

def broken(x, y, model, optimizer):
    from torch import nn
{textwrap.indent(STALE_LOOP, "    ")}
@pytest.mark.gradsleuth
def test_healthy():
    healthy()

@pytest.mark.gradsleuth
def test_broken(parts):
    broken(*parts)

@pytest.mark.gradsleuth(ignore=["missing-zero-grad"])
def test_ignored(parts):
    broken(*parts)

@pytest.mark.gradsleuth
def test_own_failure(parts):
    broken(*parts)
    assert 1 == 2

@pytest.mark.gradsleuth
def test_no_training():
    pass

@pytest.mark.gradsleuth
def test_skipped():
    pytest.skip()

@pytest.mark.gradsleuth(fail_on="eror")
def test_misspelt_level():
    healthy()

@pytest.mark.gradsleuth(ignored=[])
def test_misspelt_option():
    healthy()

def test_unmarked(parts):
    assert torch.Tensor.backward is backward
    broken(*parts)
"""


def run_suite(folder, text):
    """What became of each test, and the text of its failure."""
    (folder / "test_it.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "--strict-markers", "--junitxml=out.xml"]
    subprocess.run(command, cwd=folder, capture_output=True, timeout=280)
    return {
        case.get("name"): (case[0].tag, case[0].text) if len(case) else ("passed", "")
        for case in ElementTree.parse(folder / "out.xml").iter("testcase")
    }


def test_the_marker_fails_a_test_on_findings(tmp_path):
    outcomes = run_suite(tmp_path, SUITE)
    expected = {
        "test_healthy": ("passed", ""),
        "test_broken": ("failure", "error[missing-zero-grad]"),
        "test_ignored": ("passed", ""),
        "test_own_failure": ("failure", "assert 1 == 2"),
        "test_no_training": ("failure", "No training was seen"),
        "test_skipped": ("skipped", ""),
        "test_misspelt_level": ("failure", "not 'eror'"),
        "test_misspelt_option": ("failure", "ignored"),
        "test_unmarked": ("passed", ""),
    }
    for name, (outcome, words) in expected.items():
        assert outcomes[name][0] == outcome and words in outcomes[name][1], (name, outcomes[name])
    assert "--> test_it.py:" in outcomes["test_broken"][1]


def test_a_suite_without_the_marker_loads_nothing_but_the_plugin(tmp_path):
    suite = """
import sys

def test_it():
    loaded = {name for name in sys.modules if name.startswith(("gradsleuth", "torch", "msgspec"))}
    assert loaded == {
        "gradsleuth", "gradsleuth.integrations", "gradsleuth.integrations.pytest_plugin"
    }
"""
    assert run_suite(tmp_path, suite) == {"test_it": ("passed", "")}
