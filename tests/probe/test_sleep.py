"""A probe that sleeps between windows must come to the findings of one that never does."""

import pytest
import torch
from watching import watch_script

from gradsleuth.probe import sleep
from gradsleuth.probe.hooks.schedulers import SchedulerStep
from gradsleuth.probe.state import Probe
from gradsleuth.trace.loop import Clip, Cycle, NonFinite, Scheduler, Window
from gradsleuth.trace.measures import Evaluation, Inputs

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
    return {repr(record) for kind in (Window, NonFinite, Inputs) for record in run.all(kind)}


@pytest.fixture
def slept(monkeypatch):
    """The numbers of the steps that were not watched whole."""
    steps, missed = [], sleep.Sleep.missed

    def counting(self, habits, step, as_usual):
        steps.extend(range(step - max(as_usual, 1), step))
        missed(self, habits, step, as_usual)

    monkeypatch.setattr(sleep.Sleep, "missed", counting)
    return steps


def never_sleep(monkeypatch):
    monkeypatch.setattr(sleep.Sleep, "may_begin", lambda *_: False)


def verdicts(watched):
    return [(f.rule, f.severity, f.span and f.span.line) for f in watched.findings]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_during_sleep_is_judged_as_without_it(change, tmp_path, slept, monkeypatch):
    holes, rule = CHANGES[change]
    sleeping = watch(tmp_path, holes)
    assert 272 in slept
    never_sleep(monkeypatch)
    slept.clear()
    awake = watch(tmp_path, holes)

    assert not slept
    assert sleeping._finished.problems == ()
    assert records(sleeping) == records(awake)
    assert verdicts(sleeping) == verdicts(awake)
    assert rule is None or rule in [finding.rule for finding in sleeping.findings]


def test_a_steady_loop_is_tallied_exactly_and_every_evaluation_is_seen(tmp_path, monkeypatch):
    def counts():
        (run,) = watch(tmp_path, {})._finished.runs
        steps = [seen.count for kind in (Cycle, Clip) for seen in run.events(kind)]
        return steps, [(e.step, e.error) for e in run.all(Evaluation)]

    sleeping = counts()
    never_sleep(monkeypatch)
    assert sleeping == counts()
    assert sleeping[0] == [350, 350]


def test_a_leak_that_no_call_announces_ends_the_sleep(tmp_path, slept):
    watch(tmp_path, {"after_backward": "if late: kept.append(loss)"}, steps=500)

    assert 272 in slept
    assert max(slept) < 320


LOOPS = {
    "accumulation": {
        "after_backward": "if len(kept := [*kept, 0]) % 2: continue",
        "clears": "len(kept) % 2 == 0",
    },
    "a teacher": {"first": "with torch.no_grad(): model(inputs)"},
    "a norm by hand": {"before_backward": "loss = (loss.square() + 1e-6).sqrt()"},
}


@pytest.mark.parametrize("loop", LOOPS)
def test_real_loops_are_mostly_slept_through(loop, tmp_path, slept):
    watch(tmp_path, LOOPS[loop], start=10_000, steps=500)

    assert len([step for step in slept if step >= 300]) > 160


def test_rows_are_hashed_without_ending_the_backlog(tmp_path, monkeypatch):
    def inputs():
        # Every batch is new, and comes in a buffer that the next one overwrites.
        holes = {"first": "inputs = batches.dataset[0][0].add_(1e-3)"}
        (run,) = watch(tmp_path, holes)._finished.runs
        return run.all(Inputs)[0]

    noted, catch_up = [], Probe.catch_up
    monkeypatch.setattr(
        Probe, "catch_up", lambda probe: (noted.extend(probe.backlog.steps), catch_up(probe))
    )
    sleeping = inputs()
    never_sleep(monkeypatch)

    assert len(noted) > 100
    assert sleeping.distinct_rows == 350 * 20
    assert sleeping == inputs()


def test_a_scheduler_hook_that_failed_counts_no_more_calls(tmp_path, monkeypatch):
    def failing_once(self, probe, token, result):
        leave(self, probe, token, result)
        if probe.step >= 100:
            raise RuntimeError("a bug of ours")

    leave = SchedulerStep.leave
    monkeypatch.setattr(SchedulerStep, "leave", failing_once)
    (run,) = watch(tmp_path, {})._finished.runs

    assert 100 <= run.all(Scheduler)[0].calls < 120


def test_sleeping_changes_no_bit(tmp_path, slept):
    holes = {"after_backward": f"if step == 349: torch.save(loss, {str(tmp_path / 'loss')!r})"}
    watch(tmp_path, holes)
    watched = torch.load(tmp_path / "loss")
    exec((tmp_path / "train.py").read_text(), {})

    assert slept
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
