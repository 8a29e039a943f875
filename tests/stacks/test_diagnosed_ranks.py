"""The experiments and the value trace on two ranks. The jobs of one fixture share a launch."""

import difflib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from stacks.two_rank_jobs import (
    FSDP2,
    MISALIGNED,
    SCHEMES,
    WRONG_BACKWARD,
    changed,
    launch,
    self_starting,
)

from gradsleuth.judge.apply import code_of
from gradsleuth.rules.flow.leads import POSSIBLE
from gradsleuth.rules.remedies import propose
from gradsleuth.source.project import Project
from gradsleuth.trace.experiments import GradientCheck, LabelAudit, Overfit, RateSweep
from gradsleuth.trace.measures import Evaluation

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")

SHORT = {"range(4)": "range(1)"}
UNGATHERED = {
    "    dist.all_reduce(correct)\n    dist.all_reduce(total)\n": "",
    "total.item()": "total.item()  # here",
}
# Some of rank 1's held-out rows cannot be told, so the ranks' figures lie far apart.
UNLIKE = {"data, held_out =": "x_val[1:160:2] = torch.randn(80, 16)\ndata, held_out ="}
ONE_SCHEDULER = {"    scheduler.step()": "    if rank == 0:\n        scheduler.step()  # here"}
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 0.1)"
STEP = "        optimizer.step()"
TALKATIVE = """\
class Talkative(torch.optim.Adam):
    def step(self):
        super().step()
        dist.all_reduce(torch.zeros(1))


optimizer = Talkative("""
TENSOR_PARALLEL = """\
plan = {"first": parallel.ColwiseParallel(), "second": parallel.RowwiseParallel()}
model = parallel.parallelize_module(net, init_device_mesh("cpu", (2,)), plan)"""
EXPERIMENTED = {
    **{f"correct {name}": changed(scheme) for name, scheme in SCHEMES.items()},
    **{f"misaligned {name}": changed(scheme, MISALIGNED) for name, scheme in SCHEMES.items()},
    "misaligned on one": changed(
        {"data, held_out =": "if rank == 1:\n    y_train = y_train.roll(1)\ndata, held_out ="}
    ),
    "talkative optimizer": changed(SHORT, {"optimizer = torch.optim.Adam(": TALKATIVE}),
    "talkative step": changed(
        SHORT,
        {
            "loss = F.cross_entropy(model(x), y)": "out = model(x)\n"
            "        centre = out.detach().mean()\n"
            "        dist.all_reduce(centre)\n"
            "        loss = F.cross_entropy(out - centre, y)"
        },
    ),
    "tensor parallel": changed(
        SHORT,
        {
            "net = Net()": "from torch.distributed.tensor import parallel\nnet = Net()",
            "model = DistributedDataParallel(net)": TENSOR_PARALLEL,
            "DistributedSampler(data)": "DistributedSampler(data, 1, 0)",
            "shuffle=False": "1, 0, shuffle=False",
        },
    ),
    "sharded teacher": changed(
        WRONG_BACKWARD,
        SHORT,
        {
            "net = Net()": "teacher, net = Net(), Net()\n"
            'fully_shard(teacher.first, mesh=init_device_mesh("cpu", (2,)))',
            "loss = F.cross_entropy(model(x), y)": "with torch.no_grad():\n"
            "            hint = teacher.first(x)[:, :4]\n"
            "        loss = F.cross_entropy(model(x) + 0.1 * hint, y)",
        },
    ),
    "frozen, mixed and clipped": changed(
        FSDP2,
        WRONG_BACKWARD,
        SHORT,
        {
            "net = Net()": "net = Net()\nnet.second.requires_grad_(False)",
            "(2,))}": '(2,)), "mp_policy": MixedPrecisionPolicy(torch.bfloat16)}',
            "zero_grad()": "zero_grad(set_to_none=False)",
            STEP: f"        {CLIP}\n{STEP}",
        },
    ),
}
TRACED = {
    **{f"one scheduler {name}": changed(scheme, ONE_SCHEDULER) for name, scheme in SCHEMES.items()},
    "one clips": changed({STEP: f"        if rank == 1:\n            {CLIP}  # here\n{STEP}"}),
    "ungathered": changed(UNGATHERED),
    "ungathered, unlike": changed(UNGATHERED, UNLIKE),
    "diluted": changed(UNGATHERED, {"total.item()": "len(held_out)"}),
    "half gathered": changed({"\n    dist.all_reduce(total)": "  # here"}),
    "gathered, unlike": changed(UNLIKE),
    "named rank": changed(UNGATHERED, {'f"val_acc': 'f"rank {rank}: val_acc'}),
    "same rows": changed(UNGATHERED, {", sampler=DistributedSampler(held_out, shuffle=False)": ""}),
}


def diagnosed(folder, sources, plan="experiment"):
    """Returns the function that gives a job's result and its marked lines."""
    scripts = {name: folder / f"job_{index}.py" for index, name in enumerate(sources)}
    for name, script in scripts.items():
        script.write_text(sources[name])
    result_of = launch(folder, scripts.values(), plan)

    def outcome(name):
        lines = enumerate(sources[name].splitlines(), 1)
        return result_of(scripts[name]), [n for n, line in lines if line.endswith("# here")]

    return outcome


def test_a_wrong_backward_is_confirmed_on_both_ranks_under_ddp_and_fsdp2(tmp_path):
    jobs = {name: changed(scheme, WRONG_BACKWARD, SHORT) for name, scheme in SCHEMES.items()}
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


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return diagnosed(tmp_path_factory.mktemp("experimented"), EXPERIMENTED)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    return diagnosed(tmp_path_factory.mktemp("traced"), TRACED, "trace")


def named(result, rule):
    (finding,) = (finding for finding in result.findings if finding.rule == rule)
    return finding


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gathered, unlike", "named rank", "same rows"])
def test_a_figure_that_is_gathered_or_need_not_be_is_quiet(name, traced):
    result, _ = traced(name)
    assert result.findings == ()
    assert {result.checks[r].status for r in ("figure-not-gathered", "wrong-figure")} == {"passed"}


@pytest.mark.slow
def test_hits_that_are_gathered_without_their_count_are_named(traced):
    result, marked = traced("half gathered")
    (finding,) = result.findings
    assert (finding.message, [finding.line]) == ("`val_acc` is a sum over the ranks", marked)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_correct_job_is_quiet(scheme, outcome):
    result, _ = outcome(f"correct {scheme}")
    assert result.findings == ()
    assert not [lead for lead in result.leads if lead.likelihood >= POSSIBLE]
    for rule in ("wrong-gradient", "labels-misaligned", "cannot-overfit", "wrong-figure"):
        assert result.checks[rule].status == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SCHEMES)
def test_misaligned_labels_are_confirmed(scheme, outcome):
    result, marked = outcome(f"misaligned {scheme}")
    finding = named(result, "labels-misaligned")
    assert (finding.verdict, finding.ranks, [finding.line]) == ("confirmed", (0, 1), marked)


@pytest.mark.slow
def test_a_fault_of_one_rank_names_that_rank(outcome):
    result, _ = outcome("misaligned on one")
    finding = named(result, "labels-misaligned")
    assert finding.ranks == (1,) and result.run_of(finding) is result.runs[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rank"), [("one scheduler ddp", 0), ("one scheduler fsdp2", 0), ("one clips", 1)]
)
def test_the_statement_that_one_rank_alone_runs_is_marked(name, rank, traced):
    result, marked = traced(name)
    finding, run = result.findings[0], result.main_run
    assert (finding.rule, [finding.line]) == ("ranks-diverged", marked)
    assert finding.span.label == f"rank {rank} runs this, and rank {1 - rank} never does"
    (text,) = next(propose(finding, run, Project(code_of(run)))).texts.values()
    assert text.count("if rank") == TRACED[name].count("if rank") - 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "severity"),
    [("ungathered", "note"), ("ungathered, unlike", "warning"), ("diluted", "error")],
)
def test_a_figure_of_one_ranks_rows_is_named(name, severity, traced):
    result, marked = traced(name)
    (finding,) = result.findings
    assert (finding.rule, finding.severity) == ("figure-not-gathered", severity)
    assert [finding.line] == marked and "192 of 384 held-out rows" in finding.seen
    errors = [run.all(Evaluation)[-1].error for run in result.runs]
    assert finding.evidence["ours"] == pytest.approx(1 - sum(errors) / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "what"),
    [("talkative optimizer", RateSweep, "optimizer"), ("talkative step", GradientCheck, "step")],
)
def test_an_experiment_that_would_need_other_ranks_is_refused(name, kind, what, outcome):
    result, _ = outcome(name)
    assert result.findings == ()
    assert {run.all(kind)[0].summary for run in result.runs} == {f"the {what} talks to other ranks"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frozen, mixed and clipped", "sharded teacher"])
def test_shards_that_are_not_trained_are_replayed(name, outcome):
    result, marked = outcome(name)
    assert [named(result, "wrong-gradient").line] == marked


@pytest.mark.slow
def test_tensor_parallel_steps_are_not_replayed_and_their_labels_are_audited(outcome):
    result, _ = outcome("tensor parallel")
    assert result.findings == () and result.main_run.all(LabelAudit)[0].passed
    assert "no rank computes with the whole" in result.checks["wrong-gradient"].reason


@pytest.mark.slow
def test_compare_names_the_rank_on_which_a_change_began(tmp_path):
    flipped = {"cross_entropy(model(x), y)": "cross_entropy(model(x), 3 - y if rank else y)"}
    old, new = (self_starting(changed(FSDP2, change)) for change in ({}, flipped))
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(old)
    shutil.copy(Path(__file__).parents[1] / "scripts" / "toy.py", project)
    diff = difflib.unified_diff(old.splitlines(True), new.splitlines(True), "train.py", "train.py")
    (tmp_path / "change.diff").write_text("".join(diff))
    options = ["--allow-unconfined", "--budget", "900", "--json", "../out.json"]
    command = [sys.executable, "-m", "gradsleuth", "compare", *options, "--patch", "../change.diff"]
    done = subprocess.run([*command, "train.py"], cwd=project, capture_output=True, text=True)
    assert json.loads((tmp_path / "out.json").read_text())["comparison"]["verdict"] == "worse"
    assert "step 1, training labels on rank 1" in done.stdout + done.stderr
