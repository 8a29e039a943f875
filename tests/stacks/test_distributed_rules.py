"""Every script in ranks/ runs on two ranks, all in one launch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from watching import marked_lines

from gradsleuth.analysis.folder import Traces
from gradsleuth.judge.apply import BUG, judge
from gradsleuth.judge.config import Config

HERE = Path(__file__).parent
SCRIPTS = sorted((HERE / "ranks").glob("*/*.py"))

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")


@pytest.fixture(scope="module")
def result_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, HERE / "two_ranks.py", folder, *SCRIPTS]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr

    def result(script):
        traces = Traces(folder / script.parent.name / script.stem)
        traces.read()
        found = judge(traces.runs(), Config())
        assert [run.progress.rank for run in found.runs] == [0, 1]
        assert found.steps and not found.problems
        assert not [check for check in found.checks.values() if BUG in check.reason]
        return found

    return result


def scripts(kind):
    chosen = [script for script in SCRIPTS if script.name.startswith(kind)]
    return pytest.mark.parametrize("script", chosen, ids=lambda s: f"{s.parent.name}/{s.stem}")


@scripts("fires")
def test_fires_alone_on_the_marked_line(script, result_of):
    (finding,) = result_of(script).findings
    assert finding.rule == script.parent.name
    assert finding.line in marked_lines(script)
    assert finding.ranks == (0, 1)


@scripts("quiet")
def test_is_silent_on_a_look_alike(script, result_of):
    assert result_of(script).findings == ()
