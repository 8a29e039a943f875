"""The experiments and the value trace on two ranks. The jobs of one fixture share a launch."""

import sys

import pytest
from stacks.two_rank_jobs import SCHEMES, WRONG_BACKWARD, changed, launch

from gradsleuth.trace.experiments import Overfit, RateSweep

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")


def diagnosed(folder, sources):
    """Returns the function that gives a job's result and its marked lines."""
    scripts = {name: folder / f"job_{index}.py" for index, name in enumerate(sources)}
    for name, script in scripts.items():
        script.write_text(sources[name])
    result_of = launch(folder, scripts.values(), "--diagnose")

    def outcome(name):
        lines = enumerate(sources[name].splitlines(), 1)
        return result_of(scripts[name]), [n for n, line in lines if line.endswith("# here")]

    return outcome


def test_a_wrong_backward_is_confirmed_on_both_ranks_under_ddp_and_fsdp2(tmp_path):
    short = {"range(4)": "range(1)"}
    jobs = {name: changed(scheme, WRONG_BACKWARD, short) for name, scheme in SCHEMES.items()}
    outcomes = list(map(diagnosed(tmp_path, jobs), jobs))
    for result, marked in outcomes:
        (finding,) = result.findings
        assert (finding.rule, finding.verdict) == ("wrong-gradient", "confirmed")
        assert [finding.line] == marked and finding.ranks == (0, 1)
    # Both schemes compute the same, so a sharded step's tape must give what a whole one's does.
    for whole, sharded in zip(*(result.runs for result, _ in outcomes), strict=True):
        assert whole.all(Overfit)[0].summary == sharded.all(Overfit)[0].summary
        assert whole.all(Overfit)[0].passed
        losses = [[t.train_loss for t in run.all(RateSweep)[0].trials] for run in (whole, sharded)]
        assert losses[0] and losses[0][:2] == pytest.approx(losses[1][:2], rel=1e-3)
