from dataclasses import replace

import pytest
from tracing import trace_source

from gradsleuth.diagnose.extent import planned_steps, what_was_not_seen, what_was_not_tried
from gradsleuth.findings import Finding, Span
from gradsleuth.probe.state import Probe
from gradsleuth.rerun.execution import Change, Execution

SCORER = "gradsleuth.rerun.inside.final_score:FinalScorer"
SCRIPT = """
import itertools
import torch

x, y = torch.randn(80, 4), torch.randn(80, 1)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 8)
model, taken = torch.nn.Linear(4, 1), itertools.count(1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)

def one_epoch():
    for i, (a, b) in enumerate({batches}):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(a), b).backward()
        optimizer.step()
        if next(taken) == {halt}:
            raise StopIteration

try:
    {loop}:
        one_epoch()
except StopIteration:
    pass
"""


def halted(folder, monkeypatch, halt, loop="for epoch in range(20)", batches="loader"):
    source = SCRIPT.format(halt=halt, loop=loop, batches=batches)
    monkeypatch.setattr(Probe, "finish", finish_as_halted)
    return trace_source(folder, source, observers=(SCORER,)).result


def finish_as_halted(probe, ending, finish=Probe.finish):
    probe.should_stop = lambda: True
    finish(probe, "stop")


@pytest.mark.parametrize(
    ("halt", "options", "planned"),
    [
        (3, {}, 200),
        (37, {}, 200),
        (25, {"batches": "(batch for batch in loader)"}, 200),
        (3, {"batches": "(batch for batch in loader)"}, None),
        (25, {"loop": "while True"}, None),
    ],
)
def test_the_planned_steps_come_from_the_loops(tmp_path, monkeypatch, halt, options, planned):
    assert planned_steps(halted(tmp_path, monkeypatch, halt, **options).main_run) == planned


def test_the_report_gives_the_share_and_the_budget_that_would_see_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(Execution, "training_seconds", 60.0)
    result = halted(tmp_path, monkeypatch, 20)
    first = Execution(Change(), result, tmp_path, "", "", 70.0, halted=True, cut_off=True)
    text = what_was_not_seen(first, 240)
    assert text.startswith("Only 10% of the training was seen, 20 of about 200 steps, and only")
    assert text.endswith("`--steps 210 --budget 2500` would see all of it.")

    lead = Finding("stale-value", "warning", "", Span("/a/train.py", 7), "", "", likelihood=0.6)
    tried = replace(lead, span=Span("/a/train.py", 9), verdict="no-effect")
    assert what_was_not_tried(replace(result, leads=(lead, tried))) == (
        "A larger --budget would also try edits at train.py:7.",
    )
