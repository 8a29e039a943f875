"""Observers that rest must leave the records that they would have left awake."""

import math

import pytest
import torch
from watching import watch_script

from gradsleuth.probe import routine
from gradsleuth.trace.loop import NonFinite, Tally, Window
from gradsleuth.trace.measures import Evaluation, Inputs, Score

SCRIPT = """
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(1200, 8)
y = (x @ torch.randn(8, 4)).argmax(1)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, {horizon})
criterion = nn.CrossEntropyLoss()
batches = DataLoader(TensorDataset(x[:1000].view(50, 20, 8), y[:1000].view(50, 20)), None)
step, kept = 0, []
while step < {steps}:
    for inputs, labels in batches:
        late, once = step >= {start}, step == {start}
        {first}
        if {clears}:
            optimizer.zero_grad()
        loss = criterion(model(inputs), labels)
        {before_backward}
        loss.backward()
        {after_backward}
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        scheduler.step()
        step += 1
    model.eval()
    with torch.no_grad():
        print((model(x[1000:]).argmax(1) == y[1000:]).float().mean())
    if step < {start} or {resumes}:
        model.train()
"""
HOLES = {
    "first": "",
    "clears": True,
    "before_backward": "",
    "after_backward": "",
    "resumes": True,
}
# What changes late in the run, and the rule that must notice.
CHANGES = {
    "nothing": ({}, None),
    "nan input": ({"first": "inputs = inputs * torch.nan if once else inputs"}, "non-finite-data"),
    "nan gradient": (
        {"before_backward": "if once: loss.register_hook(lambda grad: grad * torch.nan)"},
        "non-finite",
    ),
    "left in eval mode": ({"resumes": False}, "training-in-eval-mode"),
    "no longer cleared": ({"clears": "not late"}, None),
    "cleared too late": ({"after_backward": "if late: optimizer.zero_grad()"}, None),
    "step left out": ({"after_backward": "if once: step += 1; continue"}, None),
    "batch left out": ({"before_backward": "if once: step += 1; continue"}, None),
    "second backward": (
        {"after_backward": "if once: criterion(model(inputs), labels).backward()"},
        None,
    ),
    "saved within a step": ({"after_backward": "if once: model.state_dict()"}, None),
    "forward raises": (
        {"first": "if once: inputs = inputs[:, :3]"},
        None,
    ),
}


def watch(folder, holes, start=273, steps=350):
    path = folder / "train.py"
    path.write_text(SCRIPT.format(**{"horizon": steps} | HOLES | holes, start=start, steps=steps))
    return watch_script(path)[0]


def records(watched):
    (run,) = watched._finished.runs
    kinds = (Tally, Window, NonFinite, Score, Evaluation, Inputs)
    return {repr(record) for kind in kinds for record in run.all(kind)}


@pytest.fixture
def rested(monkeypatch):
    """The numbers of the steps that were let through."""
    steps, end_step = [], routine.Routine.end_step

    def counting(self):
        steps.append(self._probe.step)
        end_step(self)

    monkeypatch.setattr(routine.Routine, "end_step", counting)
    return steps


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_during_a_rest_is_recorded_as_without_one(change, tmp_path, rested, monkeypatch):
    holes, rule = CHANGES[change]
    resting = watch(tmp_path, holes)
    assert 272 in rested
    monkeypatch.setattr(routine, "FIRST_REST", math.inf)
    rested.clear()
    awake = watch(tmp_path, holes)

    assert not rested
    assert resting._finished.problems == ()
    assert records(resting) == records(awake)
    assert repr(resting.findings) == repr(awake.findings)
    assert rule is None or rule in [finding.rule for finding in resting.findings]


def test_a_leak_that_no_call_announces_ends_the_rest(tmp_path, rested):
    watch(tmp_path, {"after_backward": "if late: kept.append(loss)"}, steps=500)

    assert rested
    assert max(rested) < 273 + routine.MAX_REST


def test_resting_changes_no_bit(tmp_path, rested):
    holes = {"after_backward": f"if step == 349: torch.save(loss, {str(tmp_path / 'loss')!r})"}
    watch(tmp_path, holes)
    watched = torch.load(tmp_path / "loss")
    exec((tmp_path / "train.py").read_text(), {})

    assert rested
    assert torch.equal(torch.load(tmp_path / "loss"), watched)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("holes", "rule"),
    [
        CHANGES["nan input"],
        CHANGES["left in eval mode"],
        ({"horizon": 50_000}, "cosine-rebound"),
    ],
)
def test_a_fault_that_begins_at_step_50_000_is_caught(holes, rule, tmp_path):
    steps = 70_000 if "horizon" in holes else 50_500
    watched = watch(tmp_path, holes, start=50_000, steps=steps)

    (finding,) = [finding for finding in watched.findings if finding.rule == rule]
    assert finding.severity != "note"
    # By then the rate is recorded once in 200 steps.
    assert finding.step == pytest.approx(50_000, abs=400)
