import os
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest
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


def run_suite(folder, text, *options, **environment):
    """What became of each test, and the text of its failure."""
    (folder / "test_it.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "--strict-markers", "--junitxml=out.xml", *options]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, timeout=280
    )
    assert (folder / "out.xml").exists(), done.stderr
    return {
        case.get("name"): (case[0].tag, case[0].text) if len(case) else ("passed", "")
        for case in ElementTree.parse(folder / "out.xml").iter("testcase")
    }


def assert_the_marker_works(outcomes):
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


def test_the_marker_fails_a_test_on_findings(tmp_path):
    assert_the_marker_works(run_suite(tmp_path, SUITE))


@pytest.mark.slow
@pytest.mark.parametrize(
    # 6.2.5 is the first pytest to run on Python 3.11, and pluggy 1.1 changed hook wrappers.
    "releases",
    ["pytest==6.2.5 pluggy==0.13.1", "pytest==7.0.1 pluggy==1.0.0"],
)
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="these releases predate Python 3.12")
def test_it_does_so_on_an_old_pytest(releases, tmp_path):
    old = tmp_path / "old"
    install = [sys.executable, "-m", "pip", "install", "--target", old, *releases.split()]
    subprocess.run(install, check=True, capture_output=True)
    (suite := tmp_path / "suite").mkdir()
    check = f"\nassert f'pytest=={{pytest.__version__}}' == {releases.split()[0]!r}\n"
    # The other plugins of this environment need a newer pytest.
    alone = {"PYTHONPATH": str(old), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    plugin = "-pgradsleuth.integrations.pytest_plugin"
    assert_the_marker_works(run_suite(suite, SUITE + check, plugin, **alone))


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
