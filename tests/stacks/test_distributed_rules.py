"""Every script in ranks/ runs on two ranks, all in one launch."""

import sys
from pathlib import Path

import pytest
from stacks.two_rank_jobs import launch
from watching import marked_lines

HERE = Path(__file__).parent
SCRIPTS = sorted((HERE / "ranks").glob("*/*.py"))

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")


@pytest.fixture(scope="module")
def result_of(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("ranks"), SCRIPTS)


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
